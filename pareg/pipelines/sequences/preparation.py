"""What the U-Nets see of a frame."""

from collections.abc import Callable

import torch
from torch import Tensor

from pareg.core.filters import median, median_by_direction, normalise
from pareg.pipelines.sequences.frames import Frames

Preparation = Callable[[Tensor], Tensor]
"""From one (1, rows, columns) frame to what a network sees of it."""


def paper_preparation(frame: Tensor) -> Tensor:
    """Hong 2024, Section 3.1: percentile clip, scaling to [0, 1], and a 3 x 3 median."""
    return median(normalise(frame), 2)


def paper_line_preparation(frame: Tensor) -> Tensor:
    """The same before line correction. There a plain median gives each column its neighbours' offset."""
    return median_by_direction(normalise(frame))


def standardised(copies: Tensor) -> Tensor:
    """(..., rows, columns) from `Frames`, each with unit spread."""
    return copies / (copies.std((-2, -1), keepdim=True) + 1e-6)


def clean_frame(frame: Tensor) -> Tensor:
    """What `unet` sees: half the size, logarithmic, high-passed, with unit spread."""
    return standardised(Frames(frame[:, None]).level(0)[:, 0]).to(frame.device)


def prepared(preparation: Preparation, frames: Tensor) -> Tensor:
    """A batch through a preparation, which may be a MONAI transform."""
    return torch.stack([preparation(frame).as_subclass(Tensor) for frame in frames])


def interpolate_odd_lines(frames: Tensor, axis: int = 0) -> Tensor:
    """Keep the first, third... line of (..., rows, columns), and put their means in between (Section 3.2.1)."""
    rows = (frames.mT if axis == 0 else frames).clone()
    following = torch.cat([rows[..., 2::2, :], rows[..., -2:-1, :]], -2)[..., : rows.shape[-2] // 2, :]
    rows[..., 1::2, :] = (rows[..., :-1:2, :] + following) / 2
    return rows.mT if axis == 0 else rows
