"""Training-free registration: correlation, then inverse-compositional Gauss-Newton on a smooth spline."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from pareg.core.fields import SplineField
from pareg.core.runtime import in_threads
from pareg.core.separable import spline_taps
from pareg.pipelines.sequences.base import SequenceMethod
from pareg.pipelines.sequences.frames import Frames, blur, rescaled
from pareg.pipelines.sequences.spline_model import SplineModel
from pareg.pipelines.sequences.spline_step import Level, descend

STEPS = 3
"""Gauss-Newton steps on each copy."""
SHARES = (0.45, 0.5, 0.8)
"""The share of pixels used: in the finest copy, the next, and each coarser one."""
CELL = 4
"""Change is judged in cells of this many pixels of the finest copy."""


def _emptiness(reference: np.ndarray) -> np.ndarray:
    """Near 1 in wide regions whose slopes are no stronger than in the quietest parts of the image, else near 0."""
    energy = blur(np.square(np.gradient(reference)).sum(0), 1.5, 1.5)
    level = min(3 * np.quantile(energy, 0.1) + 0.01 * energy.mean(), 0.25 * energy.mean()) + 1e-20
    return 1 / (1 + (blur(energy, 4.0, 4.0) / np.float32(level)).clip(0, 100) ** 4)


def _level(
    model: SplineModel, reference: np.ndarray, empty: np.ndarray, penalty: Tensor, cells: tuple[int, int], share: float
) -> Level:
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
    return Level(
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
        self.levels = in_threads(
            lambda i: _level(self.model, copies[i], empty, penalty, self.cells, SHARES[min(i, 2)]), range(len(copies))
        )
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
                descend(parameters, pyramid[number], self.levels[number], trust, misfit)
                if (number, step) == (1, 1):  # any earlier, motion that is still left would pass for change
                    trust = self._trust(misfit)

    def push(self, frames: Frames) -> SplineField:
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
