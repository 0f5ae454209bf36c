"""Displacement fields of frames.

A field is a float32 tensor (frames, components, rows, columns) of displacements in pixels, (y, x). It is dense if
it has the frames' shape, and otherwise holds the coefficients of a cubic B-spline that spans them.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from pareg.core.filters import resize
from pareg.core.sampling import Resampler, identity_index, sample
from pareg.core.separable import apply_bands, spline_band, spline_taps
from pareg.core.splines import basis

cached_identity = lru_cache(16)(identity_index)


def expand(field: Tensor, shape: Sequence[int], samples: Sequence[int] | None = None) -> Tensor:
    """A field's values at every pixel of frames of `shape`, or at the centres of fewer `samples`."""
    if field.shape[-2:] == tuple(shape):
        return resize(field, samples or shape).clone()
    sizes = zip(field.shape[-2:], shape, samples or shape, strict=True)
    return apply_bands(field, [spline_band(*size) for size in sizes])


def expand_part(field: Tensor, shape: Sequence[int], part: Sequence[slice]) -> Tensor:
    """`expand` at some rows and columns only."""
    if field.shape[-2:] == tuple(shape):
        return field[..., part[0], part[1]]
    sizes = zip(field.shape[-2:], shape, part, strict=True)
    down, across = (basis(knots, length, device=field.device)[own] for knots, length, own in sizes)
    return down @ field @ across.T if len(down) < len(across) else down @ (field @ across.T)


def lookup(field: Tensor, shape: Sequence[int], samples: Sequence[int] | None = None) -> Tensor:
    """The (frames, 2, ...) indices at which frames, or their copies of size `samples`, show the reference."""
    index = expand(field, shape, samples)
    if samples is not None:
        index[:, 0] *= samples[0] / shape[0]
        index[:, 1] *= samples[1] / shape[1]
    return index.add_(cached_identity(tuple(samples or shape), field.device))


def invert(index: Tensor, at: Tensor | None = None) -> Tensor:
    """The places that a dense lookup sends to each pixel, or to the (frames, 2, ...) indices `at`."""
    identity = cached_identity(tuple(index.shape[2:]), index.device)
    target = identity.expand_as(index) if at is None else at
    shift, found = index - identity, target
    for step in range(30):
        miss = target - found - sample(shift, found)
        if miss.abs().max() < 1e-3:
            break
        found = found + (miss if step < 5 else miss / 2)
    return found


def quickly_moved(
    resampler: Resampler, field: Tensor, shape: Sequence[int], part: Sequence[slice], *, blank: bool
) -> Tensor | None:
    """A `part` of frames of `shape` along a field by the compiled loop, or None if that does not cover the case."""
    values = resampler.values
    if (
        (resampler.interpolation, values.dtype, values.device.type) != ("cubic", torch.float32, "cpu")
        or resampler.gaps is not None
        or values.requires_grad
        or field.requires_grad
        or field.shape[2:] == tuple(shape)
        # The loop checks no index, so a damaged motion file must not reach it.
        or field.shape[1] != 2
        or min(field.shape[2:]) < 4
        or not float(field.abs().max()) < min(shape) <= max(shape) < 2**14
    ):
        return None
    from pareg.core.spline_warp import warp_frames  # numba takes a fifth of a second to import

    down, across = (spline_taps(*size).every(own) for *size, own in zip(field.shape[2:], shape, part, strict=True))
    return warp_frames(resampler, field.float(), down, across, blank=blank)


def moved_points(shift: Tensor, points: Tensor, along: bool) -> Tensor:
    """Points moved along a dense field, or against it."""
    if along:
        return points + sample(shift, points)
    return invert(shift + cached_identity(tuple(shift.shape[2:]), shift.device), points)
