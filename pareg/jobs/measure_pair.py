"""Measuring a registered pair."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.io.formats import write_image
from pareg.io.layout import Layout, read_image
from pareg.io.rois import ROI_SUFFIXES, read_boxes, read_rois
from pareg.io.tables import write_rows
from pareg.jobs.registration import Registration
from pareg.measurement.volumes import PairChange, Selector
from pareg.pipelines.pairs.scan import prepare_pair
from pareg.reports import figures, measure_figures


def _lookup(mask: np.ndarray, grid: Grid) -> Selector:
    def select(points: np.ndarray) -> np.ndarray:
        index = np.rint(grid.to_index(points)).astype(int).clip(0, np.array(grid.shape) - 1)
        return grid.contains(points) & mask[tuple(index.T)]

    return select


def _within(box: np.ndarray) -> Selector:
    return lambda points: ((points >= box[0]) & (points <= box[1])).all(1)


def _regions(path: Path | None, fixed: Grid, layout: Layout) -> dict[str, Selector]:
    if path is None:
        return {"all": lambda points: np.ones(len(points), bool)}
    if path.suffix.lower() == ".json":
        return {name: _within(box) for name, box in read_boxes(path, fixed.ndim).items()}
    if path.suffix.lower() in ROI_SUFFIXES:
        if fixed.ndim == 3:
            raise InputError(f"{path}: Fiji's regions are flat; for volumes give a label map or JSON boxes")
        masks = {}
        for roi in read_rois(path):
            if not hasattr(roi, "pixels"):
                raise InputError(f"{path}: {roi.name} is a line, and a pair is measured in areas")
            masks[roi.name] = np.zeros(fixed.shape, bool)
            masks[roi.name][roi.pixels(fixed.shape)] = True
        return {name: _lookup(mask, fixed) for name, mask in masks.items()}
    image = read_image(path, layout.fitted_to(path)).placed_like(fixed)
    labels, grid = np.unique(image.values), image.grid
    if len(labels) > 256 or (grid.ndim, grid.unit) != (fixed.ndim, fixed.unit):
        raise InputError(f"{path} must be a map of at most 255 labels in the fixed image's space")
    return {f"label {label:g}": _lookup(image.channels[0] == label, grid) for label in labels[labels > 0].tolist()}


def measure_pair(saved: Registration, rois: Path | None, out: Path, device: torch.device) -> list[dict]:
    sources, layout = [source for source in saved.result.inputs if source.kind != "points"], saved.scans[0].layout
    images: dict[str, Any] = {source.role: read_image(source.located(), source.layout) for source in sources}
    scans = prepare_pair(**images, device=device, dark_vessels=saved.result.settings["dark_vessels"])
    change = PairChange(*scans, saved.deformation)
    rows = list(change.table(_regions(rois, saved.fixed, layout)))
    write_rows(out / "volumes.csv", rows)
    write_rows(out / "changes.csv", change.change_table(), ["change"])
    write_image(out / "changes.nii.gz", change.changes)
    (out / "changes.png").write_bytes(figures.png(measure_figures.gains_and_losses(change)))
    return rows
