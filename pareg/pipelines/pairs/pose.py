"""Global search for the pose: every rotation and scale on a lattice, each against every shift by one FFT."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import next_fast_len

from pareg.core.grid import Grid, homogeneous, transform_points
from pareg.core.image import Volume
from pareg.core.runtime import in_threads
from pareg.core.sampling import to_tensor

SEARCH_VOXELS = {2: 20_000, 3: 45_000}
STEP_DEGREES = {2: 2.0, 3: 10.0}
"""Half a step moves a point midway to the image's edge by less than one of the search's voxels."""
SCALE_STEPS = {2: 1.045, 3: 1.17}
PADDING = 1.6
"""Shifts wrap round this multiple of the image's size, which leaves 60% of it free of aliases."""
MOST_POINTS = 4000
RIVAL = 0.75
"""A pose that scores this share of the best one could be the true one."""


class Pose(NamedTuple):
    matrix: np.ndarray
    """From fixed to moving points."""
    score: float
    """The points' mean contrast there, over that contrast's spread in the moving scan."""


def rotations(ndim: int, limit_degrees: float, step: float) -> np.ndarray:
    """(n, d, d) rotations by at most the limit and about `step` degrees apart, the smallest first."""
    reach = int(limit_degrees / step)
    vectors = step * np.array(list(product(range(-reach, reach + 1), repeat=3 if ndim == 3 else 1)))
    angles = np.linalg.norm(vectors, axis=1)
    order = np.argsort(angles, kind="stable")
    generators = np.zeros((int((angles <= limit_degrees).sum()), ndim, ndim))
    generators[:, *np.triu_indices(ndim, 1)] = np.radians(vectors[order[: len(generators)]])
    return torch.linalg.matrix_exp(torch.from_numpy(generators - generators.swapaxes(1, 2))).numpy()


def similarities(ndim: int, limit_degrees: float, limit_scale: float = 1.0, coarseness: float = 1.0) -> np.ndarray:
    """(n, d, d) rotations times scales between 1 / `limit_scale` and `limit_scale`, the least first."""
    step = SCALE_STEPS[ndim] ** coarseness
    reach = round(np.log(limit_scale) / np.log(step))
    turns = rotations(ndim, limit_degrees, STEP_DEGREES[ndim] * coarseness)
    return np.concatenate([step**power * turns for power in sorted(range(-reach, reach + 1), key=abs)])


class PoseScorer:
    """Lays `points` on the fixed scan's vessels over the moving scan's vesselness, at every shift at once.

    A `coarseness` of 2 doubles the size of the search's voxels.
    """

    def __init__(self, points: np.ndarray, fixed: Grid, moving: Volume, step: float, coarseness: float = 1.0) -> None:
        self.points, self.centre = points[: round(MOST_POINTS / coarseness**2)], fixed.centre
        self.spacing = max(coarseness * moving.grid.spacing_for(SEARCH_VOXELS[fixed.ndim]), 1.5 * step)
        target = moving.coarsened(self.spacing, 0.7 * self.spacing)
        # Without the high pass, the best pose would be the one that overlaps most tissue.
        contrast = target.values - target.blurred(2.5 * self.spacing).values
        self.grid, self.empty = target.grid, not (len(points) and contrast.any())
        reach = np.ptp(self.grid.to_index(fixed.corners()), axis=0)
        self.shape = [next_fast_len(int(PADDING * n), real=True) for n in np.maximum(self.grid.shape, reach)]
        self.spectrum = torch.fft.rfftn(contrast / (contrast.std() * len(self.points)).clamp_min(1e-30), self.shape)

    def _peaks(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each pose, the best score and the flat index of its shift."""
        ndim, shape, device = self.grid.ndim, self.shape, self.spectrum.device
        axes = tuple(range(-ndim, 0))
        to_index = to_tensor(np.linalg.inv(self.grid.affine) @ poses, device).float()
        columns = to_tensor(np.c_[self.points, np.ones(len(self.points))].T, device).float()
        sizes = torch.tensor(shape, device=device)[:, None]
        strides = torch.tensor(np.cumprod([1, *shape[:0:-1]])[::-1].copy(), device=device)[:, None]

        def peak(batch: torch.Tensor) -> tuple[torch.Tensor, ...]:
            # Mirrored, so that the product of the spectra is a correlation.
            flat = ((-(batch @ columns)[:, :ndim].round().long() % sizes) * strides).sum(1)
            cloud = columns.new_zeros(len(batch), int(np.prod(shape)))
            cloud.scatter_add_(1, flat, torch.ones_like(flat).float())
            spectra = torch.fft.rfftn(cloud.view(-1, *shape), dim=axes).mul_(self.spectrum)
            return torch.fft.irfftn(spectra, shape, dim=axes).flatten(1).max(1)

        peaks = [*map(peak, to_index.split(256))] if device.type == "cuda" else in_threads(peak, to_index.split(4))
        heights, places = (torch.cat(part).cpu().numpy() for part in zip(*peaks, strict=True))
        return heights, places

    def best(self, linear_maps: Sequence[np.ndarray] | np.ndarray, count: int = 4) -> list[Pose]:
        """Up to `count` distinct poses that could be the true one, the likeliest first. Each has one of these maps."""
        ndim, shape = self.grid.ndim, np.array(self.shape)
        if self.empty:
            return [Pose(np.eye(ndim + 1), 0.0)]
        poses = np.array([homogeneous(linear, self.grid.centre - linear @ self.centre) for linear in linear_maps])
        heights, places = self._peaks(poses)
        found: list[Pose] = []
        for best in np.argsort(-heights, kind="stable"):
            if heights[best] < RIVAL * heights.max() or len(found) == count:
                break
            shift = (np.array(np.unravel_index(places[best], self.shape)) + shape // 2) % shape - shape // 2
            pose = homogeneous(np.eye(ndim), self.grid.linear @ shift) @ poses[best]
            gaps = [
                np.linalg.norm(transform_points(pose - other.matrix, self.points), axis=1).mean() for other in found
            ]
            if min(gaps, default=np.inf) > 3 * self.spacing:
                found.append(Pose(pose, float(heights[best])))
        return found or [Pose(np.eye(ndim + 1), 0.0)]
