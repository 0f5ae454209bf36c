"""Frangi vesselness, adaptive intensity modulation and vessel masks (De Santi 2024, Section 3.1)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from pareg.core.filters import box_mean, gaussian, rescale, scattered
from pareg.core.sampling import sample

ALPHA = BETA = 0.5
SIGMAS = {2: (1.0, 2.0, 4.0), 3: (1.0, 2.0)}
"""The usual scales, in working voxels. A picture has finer ones than a volume, so its vessels span more of them."""
NOISE_GATE, NOISE_GAMMA = 2.5, 3.0
"""In units of the Laplacian's noise level: where a response begins, and Frangi's gamma."""
NOISE_GROWTH = {2: 1.3, 3: 3.0}
"""From one scale to the next. What seems to be more noise than that is crowded vessels."""
VESSEL_LEVEL = 0.4
"""Vesselness above which a voxel counts as vessel, where gamma comes from the noise."""
TRACE_LEVEL = 0.15
"""Vesselness above which a voxel joins the stronger ones around it into one piece."""
CLEAR_LEVEL = 0.65
"""Three quarters of a perfect tube's, which speckle and noise do not reach."""
SHORTEST = 9
"""The least span of a piece of vessel, in the finest sigma: twice that of a grain of noise under the filter."""
CROWD = 5
"""So many specks within twice that span are speckle. A lone one is a glimpse of a thin vessel, and a good anchor."""
BLOCK, BLOCK_SAMPLES = {2: 48, 3: 14}, {2: 16, 3: 4}
"""The side of the blocks that have statistics of their own, in voxels and in samples: several vessels wide."""
CLUTTER_MARGIN = 1.3
"""A block's roughness counts from this multiple of the usual, which chance reaches."""
CLUTTER_CEILING = {2: 0.2, 3: 0.6}
"""Of the clearest vessels' response: what is stronger is no clutter, however crowded. Pictures are more so."""
SHEET, TUBE = 0.15, 0.35
"""The ratio of the two curvatures across: of speckled skin up to the first, of a flattened vein from the second on."""
FORK_REACH = 1.5
"""The radius of the hole that Frangi's filter leaves at a fork, in sigmas."""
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


def _curvatures(padded: Tensor, where: Tensor, scale: np.ndarray) -> list[Tensor]:
    """The Hessian's eigenvalues at flat positions of a padded image; `scale` is the unit of length in voxels."""
    flat, strides = padded.view(-1), padded.stride()
    twice = 2 * flat[where]
    hessian = {}
    for i, a in enumerate(strides):
        hessian[i, i] = (flat[where + a] + flat[where - a] - twice) * scale[i] ** 2
        for j, b in list(enumerate(strides))[i + 1 :]:
            cross = flat[where + (a + b)] + flat[where - (a + b)] - flat[where + (a - b)] - flat[where - (a - b)]
            hessian[i, j] = cross * (scale[i] * scale[j] / 4)
    return _eigenvalues(hessian, padded.ndim)


def _response(curvatures: Sequence[Tensor]) -> Tensor:
    """Frangi's measure of eigenvalues in units of gamma."""
    *across, along = curvatures
    strength = 1 - (-0.5 * sum((curvature**2 for curvature in across), along**2)).exp()
    response = strength * (-(along**2) / (2 * BETA**2 * across[0] * across[-1])).exp()
    if len(across) == 2:
        response *= 1 - (-((across[1] / across[0]) ** 2) / (2 * ALPHA**2)).exp()
    return torch.where(across[-1] < -along.abs(), response, 0.0)


def _blurred_and_padded(values: Tensor, voxels: np.ndarray) -> Tensor:
    return functional.pad(gaussian(values, voxels)[None, None], (1,) * 2 * values.ndim, mode="replicate")[0, 0]


def _tubes_by_block(padded: Tensor, voxels: np.ndarray) -> Tensor:
    """(*blocks, samples): minus the median eigenvalue, which is high in a bright tube and 0 on a smooth sheet."""
    ndim, side = padded.ndim, BLOCK_SAMPLES[padded.ndim]
    where = torch.zeros((), dtype=torch.int64, device=padded.device)
    counts = [max(round((n - 2) / BLOCK[ndim]), 1) for n in padded.shape]
    for axis, (n, count, stride) in enumerate(zip(padded.shape, counts, padded.stride(), strict=True)):
        places = 1 + ((torch.arange(count * side, device=padded.device) + 0.5) * (n - 2) / (count * side)).long()
        shape = [1] * 2 * ndim
        shape[axis], shape[ndim + axis] = count, side
        where = where + stride * places.view(shape)
    curvatures = _curvatures(padded, where.flatten(ndim), voxels)
    return -curvatures[1] if ndim == 3 else -(curvatures[0] + curvatures[1]) / 2


def _clutter(padded: Tensor, voxels: np.ndarray) -> Tensor:
    """By block, how rough the background is: as rough as the image's usual noise, or more on skin and in rings."""
    sizes = _tubes_by_block(padded, voxels).abs_()
    local = sizes.median(-1).values
    usual = scattered(sizes)
    usual = usual[usual > 1e-6 * usual.max()]
    if not len(usual):
        return torch.ones_like(local)
    return (local / (CLUTTER_MARGIN * usual.median().clamp_min(1e-3 * usual.max()))).clamp_min_(1)


def polarity(values: Tensor, voxels: np.ndarray) -> float:
    """From -1, if the image's tubes of sigma `voxels` are all dark, to 1 if they are bright.

    It is the skew of the curvature across tubes. Each block has one vote, so that a bright disc or an edge cannot rule.
    """
    tubes = _tubes_by_block(_blurred_and_padded(values, voxels), voxels).flatten(0, -2)
    tubes -= tubes.median(-1, keepdim=True).values
    cubes = tubes.div_(tubes.abs().max().clamp_min(1e-30)) ** 3
    sizes = cubes.abs().sum(-1)
    floor = float(sizes.quantile(0.8)) + 1e-6 * float(sizes.max()) + 1e-30  # blocks of mere noise have less say
    return float((cubes.sum(-1) / (sizes + floor)).sum() / (sizes / (sizes + floor)).sum().clamp_min(1e-30))


def _fill_forks(result: Tensor, padded: Tensor, candidates: Tensor, reach: int) -> None:
    """A fork is no tube, but it is as bright as its branches: each voxel takes the response of dimmer neighbours."""
    flat, brightness = result.view(-1), padded.view(-1)
    steps = torch.tensor([sign * stride for stride in padded.stride() for sign in (1, -1)], device=flat.device)
    open_ = torch.zeros_like(flat, dtype=torch.bool).index_fill_(0, candidates, True)
    sources = (flat > VESSEL_LEVEL).nonzero()
    for _ in range(reach):
        around, offered = sources + steps, flat[sources].expand(-1, len(steps))
        taken = open_[around] & (brightness[around] >= brightness[sources]) & (flat[around] < offered)
        flat.scatter_reduce_(0, around[taken], offered[taken], "amax")
        sources = around[taken].unique()[:, None]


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
    scale takes its own from the noise and the clutter nearby, so that deep and shallow vessels count alike and skin
    does not. Only voxels whose Laplacian rises above that level are then examined; sheets and specks are dropped, and
    forks filled in.
    """
    ndim = values.ndim
    result = values.new_zeros([n + 2 for n in values.shape])
    inner = (slice(1, -1),) * ndim
    rounding = 1e-5 * max(abs(float(end)) for end in values.aminmax())
    ridges = torch.zeros_like(result)
    noise = math.inf
    for sigma in sorted(sigmas):
        voxels = sigma / np.asarray(spacing, float)
        padded = _blurred_and_padded(values, voxels)
        negative_laplacian = torch.mul(padded[inner], 2 * (voxels**2).sum(), out=ridges[inner])
        for axis in range(ndim):
            for side in (slice(None, -2), slice(2, None)):
                negative_laplacian.sub_(padded[(*inner[:axis], side, *inner[axis + 1 :])], alpha=voxels[axis] ** 2)
        noise = 0.0 if gamma else max(min(_noise_level(ridges), NOISE_GROWTH[ndim] * noise), rounding)
        candidates = (ridges.view(-1) > max(NOISE_GATE * noise, rounding)).nonzero()[:, 0]
        if not len(candidates):
            continue
        gammas = torch.full_like(candidates, gamma or NOISE_GAMMA * noise, dtype=values.dtype)
        if not gamma:
            clearest = float(scattered(ridges.view(-1)[candidates]).quantile(0.99))
            clutter = _clutter(padded, voxels).clamp_max_(
                max(CLUTTER_CEILING[ndim] * clearest / (NOISE_GATE * noise), 1)
            )
            # torch.unravel_index would import sympy, which takes a second.
            sides = zip(padded.stride(), padded.shape, strict=True)
            index = torch.stack([candidates // stride % n for stride, n in sides]) - 0.5
            blocks = index * (index.new_tensor(clutter.shape) / index.new_tensor(values.shape))[:, None] - 0.5
            factors = sample(clutter[None, None], blocks[None])[0, 0]
            kept = ridges.view(-1)[candidates] > NOISE_GATE * noise * factors
            candidates, gammas = candidates[kept], (gammas * factors)[kept]
        for where, unit in zip(candidates.split(_CHUNK), gammas.split(_CHUNK), strict=True):
            curvatures = [curvature / unit for curvature in _curvatures(padded, where, voxels)]
            response = _response(curvatures)
            if ndim == 3 and not gamma:
                response *= ((curvatures[1] / curvatures[0]).nan_to_num_() - SHEET).div_(TUBE - SHEET).clamp_(0, 1)
            result.view(-1)[where] = torch.maximum(result.view(-1)[where], response)
        if not gamma:
            _fill_forks(result, padded, candidates, math.ceil(FORK_REACH * voxels.max()))
    vessels = result[inner].contiguous()
    return vessels if gamma else _without_specks(vessels, SHORTEST * min(sigmas), np.asarray(spacing, float))


def _without_specks(vessels: Tensor, shortest: float, spacing: np.ndarray) -> Tensor:
    """Without crowds of specks: of pieces that are faint, or unclear and span less than `shortest`."""
    traces = (vessels > TRACE_LEVEL).cpu().numpy()
    pieces, count = ndimage.label(traces, np.ones((3,) * vessels.ndim))
    where = np.flatnonzero(traces)
    piece, points = pieces.ravel()[where], np.array(np.unravel_index(where, traces.shape)) * spacing[:, None]
    sizes = np.bincount(piece, minlength=count + 1).clip(1)
    means = [[np.bincount(piece, axis**power, count + 1) / sizes for axis in points] for power in (1, 2)]
    spans = np.sqrt(12 * (np.sum(means[1], 0) - np.square(means[0]).sum(0)).clip(0))  # of a rod with this spread
    peaks = np.zeros(count + 1, np.float32)
    np.maximum.at(peaks, piece, vessels.cpu().numpy().ravel()[where])
    real = (peaks > CLEAR_LEVEL) | ((peaks > VESSEL_LEVEL) & (spans >= shortest))
    specks = np.transpose(means[0])[1:][~real[1:]]
    real[1:][~real[1:]] = np.isinf(KDTree(specks).query(specks, [CROWD], distance_upper_bound=2 * shortest)[0][:, 0])
    kept = torch.from_numpy(where[real[piece]]).to(vessels.device)
    result = torch.zeros_like(vessels)
    result.view(-1)[kept] = vessels.view(-1)[kept]
    return result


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
