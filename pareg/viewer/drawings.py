"""From what is drawn in the viewer to `measure` and `register --initial`.

Each drawing is saved beside the result first, so that the same can be run again from the command line.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import pareg
from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.io.formats import format_for, write_image
from pareg.io.points import write_pairs
from pareg.io.result_file import REPORT, read_result
from pareg.io.staging import staged_file
from pareg.io.transform_file import GRIDS, read_grids
from pareg.jobs.options import completed_options
from pareg.jobs.variants import plain

OVAL_CORNERS = 90
NOT_REPEATED = ("initial", "device", "threads")
"""Of a result's settings: the new run has its own start, and may be on another machine."""
Shape = tuple[str, str, np.ndarray]
"""Its name, napari's name for its type, and its (n, 2) vertices (y, x) in pixels."""


def _numbered(folder: Path, stem: str, suffix: str) -> Iterator[Path]:
    return (path for number in count(1) if not (path := folder / f"{stem}-{number}{suffix}").exists())


def _roi(name: str, kind: str, vertices: np.ndarray) -> dict[str, Any]:
    points = np.asarray(vertices, float)[:, ::-1]
    if kind in ("line", "path"):
        if len(points) != 2:
            raise InputError(f"{name} is neither a straight line nor an area")
        return {"name": name, "line": points.tolist()}
    if kind == "ellipse":  # given by the corners of its box, which may be turned
        angles = np.linspace(0, 2 * np.pi, OVAL_CORNERS, endpoint=False)
        points = points.mean(0) + np.c_[np.cos(angles), np.sin(angles)] @ (points[[1, 3]] - points[0]) / 2
    return {"name": name, "polygon": points.tolist()}


def save_shapes(folder: Path, shapes: Sequence[Shape]) -> Path | None:
    """A movie's lines and areas."""
    entries = [_roi(*shape) for shape in shapes]
    if not entries:
        return None
    with staged_file(path := next(_numbered(folder, "rois", ".json")), [], overwrite=False) as file:
        file.write_text(json.dumps(entries), "utf-8")
    return path


def save_labels(folder: Path, labels: np.ndarray) -> Path | None:
    """A pair's regions, painted on the fixed image's voxels."""
    if not labels.any():
        return None
    grid = read_grids(folder / GRIDS)[0]
    path = next(_numbered(folder, "rois", f".{format_for('nii.gz', grid)}"))
    with staged_file(path, [], overwrite=False) as file:
        write_image(file, Image(labels, grid))
    return path


def save_points(folder: Path, fixed: np.ndarray, moving: np.ndarray) -> Path:
    """Points that were clicked in the same order on both scans, all given as indices of the fixed image."""
    if len(fixed) != len(moving) or not len(fixed):
        raise InputError(f"click the same places on both scans: fixed has {len(fixed)} and moving {len(moving)}")
    grid = read_grids(folder / GRIDS)[0]
    with staged_file(path := next(_numbered(folder, "initial", ".csv")), [], overwrite=False) as file:
        write_pairs(file, grid.to_points(fixed), grid.to_points(moving))
    return path


def register_from(folder: Path, points: Path) -> Path:
    """The same registration again, started from `points`. Returns its folder, which lies beside the first."""
    result, folder = read_result(folder), folder.resolve()
    defaults = completed_options("register", {"method": result.method})
    options = {
        name: value
        for name, value in result.settings.items()
        if name in defaults and name not in NOT_REPEATED and plain(value) != plain(defaults[name])
    }
    options |= asdict(result.input("fixed").layout) | {"method": result.method, "report": (folder / REPORT).exists()}
    for role in {source.role for source in result.inputs} - set(NOT_REPEATED):
        files = [source.located() for source in result.inputs_as(role)]
        options[role] = files if role in ("landmarks", "also") else files[0]
    out = next(_numbered(folder.parent, f"{folder.name}-from-points", ""))
    pareg.register(out=out, initial=points, **options)
    return out
