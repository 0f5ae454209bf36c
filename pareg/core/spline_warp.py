"""Cubic lookup of frames along a spline field on a CPU, in one pass with no dense field.

Under a smooth field, long runs of a row share one whole-pixel shift. Their taps lie side by side in memory, so vector
instructions need no gathering. It gives what `Resampler` gives, in under half the time.
"""

import cv2
import numpy as np
from torch import Tensor

from pareg.core.compiled import add_spline, compiled, mix_rows
from pareg.core.sampling import Resampler
from pareg.core.separable import Taps

LANES = 8
"""Runs are rounded up to this many pixels; the next run overwrites the excess."""


@compiled
def _cubic(t: np.float32, before: np.float32, low: np.float32, high: np.float32, after: np.float32) -> np.float32:
    """Cubic convolution with a = -0.75, as in OpenCV and torch, at `t` between `low` and `high`."""
    rest, a = np.float32(1) - t, np.float32(-0.75)
    first, last = a * t * rest * rest, a * t * t * rest
    third = t * t * (np.float32(3) - t - t) - first
    return first * before + (np.float32(1) - first - third - last) * low + third * high + last * after


@compiled
def _across(flat: np.ndarray, at: np.uint64, t: np.float32) -> np.float32:
    return _cubic(t, flat[at], flat[at + np.uint64(1)], flat[at + np.uint64(2)], flat[at + np.uint64(3)])


@compiled
def _warp(
    padded: np.ndarray, field: np.ndarray, down: Taps, across: Taps, bounds: tuple, blank: bool, out: np.ndarray
) -> None:
    """`padded` has margins that hold every tap, and `LANES` more columns on the right."""
    height, width = out.shape
    top, left, stride = (len(padded) - height) // 2, (padded.shape[1] - LANES - width) // 2, padded.shape[1]
    knot_rows = np.zeros((2, down.knots, width), np.float32)
    for component in range(2):
        for knot in range(down.knots):
            add_spline(knot_rows[component, knot], across, field[component, knot])
    row = np.zeros(width + LANES, np.float32)
    dy, dx, ty, tx = row.copy(), row.copy(), row.copy(), row.copy()
    starts, flat, step = np.zeros(width + 1, np.int32), padded.ravel(), np.uint64(stride)
    starts[width], half = -1, np.float32(0.5)
    for y in range(height):
        mix_rows(dy, knot_rows[0], down, y)
        mix_rows(dx, knot_rows[1], down, y)
        for x in range(width):
            v, u = np.floor(dy[x]), np.floor(dx[x])
            ty[x], tx[x] = dy[x] - v, dx[x] - u
            starts[x] = np.int32(top - 1 + np.int32(v)) * np.int32(stride) + np.int32(left - 1 + np.int32(u))
        begin = end = np.uint64(0)
        while begin < width:
            while starts[end] == starts[begin]:
                end += np.uint64(1)
            origin = np.uint64(starts[begin] + y * stride)
            for i in range(np.int64(end - begin + np.uint64(LANES - 1)) // LANES * LANES):
                column = begin + np.uint64(i)
                at, t = origin + column, tx[column]
                first, second = _across(flat, at, t), _across(flat, at + step, t)
                third, fourth = _across(flat, at + step + step, t), _across(flat, at + step + step + step, t)
                row[column] = _cubic(ty[column], first, second, third, fourth)
            begin = end
        for x in range(width):
            v, u = np.float32(y) + dy[x] + half, np.float32(np.int32(x)) + dx[x] + half
            seen = (v >= 0) & (v <= np.float32(height)) & (u >= 0) & (u <= np.float32(width))
            out[y, x] = min(max(row[x], bounds[0]), bounds[1]) if seen | (not blank) else np.float32(0)


def warp_frames(resampler: Resampler, field: Tensor, down: Taps, across: Taps, *, blank: bool) -> Tensor:
    """The resampler's frames at each pixel plus a finite spline `field`. Outside is 0 if `blank`, else the edge."""
    found = resampler.source.new_empty(resampler.source.shape)
    tensors = (resampler.source, resampler.low.flatten(1), resampler.high.flatten(1), field.contiguous(), found)
    for planes, lows, highs, own, targets in zip(*(tensor.numpy() for tensor in tensors), strict=True):
        top, left = (int(reach) + 3 for reach in np.abs(own).max((1, 2)))  # a spline never exceeds its coefficients
        for plane, low, high, target in zip(planes, lows, highs, targets, strict=True):
            padded = cv2.copyMakeBorder(plane, top, top, left, left + LANES, cv2.BORDER_REPLICATE)
            _warp(padded, own, down, across, (low, high), blank, target)
    return found
