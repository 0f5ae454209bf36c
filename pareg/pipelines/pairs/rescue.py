"""What is tried when few vessels match: any turn and a wide range of scales, then edges in place of vessels."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pareg.core.deformation import Deformation
from pareg.core.grid import Grid, fitted_matrix
from pareg.pipelines.pairs.misfit import misfit_of
from pareg.pipelines.pairs.pose import Pose, similarities
from pareg.pipelines.pairs.scan import MAX_ROTATION, MAX_SCALE, Scan
from pareg.pipelines.pairs.start import rough_fit

UNSURE = 0.6
"""With this share of the vessels matched, chance is ruled out and no other pose can do much better."""
CLEARLY = 0.15
"""The gain in that share for which another account of the pair is preferred."""
COARSENESS = {2: 2.0, 3: 1.8}
"""Of the first pass over all turns. It cuts their number, and the voxels for each, to a sixth in a volume."""
WIDE_SCALE = {2: 2.0, 3: 1.4}
LEADS, FITTED = 8, 3
"""So many poses of the first pass are searched again finely, and so many of those get a short fit."""
SETTLED = 0.9
"""No further pose is fitted after one that matches this share."""
MIRROR_COARSENESS = 1.5
MIRROR_LEAD = 0.8
"""Anatomy is partly symmetric, so a mirror image counts as the truth only if the pose scores below this share of it."""


def _wide_poses(fixed: Scan, moving: Scan, handedness: np.ndarray) -> list[Pose]:
    """The likeliest poses under any turn after the (d, d) `handedness`."""
    ndim = fixed.image.grid.ndim
    coarseness, fine = COARSENESS[ndim], fixed.pose_scorer(moving)
    turns = similarities(ndim, 180, WIDE_SCALE[2] if ndim == 2 else 1, coarseness)
    leads = fixed.pose_scorer(moving, coarseness).best(turns @ handedness, LEADS)
    nearby = similarities(ndim, *((4, 1.1) if ndim == 2 else (15, 1)))
    poses = [fine.best(nearby @ lead.matrix[:-1, :-1], 1)[0] for lead in leads]
    if ndim == 3:  # all turns at all scales would take minutes
        poses += fine.best(similarities(3, MAX_ROTATION / 2, WIDE_SCALE[3]) @ handedness, 1)
    return sorted(poses, key=lambda pose: -pose.score)[:FITTED]


def _best_fitted(fixed: Scan, moving: Scan, poses: list[Pose], seed: int) -> tuple[float, np.ndarray]:
    """The share of vessels that the best pose matches after a short fit, and that pose."""
    best = 0.0, poses[0].matrix
    for pose in poses:
        fit = rough_fit(fixed, moving, pose.matrix, 4, seed)
        fit.run()
        best = max(best, (misfit_of(fixed, moving, fit.deformation()).share, pose.matrix), key=lambda found: found[0])
        if best[0] > SETTLED:
            break
    return best


def telling_copies(fixed: Scan, moving: Scan, deformation: Deformation) -> tuple[Scan, Scan]:
    """The scans themselves, or their edges if these match and the vessels do not, as between modalities."""
    share = misfit_of(fixed, moving, deformation).share
    if share < UNSURE and misfit_of(fixed.edges, moving.edges, deformation).share > max(share + CLEARLY, UNSURE):
        return fixed.edges, moving.edges
    return fixed, moving


@dataclass(frozen=True)
class Rescue:
    """Yields other starts for a fit that matched only this `share`: the scans to fit, and a pose for them."""

    wider_search: bool = True

    def __call__(
        self, fixed: Scan, moving: Scan, share: float, seed: int = 0
    ) -> Iterator[tuple[Scan, Scan, np.ndarray]]:
        ndim = fixed.image.grid.ndim
        if self.wider_search and not moving.posed:
            found, pose = _best_fitted(fixed, moving, _wide_poses(fixed, moving, np.eye(ndim)), seed)
            if found > share + CLEARLY:
                yield fixed, moving, pose
        edges = fixed.edges, moving.edges
        poses = [Pose(np.eye(ndim + 1), 0.0)]
        if not moving.posed:
            poses = edges[0].pose_scorer(edges[1]).best(similarities(ndim, MAX_ROTATION, MAX_SCALE[ndim]), FITTED)
        found, pose = _best_fitted(*edges, poses, seed)
        if found > share + CLEARLY:
            yield *edges, pose


class Mirrors:
    """The moving scan's mirror images. They have its statistics, so they also tell what chance would match."""

    def __init__(self, fixed: Scan, moving: Scan, deformation: Deformation, share: float) -> None:
        self.scans, self.share, ndim = (fixed, moving), share, fixed.image.grid.ndim
        scorer, points = fixed.pose_scorer(moving, MIRROR_COARSENESS), fixed.vessel_points
        turns = similarities(ndim, MAX_ROTATION, MAX_SCALE[ndim], COARSENESS[ndim])
        self.best = scorer.best(np.concatenate([turns @ mirror for mirror in _mirrors(moving.image.grid)]), 1)[0]
        found = np.eye(ndim + 1)
        if len(points) > ndim:
            found = fitted_matrix(points, deformation.to_moving(points), "similarity")
        self.lead = scorer.best(turns @ found[:-1, :-1], 1)[0].score / max(self.best.score, 1e-6)
        """How many times better the pose of this deformation scores than the best flip or swap of axes."""
        self.mirrors_already = np.linalg.det(found) < 0

    def true_pose(self) -> np.ndarray | None:
        """The pose under which a mirror image matches clearly better than the deformation, if there is one."""
        if self.mirrors_already:
            return None
        if self.lead < MIRROR_LEAD and _best_fitted(*self.scans, [self.best], 0)[0] > max(self.share, UNSURE):
            return self.best.matrix
        if self.share >= UNSURE:
            return None
        found, pose = _best_fitted(*self.scans, _wide_poses(*self.scans, _mirrors(self.scans[1].image.grid)[0])[:1], 0)
        return pose if found > max(self.share + CLEARLY, UNSURE) else None


def _mirrors(grid: Grid) -> list[np.ndarray]:
    """The (d, d) maps that flip one of a grid's axes, or swap two."""
    axes = list((grid.linear / grid.spacing).T)
    normals = axes + [(a - b) / np.linalg.norm(a - b) for a, b in combinations(axes, 2)]
    return [np.eye(grid.ndim) - 2 * np.outer(normal, normal) for normal in normals]
