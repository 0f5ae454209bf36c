"""Training-free registration: correlation, then inverse-compositional Gauss-Newton on a smooth spline."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from pareg.core.compiled import add_scaled, add_spline, compiled, dot, mix_rows
from pareg.core.separable import Taps, spline_taps
from pareg.pipelines.sequences.base import SequenceMethod
from pareg.pipelines.sequences.frames import Frames, blur, rescaled
from pareg.pipelines.sequences.spline_model import SplineModel

STEPS = 3
"""Gauss-Newton steps on each copy."""
SHARES = (0.45, 0.5, 0.8)
"""The share of pixels used: in the finest copy, the next, and each coarser one."""
CELL = 4
"""Change is judged in cells of this many pixels of the finest copy."""


class _Level(NamedTuple):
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
def _spread(level: _Level, parameters: np.ndarray, lines: np.ndarray, slides: np.ndarray, adjoint: bool) -> None:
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
def _step(parameters: np.ndarray, frame: np.ndarray, level: _Level, trust: np.ndarray, misfit: np.ndarray) -> None:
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


def _emptiness(reference: np.ndarray) -> np.ndarray:
    """Near 1 in wide regions whose slopes are no stronger than in the quietest parts of the image, else near 0."""
    energy = blur(np.square(np.gradient(reference)).sum(0), 1.5, 1.5)
    level = min(3 * np.quantile(energy, 0.1) + 0.01 * energy.mean(), 0.25 * energy.mean()) + 1e-20
    return 1 / (1 + (blur(energy, 4.0, 4.0) / np.float32(level)).clip(0, 100) ** 4)


def _level(
    model: SplineModel, reference: np.ndarray, empty: np.ndarray, penalty: Tensor, cells: tuple[int, int], share: float
) -> _Level:
    scale = (np.array(reference.shape) / model.shape).astype(np.float32)
    slopes = np.stack(np.gradient(reference)) * scale[:, None, None]
    own = np.square(slopes).sum(0)
    energy = blur(own, 2.0, 2.0) / (own.mean() + 1e-20)
    # Weak slopes are noise and must not pull; strong ones must not outvote the small vessels around them.
    weight = energy / (energy + 0.02) / (1 + energy / 0.4) * (1 - rescaled(empty, reference.shape))
    weight[[0, -1]] = weight[:, [0, -1]] = 0
    worth = weight * own * energy / (energy + 0.1)
    weight[worth <= np.quantile(worth[::2, ::2], 1 - share)] = 0
    rows, columns = (index.astype(np.uint32) for index in weight.nonzero())

    pulls = slopes * weight
    penalty = penalty * (0.004 * float(reference.var()) + 1e-12)
    normal = model.normal(torch.from_numpy(pulls[:, None] * slopes)) + penalty
    normal.diagonal().add_(1e-5 * normal.diagonal().mean())
    filled = penalty.numpy() != 0
    sizes = list(zip(model.shape, reference.shape, strict=True))
    down, across, fine_down, fine_across = (
        spline_taps(knots[axis], *sizes[axis]) for knots in (model.coarse, model.fine) for axis in (0, 1)
    )
    return _Level(
        np.searchsorted(rows, np.arange(len(reference) + 1)).astype(np.uint32),
        columns,
        rows * cells[0] // reference.shape[0] * cells[1] + columns * cells[1] // reference.shape[1],
        reference[rows, columns],
        np.ascontiguousarray(pulls[:, rows, columns].T),
        scale,
        down,
        across,
        fine_down,
        fine_across,
        penalty.numpy(),
        np.stack([filled.argmax(1), len(filled) - filled[:, ::-1].argmax(1)], 1),
        torch.cholesky_inverse(torch.linalg.cholesky(normal)).contiguous().numpy(),
    )


class SplineTracker:
    """Each frame is registered on its own, so results do not depend on how frames are batched."""

    def __init__(self, reference: Frames, knot_spacing: float, stiffness: float) -> None:
        self.reference, self.model = reference, SplineModel(reference.shape, knot_spacing)
        copies = reference.pyramids[0]
        empty = _emptiness(copies[1])
        penalty = stiffness * self.model.penalty(torch.from_numpy(empty))
        self.cells = (len(copies[0]) // CELL, copies[0].shape[1] // CELL)
        self.levels = [
            _level(self.model, copy, empty, penalty, self.cells, SHARES[min(i, 2)]) for i, copy in enumerate(copies)
        ]
        counts = np.bincount(self.levels[1].cells, minlength=self.cells[0] * self.cells[1]).reshape(self.cells)
        self.counts = blur(counts.astype(np.float32), 0.8, 0.8) + 1e-3

    def _trust(self, misfit: np.ndarray) -> np.ndarray:
        """A weight per cell that falls where a frame differs far more from the reference than it does elsewhere.

        Without it, both walls of a narrowing artery would drag the tissue around them along.
        """
        pooled = (blur(misfit.reshape(self.cells), 0.8, 0.8) / self.counts).ravel()
        ranked = np.sort(pooled[misfit > 0])
        usual = ranked[len(ranked) // 2] if len(ranked) else 1.0
        return 1 / (1 + np.square(np.square(pooled / np.float32(2.5 * usual + 1e-7))))

    def _refine(self, parameters: np.ndarray, pyramid: list[np.ndarray]) -> None:
        trust = np.ones(self.counts.size, np.float32)
        for number in range(len(pyramid) - 1, -1, -1):
            for step in range(STEPS):
                misfit = np.zeros_like(trust)
                _step(parameters, pyramid[number], self.levels[number], trust, misfit)
                if (number, step) == (1, 1):  # any earlier, motion that is still left would pass for change
                    trust = self._trust(misfit)

    def push(self, frames: Frames) -> Tensor:
        parameters = self.model.translation(frames.shifts_from(self.reference))
        for own, pyramid in zip(parameters.numpy(), frames.pyramids, strict=True):
            self._refine(own, pyramid)
        return self.model.field(parameters)


class Method(SequenceMethod):
    """A smooth spline, fitted to each frame without training."""

    concurrent: ClassVar[bool] = True

    knot_spacing: float = Field(default=48.0, ge=16)
    """Pixels between knots. Keep it above three times the width of any vessel whose change matters."""
    stiffness: PositiveFloat = 1.0
    """A factor on the bending penalty."""

    def start(self, reference: Frames) -> SplineTracker:
        return SplineTracker(reference, self.knot_spacing, self.stiffness)
