"""Linear operators that act on one axis at a time: blurring, resizing and spline evaluation.

Each is a banded matrix. Multiplying by its non-zero blocks runs at the speed of dense matrix
products, on any device, in time proportional to the image.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

BLOCK_ROWS, BLOCK_INPUTS = 20, 10
"""A block has at least this many outputs, and spans about this many inputs or more."""
CACHED_VOXELS = 3_000_000
WHOLE_PRODUCTS = (3e6, 5e9)
"""Up to this many multiplications, on a CPU and on a GPU, one dense product beats a call for each block."""


class Band:
    """A (outputs, inputs) matrix, given as the input `index` and `weight` of each output's taps.

    Taps beyond either end fall on the end, which repeats the edge value.
    """

    def __init__(self, index: np.ndarray, weight: np.ndarray, inputs: int) -> None:
        self.outputs, self.inputs = len(index), inputs
        index = index.clip(0, inputs - 1)
        self._blocks: list[tuple[slice, slice, np.ndarray]] = []
        rows = max(BLOCK_ROWS, BLOCK_INPUTS * self.outputs // inputs)
        for start in range(0, self.outputs, rows):
            taps = index[start : start + rows]
            block = np.zeros((len(taps), taps.max() - taps.min() + 1))
            np.add.at(block, (np.arange(len(taps))[:, None], taps - taps.min()), weight[start : start + rows])
            self._blocks.append((slice(start, start + len(taps)), slice(taps.min(), taps.max() + 1), block))
        self._tensors: dict[tuple, list[tuple[slice, slice, Tensor]]] = {}

    def dense(self) -> np.ndarray:
        matrix = np.zeros((self.outputs, self.inputs))
        for rows, columns, block in self._blocks:
            matrix[rows, columns] = block
        return matrix

    def _blocks_for(self, values: Tensor) -> list[tuple[slice, slice, Tensor]]:
        whole = values.numel() * self.outputs < WHOLE_PRODUCTS[values.is_cuda] and self.inputs * self.outputs < 1 << 22
        key = (values.device, values.dtype, whole)
        if key not in self._tensors:
            blocks = [(slice(None), slice(None), self.dense())] if whole else self._blocks
            with torch.inference_mode(False):  # training may use them later
                self._tensors[key] = [
                    (rows, columns, torch.from_numpy(block).to(values)) for rows, columns, block in blocks
                ]
        return self._tensors[key]

    def __call__(self, values: Tensor, axis: int) -> Tensor:
        """Multiply along `axis`."""
        axis %= values.ndim
        before, after = values.shape[:axis], values.shape[axis + 1 :]
        blocks = self._blocks_for(values)
        source = values.reshape(before.numel(), self.inputs, *([after.numel()] if after else []))

        def product(columns: slice, block: Tensor, out: Tensor | None = None) -> Tensor:
            if after:
                return torch.bmm(block.expand(len(source), -1, -1), source[:, columns], out=out)
            return torch.mm(source[:, columns], block.T, out=out)

        # torch fills strided output one matrix at a time, which is slow for many small ones.
        if len(blocks) == 1 or values.requires_grad or (after and len(source) > 32):
            parts = [product(columns, block) for _, columns, block in blocks]
            result = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        else:
            result = source.new_empty(len(source), self.outputs, *source.shape[2:])
            for rows, columns, block in blocks:
                product(columns, block, result[:, rows])
        return result.view(*before, self.outputs, *after)

    def then(self, others: Sequence["Band | None"], volume: Tensor) -> Tensor:
        """Along the first axis and then by the `others`, block by block, so that no large copy lies between."""
        sizes = [n if band is None else band.outputs for band, n in zip(others, volume.shape[1:], strict=True)]
        result = volume.new_empty(self.outputs, *sizes)
        for rows, columns, block in self._blocks_for(volume):
            result[rows] = apply_bands((block @ volume[columns].flatten(1)).view(-1, *volume.shape[1:]), others)
        return result


def apply_bands(values: Tensor, bands: Sequence[Band | None]) -> Tensor:
    """Apply one operator to each of the last axes. None skips an axis."""
    if len(bands) == values.ndim == 3 and values.is_cpu and values.numel() > CACHED_VOXELS and not values.requires_grad:
        first, *others = bands
        if first is not None and first.outputs <= first.inputs:
            return first.then(others, values)
    steps = [(band, axis) for axis, band in enumerate(bands, -len(bands)) if band is not None]
    # Shrink first and grow last, and work along the slow axes while the array is large.
    shrinking = [step for step in steps if step[0].outputs <= step[0].inputs]
    for band, axis in shrinking + [step for step in steps[::-1] if step not in shrinking]:
        values = band(values, axis)
    return values


def _taps(positions: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The 2 * reach inputs around each position, and their distances from it."""
    index = np.floor(positions).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    return index, np.abs(index - positions[:, None])


def linear_band(positions: np.ndarray, inputs: int) -> Band:
    """Linear interpolation at fractional indices."""
    index, distance = _taps(positions, 1)
    return Band(index, 1 - distance, inputs)


@lru_cache(256)
def resize_band(inputs: int, outputs: int, sigma: float) -> Band:
    """Resize over the same length under a Gaussian of `sigma` input samples; linear if that is too narrow."""
    positions = (np.arange(outputs) + 0.5) * inputs / outputs - 0.5
    if sigma < (0.1 if inputs == outputs else 0.5):
        return linear_band(positions, inputs)
    index, distance = _taps(positions, int(3.5 * sigma) + 2)
    weight = np.exp(-0.5 * (distance / sigma) ** 2)
    weight[weight < 1e-5] = 0
    return Band(index, weight / weight.sum(1, keepdims=True), inputs)


@lru_cache(256)
def kernel_band(inputs: int, kernel: tuple[float, ...], *, valid: bool = False, stride: int = 1) -> Band:
    """Correlation with an odd-sized kernel; if `valid`, only where it fits wholly."""
    reach = len(kernel) // 2
    centres = np.arange(reach * valid, inputs - reach * valid, stride)
    index = centres[:, None] + np.arange(-reach, reach + 1)
    return Band(index, np.broadcast_to(np.array(kernel), index.shape), inputs)


class Taps(NamedTuple):
    """For each sample of a cubic B-spline, its `first` coefficient and the `weight` of four from there on."""

    first: np.ndarray
    weight: np.ndarray
    knots: int


def taps_at(pixels: np.ndarray, knots: int, length: int) -> Taps:
    """A cubic B-spline whose `knots` coefficients span `length` pixels, at some of these.

    Coefficient k sits at pixel (k - 1) * (length - 1) / (knots - 3).
    """
    index, distance = _taps((1 + pixels * (knots - 3) / (length - 1)).clip(1, knots - 2 - 1e-9), 2)
    weight = ((2 - distance).clip(0) ** 3 - 4 * (1 - distance).clip(0) ** 3) / 6
    return Taps(index[:, 0].astype(np.int32), weight.astype(np.float32), knots)


@lru_cache(256)
def spline_taps(knots: int, length: int, samples: int | None = None) -> Taps:
    """`taps_at` every pixel, or at the centres of fewer `samples`."""
    samples = samples or length
    return taps_at((np.arange(samples) + 0.5) * length / samples - 0.5, knots, length)


@lru_cache(256)
def spline_band(knots: int, length: int, samples: int | None = None) -> Band:
    """`spline_taps` as an operator."""
    first, weight, _ = spline_taps(knots, length, samples)
    return Band(first[:, None] + np.arange(4), weight, knots)
