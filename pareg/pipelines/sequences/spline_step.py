"""The compiled Gauss-Newton step of the `spline` method."""

from typing import NamedTuple

import numpy as np

from pareg.core.compiled import add_scaled, add_spline, compiled, dot, mix_rows
from pareg.core.separable import Taps


class Level(NamedTuple):
    """All that depends on the reference alone, at one scale. Only pixels with a slope are kept, row by row."""

    starts: np.ndarray
    columns: np.ndarray
    cells: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    scale: np.ndarray
    down: Taps
    across: Taps
    fine_down: Taps
    fine_across: Taps
    penalty: np.ndarray
    band: np.ndarray
    """For each row of the penalty, the range of columns that are not zero."""
    inverse: np.ndarray


@compiled
def _along(taps: Taps, coefficients: np.ndarray, values: np.ndarray, adjoint: bool) -> None:
    """Add a 1D spline to `values`, or the forces in `values` to its coefficients."""
    if not adjoint:
        add_spline(values, taps, coefficients)
        return
    first, weight = taps.first, taps.weight
    a = b = c = d = np.float32(0)
    for i in range(len(values)):
        value = values[i]
        a, b, c, d = (
            a + weight[i, 0] * value,
            b + weight[i, 1] * value,
            c + weight[i, 2] * value,
            d + weight[i, 3] * value,
        )
        if i + 1 == len(values) or first[i + 1] != first[i]:
            for k, total in enumerate((a, b, c, d)):
                coefficients[first[i] + k] += total
            a = b = c = d = np.float32(0)


@compiled
def _spread(level: Level, parameters: np.ndarray, lines: np.ndarray, slides: np.ndarray, adjoint: bool) -> None:
    """`SplineModel` parameters as (2, knot rows, width) displacements and each row's slide, or forces back again."""
    knots, start = level.across.knots, 2 * level.down.knots * level.across.knots
    for row in range(2 * level.down.knots):
        line = lines[row // level.down.knots, row % level.down.knots]
        _along(level.across, parameters[row * knots :], line, adjoint)
    # The weights of the knot rows sum to 1, so the columns' shear can ride on every one of them.
    shear = np.zeros(lines.shape[2], np.float32)
    if not adjoint:
        _along(level.fine_across, parameters[start:], shear, adjoint)
    for line in lines[0]:
        add_scaled(shear if adjoint else line, line if adjoint else shear, 1.0)
    if adjoint:
        _along(level.fine_across, parameters[start:], shear, adjoint)
    _along(level.fine_down, parameters[start + level.fine_across.knots :], slides, adjoint)


@compiled
def descend(parameters: np.ndarray, frame: np.ndarray, level: Level, trust: np.ndarray, misfit: np.ndarray) -> None:
    """One Gauss-Newton step on `SplineModel` parameters, in place. `trust` is read and `misfit` summed per cell."""
    height, width = frame.shape
    starts, columns, cells, values, slopes = level.starts, level.columns, level.cells, level.values, level.slopes
    lines, slides = np.zeros((2, level.down.knots, width), np.float32), np.zeros(height, np.float32)
    line_forces, slide_forces = np.zeros_like(lines), np.zeros_like(slides)
    _spread(level, parameters, lines, slides, False)
    ones = np.ones(width, np.float32)
    dy, dx, fy, fx = ones.copy(), ones.copy(), ones.copy(), ones.copy()
    flat, (scale_y, scale_x) = frame.ravel(), level.scale
    half, last_y, last_x = np.float32(0.5), np.float32(height - 1.5), np.float32(width - 1.5)
    for y in range(height):
        first, weight = level.down.first[y], level.down.weight[y]
        mix_rows(dy, lines[0], level.down, y)
        mix_rows(dx, lines[1], level.down, y)
        for i in range(width):  # numba fills slices far more slowly
            dy[i], dx[i] = np.float32(y) + dy[i] * scale_y, np.float32(np.int32(i)) + (dx[i] + slides[y]) * scale_x
            fy[i] = fx[i] = 0
        for pixel in range(starts[y], starts[y + 1]):
            x, cell = columns[pixel], cells[pixel]
            v, u = dy[x], dx[x]
            if (v >= half) & (v < last_y) & (u >= half) & (u < last_x):
                top, left = np.int32(v), np.int32(u)
                at, below, one = np.uint64(top * width + left), np.uint64(width), np.uint64(1)
                upper = flat[at] + (u - np.float32(left)) * (flat[at + one] - flat[at])
                lower = flat[at + below] + (u - np.float32(left)) * (flat[at + below + one] - flat[at + below])
                residual = upper + (v - np.float32(top)) * (lower - upper) - values[pixel]
                misfit[cell] += residual * residual
                fy[x], fx[x] = residual * trust[cell] * slopes[pixel, 0], residual * trust[cell] * slopes[pixel, 1]
        slide_forces[y] = dot(fx, ones)
        for k in range(4):
            add_scaled(line_forces[0, first + k], fy, weight[k])
            add_scaled(line_forces[1, first + k], fx, weight[k])
    force = np.zeros_like(parameters)
    _spread(level, force, line_forces, slide_forces, True)
    for i, (low, high) in enumerate(level.band):
        force[i] += dot(level.penalty[i, low:high], parameters[low:high])
    for i in range(len(force)):
        parameters[i] -= dot(level.inverse[i], force)
