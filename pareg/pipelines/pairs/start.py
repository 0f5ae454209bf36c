"""Where a fit starts: the best rigid pose, or an affine map."""

from dataclasses import dataclass

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import homogeneous
from pareg.core.similarity import RobustPatchNCCLoss
from pareg.networks.siren import Siren
from pareg.pipelines.pairs.gauss_newton import GaussNewton
from pareg.pipelines.pairs.patch_fit import PatchFit
from pareg.pipelines.pairs.pose import similarities
from pareg.pipelines.pairs.scan import MAX_ROTATION, MAX_SCALE, Scan
from pareg.pipelines.pairs.schedule import CoarseToFine

ROUGH_WIDTH, ROUGH_OMEGA = 96, 10.0
"""A network this small and smooth follows the motion of whole regions only, and is quick to fit."""


def _rough_fit(fixed: Scan, moving: Scan, pose: np.ndarray, levels: int, seed: int) -> PatchFit:
    return PatchFit(
        fixed,
        moving,
        network=Siren(fixed.image.grid.ndim, ROUGH_WIDTH, depth=1, omega=ROUGH_OMEGA, spectral=True, seed=seed),
        loss=RobustPatchNCCLoss(),
        optimizer=GaussNewton(),
        schedule=list(CoarseToFine())[:levels],
        centres=fixed.vessel_points,
        pose=pose,
        seed=seed,
    )


@dataclass(frozen=True)
class PoseSearch:
    """The best of the likely rigid poses, with turns up to `max_rotation` degrees, after a short fit from each."""

    max_rotation: float = MAX_ROTATION

    def __call__(self, fixed: Scan, moving: Scan, seed: int = 0) -> np.ndarray:
        ndim = fixed.image.grid.ndim
        poses = [
            pose.matrix
            for pose in fixed.pose_scorer(moving).best(similarities(ndim, self.max_rotation, MAX_SCALE[ndim]))
        ]
        if len(poses) == 1:
            return poses[0]
        return min(poses, key=lambda pose: _rough_fit(fixed, moving, pose, 2, seed).run()[-1])


@dataclass(frozen=True)
class AffineStart(PoseSearch):
    """The pose search, then the matrix nearest to a short, stiff fit."""

    def __call__(self, fixed: Scan, moving: Scan, seed: int = 0) -> np.ndarray:
        points = fixed.vessel_points
        if len(points) <= 2 * fixed.image.grid.ndim:
            raise InputError("the fixed image shows no vessels to align")
        fit = _rough_fit(fixed, moving, super().__call__(fixed, moving, seed), 4, seed)
        fit.run()
        matrix = np.linalg.lstsq(np.c_[points, np.ones(len(points))], fit.to_moving(points))[0].T
        return homogeneous(matrix[:, :-1], matrix[:, -1])
