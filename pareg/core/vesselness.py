"""Frangi vesselness, adaptive intensity modulation and vessel masks (De Santi 2024, Section 3.1)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pareg.core.filters import box_mean, gaussian, rescale, scattered

ALPHA = BETA = 0.5
NOISE_GATE, NOISE_GAMMA = 2.5, 3.0
"""In units of the Laplacian's noise level: where a response begins, and Frangi's gamma."""
VESSEL_LEVEL = 0.4
"""Vesselness above which a voxel counts as vessel, where gamma comes from the noise."""
_CHUNK = 1 << 17


def _eigenvalues(hessian: dict[tuple[int, int], Tensor], ndim: int) -> list[Tensor]:
    """Of symmetric 2 x 2 or 3 x 3 matrices, in closed form, the most negative first."""
    mean = sum(hessian[i, i] for i in range(ndim)) / torch.tensor(ndim)
    if ndim == 2:
        spread = torch.hypot(hessian[0, 0] - mean, hessian[0, 1])
        return [mean - spread, mean + spread]
    a, b, c = (hessian[i, i] - mean for i in range(3))
    d, e, f = hessian[0, 1], hessian[0, 2], hessian[1, 2]
    spread = ((a * a + b * b + c * c + 2 * (d * d + e * e + f * f)) / 6).sqrt().clamp_min(1e-10)
    determinant = a * (b * c - f * f) - d * (d * c - f * e) + e * (d * f - b * e)
    angle = (determinant / (2 * spread**3)).clamp(-1, 1).acos() / 3
    low, high = mean + 2 * spread * (angle + 2 * math.pi / 3).cos(), mean + 2 * spread * angle.cos()
    return [low, 3 * mean - low - high, high]


def _response(padded: Tensor, where: Tensor, scale: np.ndarray) -> Tensor:
    """Frangi's measure at flat positions of a padded image; `scale` turns differences into units of gamma."""
    flat, strides, ndim = padded.view(-1), padded.stride(), padded.ndim
    twice = 2 * flat[where]
    hessian = {}
    for i, a in enumerate(strides):
        hessian[i, i] = (flat[where + a] + flat[where - a] - twice) * scale[i] ** 2
        for j, b in list(enumerate(strides))[i + 1 :]:
            cross = flat[where + (a + b)] + flat[where - (a + b)] - flat[where + (a - b)] - flat[where - (a - b)]
            hessian[i, j] = cross * (scale[i] * scale[j] / 4)
    *across, along = _eigenvalues(hessian, ndim)
    strength = 1 - (-0.5 * (along**2 + across[0] ** 2 + (ndim - 2) * across[-1] ** 2)).exp()
    response = strength * (-(along**2) / (2 * BETA**2 * across[0] * across[-1])).exp()
    if ndim == 3:
        response *= 1 - (-((across[1] / across[0]) ** 2) / (2 * ALPHA**2)).exp()
    return torch.where(across[-1] < -along.abs(), response, 0.0)


def _noise_level(ridges: Tensor) -> float:
    """A robust standard deviation, of those parts of the image that are not blank."""
    sizes = scattered(ridges, 30_000).abs().cpu().numpy()
    peak = float(ridges.max())
    sizes = sizes[sizes > 1e-6 * peak]
    if not len(sizes):
        return peak / 100
    # Where vessels fill the image, or it has no noise, the median is signal: keep the strongest tenth.
    median, high = np.percentile(sizes, [50, 90]).tolist()
    return max(min(1.4826 * median, high / 2), 1e-3 * peak)


def frangi(
    values: Tensor, spacing: Sequence[float] | np.ndarray, sigmas: Sequence[float], gamma: float | None = None
) -> Tensor:
    """Vesselness in [0, 1] of bright tubes in a 2D or 3D image: the largest over `sigmas`.

    `sigmas` are in the unit of `spacing`, and Hessians are scaled by sigma squared. Without a `gamma` each
    scale takes its own from the noise, so that deep and shallow vessels count alike, and only voxels
    whose Laplacian rises above the noise are examined.
    """
    ndim = values.ndim
    result = values.new_zeros([n + 2 for n in values.shape])
    inner = (slice(1, -1),) * ndim
    rounding = 1e-5 * max(abs(float(end)) for end in values.aminmax())
    ridges = torch.zeros_like(result)
    for sigma in sigmas:
        voxels = sigma / np.asarray(spacing, float)
        padded = functional.pad(gaussian(values, voxels)[None, None], (1,) * 2 * ndim, mode="replicate")[0, 0]
        negative_laplacian = torch.mul(padded[inner], 2 * (voxels**2).sum(), out=ridges[inner])
        for axis in range(ndim):
            for side in (slice(None, -2), slice(2, None)):
                negative_laplacian.sub_(padded[(*inner[:axis], side, *inner[axis + 1 :])], alpha=voxels[axis] ** 2)
        noise = 0.0 if gamma else max(_noise_level(ridges), rounding)
        candidates = (ridges.view(-1) > max(NOISE_GATE * noise, rounding)).nonzero()[:, 0]
        for where in candidates.split(_CHUNK) if len(candidates) else ():
            response = _response(padded, where, voxels / math.sqrt(gamma or NOISE_GAMMA * noise))
            result.view(-1)[where] = torch.maximum(result.view(-1)[where], response)
    return result[inner].contiguous()


def modulate(values: Tensor, floor: float = 0.2, width: int = 11) -> Tensor:
    """Adaptive intensity modulation: divide by the local standard deviation, then rescale to [0, 1].

    The deviation is taken over a box of `width` voxels, as a share of its maximum, and at least `floor`.
    """
    mean = box_mean(values, width, values.ndim)
    deviation = box_mean(values * values, width, values.ndim).addcmul_(mean, mean, value=-1).clamp_min_(1e-30).sqrt_()
    return rescale(values / deviation.div_(deviation.max()).clamp_min_(floor))


def depth_adaptive_mask(values: Tensor, depth_mm: Tensor | None = None, sigmas: Sequence[float] = (2, 3, 4)) -> Tensor:
    """The paper's vessel mask, with `sigmas` in voxels. Its threshold falls with the depth below the skin.

    Without a depth map the threshold at the skin holds everywhere.
    """
    values = rescale(values)
    score = 0.2 * values + 0.8 * modulate(frangi(values, np.ones(values.ndim), sigmas, gamma=1.0), floor=0.1)
    return score > 0.003 + 0.005 * (1.0 if depth_mm is None else (-0.1 * depth_mm.clamp_min(0)).exp())
