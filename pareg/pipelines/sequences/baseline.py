"""What the movie baselines share. They get the same line correction and reference as pareg's own methods."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pareg.core.deformation import Deformation
from pareg.core.fields import DenseField, Field, field_of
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


def dense_field(deformation: Deformation, shape: tuple[int, int], shift: Tensor) -> DenseField:
    """A deformation on the grid of a `copy_of`, plus the `shift`, as one frame's field."""
    field = torch.from_numpy(deformation.displacement).float().permute(2, 0, 1).flip(0)
    return DenseField((resize(field, shape) + shift[:, None, None])[None])


class Baseline(SequenceMethod):
    """Registers each frame to the reference on its own."""

    def prepare(self, reference: Frames) -> Any:
        """Whatever is worth computing of the reference only once."""
        return reference

    @abstractmethod
    def field(self, reference: Any, frame: Frames) -> Field | Tensor:
        """One frame's field. A bare (2, a, b) tensor is dense if it has the frame's shape, and else a spline's."""

    def start(self, reference: Frames) -> "_Tracker":
        return _Tracker(self, self.prepare(reference))


@dataclass(frozen=True)
class _Tracker:
    method: Baseline
    reference: Any

    def push(self, frames: Frames) -> Field:
        found = [self.method.field(self.reference, frames[[number]]) for number in range(len(frames))]
        return Field.joined([one if isinstance(one, Field) else field_of(one[None], frames.shape) for one in found])
