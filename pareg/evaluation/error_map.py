"""The geometric error that a registration leaves, by place, from its probes. docs/metrics.md explains it."""

from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from pareg.core.deformation import Deformation
from pareg.core.filters import gaussian
from pareg.core.grid import Grid
from pareg.core.image import Volume
from pareg.io.pair_result import Region
from pareg.pipelines.pairs.misfit import GROSS, Misfit

CELL = 4.0
"""The map's voxels, in working voxels: about a probe's reach."""
POOLING = ((1.0, 1.0), (3.0, 0.1), (9.0, 0.01))
"""Gaussians in cells over which probes are pooled, and their weights: wider ones speak where narrow ones find none."""
ALONG = {2: 2.0, 3: 1.2}
"""The whole error over that across a vessel, which is all that a probe sees: one component of two, or two of three."""
BENDING_REACH, BENDING_SHARE = 8.0, 0.25
"""A field's bend over twice a probe's reach, in working voxels, and the share of it that falls within a probe."""
DOUBTED_BENDING = 0.6
"""The share that is feared when regions are named: between vessels, so sharp a bend may be missed altogether."""
DRIFT = 0.05
"""The error that accrues for each unit of distance from the nearest probe: the strain of ordinary repositioning."""
TOLERANCE = {2: 4.0, 3: 2.0}
"""In working voxels: about a vessel's diameter. A vessel that is further off no longer lies on itself."""
PICTURE_SIDE = 600
"""A picture with more pixels along its longest side shows the same vessels wider, and gets a tolerance to match."""
VOTERS, LINK = 8, 7.0
"""A probe is wrong if most of so many nearest ones are. Wrong ones this many working voxels apart are one piece."""
LEAST_REGION = {2: 30.0, 3: 20.0}
"""The weight of probes that makes a region: a branch of 30 working voxels in both scans, more where vessels cross."""
UNPLACED = 0.5
"""The say of a probe that is found nowhere. Where each scan misses a branch, a few dozen of them lie together."""
LEAST_PIECE, PIECE_LINK = 0.3, 21.0
"""A tree that the field follows only in part shows in pieces. Those whose matched probes have this share of a region's
weight join over so many working voxels. Unmatched ones do not, since they may be branches that one scan missed."""


def _groups(points: np.ndarray, link: float) -> np.ndarray:
    """A label for each point, the same for all that steps of `link` connect."""
    tree = KDTree(points)
    return connected_components(tree.sparse_distance_matrix(tree, link), directed=False)[1]


class ErrorMap:
    """Lengths are in the scans' unit. `grid` is the fixed scan's working grid."""

    def __init__(self, misfit: Misfit, deformation: Deformation, grid: Grid) -> None:
        self.misfit, self.step, self.points = misfit, misfit.step, misfit.points
        self.cells = grid.coarsened(CELL * self.step)
        errors, self.weights = misfit.errors
        around = self.points[:, None] + BENDING_REACH * self.step * np.r_[np.eye(grid.ndim), -np.eye(grid.ndim)]
        ends = deformation.to_moving(around).reshape(-1, 2, grid.ndim, grid.ndim).mean(1)
        bending = np.linalg.norm(ends - deformation.to_moving(self.points)[:, None], axis=(1, 2))
        self.seen = np.maximum(errors * self.step, DOUBTED_BENDING * bending)
        """At each probe, what it shows itself, or what the field's bend there may hide."""
        self.errors = np.hypot(
            errors * self.step * np.where(misfit.matched, ALONG[grid.ndim], 1), BENDING_SHARE * bending
        )
        """At each probe, the expected error."""
        side = grid.extent.max() / self.step
        self.tolerance = TOLERANCE[grid.ndim] * self.step * (max(side / PICTURE_SIDE, 1) if grid.ndim == 2 else 1)
        # With few vessels matched, those few may be chance, and the truth may lie anywhere.
        self.floor = float(np.interp(misfit.share, [0.15, 0.35, 0.55], [side / 8, GROSS, 0]) * self.step)

    def _sums(self, values: np.ndarray) -> torch.Tensor:
        index = np.rint(self.cells.to_index(self.points)).astype(int).clip(0, np.array(self.cells.shape) - 1)
        sums = np.bincount(np.ravel_multi_index(tuple(index.T), self.cells.shape), values, self.cells.size)
        return torch.from_numpy(sums.reshape(self.cells.shape)).float()

    def pooled(self, values: np.ndarray, weights: np.ndarray, otherwise: float) -> torch.Tensor:
        """On the map's cells: the weighted mean of a value at each probe nearby, and `otherwise` far from all."""
        sums, ndim = torch.stack([self._sums(values * weights), self._sums(weights)]), self.cells.ndim
        total, count = sum(share * gaussian(sums, [sigma] * ndim) for sigma, share in POOLING)  # type: ignore[misc]
        return (total + 1e-6 * otherwise) / (count + 1e-6)

    @cached_property
    def mean(self) -> float:
        """Over the vessels."""
        return max(float(self.errors @ self.weights / max(self.weights.sum(), 1e-9)), self.floor)

    @cached_property
    def volume(self) -> Volume:
        empty = self._sums(self.weights).numpy() < 0.3
        gaps = ndimage.distance_transform_edt(empty, self.cells.spacing) if not empty.all() else 0 * empty
        near = self.pooled(self.errors, self.weights, self.mean).clamp_min(self.floor)
        return Volume(torch.hypot(near, torch.from_numpy(DRIFT * gaps).float()), self.cells)

    @cached_property
    def regions(self) -> list[Region]:
        """Where the error exceeds the tolerance, the worst first."""
        told = self.weights > 0.05
        points, weights, errors = self.points[told], self.weights[told], self.seen[told]
        if len(points) < VOTERS:
            return []
        nearest = KDTree(points).query(points, VOTERS)[1]
        beyond = errors > self.tolerance
        wrong = beyond & ((weights * beyond)[nearest].sum(1) > weights[nearest].sum(1) / 2)
        if not wrong.any():
            return []
        points, weights, errors = points[wrong], weights[wrong], errors[wrong]
        labels = _groups(points, LINK * self.step)
        matched = np.bincount(labels, weights * self.misfit.matched[told][wrong])
        joining = matched[labels] >= LEAST_PIECE * LEAST_REGION[points.shape[1]]
        if joining.any():
            labels[joining] = len(matched) + _groups(points[joining], PIECE_LINK * self.step)
        placed = (self.misfit.matched | (self.misfit.strays > 0))[told][wrong]
        found, evidence = [], weights * np.where(placed, 1, UNPLACED)
        for label in np.flatnonzero(np.bincount(labels, evidence) >= LEAST_REGION[points.shape[1]]):
            part = labels == label
            low, high = points[part].min(0) - self.step, points[part].max(0) + self.step
            error, share = np.average(errors[part], weights=weights[part]), weights[part].sum() / self.weights.sum()
            found.append(
                Region(centre=((low + high) / 2).tolist(), size=(high - low).tolist(), error=error, share=share)
            )
        return sorted(found, key=lambda region: -region.error * region.share)
