"""Global search for the rigid pose: every rotation on a lattice, each against every shift by one FFT."""

from itertools import product

import numpy as np
import torch
from scipy.fft import next_fast_len

from pareg.core.grid import homogeneous, transform_points
from pareg.core.sampling import to_tensor
from pareg.pipelines.pairs.scan import Scan

SEARCH_VOXELS = {2: 20_000, 3: 45_000}
STEP_DEGREES = {2: 2.0, 3: 10.0}
PADDING = 1.6
"""Shifts wrap round this multiple of the image's size, which leaves 60% of it free of aliases."""


def _rotations(ndim: int, limit_degrees: float) -> np.ndarray:
    """(n, d, d) rotations by at most the limit, the smallest first."""
    step = STEP_DEGREES[ndim]
    # Beyond a quarter turn a full lattice would hold tens of thousands of rotations.
    step *= max(limit_degrees / 90, 1) if ndim == 3 else 1
    reach = int(limit_degrees / step)
    vectors = step * np.array(list(product(range(-reach, reach + 1), repeat=3 if ndim == 3 else 1)))
    angles = np.linalg.norm(vectors, axis=1)
    order = np.argsort(angles, kind="stable")
    generators = np.zeros((int((angles <= limit_degrees).sum()), ndim, ndim))
    generators[:, *np.triu_indices(ndim, 1)] = np.radians(vectors[order[: len(generators)]])
    return torch.linalg.matrix_exp(torch.from_numpy(generators - generators.swapaxes(1, 2))).numpy()


def search_poses(fixed: Scan, moving: Scan, limit_degrees: float, count: int = 4) -> list[np.ndarray]:
    """Up to `count` distinct fixed-to-moving matrices that could be the pose, the likeliest first."""
    ndim, device = fixed.image.grid.ndim, fixed.device
    points = fixed.vessel_points[:6000]
    if not len(points) or not moving.vessel_mask.any():
        return [np.eye(ndim + 1)]
    spacing = max(moving.image.grid.spacing_for(SEARCH_VOXELS[ndim]), 1.5 * moving.step)
    target = moving.vessels.coarsened(spacing, 0.7 * spacing)
    # Without the high pass, the best pose would be the one that overlaps most tissue.
    contrast = target.values - target.blurred(2.5 * spacing).values
    grid, centre = target.grid, fixed.image.grid.centre
    reach = np.ptp(grid.to_index(fixed.image.grid.corners()), axis=0)
    shape = [next_fast_len(int(PADDING * n), real=True) for n in np.maximum(grid.shape, reach)]
    axes = tuple(range(-ndim, 0))
    spectrum = torch.fft.rfftn(contrast, shape)

    poses = [homogeneous(turn, grid.centre - turn @ centre) for turn in _rotations(ndim, limit_degrees)]
    to_index = to_tensor(np.linalg.inv(grid.affine) @ np.array(poses), device).float()
    columns = to_tensor(np.c_[points, np.ones(len(points))].T, device).float()
    sizes = torch.tensor(shape, device=device)[:, None]
    strides = torch.tensor(np.cumprod([1, *shape[:0:-1]])[::-1].copy(), device=device)[:, None]
    peaks = []
    for batch in to_index.split(256 if device.type == "cuda" else 8):
        # Mirrored, so that the product of the spectra is a correlation.
        flat = ((-(batch @ columns)[:, :ndim].round().long() % sizes) * strides).sum(1)
        cloud = contrast.new_zeros(len(batch), int(np.prod(shape))).scatter_add_(1, flat, torch.ones_like(flat).float())
        scores = torch.fft.irfftn(torch.fft.rfftn(cloud.view(-1, *shape), dim=axes).mul_(spectrum), shape, dim=axes)
        peaks.append(scores.flatten(1).max(1))
    heights, places = (torch.cat(part).cpu().numpy() for part in zip(*peaks, strict=True))

    found: list[np.ndarray] = []
    for best in np.argsort(-heights, kind="stable"):
        if heights[best] < 0.75 * heights.max() or len(found) == count:
            break
        shift = (np.array(np.unravel_index(places[best], shape)) + np.array(shape) // 2) % shape - np.array(shape) // 2
        pose = homogeneous(np.eye(ndim), grid.linear @ shift) @ poses[best]
        gaps = [np.linalg.norm(transform_points(pose - other, points), axis=1).mean() for other in found]
        if min(gaps, default=np.inf) > 3 * spacing:
            found.append(pose)
    return found or [np.eye(ndim + 1)]
