"""Where a fit starts: the best rigid pose, or an affine map."""

from dataclasses import dataclass

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import fitted_matrix, transform_points
from pareg.core.similarity import RobustPatchNCCLoss
from pareg.networks.siren import Siren
from pareg.pipelines.pairs.gauss_newton import GaussNewton
from pareg.pipelines.pairs.patch_fit import PatchFit
from pareg.pipelines.pairs.pose import similarities
from pareg.pipelines.pairs.scan import MAX_ROTATION, MAX_SCALE, START_MARGIN, Scan
from pareg.pipelines.pairs.schedule import CoarseToFine

POSED_ROTATION = 10.0
"""The turn that is still sought after a start from the user."""
ROUGH_WIDTH, ROUGH_OMEGA, ROUGH_NODES = 96, 10.0, 15_000
"""A network this small and smooth follows the motion of whole regions only, and is quick to fit."""


def rough_fit(fixed: Scan, moving: Scan, pose: np.ndarray, levels: int, seed: int) -> PatchFit:
    return PatchFit(
        fixed,
        moving,
        network=Siren(fixed.image.grid.ndim, ROUGH_WIDTH, depth=1, omega=ROUGH_OMEGA, spectral=True, seed=seed),
        loss=RobustPatchNCCLoss(),
        optimizer=GaussNewton(),
        schedule=list(CoarseToFine())[:levels],
        centres=fixed.vessel_points,
        pose=pose,
        nodes=ROUGH_NODES,
        seed=seed,
    )


@dataclass(frozen=True)
class PoseSearch:
    """The best of the likely poses, with turns up to `max_rotation` degrees, after a short fit from each.

    A pose is rigid in a volume, and has a scale too in a picture.
    """

    max_rotation: float = MAX_ROTATION

    def __call__(self, fixed: Scan, moving: Scan, seed: int = 0) -> np.ndarray:
        grid, points = fixed.image.grid, fixed.vessel_points
        limits = (POSED_ROTATION, 1.0) if moving.posed else (self.max_rotation, MAX_SCALE[grid.ndim])
        poses = [pose.matrix for pose in fixed.pose_scorer(moving).best(similarities(grid.ndim, *limits))]
        if moving.posed:
            reach = START_MARGIN * grid.extent.max() * np.sqrt(len(points))
            near = [pose for pose in poses if np.linalg.norm(transform_points(pose, points) - points) < reach]
            poses = [np.eye(grid.ndim + 1), *near]
        if len(poses) == 1:
            return poses[0]
        return min(poses, key=lambda pose: rough_fit(fixed, moving, pose, 2, seed).run()[-1])


@dataclass(frozen=True)
class AffineStart(PoseSearch):
    """The pose search, then the matrix nearest to a short, stiff fit."""

    def __call__(self, fixed: Scan, moving: Scan, seed: int = 0) -> np.ndarray:
        points = fixed.vessel_points
        if len(points) <= 2 * fixed.image.grid.ndim:
            raise InputError("the fixed image shows no vessels to align")
        fit = rough_fit(fixed, moving, super().__call__(fixed, moving, seed), 4, seed)
        fit.run()
        return fitted_matrix(points, fit.to_moving(points), "affine")
