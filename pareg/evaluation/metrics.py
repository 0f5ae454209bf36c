"""Figures of merit for a pair of images or point sets. docs/metrics.md defines them."""

import math

import numpy as np
import torch
from torch import Tensor

from pareg.core.similarity import SSIM_WINDOW, ssim_map

SLAB_VOXELS = 1 << 20
SSIM_PLACES = 1_000_000
"""In a larger image, SSIM is the mean over an even lattice of at most about this many windows."""


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _moments(first: Tensor, second: Tensor, mask: Tensor, centre: float, data_range: float) -> np.ndarray:
    total = torch.zeros(7, dtype=torch.float64, device=first.device)
    for a, b, seen in zip(*(part.reshape(-1).split(SLAB_VOXELS) for part in (first, second, mask)), strict=True):
        weight = seen.float()
        a, b = ((part - centre).div_(data_range).mul_(weight) for part in (a, b))
        difference = a - b
        total += torch.stack([weight.sum(), a.sum(), b.sum(), a @ a, b @ b, a @ b, difference @ difference])
    return total.cpu().numpy()


def ssim(first: Tensor, second: Tensor, data_range: float, mask: Tensor | None = None) -> float | None:
    """The mean SSIM of the windows that are centred in `mask`; None if no window fits."""
    if min(first.shape) < SSIM_WINDOW:
        return None
    stride = math.ceil((first.numel() / SSIM_PLACES) ** (1 / first.ndim))
    reach, rows = SSIM_WINDOW // 2, stride * max(4 * SLAB_VOXELS // first[0].numel() // stride, 8)
    slabs = [slice(start, start + rows + 2 * reach) for start in range(0, len(first) - 2 * reach, rows)]
    local = torch.cat([ssim_map(first[slab], second[slab], first.ndim, data_range, stride) for slab in slabs])
    if mask is not None:
        local = local[mask[(slice(reach, -reach, stride),) * first.ndim]]
    return _finite(float(local.mean()))


def similarity(reference: Tensor, other: Tensor, mask: Tensor | None = None) -> dict[str, float | None]:
    """PSNR in dB, NCC and SSIM of two 2D or 3D images inside `mask`, against the reference's range.

    Gaps (NaN) are left out. A figure that is undefined, such as the PSNR of equal images, is None.
    """
    mask = torch.ones_like(reference, dtype=torch.bool) if mask is None else mask
    reference, other = reference.float(), other.float()
    if not (reference.sum() + other.sum()).isfinite():
        mask = mask & reference.isfinite() & other.isfinite()
        filler = reference[mask][:1].sum()
        reference, other = (torch.where(part.isfinite(), part, filler) for part in (reference, other))
    low, high = (float(end) for end in reference.aminmax())
    if high == low or not mask.any():
        return dict.fromkeys(("psnr", "ncc", "ssim"))
    count, a, b, aa, bb, ab, error = _moments(reference, other, mask, float(reference.mean()), high - low)
    with np.errstate(all="ignore"):
        ncc = (ab - a * b / count) / np.sqrt((aa - a * a / count) * (bb - b * b / count))
        psnr = -10 * np.log10(error / count)
    if not 1e-3 < high - low < 1e6:  # SSIM multiplies four values, which float32 could not hold
        reference, other, low, high = reference / (high - low), other / (high - low), 0, 1
    return {"psnr": _finite(float(psnr)), "ncc": _finite(float(ncc)), "ssim": ssim(reference, other, high - low, mask)}


def dice(first: Tensor, second: Tensor, mask: Tensor) -> float | None:
    """The Dice coefficient of two boolean images inside `mask`."""
    first, second = first & mask, second & mask
    sizes = int(first.count_nonzero() + second.count_nonzero())
    return 2 * int((first & second).count_nonzero()) / sizes if sizes else None


def target_errors(distances: np.ndarray) -> dict[str, float | None]:
    """The mean, sample standard deviation and 95th percentile of landmark distances."""
    spread = float(distances.std(ddof=1)) if len(distances) > 1 else None
    return {"tre": float(distances.mean()), "tre_sd": spread, "tre_p95": float(np.percentile(distances, 95))}


def jacobian_spread(determinants: np.ndarray) -> dict[str, float]:
    """How much a deformation changes volumes, and the share that it folds."""
    return {
        "jacobian_sd": float(determinants.std()),
        "jacobian_min": float(determinants.min()),
        "jacobian_max": float(determinants.max()),
        "folded": float((determinants <= 0).mean()),
    }
