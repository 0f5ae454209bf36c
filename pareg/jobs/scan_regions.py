"""The regions in which scans are measured, from a file that was drawn on the baseline."""

from pathlib import Path

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.rois import Region
from pareg.io.formats import split_variable
from pareg.io.inputs import Input
from pareg.io.layout import read_image
from pareg.io.rois import ROI_SUFFIXES, read_boxes, read_rois
from pareg.io.tables import read_table
from pareg.measurement.volumes import Selector

MOST_LABELS = 255


def _lookup(labels: np.ndarray, label: float, grid: Grid) -> Selector:
    def select(points: np.ndarray) -> np.ndarray:
        index = np.rint(grid.to_index(points)).astype(int).clip(0, np.array(grid.shape) - 1)
        return grid.contains(points) & (labels[tuple(index.T)] == label)

    return select


def _within(box: np.ndarray) -> Selector:
    return lambda points: ((points >= box[0]) & (points <= box[1])).all(1)


def _from_fiji(path: Path, grid: Grid, notes: list[str]) -> dict[str, Selector]:
    if grid.ndim == 3:
        raise InputError(f"{path}: Fiji's regions are flat; for volumes give a label map or JSON boxes")
    regions = {}
    for roi in read_rois(path, notes=notes):
        if not isinstance(roi, Region):
            raise InputError(f"{path}: {roi.name} is a line, and a pair is measured in areas")
        mask = np.zeros(grid.shape, bool)
        mask[roi.pixels(grid.shape)] = True
        regions[roi.name] = _lookup(mask, True, grid)
    return regions


def _label_names(path: Path) -> dict[float, str]:
    """From the table that BIDS puts beside a label map: the same name with `.tsv`, and the columns index and name."""
    beside = path.with_name(path.name.removesuffix(".gz")).with_suffix(".tsv")
    if not beside.is_file():
        return {}
    table = read_table(beside, ("index", "name"))
    names = dict(zip(table.numbers(["index"])[:, 0].tolist(), table.texts("name"), strict=True))
    if len(set(names.values())) < len(table.rows):
        raise InputError(f"{beside}: an index or a name stands twice")
    return names


def read_regions(file: str | None, baseline: Input, grid: Grid, notes: list[str]) -> dict[str, Selector]:
    """By name. `grid` is the baseline's, and what is left out is added to `notes`."""
    if file is None:
        return {"all": lambda points: np.ones(len(points), bool)}
    path = split_variable(file)[0]
    if path.suffix.lower() == ".json":
        return {name: _within(box) for name, box in read_boxes(path, grid.ndim, notes=notes).items()}
    if path.suffix.lower() in ROI_SUFFIXES:
        return _from_fiji(path, grid, notes)
    image = read_image(file, baseline.layout.for_further(file, baseline.places, baseline.variable)).placed_like(grid)
    values, names = image.channels[0], _label_names(path)
    labels = np.unique(values[values > 0]).tolist()
    if not 0 < len(labels) <= MOST_LABELS or (image.grid.ndim, image.grid.unit) != (grid.ndim, grid.unit):
        raise InputError(f"{path} must be a map of 1 to {MOST_LABELS} labels in the fixed image's space")
    return {names.get(label) or f"label {label:g}": _lookup(values, label, image.grid) for label in labels}
