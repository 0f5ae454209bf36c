"""What the movie baselines share. They get the same line correction and reference as pareg's own methods."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pareg.core.deformation import Deformation
from pareg.core.filters import resize
from pareg.core.grid import Grid
from pareg.core.image import Volume
from pareg.pipelines.sequences.base import SequenceMethod
from pareg.pipelines.sequences.frames import Frames, compress


def eight_bit(frame: Frames) -> np.ndarray:
    """One frame, logarithmic, as OpenCV's matchers take it."""
    values = compress(frame.values[0, 0].cpu().numpy())
    return np.minimum(values * (255 / max(float(np.percentile(values[::7, ::7], 99.9)), 1e-6)), 255).astype(np.uint8)


def copy_of(frame: Frames, level: int, shift: Tensor | None = None) -> Volume:
    """One cleaned copy of one frame, in the frame's pixels, moved back by a (y, x) `shift`."""
    values = torch.from_numpy(frame.pyramids[0][level])
    grid = Grid.regular(frame.shape).resized(values.shape)
    if shift is not None:
        grid.affine[:2, 2] -= shift.flip(0).numpy()
    return Volume(values, grid)


def dense_field(deformation: Deformation, shape: tuple[int, int], shift: Tensor) -> Tensor:
    """A deformation on the grid of a `copy_of`, plus the `shift`, as one frame's field."""
    field = torch.from_numpy(deformation.displacement).float().permute(2, 0, 1).flip(0)
    return resize(field, shape) + shift[:, None, None]


class Baseline(SequenceMethod):
    """Registers each frame to the reference on its own."""

    def prepare(self, reference: Frames) -> Any:
        """Whatever is worth computing of the reference only once."""
        return reference

    @abstractmethod
    def field(self, reference: Any, frame: Frames) -> Tensor:
        """One frame's (2, rows, columns) field."""

    def start(self, reference: Frames) -> "_Tracker":
        return _Tracker(self, self.prepare(reference))


@dataclass(frozen=True)
class _Tracker:
    method: Baseline
    reference: Any

    def push(self, frames: Frames) -> Tensor:
        return torch.stack([self.method.field(self.reference, frames[[number]]) for number in range(len(frames))])
