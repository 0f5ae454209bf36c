"""Smoothing, resizing and intensity filters. They act on the last axes of a tensor and repeat its edges."""

from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pareg.core.separable import apply_bands, kernel_band, resize_band

SAMPLE_SIZE = 100_000


def resize(values: Tensor, shape: Sequence[int], sigma: Sequence[float] | np.ndarray | None = None) -> Tensor:
    """Resize under a Gaussian of `sigma` input voxels: by default, just enough against aliasing."""
    sizes = values.shape[-len(shape) :]
    if sigma is None:
        sigma = [0.5 * np.sqrt(max((old / new) ** 2 - 1, 0)) for old, new in zip(sizes, shape, strict=True)]
    bands = [
        None if old == new and width < 0.1 else resize_band(old, int(new), round(float(width), 4))
        for old, new, width in zip(sizes, shape, sigma, strict=True)
    ]
    return apply_bands(values, bands)


def gaussian(values: Tensor, sigma: Sequence[float] | np.ndarray) -> Tensor:
    """Gaussian blur, with one `sigma` in voxels per axis."""
    return resize(values, values.shape[-len(sigma) :], sigma)


def box_mean(values: Tensor, width: int, ndim: int) -> Tensor:
    """The mean over a box of odd `width`."""
    return apply_bands(values, [kernel_band(n, (1 / width,) * width) for n in values.shape[-ndim:]])


def dilate(mask: Tensor, reach: Sequence[int] | np.ndarray) -> Tensor:
    """Grow a boolean mask by a box that reaches this many voxels along each axis."""
    sizes = mask.shape[-len(reach) :]
    bands = [kernel_band(n, (1.0,) * (2 * int(r) + 1)) for n, r in zip(sizes, reach, strict=True)]
    return apply_bands(mask.float(), bands) > 0.5


def median(values: Tensor, ndim: int, radius: int = 1) -> Tensor:
    """The median over a box of 2 * radius + 1 voxels a side."""
    shape = values.shape[-ndim:]
    padded = functional.pad(values.reshape(-1, 1, *shape), (radius,) * 2 * ndim, mode="replicate")
    shifts = product(*[[slice(k, k + n) for k in range(2 * radius + 1)] for n in shape])
    neighbours = [padded[(slice(None), slice(None), *shift)] for shift in shifts]
    # Each pass bubbles the largest value out: whole-image minima and maxima beat sorting per voxel.
    for _ in range(len(neighbours) // 2):
        largest, rest = neighbours[0], []
        for other in neighbours[1:]:
            rest.append(torch.minimum(largest, other))
            largest = torch.maximum(largest, other)
        neighbours = rest
    return reduce(torch.maximum, neighbours).reshape(values.shape)


def median_by_direction(frames: Tensor, radius: int = 1) -> Tensor:
    """The median of (..., rows, columns) among even columns and among odd ones, which a plain median would mix."""
    result = torch.empty_like(frames)
    for first in (0, 1):
        result[..., first::2] = median(frames[..., first::2], 2, radius)
    return result


def scattered(values: Tensor, count: int = SAMPLE_SIZE) -> Tensor:
    """At most about `count` values, spread evenly, for statistics."""
    flat = values.reshape(-1)
    stride = max(len(flat) // count, 1)
    while np.gcd(stride, len(flat)) > 1:  # or the sample would follow a few columns
        stride += 1
    return flat[::stride]


def normalise(values: Tensor, lower: float = 1.0, upper: float = 99.0) -> Tensor:
    """Clip to two percentiles and scale to [0, 1]. NaN becomes 0; very sparse images scale by their peak."""
    sample = scattered(values.detach().float(), 1_000_000).cpu().numpy()
    sample = sample[np.isfinite(sample)]
    if not len(sample):
        return torch.zeros_like(values, dtype=torch.float32)
    low, high = np.percentile(sample, [lower, upper]).tolist()
    clean = values.float().nan_to_num(low, high, low)
    if high <= low:
        high = float(clean.max())
    return ((clean - low) / (high - low or 1.0)).clamp_(0, 1)


def rescale(values: Tensor) -> Tensor:
    """Scale the whole range to [0, 1]."""
    low, high = values.aminmax()
    return (values - low).div_((high - low).clamp_min(torch.finfo(values.dtype).tiny))
