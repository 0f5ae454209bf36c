"""What the U-Nets see of a frame."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pareg.core.filters import median, median_by_direction, normalise
from pareg.core.spline_warp import as_rows
from pareg.pipelines.sequences.cleaning import clean
from pareg.pipelines.sequences.features import halved, line_features

Preparation = Callable[[Tensor], Tensor]
"""From one (1, rows, columns) frame to what a network sees of it."""


def paper_preparation(frame: Tensor) -> Tensor:
    """Hong 2024, Section 3.1: percentile clip, scaling to [0, 1], and a 3 x 3 median."""
    return median(normalise(frame), 2)


def paper_line_preparation(frame: Tensor) -> Tensor:
    """The same before line correction. There a plain median gives each column its neighbours' offset."""
    return median_by_direction(normalise(frame))


def clean_frame(frame: Tensor) -> Tensor:
    """What `unet` sees of (channels, rows, columns) whose lines are columns: its features at half the size, with unit
    spread."""
    rows = [line_features(clean(as_rows(plane, 0)))[0] for plane in frame.detach().cpu().numpy()]
    features = torch.from_numpy(np.nan_to_num(np.array([halved(plane).T for plane in rows], order="C")))
    return (features / (features.std((1, 2), keepdim=True) + 1e-6)).to(frame.device)


def prepared(preparation: Preparation, frames: Tensor) -> Tensor:
    """A batch through a preparation, which may be a MONAI transform."""
    return torch.stack([preparation(frame).as_subclass(Tensor) for frame in frames])


def interpolate_odd_lines(frames: Tensor, axis: int = 0) -> Tensor:
    """Keep the first, third... line of (..., rows, columns), and put their means in between (Section 3.2.1)."""
    rows = (frames.mT if axis == 0 else frames).clone()
    following = torch.cat([rows[..., 2::2, :], rows[..., -2:-1, :]], -2)[..., : rows.shape[-2] // 2, :]
    rows[..., 1::2, :] = (rows[..., :-1:2, :] + following) / 2
    return rows.mT if axis == 0 else rows
