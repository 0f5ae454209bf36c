"""The field of view: the part of an image that is not padding, and values for the rest that show no edge."""

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import ConvexHull
from torch import Tensor

from pareg.core.filters import resize
from pareg.core.grid import Grid
from pareg.core.image import Volume

SURVEY_VOXELS = 400_000
"""Padding is a large, plain shape, so this many voxels show it."""
LEAST_PADDING, LEAST_VIEW = 0.01, 0.08
"""Shares of the image: less padding is a dark corner, and a smaller view is an object in empty space."""
TOLERANCE = 0.3
"""Of the gap between the padding's value and the darkest tissue: compression and a soft rim blur the one into it."""
FLATNESS = 0.03
"""Of the step up to the tissue: half of the padding lies this close to its value. Air and water are noisier."""
STEP = 0.25
"""Tissue just inside a rim has at least this share of its usual contrast. A signal that fades out has no rim."""
CONVEX = 0.97
"""The view of an instrument, a disc, a fan or a box, fills this share of its hull. A body in air does not."""
THIN = 0.06
"""A share of each side."""
RIM = 0.012
"""The share of the longest side that is given up inside the rim, where optics darken and filters ring."""


def _padding_like(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Which voxels have the value that is commonest on the image's faces, and that value."""
    faces = np.concatenate([values.take([0, -1], axis).ravel() for axis in range(values.ndim)])
    levels, counts = np.unique(faces, return_counts=True)
    level = float(levels[counts.argmax()])
    middle = values[tuple(slice(n // 4, n - n // 4) for n in values.shape)]
    middle = middle[np.isfinite(middle) & (middle != level)]
    if not np.isfinite(level) or not len(middle):
        return ~np.isfinite(values), np.nan
    low, high = np.percentile(middle, [5, 95])
    return ~(np.abs(values - level) > TOLERANCE * max(low - level, level - high, 0)), level


def _body(region: np.ndarray) -> np.ndarray:
    """The largest piece, without what is too thin to be a view, such as a caption or a frame."""
    sides = [2 * round(THIN * n / 2) + 1 for n in region.shape]
    parts, _ = ndimage.label(ndimage.maximum_filter(ndimage.minimum_filter(region, sides, mode="constant"), sides))
    return parts == np.bincount(parts.ravel(), parts.ravel() > 0, 2)[1:].argmax() + 1


def _is_convex(region: np.ndarray) -> bool:
    core = ndimage.minimum_filter(region, 3, mode="constant")
    if core.mean() < LEAST_VIEW / 2:
        return False
    outline = np.argwhere(region & ~core)
    # The hull passes through the outline's centres, and so holds half of its voxels.
    return core.sum() + len(outline) / 2 >= CONVEX * ConvexHull(outline, qhull_options="QJ").volume


def find_view(values: Tensor, grid: Grid) -> Volume | None:
    """1 inside the field of view and 0 on padding, on a coarser grid; None if the image has no padding.

    Padding has one value or is NaN, reaches the image's border, and ends in a step at a solid region. Unless its
    value is one that no tissue comes near, that region is also convex.
    """
    coarse = grid.coarsened(grid.spacing_for(SURVEY_VOXELS))
    picks = [
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(grid.shape, coarse.shape, strict=True)
    ]
    survey = values.cpu().numpy()[np.ix_(*picks)].astype(float)
    plain, level = _padding_like(survey)
    # Clipped noise has the same value here and there, but never throughout a box.
    solid = ndimage.maximum_filter(ndimage.minimum_filter(np.pad(plain, 2, "edge"), 3), 3)
    parts, _ = ndimage.label(solid[(slice(2, -2),) * grid.ndim])
    outer = np.unique(np.concatenate([parts.take([0, -1], axis).ravel() for axis in range(grid.ndim)]))
    padding = np.isin(parts, outer[outer > 0])
    if not LEAST_PADDING <= padding.mean() <= 1 - LEAST_VIEW:
        return None
    reach = np.maximum(np.rint(RIM * coarse.extent.max() / coarse.spacing), 1).astype(int)
    view = ndimage.minimum_filter(~padding, 2 * reach + 1)
    if view.sum() < 0.5 * (~padding).sum() or plain[view].mean() > 0.2:
        return None
    if np.isfinite(level):
        contrast = np.nan_to_num(np.abs(survey - level))
        usual, rim = np.median(contrast[view]), view & ~ndimage.minimum_filter(view, 3)
        if np.median(contrast[rim]) < STEP * usual or np.median(contrast[padding]) > FLATNESS * usual:
            return None
        beyond_tissue = np.percentile(contrast[view], 1) > np.ptp(np.percentile(contrast[view], [1, 99]))
        if not beyond_tissue:
            body = _body(~padding)
            if not _is_convex(body):
                return None
            view = ndimage.minimum_filter(body, 2 * reach + 1)
    return Volume(torch.from_numpy(view).float().to(values.device), coarse)


def continued(values: Tensor, known: Tensor) -> Tensor:
    """`values` where `known` is 1, and a smooth continuation of them where it is 0."""
    if max(values.shape) <= 2:
        return torch.lerp((values * known).sum() / known.sum().clamp_min(1e-12), values, known)
    half = [(n + 1) // 2 for n in values.shape]
    share = resize(known, half)
    coarse = continued(resize(values * known, half) / share.clamp_min(1e-6), (4 * share).clamp_max(1))
    return torch.lerp(resize(coarse, values.shape), values, known)
