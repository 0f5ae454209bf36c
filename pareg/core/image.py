"""Arrays that know their grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.filters import gaussian, resize
from pareg.core.grid import Grid
from pareg.core.labels import is_label_map
from pareg.core.lazy import lazy
from pareg.core.sampling import sample

Kind = Literal["image", "labels", "colour"]


@dataclass(frozen=True, eq=False)
class Image:
    """A user's values in their own type: (*grid.shape), or (channels, *grid.shape)."""

    values: np.ndarray
    grid: Grid
    frames: int = 1
    """How many time points the channels are, each with the same number of them."""
    interval_s: float | None = None
    colour: bool = False
    """Whether the channels of a time point are red, green and blue."""
    notes: tuple[str, ...] = ()
    """What was left out of its file."""

    def __post_init__(self) -> None:
        if self.values.shape[-self.grid.ndim :] != self.grid.shape or self.values.ndim > self.grid.ndim + 1:
            raise InputError(f"values of shape {self.values.shape} do not fit a grid of {self.grid.shape}")

    @property
    def channels(self) -> np.ndarray:
        """The values with a channel axis, also where there is only one."""
        return self.values if self.values.ndim > self.grid.ndim else self.values[None]

    @lazy
    def kind(self) -> Kind:
        return "colour" if self.colour else "labels" if is_label_map(self.values) else "image"

    def arranged(self, order: str) -> tuple[np.ndarray, str]:
        """The values and their axes, those of `order` that it has. Colours are S where `order` has that, else C."""
        values = self.channels.reshape(self.frames, -1, *self.grid.shape)
        channel = "S" if self.colour and "S" in order and values.shape[1] == 3 else "C"
        axes = "T" * (self.frames > 1) + channel * (values.shape[1] > 1) + "ZYX"[-self.grid.ndim :]
        values = values.squeeze(tuple(axis for axis in (0, 1) if values.shape[axis] == 1))
        wanted = "".join(axis for axis in order if axis in axes)
        return values.transpose([axes.index(axis) for axis in wanted]), wanted

    def placed_like(self, grid: Grid) -> "Image":
        """On `grid` if this image has its size and no place of its own, as a TIFF or an array has none."""
        if self.grid.shape != grid.shape:
            return self
        unplaced = self.grid.unit != grid.unit or self.grid.matches(
            Grid.regular(grid.shape, grid.spacing[::-1].tolist())
        )
        return replace(self, grid=grid) if unplaced else self


@dataclass(frozen=True, eq=False)
class Volume:
    """A working copy, 2D or 3D: one channel of finite float32 values on the computing device."""

    values: Tensor
    grid: Grid

    def coarsened(self, spacing: float, sigma: float | None = None) -> "Volume":
        """On voxels of about `spacing`, under a Gaussian of `sigma`; both are physical lengths."""
        grid = self.grid.coarsened(spacing)
        return Volume(resize(self.values, grid.shape, None if sigma is None else sigma / self.grid.spacing), grid)

    def resized(self, shape: Sequence[int]) -> "Volume":
        return Volume(resize(self.values, shape), self.grid.resized(shape))

    def blurred(self, sigma: float) -> "Volume":
        return Volume(gaussian(self.values, sigma / self.grid.spacing), self.grid)

    def at(self, points: np.ndarray) -> np.ndarray:
        """The values at (..., d) physical points."""
        found = self.patches(points.reshape(-1, self.grid.ndim), np.zeros((1, self.grid.ndim)))
        return found.cpu().numpy().reshape(points.shape[:-1])

    def patches(self, centres: np.ndarray, offsets: np.ndarray) -> Tensor:
        """(n, samples): the values at (samples, d) physical offsets from each of (n, d) points."""
        if not len(centres):
            return self.values.new_zeros(0, len(offsets))
        places, steps = (
            torch.from_numpy(part.T).to(self.values)
            for part in (self.grid.to_index(centres), offsets @ np.linalg.inv(self.grid.linear).T)
        )
        return sample(self.values[None, None], (places[:, :, None] + steps[:, None])[None])[0, 0]
