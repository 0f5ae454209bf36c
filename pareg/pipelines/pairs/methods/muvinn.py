"""MUVINN-reg made fast: a global pose, then a one-layer sine network fitted by Gauss-Newton."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn

from pareg.core.image import Volume
from pareg.core.similarity import RobustPatchNCCLoss
from pareg.networks.siren import Siren
from pareg.pipelines.pairs.gauss_newton import GaussNewton
from pareg.pipelines.pairs.network_method import NetworkMethod
from pareg.pipelines.pairs.patch_fit import Level, Optimizer
from pareg.pipelines.pairs.pose import search_poses
from pareg.pipelines.pairs.scan import Scan


@dataclass(frozen=True)
class BlurredVessels:
    """Vesselness under a Gaussian of `sigma` working voxels."""

    sigma: float

    def __call__(self, scan: Scan) -> Volume:
        return scan.vessels.coarsened(scan.step * min(self.sigma, 2), scan.step * self.sigma)


def working_intensity(scan: Scan) -> Volume:
    return scan.work


def finest_intensity(scan: Scan) -> Volume:
    """Intensity on voxels of half the working size, or on the scan's own if these are not much smaller."""
    return scan.full if scan.full.grid.spacing.min() > scan.step / 2.5 else scan.full.coarsened(scan.step / 2)


class Method(NetworkMethod):
    """Pose search, then a sine-activated coordinate network, coarse to fine."""

    max_rotation: float = Field(default=36.0, ge=0, le=180)
    """The largest turn between the scans that the pose search tries, in degrees."""
    width: int = Field(default=512, ge=8, le=4096)
    """Units in a hidden layer."""
    omega: PositiveFloat = 24.0
    """The sines' highest wavenumber, in radians per half of the image's longest side."""
    stiffness: PositiveFloat = 1.0
    """A factor on the Jacobian penalty."""
    patches: PositiveInt = 6000
    """Patches at the last level."""

    def network(self, ndim: int, seed: int) -> nn.Module:
        return Siren(ndim, self.width, depth=1, omega=self.omega, spectral=True, seed=seed)

    def loss(self) -> nn.Module:
        return RobustPatchNCCLoss()

    def optimizer(self) -> Optimizer:
        return GaussNewton()

    def schedule(self) -> list[Level]:
        rows = (
            (BlurredVessels(4), 8, 1 / 12, 4.0, 2.0, 5),
            (BlurredVessels(3), 8, 1 / 6, 3.0, 0.6, 5),
            (BlurredVessels(2), 8, 1 / 4, 2.0, 0.2, 5),
            (BlurredVessels(1), 4, 5 / 12, 1.2, 0.08, 5),
            (working_intensity, 4, 1 / 2, 1.0, 0.03, 5),
            (finest_intensity, 4, 1, 0.5, 0.01, 7),
        )
        return [
            Level(features, steps, max(round(share * self.patches), 1), pitch, penalty * self.stiffness, side)
            for features, steps, share, pitch, penalty, side in rows
        ]

    def centres(self, fixed: Scan) -> np.ndarray:
        return fixed.vessel_points

    def pose(self, fixed: Scan, moving: Scan, seed: int) -> np.ndarray:
        return best_pose(fixed, moving, self.max_rotation, seed)


def best_pose(fixed: Scan, moving: Scan, max_rotation: float = 36.0, seed: int = 0) -> np.ndarray:
    """The best of the likely fixed-to-moving poses, after a short fit from each."""
    poses = search_poses(fixed, moving, max_rotation)
    if len(poses) == 1:
        return poses[0]
    trial = Method(width=96, omega=10.0)
    schedule = trial.schedule()[:2]
    return min(poses, key=lambda pose: trial.fit(fixed, moving, seed, schedule=schedule, pose=pose).run()[-1])
