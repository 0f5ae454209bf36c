"""One frame's motion in scan time, and its inverse. Here lines are rows, and places are (line, sample)."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import cv2
import numpy as np

from pareg.core.compiled import brief, compiled, inlined, spline_value

OVERHANG = 12.0
"""Splines go on for this many pixels beyond the frame before they level off, so that its edge has no kink."""
NODE_SPACINGS = (6.0, 32.0)
"""The inverse is tabulated this many pixels apart across the lines, and at most this many along them."""
STEPS, TOLERANCE, LEAST_SLOPE = 40, 2e-3, 0.25
"""Of Newton's method: its limit, its goal in pixels, and the slope that it takes where the scan stalls or runs back."""


@inlined
def _taps(place: float, knots: int, length: int) -> tuple:
    """A spline's first coefficient at a place, the weights of four, and those of its slope."""
    scale = (knots - 3) / (length - 1)
    place = min(place, length - 1 + OVERHANG) if place > -OVERHANG else -OVERHANG
    first = min(max(int(place * scale), 0), knots - 4)
    t = place * scale - first
    rest, sixth = 1 - t, 1 / 6
    weights = (rest**3 * sixth, (t / 2 - 1) * t * t + 2 / 3, (rest / 2 - 1) * rest * rest + 2 / 3, t**3 * sixth)
    slopes = (-rest * rest / 2 * scale, (1.5 * t - 2) * t * scale, (2 - 1.5 * rest) * rest * scale, t * t / 2 * scale)
    return first, weights, slopes


@inlined
def _displacement(scanner: np.ndarray, tissue: np.ndarray, lines: int, samples: int, i: float, s: float) -> tuple:
    """Across and along the lines, and the slopes of the scanner's share from line to line."""
    knot, weights, slopes = _taps(i, scanner.shape[1], lines)
    across = along = across_slope = along_slope = 0.0
    for k in range(4):
        across, along = across + weights[k] * scanner[0, knot + k], along + weights[k] * scanner[1, knot + k]
        across_slope += slopes[k] * scanner[0, knot + k]
        along_slope += slopes[k] * scanner[1, knot + k]
    (row, down, _), (column, right, _) = _taps(i, tissue.shape[1], lines), _taps(s, tissue.shape[2], samples)
    for k in range(4):
        across += down[k] * spline_value(tissue[0, row + k], column, right)
        along += down[k] * spline_value(tissue[1, row + k], column, right)
    return across, along, across_slope, along_slope


@compiled
def _move(scanner: np.ndarray, tissue: np.ndarray, lines: int, samples: int, places: np.ndarray, back: bool) -> None:
    """Add the displacement to (n, 2) places, or find those to which adding it gives these."""
    across = along = 0.0
    for n in range(len(places)):
        y, x = places[n, 0], places[n, 1]
        i, s = (y - across, x - along) if back else (y, x)  # neighbours in the list are near each other
        for step in range(STEPS):
            across, along, across_slope, along_slope = _displacement(scanner, tissue, lines, samples, i, s)
            if not back:
                i, s = y + across, x + along
                break
            miss_i, miss_s = y - i - across, x - s - along
            if not -OVERHANG < i < lines - 1 + OVERHANG:
                across_slope = along_slope = 0.0
            move = miss_i / max(1 + across_slope, LEAST_SLOPE) * (1.0 if step < STEPS // 4 else 0.3)
            i, s = i + move, s + miss_s - along_slope * move
            if abs(miss_i) + abs(miss_s) < TOLERANCE:
                break
        places[n, 0], places[n, 1] = i, s


@brief
def _posed(places: np.ndarray, pose: np.ndarray) -> None:
    for n in range(len(places)):
        y, x = places[n, 0], places[n, 1]
        for axis in range(2):
            places[n, axis] = pose[axis, 0] * y + pose[axis, 1] * x + pose[axis, 2]


@brief
def _nodes(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    nodes = np.empty((len(rows), len(columns), 2))
    for i in range(len(rows)):
        for j in range(len(columns)):
            nodes[i, j, 0], nodes[i, j, 1] = rows[i], columns[j]
    return nodes


@brief
def _coefficients(moved: np.ndarray, nodes: np.ndarray, pixel: int) -> np.ndarray:
    """(2, a, b): of the spline that holds any cubic exactly, from where (a + 2, b + 2, 2) nodes have moved."""
    found, weights = np.zeros((2, len(nodes) - 2, nodes.shape[1] - 2), np.float32), (-1 / 6, 4 / 3, -1 / 6)
    for axis in range(2):
        for i in range(found.shape[1]):
            for j in range(found.shape[2]):
                value = 0.0
                for a in range(3):
                    for b in range(3):
                        value += weights[a] * weights[b] * (moved[i + a, j + b, axis] - nodes[i + a, j + b, axis])
                found[axis, i, j] = value / pixel
    return found


class ScanMap(NamedTuple):
    """A place p in a frame shows the place pose(p + scanner(line of p) + tissue(p)) of the reference."""

    scanner: np.ndarray
    """(2, knots): a cubic B-spline over the lines."""
    tissue: np.ndarray
    """(2, knots, knots): a cubic B-spline over the frame."""
    pose: np.ndarray
    """(2, 3): an affine map."""
    shape: tuple[int, int]

    def _moved(self, places: np.ndarray, back: bool) -> np.ndarray:
        moved, pose = np.array(places, np.float64, order="C"), np.array(self.pose, np.float64, order="C")
        splines = (np.ascontiguousarray(values, np.float32) for values in (self.scanner, self.tissue))
        if back:
            _posed(moved.reshape(-1, 2), cv2.invertAffineTransform(pose))
        _move(*splines, *self.shape, moved.reshape(-1, 2), back)
        if not back:
            _posed(moved.reshape(-1, 2), pose)
        return moved

    def to_reference(self, places: np.ndarray) -> np.ndarray:
        """Of (..., 2) places in the frame."""
        return self._moved(places, False)

    def to_frame(self, places: np.ndarray) -> np.ndarray:
        return self._moved(places, True)

    def outline(self) -> np.ndarray:
        """(n, 2): places in the reference along both ends of the lines."""
        lines = np.linspace(0, self.shape[0] - 1, self.scanner.shape[1])
        return self.to_reference(np.stack(np.broadcast_arrays(lines, [[0], [self.shape[1] - 1]]), -1).reshape(-1, 2))

    def inverse_spline(self, shape: tuple[int, int], corner: Sequence[int] = (0, 0), pixel: int = 1) -> np.ndarray:
        """(2, a, b): a spline over `shape` pixels from `corner` of the reference on, that sends them into the frame.

        With a larger `pixel`, all is counted in the pixels of copies that are binned by so many.
        """
        fine, coarse = NODE_SPACINGS
        spacings, axes = (fine, max(fine / max(abs(self.pose[0, 1]), fine / coarse), fine)), []
        for n, spacing, start in zip(shape, spacings, corner, strict=True):
            count = ceil(n * pixel / spacing)
            axes.append(np.arange(-2, count + 3) * ((n - 1) / count * pixel) + ((start + 0.5) * pixel - 0.5))
        nodes = _nodes(*axes)
        return _coefficients(self.to_frame(nodes), nodes, pixel) + np.array(corner, np.float32)[:, None, None]
