"""Cubic lookup of frames along spline fields on a CPU, with no dense field.

Under a smooth field, long runs of a row share one whole-pixel shift. Their taps lie side by side in memory, so vector
instructions need no gathering. It gives what `Resampler` gives, several times sooner. Whatever a field holds, no
index leaves the frame.
"""

import cv2
import numpy as np

from pareg.core.compiled import compiled, inlined, knot_rows, mixed, padded_length, weights_at
from pareg.core.errors import InputError
from pareg.core.lanes import LANES, Lanes, first, floor, if_less, leading_equal, load, spread, steps, store
from pareg.core.separable import Taps, spline_taps

MARGIN = LANES + 4
"""Around a frame: room for the taps of a run that reaches into it."""
UNBOUNDED = (-np.inf, np.inf)


@inlined
def _cubic_weights(t: Lanes) -> tuple:
    """Cubic convolution with a = -0.75, as in OpenCV and torch, at `t` between the second tap and the third."""
    rest = 1.0 - t
    before, after = -0.75 * t * rest * rest, -0.75 * t * t * rest
    high = t * t * (3.0 - t - t) - before
    return before, 1.0 - before - high - after, high, after


@inlined
def _along(values: np.ndarray, start: int, weights: tuple) -> Lanes:
    near = weights[0] * load(values, start) + weights[1] * load(values, start + 1)
    return near + weights[2] * load(values, start + 2) + weights[3] * load(values, start + 3)


@inlined
def _clamped(values: Lanes, low: float, high: float) -> Lanes:
    return if_less(values, low, low, if_less(high, values, high, values))


@compiled
def _slide(rows: np.ndarray, offsets: np.ndarray, across: Taps, jitter: np.ndarray, low: float, high: float) -> None:
    count, length = rows.shape
    knot, weight = across.first, across.weight
    line, moved = np.empty(length + 2 * MARGIN + LANES, np.float32), np.empty(padded_length(length), np.float32)
    for i in range(count):
        if i % 2 == 0 and jitter[i] == 0:
            continue
        row, middle = rows[i], line[MARGIN:]
        for s in range(length):
            middle[s] = row[s]
        for s in range(MARGIN):
            line[s], line[MARGIN + length + s] = row[0], row[length - 1]
        weights, start, share = weights_at(weight, i), knot[i] * offsets.shape[1], np.float32(i % 2)
        for end in range(LANES, length + LANES, LANES):
            s = end - LANES
            while s < end:
                offset = share * mixed(offsets, start + s, weights) + jitter[i]
                whole = floor(offset)
                place = s + first(whole)
                if -LANES - 2 <= place <= length:
                    found = _along(line, MARGIN - 1 + int(place), _cubic_weights(offset - whole))
                else:
                    found = spread(row[0] if place < 0 else row[length - 1])
                store(moved, s, _clamped(found, low, high))
                s += leading_equal(whole)
        for s in range(length):
            row[s] = moved[s]


def slide_rows(rows: np.ndarray, offsets: np.ndarray | None, jitter: np.ndarray | None) -> None:
    """Read each row further along itself, in place: all by their `jitter`, and odd ones by a spline too.

    The ends repeat, and results stay within the range of the rows that move, unless that is NaN.
    """
    moving = rows[1::2] if jitter is None else rows
    bounds = moving.min(), moving.max()
    offsets = np.zeros((4, 4), np.float32) if offsets is None else np.ascontiguousarray(offsets, np.float32)
    jitter = np.zeros(len(rows), np.float32) if jitter is None else np.ascontiguousarray(jitter, np.float32)
    if len(jitter) != len(rows):
        raise InputError(f"the motion has offsets for {len(jitter)} lines, but the frame has {len(rows)}")
    along = knot_rows(offsets, spline_taps(offsets.shape[1], rows.shape[1]))
    _slide(rows, along, spline_taps(len(offsets), len(rows)), jitter, *map(float, bounds))


@compiled
def _warp(
    padded: np.ndarray,
    ys: np.ndarray,
    xs: np.ndarray,
    down: Taps,
    low: float,
    high: float,
    fill: float,
    out: np.ndarray,
) -> None:
    stride, knot, weight = padded.shape[1], down.first, down.weight
    height, width = len(padded) - 2 * MARGIN, stride - 2 * MARGIN
    row = np.empty(padded_length(out.shape[1]), np.float32)
    for y in range(len(out)):
        weights, start = weights_at(weight, y), knot[y] * ys.shape[1]
        for end in range(LANES, out.shape[1] + LANES, LANES):  # so that no run waits for the length of the last
            x = end - LANES
            while x < end:
                dy, dx = mixed(ys, start + x, weights), mixed(xs, start + x, weights)
                whole_y, whole_x = floor(dy), floor(dx)
                top, left = y + first(whole_y), x + first(whole_x)
                if -2 <= top <= height and -LANES - 1 <= left <= width:
                    at, along = (int(top) + MARGIN - 1) * stride + int(left) + MARGIN - 1, _cubic_weights(dx - whole_x)
                    a, b, c, d = _cubic_weights(dy - whole_y)
                    found = a * _along(padded, at, along) + b * _along(padded, at + stride, along)
                    found += c * _along(padded, at + 2 * stride, along) + d * _along(padded, at + 3 * stride, along)
                    found, v, u = _clamped(found, low, high), dy + y, dx + steps(x)
                    found = if_less(v, -0.5, fill, if_less(height - 0.5, v, fill, found))
                    store(row, x, if_less(u, -0.5, fill, if_less(width - 0.5, u, fill, found)))
                else:
                    store(row, x, fill)
                x += min(leading_equal(whole_y), leading_equal(whole_x))
        target = out[y]
        for x in range(len(target)):
            target[x] = row[x]


def warp_image(
    image: np.ndarray, field: np.ndarray, shape: tuple[int, int], bounds: tuple = UNBOUNDED, fill: float = 0.0
) -> np.ndarray:
    """A float32 `image` at each pixel of `shape` plus a spline with the (2, a, b) coefficients `field`."""
    field, out = np.ascontiguousarray(field, np.float32), np.empty(shape, np.float32)
    ys, xs = (knot_rows(component, spline_taps(field.shape[2], shape[1])) for component in field)
    padded = cv2.copyMakeBorder(image, MARGIN, MARGIN, MARGIN, MARGIN, cv2.BORDER_REPLICATE)
    _warp(padded, ys, xs, spline_taps(field.shape[1], shape[0]), float(bounds[0]), float(bounds[1]), float(fill), out)
    return out


@compiled
def _cover(ys: np.ndarray, xs: np.ndarray, down: Taps, grades: np.ndarray, width: int, out: np.ndarray) -> None:
    knot, weight, height, even = down.first, down.weight, len(grades), grades.min() == grades.max()
    lines = np.empty(padded_length(out.shape[1]), np.float32)
    for y in range(len(out)):
        weights, start = weights_at(weight, y), knot[y] * ys.shape[1]
        for x in range(0, out.shape[1], LANES):
            v, u = mixed(ys, start + x, weights) + y, mixed(xs, start + x, weights) + steps(x)
            v = if_less(v, -0.5, -1.0, if_less(v, height - 0.5, v, -1.0))
            store(lines, x, if_less(u, -0.5, -1.0, if_less(width - 0.5, u, -1.0, v)))
        target, grade = out[y], grades[0]
        if even:
            for x in range(len(target)):
                target[x] = grade if lines[x] > -1 else 0
        else:
            for x in range(len(target)):
                before = int(lines[x])
                target[x] = min(grades[before], grades[min(before + 1, height - 1)]) if lines[x] > -1 else 0


def covered(grades: np.ndarray, width: int, field: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Where `warp_image` reads an image whose rows have these uint8 `grades`: the lesser of two rows', or 0 outside."""
    field, out = np.ascontiguousarray(field, np.float32), np.empty(shape, np.uint8)
    ys, xs = (knot_rows(component, spline_taps(field.shape[2], shape[1])) for component in field)
    _cover(ys, xs, spline_taps(field.shape[1], shape[0]), grades, width, out)
    return out


def as_rows(image: np.ndarray, axis: int | None, reverse: bool = False) -> np.ndarray:
    """A float32 copy of an image, turned so that lines along `axis` are its rows; `reverse` flips the odd ones."""
    if axis == 0:  # numpy is several times slower at transposing
        image = image if image.dtype in (np.uint8, np.uint16, np.int16) else image.astype(np.float32, copy=False)
        rows = cv2.transpose(image).astype(np.float32, copy=False)
    else:
        rows = np.array(image, np.float32, order="C")
    if reverse:
        rows[1::2] = rows[1::2, ::-1]
    return rows
