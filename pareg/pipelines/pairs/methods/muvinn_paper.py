"""MUVINN-reg as published (De Santi 2024): the fit of `muvinn`, with the paper's parts."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.filters import rescale
from pareg.core.image import Volume
from pareg.core.similarity import PatchNCCLoss
from pareg.core.vesselness import depth_adaptive_mask, frangi, modulate
from pareg.networks.siren import Siren
from pareg.pipelines.pairs.adam import Adam
from pareg.pipelines.pairs.base import PairMethod
from pareg.pipelines.pairs.model import Model
from pareg.pipelines.pairs.network_recipe import NetworkRecipe
from pareg.pipelines.pairs.patch_fit import Level
from pareg.pipelines.pairs.scan import Scan
from pareg.pipelines.pairs.start import PoseSearch
from pareg.pipelines.settings import default_of

MOST_CENTRES = 500_000
FLOPS_PER_CORE = 5e10
NODES = 1_000_000
"""This network varies faster than `muvinn`'s, so its field needs more nodes."""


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


@dataclass(frozen=True)
class PaperSchedule:
    """A level for each of Frangi's `sigmas`, on what `features(sigma)` gives.

    Patches have five samples a side, and a half-width of 2.5 sigma / 100 in normalised coordinates.
    """

    sigmas: tuple[float, ...] = (12.0, 9.0, 5.0, 3.0, 2.0)
    steps: int = 4000
    patches: int = 200
    jacobian_weight: float = 0.95
    features: Callable[[float], Callable[[Scan], Volume]] = PaperVesselness

    def __iter__(self) -> Iterator[Level]:
        for sigma in self.sigmas:
            yield Level(self.features(sigma), self.steps, self.patches, 2.5 * sigma / 100 / 2, self.jacobian_weight)


def in_vessel_mask(fixed: Scan) -> np.ndarray:
    """The paper's vessel mask, with the scan's depth map if it has one, and inside its mask, such as the cup."""
    index = depth_adaptive_mask(fixed.full.values.clamp_min(0), fixed.depth.values if fixed.depth else None).nonzero()
    points = fixed.image.grid.to_points(index[:: len(index) // MOST_CENTRES + 1].cpu().numpy())
    return points[fixed.allows(points)]


@dataclass(frozen=True, kw_only=True, eq=False)
class PaperRecipe(NetworkRecipe):
    """It has no preparation but the `features` of its schedule, and says beforehand if it will take long."""

    def with_parts(self, **parts: Any) -> Self:
        recipe = super().with_parts(**parts)
        if "preparation" in parts and recipe.start is None:
            raise InputError(f"{self.name} takes its vesselness from the schedule's features, not from a preparation")
        return recipe

    def expected_seconds(self, ndim: int) -> float:
        """On a CPU: three passes of two operations per weight, for each sample and each of its probes."""
        weights = sum(weight.numel() for weight in self.network.parameters())
        samples = sum(level.steps * level.patches * level.side**ndim for level in self.schedule)
        return 6 * weights * samples * (ndim + 1) / (FLOPS_PER_CORE * torch.get_num_threads())

    def estimate(self, fixed: Scan, moving: Scan, seed: int, losses: list[float]) -> Deformation:
        minutes = self.expected_seconds(fixed.image.grid.ndim) / 60
        if fixed.device.type == "cpu" and minutes > 2:
            duration = f"{minutes / 60:.0f} hours" if minutes > 120 else f"{minutes:.0f} minutes"
            logging.getLogger(__name__).warning(
                "%s will take about %s on this CPU; a GPU or fewer --steps shorten it", self.name, duration
            )
        return super().estimate(fixed, moving, seed, losses)


class Method(PairMethod):
    """The published network, schedule and penalty. It takes hours on a CPU."""

    max_rotation: float | None = Field(default=None, ge=0, le=180)
    """Start from the pose search, with turns up to this many degrees; the paper starts from the identity."""
    width: int = Field(default=default_of(Siren, "width"), ge=8, le=4096)
    """Units in a hidden layer."""
    depth: int = Field(default=default_of(Siren, "depth"), ge=1, le=16)
    """Hidden layers."""
    omega: PositiveFloat = default_of(Siren, "omega")
    """The sines' angular frequency."""
    sigmas: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = PaperSchedule.sigmas
    """Frangi's scales in voxels, one for each level."""
    steps: PositiveInt = PaperSchedule.steps
    """Adam steps at each level."""
    patches: PositiveInt = PaperSchedule.patches
    """Patches at each step."""
    jacobian_weight: NonNegativeFloat = PaperSchedule.jacobian_weight
    """The weight of the mean of |det J - 1|."""
    learning_rate: PositiveFloat = default_of(Adam, "learning_rate")
    """Adam's, at the first level."""

    places: ClassVar[Mapping[str, str]] = {
        **PairMethod.places,
        "max_rotation": "start",
        **dict.fromkeys(("width", "depth", "omega"), "network"),
        **dict.fromkeys(("sigmas", "steps", "patches", "jacobian_weight"), "schedule"),
        "learning_rate": "optimizer",
    }

    def build(self, shape: Sequence[int], seed: int) -> PaperRecipe:
        return PaperRecipe(
            name=self.name,
            model=Model(self.transform),
            start=None if self.max_rotation is None else PoseSearch(self.max_rotation),
            network=Siren(len(shape), self.width, self.depth, self.omega, seed=seed),
            loss=PatchNCCLoss(),
            optimizer=Adam(self.learning_rate),
            schedule=PaperSchedule(self.sigmas, self.steps, self.patches, self.jacobian_weight),
            centres=in_vessel_mask,
            stretched=True,
            nodes=NODES,
        )
