"""Points and landmark pairs: CSV, 3D Slicer, elastix and MeVisLab. In memory they are (x, y[, z]), LPS."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.io import slicer
from pareg.io.formats import reading
from pareg.io.source import MM_PER_UNIT, in_units, listing
from pareg.io.tables import WORKBOOK_SUFFIXES, Table, read_table, read_text, write_table

POINT_SUFFIXES = (".csv", ".tsv", ".fcsv", ".json", ".txt", ".pts", *WORKBOOK_SUFFIXES)
_LABEL_COLUMNS = ("label", "name", "id")
_PIXELS = re.compile(r"px|pixels?|vox(els?)?|index", re.IGNORECASE)
_SUMMARY = re.compile(
    r"(grand |sub)?total|sum(me)?|gesamt|mean|mittelwert|average|avg|median|sd|std(ev)?", re.IGNORECASE
)
_EXTREME = re.compile(r"min(imum)?|max(imum)?", re.IGNORECASE)
LandmarksLike = str | PathLike[str] | Sequence[str | PathLike[str]] | Sequence[np.ndarray]
"""One file of pairs, a file of points for each image, or two (n, d) arrays."""


@dataclass(frozen=True)
class Points:
    """Coordinates, with the table of whatever else their file said about them."""

    coordinates: np.ndarray
    table: Table
    columns: Sequence[str] = "xyz"
    """Those that the coordinates came from."""

    @property
    def labels(self) -> list[str]:
        name = next(filter(self.table.has, _LABEL_COLUMNS), None)
        return self.table.texts(name) if name else [""] * len(self.coordinates)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(f"{self.table.path.name}: {note}" for note in self.table.notes)

    def placed(self) -> "Points":
        """Without those that 3D Slicer lists and that have no place."""
        missing = np.isnan(self.coordinates).any(1)
        if not missing.any():
            return self
        table = self.table.without(np.flatnonzero(missing).tolist(), "")
        names = listing(label or n + 1 for n, label in enumerate(self.labels) if missing[n])
        notes = (*self.table.notes, f"not placed, and left out: {names}")
        return Points(self.coordinates[~missing], replace(table, notes=notes), self.columns)

    def write(self, path: Path, coordinates: np.ndarray) -> None:
        """The same table, as CSV, with other coordinates: in LPS, and in the unit of the images."""
        rows: list[list[object]] = [list(row) for row in self.table.rows]
        header = list(self.table.header)
        for axis, name, values in zip("xyz", self.columns, coordinates.T, strict=False):
            column = self.table.position(name)
            if self.table.unit(name) not in (None, "mm") or name in "ra":
                header[column] = {"r": "l", "a": "p"}.get(name, name if name in "lps" else axis)
            for row, value in zip(rows, values, strict=True):
                row[column] = value
        write_table(path, header, rows)


def _labelled(path: Path, coordinates: np.ndarray, labels: Sequence[str]) -> Points:
    ndim, lines = coordinates.shape[1], list(range(1, len(labels) + 1))
    if not np.isfinite(coordinates).any():
        raise InputError("it holds no point")
    return Points(
        coordinates, Table(path, ["label", *"xyz"[:ndim]], [[label] + [""] * ndim for label in labels], lines)
    )


def _without_summary(table: Table) -> Table:
    """A spreadsheet's Total, and the Mean, SD, Min and Max that Fiji puts below its results, are no points."""
    found: list[int] = []
    for number, row in enumerate(table.rows):
        words = [cell.strip(" :\xa0") for cell in row]
        if any(map(_SUMMARY.fullmatch, words)) or (number - 1 in found[-1:] and any(map(_EXTREME.fullmatch, words))):
            found.append(number)
    return table.without(found, "a summary") if found else table


def _in_unit(table: Table, names: Sequence[str], numbers: np.ndarray, grid: Grid | None) -> np.ndarray:
    """Coordinates in the grid's unit, from that in their columns' titles. Without a grid they are pixels."""
    units = {unit for unit in map(table.unit, names) if unit is not None}
    if not units:
        return numbers
    if all(map(_PIXELS.fullmatch, units)):
        return numbers if grid is None else grid.to_points(numbers[:, ::-1])
    scales = {in_units(MM_PER_UNIT, unit) or 0 for unit in units}
    if len(scales) > 1 or not all(scales):
        raise InputError(f"{table.path}: the coordinates need one unit, such as mm or px, not {listing(sorted(units))}")
    if grid is None or grid.unit != "mm":
        advice = "give them in pixels" + ", or give --spacing" * (grid is not None)
        raise InputError(f"{table.path}: the coordinates are in {units.pop()}, which has no meaning here; {advice}")
    return numbers * scales.pop()


def _tabled(path: Path, grid: Grid) -> Points:
    """Columns x, y and z, or as 3D Slicer exports them."""
    forms = ["xyz"[: grid.ndim], "lps", "ras"]
    table = _without_summary(read_table(path, *forms))
    form = next(form for form in forms if all(map(table.has, form)))
    placed = np.array(table.texts("defined") if table.has("defined") else ["1"] * len(table.rows)) != "0"
    numbers = np.full((len(placed), len(form)), np.nan)
    numbers[placed] = table.without(np.flatnonzero(~placed).tolist(), "points that are not placed").numbers(form)
    numbers = (numbers * (slicer.RAS_TO_LPS if form == "ras" else 1))[:, : grid.ndim]
    if grid.ndim == 2 and table.has("z") and len(set(table.texts("z"))) > 1:
        table = replace(table, notes=(*table.notes, "its z is left out, as the images are 2D"))
    return Points(_in_unit(table, form[: grid.ndim], numbers, grid), table, form)


def _elastix(text: str, grid: Grid) -> np.ndarray:
    kind, count, *numbers = text.split()
    if len(numbers) != int(count) * grid.ndim:
        raise InputError(f"it announces {count} points in {grid.ndim}D but has {len(numbers)} numbers")
    points = np.array(numbers, float).reshape(-1, grid.ndim)
    if not np.isfinite(points).all():
        raise InputError("a coordinate is not finite")
    return grid.to_points(points[:, ::-1]) if kind.lower() == "index" else points


def _text(path: Path) -> str:
    return "" if path.suffix.lower() in (*WORKBOOK_SUFFIXES, ".xls", ".ods") else read_text(path)


def _listed_points(path: Path, grid: Grid) -> Points:
    """With NaN for those that are not placed."""
    text, kind = _text(path), path.suffix.lower()
    if kind not in (".fcsv", ".json") and not re.match(r"\s*(point|index)\s+\d+\s", text, re.IGNORECASE):
        return _tabled(path, grid)
    with reading(path, "landmark"):
        if kind in (".fcsv", ".json"):
            coordinates, labels = (slicer.read_fcsv if kind == ".fcsv" else slicer.read_markups)(text)
        else:
            coordinates = _elastix(text, grid)
            labels = [str(number) for number in range(len(coordinates))]
        return _labelled(path, coordinates[:, : grid.ndim], labels)


def read_points(path: Path, grid: Grid) -> Points:
    """Points in the image whose grid is `grid`."""
    return _listed_points(path, grid).placed()


def _pair_columns(ndim: int) -> list[str]:
    return [f"{image}_{axis}" for image in ("fixed", "moving") for axis in "xyz"[:ndim]]


def write_pairs(path: Path, fixed: np.ndarray, moving: np.ndarray) -> None:
    write_table(path, _pair_columns(fixed.shape[1]), np.hstack([fixed, moving]))


def frame_numbers(path: Path, column: np.ndarray, count: int) -> np.ndarray:
    """A table's (n, 1) `frame` column as indices into a movie of `count` frames."""
    if not np.isin(column, np.arange(count)).all():
        raise InputError(f"{path}: frames must be whole numbers from 0 to {count - 1}")
    return column[:, 0].astype(int)


def read_pairs(
    path: Path,
    ndim: int,
    extra: Sequence[str] = (),
    *,
    grids: Sequence[Grid | None] = (None, None),
    notes: list[str] | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fixed points, moving points and `extra` columns of a table. Without `grids` the points are pixels.

    What is left out is added to `notes`.
    """
    names = _pair_columns(ndim)
    table = _without_summary(read_table(path, [*extra, *names]))
    numbers = table.numbers([*names, *extra])
    if notes is not None:
        unused = table.other_columns([*names, *extra, *_LABEL_COLUMNS])
        left_out = [*table.notes, *([f"these columns are not used: {listing(unused)}"] if unused else [])]
        notes += [f"{path.name}: {note}" for note in left_out]
    fixed, moving = (
        _in_unit(table, names[part], numbers[:, part], grid)
        for part, grid in zip((slice(ndim), slice(ndim, 2 * ndim)), grids, strict=True)
    )
    return fixed, moving, numbers[:, 2 * ndim :]


def _paired(fixed: Points, moving: Points, notes: list[str]) -> list[np.ndarray]:
    """By their order, or by their labels where both files use the same ones in other places."""
    both, labels = (fixed, moving), (fixed.labels, moving.labels)
    name = " and ".join(points.table.path.name for points in both)
    places = [{label: row for row, label in enumerate(side) if label} for side in labels]
    common = [label for label in places[0] if label in places[1]]
    unique = all(len(found) == len(side) for found, side in zip(places, labels, strict=True))
    rows = [np.arange(len(side)) for side in labels]
    if unique and any(places[0][label] != places[1][label] for label in common):
        if len(common) < min(map(len, labels)):
            raise InputError(
                f"{name}: {listing(common)} are in both files but not all in the same rows, and the other labels "
                "differ; give matching points the same label"
            )
        rows = [np.array([found[label] for label in common]) for found in places]
        alone = sorted(set(places[0]) ^ set(places[1]))
        notes.append(f"{name}: points are paired by label" + f"; in one file only: {listing(alone)}" * bool(alone))
    found = [points.coordinates[chosen] for points, chosen in zip(both, rows, strict=True)]
    notes += [note for points in both for note in points.notes]
    if len(found[0]) != len(found[1]) or not (missing := np.isnan(found[0] + found[1]).any(1)).any():
        return found
    if missing.all():
        raise InputError(f"{name}: no point is placed in both")
    names = listing(labels[0][row] or row + 1 for row in rows[0][missing])
    notes.append(f"{name}: not placed in both, and left out: {names}")
    return [points[~missing] for points in found]


def landmark_files(landmarks: LandmarksLike | None) -> list[Path]:
    items = [landmarks] if isinstance(landmarks, str | PathLike) else [] if landmarks is None else landmarks
    return [Path(item) for item in items if isinstance(item, str | PathLike)]


def read_landmarks(
    landmarks: LandmarksLike, fixed: Grid, moving: Grid, *, notes: list[str] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Matching fixed and moving points. What is left out is added to `notes`."""
    files, grids, notes = landmark_files(landmarks), (fixed, moving), [] if notes is None else notes
    if len(files) == 1 and _text(files[0]).lstrip().startswith("[("):
        with reading(files[0], "MeVisLab marker"):
            lists = [re.findall(r"\(([^)]*)\)", line) for line in _text(files[0]).splitlines() if line.strip()]
            indices = [np.array([marker.split()[:3] for marker in markers], float) for markers in lists]
            found = [grid.to_points(index) for grid, index in zip(grids, indices, strict=True)]
    elif len(files) == 1 and files[0].suffix.lower() in (".fcsv", ".json", ".pts"):
        raise InputError(f"{files[0]} holds one image's points; give two files: --landmarks FIXED MOVING")
    elif len(files) == 1:
        found = list(read_pairs(files[0], fixed.ndim, grids=grids, notes=notes)[:2])
    elif len(files) == 2:
        found = _paired(_listed_points(files[0], fixed), _listed_points(files[1], moving), notes)
    elif files:
        raise InputError(f"landmarks are one file of pairs or a file for each image, not {len(files)} files")
    else:
        found = [np.asarray(points, float) for points in landmarks]  # type: ignore[union-attr]
    if len(found) != 2 or found[0].shape != found[1].shape or found[0].shape[1:] != (fixed.ndim,):
        raise InputError(
            f"landmarks must be two lists of equally many {fixed.ndim}D points, not {[p.shape for p in found]}"
        )
    if fixed.contains(found[0]).mean() < 0.5:
        raise InputError(f"most fixed landmarks lie outside the fixed image; they must be in {fixed.unit}, LPS")
    return found[0], found[1]
