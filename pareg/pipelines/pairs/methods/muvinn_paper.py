"""MUVINN-reg as published (De Santi 2024): the fit of `muvinn`, with the paper's parts."""

import sys
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from pareg.core.deformation import Deformation
from pareg.core.filters import rescale
from pareg.core.image import Volume
from pareg.core.similarity import PatchNCCLoss
from pareg.core.vesselness import depth_adaptive_mask, frangi, modulate
from pareg.networks.siren import Siren
from pareg.pipelines.pairs.adam import Adam
from pareg.pipelines.pairs.methods.muvinn import best_pose
from pareg.pipelines.pairs.network_method import NetworkMethod
from pareg.pipelines.pairs.patch_fit import Level, Optimizer, PatchFit
from pareg.pipelines.pairs.scan import Scan

MOST_CENTRES = 500_000
FLOPS_PER_CORE = 5e10


@dataclass(frozen=True)
class PaperVesselness:
    """Frangi's filter at one `sigma` in voxels of the whole image, with adaptive intensity modulation."""

    sigma: float
    gamma: float = 0.1
    floor: float = 0.2

    def __call__(self, scan: Scan) -> Volume:
        grid = scan.full.grid
        vessels = frangi(rescale(scan.full.values), grid.spacing / grid.spacing.min(), [self.sigma], self.gamma)
        return Volume(modulate(vessels, self.floor), grid)


def paper_level(features: Any, sigma: float, steps: int, patches: int = 200, penalty: float = 0.95) -> Level:
    """Patches of five samples a side, whose half-width is 2.5 sigma / 100 in normalised coordinates."""
    return Level(features, steps, patches, 2.5 * sigma / 100 / 2, penalty)


class Method(NetworkMethod):
    """The published network, schedule and penalty. It takes hours on a CPU."""

    max_rotation: float | None = Field(default=None, ge=0, le=180)
    """Start from the pose search, with turns up to this many degrees; the paper starts from the identity."""
    width: int = Field(default=300, ge=8, le=4096)
    """Units in a hidden layer."""
    depth: int = Field(default=6, ge=1, le=16)
    """Hidden layers."""
    omega: PositiveFloat = 30.0
    """The sines' angular frequency."""
    sigmas: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (12.0, 9.0, 5.0, 3.0, 2.0)
    """Frangi's scales in voxels, one for each level."""
    steps: PositiveInt = 4000
    """Adam steps at each level."""
    patches: PositiveInt = 200
    """Patches at each step."""
    jacobian_weight: NonNegativeFloat = 0.95
    """The weight of the mean of |det J - 1|."""
    learning_rate: PositiveFloat = 5e-5
    """Adam's, at the first level."""

    def network(self, ndim: int, seed: int) -> nn.Module:
        return Siren(ndim, self.width, self.depth, self.omega, seed=seed)

    def loss(self) -> nn.Module:
        return PatchNCCLoss()

    def optimizer(self) -> Optimizer:
        return Adam(self.learning_rate)

    def schedule(self) -> list[Level]:
        return [
            paper_level(PaperVesselness(sigma), sigma, self.steps, self.patches, self.jacobian_weight)
            for sigma in self.sigmas
        ]

    def centres(self, fixed: Scan) -> np.ndarray:
        """The paper's vessel mask, with the scan's depth map if it has one, and inside its mask, such as the cup."""
        index = depth_adaptive_mask(
            fixed.full.values.clamp_min(0), fixed.depth.values if fixed.depth else None
        ).nonzero()
        points = fixed.image.grid.to_points(index[:: len(index) // MOST_CENTRES + 1].cpu().numpy())
        return points[fixed.allows(points)]

    def pose(self, fixed: Scan, moving: Scan, seed: int) -> np.ndarray:
        if self.max_rotation is None:
            return np.eye(fixed.image.grid.ndim + 1)
        return best_pose(fixed, moving, self.max_rotation, seed)

    def fit(self, fixed: Scan, moving: Scan, seed: int = 0, **parts: Any) -> PatchFit:
        # This network varies faster than `muvinn`'s, so its field needs more nodes.
        return super().fit(fixed, moving, seed, stretched=True, nodes=1_000_000, **parts)

    def expected_seconds(self, ndim: int) -> float:
        """On a CPU: three passes of two operations per weight, for each sample and each of its probes."""
        weights = sum(weight.numel() for weight in self.part("network", lambda: self.network(ndim, 0)).parameters())
        samples = sum(level.steps * level.patches * level.side**ndim for level in self.part("schedule", self.schedule))
        return 6 * weights * samples * (ndim + 1) / (FLOPS_PER_CORE * torch.get_num_threads())

    def estimate(self, fixed: Scan, moving: Scan, seed: int, losses: list[float]) -> Deformation:
        minutes = self.expected_seconds(fixed.image.grid.ndim) / 60
        if fixed.device.type == "cpu" and minutes > 2:
            duration = f"{minutes / 60:.0f} hours" if minutes > 120 else f"{minutes:.0f} minutes"
            print(
                f"muvinn-paper will take about {duration} on this CPU; a GPU or fewer --steps shorten it",
                file=sys.stderr,
            )
        return super().estimate(fixed, moving, seed, losses)
