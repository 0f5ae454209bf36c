"""3D Slicer's markups, as `.fcsv` and `.mrk.json`. A point that was skipped or not placed keeps its turn, as NaN."""

import csv
import json
import re

import numpy as np

from pareg.core.errors import InputError
from pareg.io.source import MM_PER_UNIT

RAS_TO_LPS = np.array([-1, -1, 1])
_UNPLACED = [np.nan] * 3
_LABEL, _STATUS = 11, 14
"""Columns of an .fcsv file."""
_NOT_DEFINED = ("0", "1", "3")
"""The states of a point that is not placed, is being placed, or was skipped."""


def _in_lps(positions: list, placed: list[bool], system: str, scale: float = 1.0) -> np.ndarray:
    if system not in ("RAS", "LPS"):
        raise InputError(f"its coordinate system is {system}; save it in LPS or RAS")
    points = np.array(
        [position if is_placed else _UNPLACED for position, is_placed in zip(positions, placed, strict=True)], float
    )
    if not np.isfinite(points[placed]).all():
        raise InputError("a coordinate is not finite")
    return points.reshape(len(placed), 3) * scale * (RAS_TO_LPS if system == "RAS" else 1)


def read_fcsv(text: str) -> tuple[np.ndarray, list[str]]:
    stated = re.search(r"^#\s*CoordinateSystem\s*=\s*(\w+)", text, re.MULTILINE | re.IGNORECASE)
    system = stated[1].upper() if stated else "RAS"  # files from before Slicer wrote this line are RAS
    rows = list(csv.reader(line for line in text.splitlines() if line.strip(", \t") and line[0] != "#"))
    labels = [row[_LABEL] if len(row) > _LABEL else row[0] for row in rows]
    placed = [len(row) <= _STATUS or row[_STATUS].strip() not in _NOT_DEFINED for row in rows]
    return _in_lps([row[1:4] for row in rows], placed, {"0": "RAS", "1": "LPS"}.get(system, system)), labels


def read_markups(text: str) -> tuple[np.ndarray, list[str]]:
    parts, labels = [], []
    for markup in json.loads(text)["markups"]:
        points, unit = markup.get("controlPoints", []), markup.get("coordinateUnits", "mm")
        placed = [point.get("positionStatus", "defined") == "defined" for point in points]
        positions, system = [point.get("position") for point in points], markup.get("coordinateSystem", "LPS")
        parts.append(_in_lps(positions, placed, system, MM_PER_UNIT[unit if isinstance(unit, str) else unit[0]]))
        labels += [point.get("label", "") for point in points]
    return np.concatenate(parts), labels
