"""Points and landmark pairs: CSV, 3D Slicer, elastix and MeVisLab. In memory they are (x, y[, z]), LPS."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.io.formats import reading
from pareg.io.source import MM_PER_UNIT
from pareg.io.tables import Table, read_table, write_table

POINT_SUFFIXES = (".csv", ".tsv", ".fcsv", ".json", ".txt", ".pts")
LandmarksLike = str | PathLike[str] | Sequence[str | PathLike[str]] | Sequence[np.ndarray]
"""One file of pairs, a file of points for each image, or two (n, d) arrays."""


@dataclass(frozen=True)
class Points:
    """Coordinates, with the table of whatever else their file said about them."""

    coordinates: np.ndarray
    table: Table

    def write(self, path: Path, coordinates: np.ndarray) -> None:
        """The same table, as CSV, with other coordinates."""
        rows: list[list[object]] = [list(row) for row in self.table.rows]
        for axis, values in zip("xyz", coordinates.T, strict=False):
            for row, value in zip(rows, values, strict=True):
                row[self.table.position(axis)] = value
        write_table(path, self.table.header, rows)


def _labelled(path: Path, coordinates: np.ndarray, labels: Sequence[str]) -> Points:
    ndim = coordinates.shape[1]
    return Points(coordinates, Table(path, ["label", *"xyz"[:ndim]], [[label] + [""] * ndim for label in labels], []))


def _slicer(positions: list, system: str, scale: float = 1.0) -> np.ndarray:
    if system not in ("RAS", "LPS"):
        raise InputError(f"its coordinate system is {system}; save it in LPS or RAS")
    return np.array(positions, float) * scale * ([-1, -1, 1] if system == "RAS" else 1)


def _fcsv(text: str) -> tuple[np.ndarray, list[str]]:
    stated = re.search(r"^#\s*CoordinateSystem\s*=\s*(\w+)", text, re.MULTILINE | re.IGNORECASE)
    system = stated[1].upper() if stated else "RAS"  # files from before Slicer wrote this line are RAS
    rows = list(csv.reader(line for line in text.splitlines() if line.strip() and line[0] != "#"))
    labels = [row[11] if len(row) > 11 else row[0] for row in rows]
    return _slicer([row[1:4] for row in rows], {"0": "RAS", "1": "LPS"}.get(system, system)), labels


def _markups(text: str) -> tuple[np.ndarray, list[str]]:
    parts, labels = [], []
    for markup in json.loads(text)["markups"]:
        placed = [point for point in markup["controlPoints"] if point.get("positionStatus", "defined") == "defined"]
        unit = markup.get("coordinateUnits", "mm")
        scale = MM_PER_UNIT[unit if isinstance(unit, str) else unit[0]]
        parts.append(_slicer([point["position"] for point in placed], markup.get("coordinateSystem", "LPS"), scale))
        labels += [point.get("label", "") for point in placed]
    return np.concatenate(parts), labels


def _elastix(text: str, grid: Grid) -> np.ndarray:
    kind, count, *numbers = text.split()
    if len(numbers) != int(count) * grid.ndim:
        raise InputError(f"it announces {count} points in {grid.ndim}D but has {len(numbers)} numbers")
    points = np.array(numbers, float).reshape(-1, grid.ndim)
    return grid.to_points(points[:, ::-1]) if kind.lower() == "index" else points


def _text(path: Path) -> str:
    with reading(path):
        return path.read_text("utf-8-sig", errors="replace")


def read_points(path: Path, grid: Grid) -> Points:
    """Points in the image whose grid is `grid`."""
    text, kind = _text(path), path.suffix.lower()
    if kind not in (".fcsv", ".json") and not re.match(r"\s*(point|index)\s+\d+\s", text, re.IGNORECASE):
        table = read_table(path, "xyz"[: grid.ndim])
        return Points(table.numbers("xyz"[: grid.ndim]), table)
    with reading(path, "landmark"):
        if kind in (".fcsv", ".json"):
            coordinates, labels = (_fcsv if kind == ".fcsv" else _markups)(text)
        else:
            coordinates = _elastix(text, grid)
            labels = [str(number) for number in range(len(coordinates))]
        if not np.isfinite(coordinates).all():
            raise InputError("a coordinate is not finite")
        return _labelled(path, coordinates[:, : grid.ndim], labels)


def _pair_columns(ndim: int) -> list[str]:
    return [f"{image}_{axis}" for image in ("fixed", "moving") for axis in "xyz"[:ndim]]


def write_pairs(path: Path, fixed: np.ndarray, moving: np.ndarray) -> None:
    write_table(path, _pair_columns(fixed.shape[1]), np.hstack([fixed, moving]))


def frame_numbers(path: Path, column: np.ndarray, count: int) -> np.ndarray:
    """A table's (n, 1) `frame` column as indices into a movie of `count` frames."""
    if not np.isin(column, np.arange(count)).all():
        raise InputError(f"{path}: frames must be whole numbers from 0 to {count - 1}")
    return column[:, 0].astype(int)


def read_pairs(path: Path, ndim: int, extra: Sequence[str] = ()) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fixed points, moving points and `extra` columns of a table."""
    names = _pair_columns(ndim)
    numbers = read_table(path, [*extra, *names]).numbers([*names, *extra])
    return numbers[:, :ndim], numbers[:, ndim : 2 * ndim], numbers[:, 2 * ndim :]


def landmark_files(landmarks: LandmarksLike | None) -> list[Path]:
    items = [landmarks] if isinstance(landmarks, str | PathLike) else [] if landmarks is None else landmarks
    return [Path(item) for item in items if isinstance(item, str | PathLike)]


def read_landmarks(landmarks: LandmarksLike, fixed: Grid, moving: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Matching fixed and moving points."""
    files, grids = landmark_files(landmarks), (fixed, moving)
    if len(files) == 1 and _text(files[0]).lstrip().startswith("[("):
        with reading(files[0], "MeVisLab marker"):
            lists = [re.findall(r"\(([^)]*)\)", line) for line in _text(files[0]).splitlines() if line.strip()]
            indices = [np.array([marker.split()[:3] for marker in markers], float) for markers in lists]
            found = [grid.to_points(index) for grid, index in zip(grids, indices, strict=True)]
    elif len(files) == 1 and files[0].suffix.lower() in (".fcsv", ".json", ".pts"):
        raise InputError(f"{files[0]} holds one image's points; give two files: --landmarks FIXED MOVING")
    elif len(files) == 1:
        found = list(read_pairs(files[0], fixed.ndim)[:2])
    elif files:
        found = [read_points(file, grid).coordinates for file, grid in zip(files, (*grids, *grids), strict=False)]
    else:
        found = [np.asarray(points, float) for points in landmarks]  # type: ignore[union-attr]
    if len(found) != 2 or found[0].shape != found[1].shape or found[0].shape[1:] != (fixed.ndim,):
        raise InputError(
            f"landmarks must be two lists of equally many {fixed.ndim}D points, not {[p.shape for p in found]}"
        )
    if fixed.contains(found[0]).mean() < 0.5:
        raise InputError(f"most fixed landmarks lie outside the fixed image; they must be in {fixed.unit}, LPS")
    return found[0], found[1]
