"""Measuring registered scans: one pair, or all pairs that share a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image, Volume
from pareg.core.resample import field_of_view, resample
from pareg.io.formats import format_for, suffix, write_image
from pareg.io.inputs import Input
from pareg.io.layout import read_image
from pareg.io.signals import relocated, scan_amplitudes, scan_maps
from pareg.io.tables import write_rows
from pareg.jobs.alignment import check_in_space
from pareg.jobs.registration import Registration
from pareg.jobs.scan_regions import read_regions
from pareg.measurement.maps import free_name, is_saturation
from pareg.measurement.turnover import turnover_map, turnover_rows
from pareg.measurement.vasculature import ScanVisit, Vasculature
from pareg.measurement.volumes import QUANTITIES, Place, Volumes
from pareg.pipelines.pairs.scan import prepare_pair
from pareg.reports import paper
from pareg.reports.turnover_figure import turnover_figure

MASKS = ("fixed_mask", "moving_mask", "depth_map")
COLUMNS = {"vessel_volume": "volume", "vessel_area": "area", "vessel_length": "length", "signal": "mean_signal"}
COLUMNS |= {f"unstretched_vessel_{size}": f"unstretched_{size}" for size in ("volume", "area")}
"""Where a quantity's name in volumes.csv is not that in study.csv."""


def read_scan(saved: Registration, role: str, grid: Grid) -> tuple[Image, dict[str, np.ndarray]]:
    """A scan where its result has it, and the maps that its wavelengths give."""
    source = saved.result.input(role)
    layout = relocated(source.layout, saved.result.inputs, "extinction")
    scan = scan_amplitudes(replace(read_image(source.located(), layout), grid=grid), layout)
    return scan, {name: image.values for name, image in scan_maps(scan, layout).items()}


def read_map(name: str, source: Input, scan: Input, grid: Grid) -> np.ndarray:
    """A further map of a scan, from any grid in its space to that scan's voxels, with NaN where it has no value."""
    file = source.located()
    image = read_image(file, scan.layout.for_further(file, scan.places, scan.variable)).placed_like(grid)
    if image.values.ndim > image.grid.ndim:
        raise InputError("a map needs one value for each voxel")
    check_in_space(image.grid, grid, scan.role)
    unmoved = Deformation.identity(grid)
    values = resample(image, unmoved, grid, "nearest").values.astype(np.float32)
    values[~field_of_view(image.grid, unmoved, grid, torch.device("cpu")).numpy()] = np.nan
    if is_saturation(f"{name} {source.name}"):
        values[values == 0] = np.nan
    return values


@dataclass(frozen=True)
class MeasuredScans:
    vessels: Vasculature
    places: list[Place]

    def table(self, visit: int) -> list[dict[str, Any]]:
        """The rows of volumes.csv."""
        unit, rows = self.vessels.grid.unit, []
        for place in self.places:
            row: dict[str, Any] = {"region": place.region}
            row[f"depth_from_{unit}"], row[f"depth_to_{unit}"] = place.depths
            names = [COLUMNS.get(reading.quantity, reading.quantity) for reading in place.readings]
            *readings, seen = zip(names, place.readings, strict=True)
            # Volume and signal lead, in the order in which spreadsheets may count on them.
            leading = [readings[0], readings[names.index("mean_signal")]]
            for group in (leading, *([other] for other in readings if other not in leading)):
                for scan, number in (("fixed", 0), ("moving", visit)):
                    for name, reading in group:
                        ending = f"_{reading.unit}" if reading.unit.startswith(unit) else ""
                        row[f"{scan}_{name}{ending}"] = _known(reading.values[number])
                for name, reading in group:
                    titles = (f"{name}_{part}_percent" for part in ("change", "low", "high"))
                    row |= dict(zip(titles, map(_known, reading.percents[visit]), strict=True))
            empty = [reading for reading in place.readings if np.isnan(reading.values[[0, visit]]).any()]
            reasons = dict.fromkeys(reading.reason for reading in empty)
            rows.append(row | {"share_seen": float(seen[1].values[0]), "reason": "; ".join(reasons)})
        return rows

    def write(self, visit: int, out: Path) -> None:
        """The files of one follow-up."""
        grid, changes = self.vessels.grid, turnover_map(self.vessels, visit)
        write_rows(out / "volumes.csv", self.table(visit))
        columns = ["change", f"span_{grid.unit}", *"xyz"[: grid.ndim]]
        write_rows(out / "changes.csv", turnover_rows(self.vessels, visit), columns)
        write_image(out / f"changes.{format_for('nii.gz', changes.grid)}", changes)
        paper.save(turnover_figure(self.vessels, visit), out / "changes", formats=("png",), dpi=100)


def _known(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def measure_scans(
    results: Sequence[Registration],
    rois: str | None,
    maps: Sequence[Sequence[tuple[str, Input]]],
    device: torch.device,
    notes: list[str],
) -> MeasuredScans:
    """`results` share their fixed scan. `maps` has, for that and then for each moving one, named further maps."""
    baseline, grid = results[0].result.input("fixed"), results[0].fixed
    regions = read_regions(rois, baseline, grid, notes)
    (fixed, fixed_maps), visits = read_scan(results[0], "fixed", grid), list[ScanVisit]()
    for saved in results:
        moving, moving_maps = read_scan(saved, "moving", saved.moving)
        masks: dict[str, Any] = {
            source.role: read_image(source.located(), source.layout)
            for source in saved.result.inputs
            if source.role in MASKS
        }
        first, later = prepare_pair(fixed, moving, device, **masks, dark_vessels=saved.dark_vessels)
        found = saved.error
        error = Volume(torch.from_numpy(found.values.astype(np.float32)), found.grid) if found else None
        visits += [] if visits else [ScanVisit(first, maps=fixed_maps)]
        visits.append(ScanVisit(later, saved.deformation, error, moving_maps, first if first.mask else None))
    scans = [baseline, *(saved.result.input("moving") for saved in results)]
    for visit, scan, sources in zip(visits, scans, maps, strict=True):
        taken = {*QUANTITIES, *COLUMNS.values(), *visit.maps}
        for wanted, source in sources:
            taken.add(name := free_name(wanted, taken))
            try:
                visit.maps[name] = read_map(name, source, scan, visit.scan.image.grid)
            except InputError as fault:
                notes.append(f"{source.name} is not measured: {fault}")
    vessels = Vasculature(visits)
    if not len(vessels.pieces):
        raise InputError("no vessel was found in any of the scans")
    return MeasuredScans(vessels, list(Volumes(vessels).places(regions)))


def measure_pair(
    saved: Registration, rois: str | None, out: Path, device: torch.device, notes: list[str]
) -> list[dict[str, Any]]:
    maps = [
        (source.variable or source.path.name[: -len(suffix(source.path)) or None], source)
        for source in saved.result.inputs_as("also")
        if source.kind == "image" and source.path
    ]
    measured = measure_scans([saved], rois, [[], maps], device, notes)
    measured.write(1, out)
    return measured.table(1)
