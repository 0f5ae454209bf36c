"""Regions of interest from Fiji and from JSON. docs/measuring.md describes the JSON."""

import json
from pathlib import Path

import numpy as np
import roifile

from pareg.core.errors import InputError
from pareg.core.rois import Region, Section
from pareg.io.formats import reading

ROI_SUFFIXES = (".roi", ".zip", ".json")
_AREAS = {roifile.ROI_TYPE[name] for name in ("RECT", "OVAL", "POLYGON", "FREEHAND", "TRACED")}


def _from_fiji(roi: roifile.ImagejRoi, name: str) -> Section | Region:
    if roi.roitype in _AREAS:
        # ImageJ counts an area's coordinates from the first pixel's corner, and a line's from its centre.
        if roi.roitype == roifile.ROI_TYPE.OVAL:
            angles = np.linspace(0, 2 * np.pi, 181)[:, None]
            size = np.array([roi.right - roi.left, roi.bottom - roi.top])
            return Region(name, ([roi.left, roi.top] + size * (1 + np.c_[np.cos(angles), np.sin(angles)]) / 2 - 0.5,))
        return Region(name, tuple(np.asarray(outline, float) - 0.5 for outline in roi.coordinates(multi=True)))
    ends = np.asarray(roi.coordinates(), float)
    if roi.roitype not in (roifile.ROI_TYPE.LINE, roifile.ROI_TYPE.POLYLINE) or len(ends) != 2:
        raise InputError(f"{name} is neither a straight line nor an area")
    width = {"width": roi.stroke_width} if roi.stroke_width > 1 else {}
    return Section(name, tuple(ends[0]), tuple(ends[1]), **width)


def _from_json(entry: dict, name: str) -> Section | Region:
    if "line" in entry:
        start, end = np.array(entry["line"], float).reshape(2, 2)
        return Section(name, tuple(start), tuple(end), float(entry.get("width", Section.width)))
    if "polygon" in entry:
        return Region(name, (np.array(entry["polygon"], float).reshape(len(entry["polygon"]), 2),))
    if "box" in entry:
        (left, top), (right, bottom) = np.sort(np.array(entry["box"], float), 0) + np.array([[-0.5], [0.5]])
        return Region(name, (np.array([[left, top], [right, top], [right, bottom], [left, bottom]]),))
    raise InputError(f"{name} has no line, polygon or box")


def _entries(path: Path) -> list[dict]:
    entries = json.loads(path.read_text("utf-8-sig"))
    if not entries or not isinstance(entries, list):
        raise InputError("expected a list of objects, each with a name and a line, polygon or box")
    return entries


def _distinct(names: list[str | None]) -> list[str]:
    return [
        str(name) if name and names.count(name) == 1 else f"{name or 'roi'}-{n + 1}" for n, name in enumerate(names)
    ]


def read_rois(path: Path) -> list[Section | Region]:
    with reading(path, "ROI"):
        if path.suffix.lower() == ".json":
            entries = _entries(path)
            return list(map(_from_json, entries, _distinct([entry.get("name") for entry in entries])))
        found = roifile.roiread(path)
        rois = found if isinstance(found, list) else [found]
        return list(map(_from_fiji, rois, _distinct([roi.name for roi in rois])))


def read_boxes(path: Path, ndim: int) -> dict[str, np.ndarray]:
    """A pair's regions: by name, the (2, d) lowest and highest corner."""
    with reading(path, "ROI"):
        entries = _entries(path)
        if any(np.shape(entry.get("box", ())) != (2, ndim) for entry in entries):
            raise InputError(f"each region of a pair needs a box of two {ndim}D corners")
        names = _distinct([entry.get("name") for entry in entries])
        return {name: np.sort(np.array(entry["box"], float), 0) for name, entry in zip(names, entries, strict=True)}
