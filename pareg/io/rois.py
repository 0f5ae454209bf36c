"""Regions of interest from Fiji and from JSON. docs/measuring-movies.md describes the JSON."""

import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import roifile

from pareg.core.errors import InputError
from pareg.core.rois import Region, Section
from pareg.io.formats import reading
from pareg.io.source import listing
from pareg.io.tables import MAX_BYTES, read_text

ROI_SUFFIXES = (".roi", ".zip", ".json")
_AREAS = {roifile.ROI_TYPE[name] for name in ("RECT", "OVAL", "POLYGON", "FREEHAND", "TRACED")}
_SHAPES = ("line", "polygon", "box")
_CURVE_POINTS = 721
_LEAST_KNOT_STEP = 1e-3


def _spline(corners: np.ndarray) -> np.ndarray:
    """Fiji's Fit Spline: a closed cubic whose parameter grows by the root of the distance between control points."""
    from scipy.interpolate import CubicSpline

    closed = np.r_[corners, corners[:1]]
    knots = np.r_[0, np.cumsum(np.sqrt(np.linalg.norm(np.diff(closed, axis=0), axis=1)).clip(_LEAST_KNOT_STEP))]
    return CubicSpline(knots, closed, bc_type="periodic")(np.linspace(0, knots[-1], _CURVE_POINTS))


def _rounded(roi: roifile.ImagejRoi, diameter: float) -> np.ndarray:
    """The bounding box with corners of this diameter, which for a large one is an oval."""
    size, angles = np.array([roi.right - roi.left, roi.bottom - roi.top]), np.linspace(0, 2 * np.pi, _CURVE_POINTS)
    circle, arc = np.c_[np.cos(angles), np.sin(angles)], np.minimum(size, diameter)
    return [roi.left, roi.top] + (size + np.where(circle < 0, -1, 1) * (size - arc) + arc * circle) / 2


def _outlines(roi: roifile.ImagejRoi) -> list[np.ndarray]:
    if roi.roitype == roifile.ROI_TYPE.OVAL:
        return [_rounded(roi, np.inf)]
    if roi.roitype == roifile.ROI_TYPE.RECT and roi.rounded_rect_arc_size and roi.multi_coordinates is None:
        return [_rounded(roi, roi.rounded_rect_arc_size)]
    outlines = [np.asarray(outline, float) for outline in roi.coordinates(multi=True)]
    return list(map(_spline, outlines)) if roi.options & roifile.ROI_OPTIONS.SPLINE_FIT else outlines


def _from_fiji(roi: roifile.ImagejRoi, name: str) -> Section | Region:
    if roi.roitype in _AREAS:
        # ImageJ counts an area's coordinates from the first pixel's corner, and a line's from its centre.
        return Region(name, tuple(outline - 0.5 for outline in _outlines(roi)))
    ends = np.asarray(roi.coordinates(), float)
    if roi.roitype not in (roifile.ROI_TYPE.LINE, roifile.ROI_TYPE.POLYLINE) or len(ends) != 2:
        raise InputError(f"{name} is neither a straight line nor an area")
    width = {"width": roi.stroke_width} if roi.stroke_width > 1 else {}
    return Section(name, tuple(ends[0]), tuple(ends[1]), **width)


def _numbers(entry: dict, key: str, name: str, shape: tuple[int, ...], what: str) -> np.ndarray:
    """`shape` has -1 for any length."""
    try:
        values = np.array(entry[key], float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    fits = values.ndim == len(shape) and all(n in (-1, found) for n, found in zip(shape, values.shape, strict=True))
    if not (fits and np.isfinite(values).all()):
        raise InputError(f"the {key} of {name} must be {what}")
    return values


def _from_json(entry: dict, name: str) -> Section | Region:
    if sum(key in entry for key in _SHAPES) != 1:
        raise InputError(f"{name} needs one line, polygon or box")
    if "line" in entry:
        start, end = _numbers(entry, "line", name, (2, 2), "two points [x, y]")
        width = _numbers(entry, "width", name, (), "a number") if "width" in entry else Section.width
        return Section(name, tuple(start), tuple(end), float(width))
    if "polygon" in entry:
        return Region(name, (_numbers(entry, "polygon", name, (-1, 2), "a list of points [x, y]"),))
    corners = np.sort(_numbers(entry, "box", name, (2, 2), "two corners [x, y]"), 0)
    (left, top), (right, bottom) = corners + np.array([[-0.5], [0.5]])
    return Region(name, (np.array([[left, top], [right, top], [right, bottom], [left, bottom]]),))


def _object(pairs: list[tuple[str, object]]) -> dict:
    """Keys in any letter case. JSON would let the last of two equal ones win."""
    keys = [key.strip().lower() for key, _ in pairs]
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(f"{twice[0]} stands twice in one object")
    return {key: value for key, (_, value) in zip(keys, pairs, strict=True) if value is not None}


def _entries(path: Path, notes: list[str] | None) -> list[dict]:
    try:
        entries = json.loads(read_text(path), object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}, column {error.colno} is no JSON: {error.msg}") from None
    if not entries or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError("expected a list of objects, each with a name and a line, polygon or box")
    unused = sorted({key for entry in entries for key in entry} - {"name", "width", *_SHAPES})
    if unused and notes is not None:
        notes.append(f"{path.name}: these keys are not used: {listing(unused)}")
    return entries


def _distinct(names: list[str | None], lines: list[bool] | None = None) -> list[str]:
    """A line and an area may share a name, since they measure different things."""
    keys = list(zip(map(str, names), lines or [False] * len(names), strict=True))
    counts = Counter(keys)
    return [str(name) if name and counts[keys[n]] == 1 else f"{name or 'roi'}-{n + 1}" for n, name in enumerate(names)]


def _fiji_rois(path: Path, notes: list[str] | None) -> list[roifile.ImagejRoi]:
    if not zipfile.is_zipfile(path):
        found = roifile.roiread(path)
        return found if isinstance(found, list) else [found]
    with zipfile.ZipFile(path) as archive:
        files = [file for file in archive.infolist() if not file.is_dir() and Path(file.filename).name[0] != "."]
        members = [file for file in files if file.filename.lower().endswith(".roi")]
        if not members or sum(file.file_size for file in members) > MAX_BYTES:
            raise InputError(f"it must hold .roi files, of {MAX_BYTES:,} bytes at most")
        if len(files) > len(members) and notes is not None:
            notes.append(f"{path.name}: left out: {listing(file.filename for file in files if file not in members)}")
        rois = [roifile.ImagejRoi.frombytes(archive.read(file)) for file in members]
    for roi, file in zip(rois, members, strict=True):
        roi.name = roi.name or Path(file.filename).stem
    return rois


def read_rois(path: Path, *, notes: list[str] | None = None) -> list[Section | Region]:
    """What is left out is added to `notes`."""
    with reading(path, "ROI"):
        if path.suffix.lower() == ".json":
            entries = _entries(path, notes)
            names = _distinct([entry.get("name") for entry in entries], ["line" in entry for entry in entries])
            return list(map(_from_json, entries, names))
        rois = _fiji_rois(path, notes)
        names = _distinct([roi.name for roi in rois], [roi.roitype not in _AREAS for roi in rois])
        return list(map(_from_fiji, rois, names))


def read_boxes(path: Path, ndim: int, *, notes: list[str] | None = None) -> dict[str, np.ndarray]:
    """A pair's regions: by name, the (2, d) lowest and highest corner."""
    with reading(path, "ROI"):
        entries = _entries(path, notes)
        if any("box" not in entry for entry in entries):
            raise InputError(f"each region of a pair needs a box of two {ndim}D corners")
        names = _distinct([entry.get("name") for entry in entries])
        return {
            name: np.sort(_numbers(entry, "box", name, (2, ndim), f"two {ndim}D corners"), 0)
            for name, entry in zip(names, entries, strict=True)
        }
