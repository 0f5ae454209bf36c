"""The interface of pair methods."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import torch

from pareg.core.deformation import Deformation
from pareg.core.image import Volume
from pareg.pipelines.pairs.model import Model, TransformKind
from pareg.pipelines.pairs.scan import Scan, Vesselness
from pareg.pipelines.recipe import Recipe
from pareg.pipelines.settings import Settings


@dataclass(frozen=True, kw_only=True, eq=False)
class PairRecipe(Recipe):
    """From two scans to a deformation."""

    preparation: Callable[[Volume, float], Volume] = field(default_factory=Vesselness)
    """From intensity on working voxels, and their size, to the vesselness that the other parts see."""
    model: Callable[[Scan, Scan, Deformation], Deformation] = field(default_factory=Model)
    """The last step, which may reduce the deformation to a matrix."""

    def load(self, device: torch.device) -> None:
        """Do what is needed once in a process, so that it is not timed as estimation: load libraries, wake the GPU."""
        torch.linalg.inv(torch.eye(2, device=device) @ torch.eye(2, device=device))

    def run(
        self, fixed: Scan, moving: Scan, seed: int, losses: list[float], initial: Deformation | None = None
    ) -> Deformation:
        """The map from fixed to moving points, from an `initial` one if given. A loss curve is appended to `losses`."""
        posed = moving if initial is None else moving.moved(initial, fixed)
        found = self.estimate(fixed.prepared_by(self.preparation), posed.prepared_by(self.preparation), seed, losses)
        return self.model(fixed, moving, found if initial is None else found.then(initial))

    def estimate(self, fixed: Scan, moving: Scan, seed: int, losses: list[float]) -> Deformation:
        """`run`, on scans that have the recipe's preparation."""
        raise NotImplementedError


class PairMethod(Settings):
    """Its fields are its settings. It implements `estimate`, or `build`s a recipe of parts."""

    transform: TransformKind = Model.transform
    """rigid, affine or deformable."""

    places: ClassVar[Mapping[str, str]] = {"transform": "model"}

    def build(self, shape: Sequence[int], seed: int) -> PairRecipe:
        return SolverRecipe(name=self.name, solver=self, model=Model(self.transform))

    def load(self, device: torch.device) -> None:
        """Load the libraries that `estimate` needs."""

    def estimate(self, fixed: Scan, moving: Scan, seed: int, losses: list[float]) -> Deformation:
        """The map from fixed to moving points. A method that has a loss curve appends it to `losses`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class SolverRecipe(PairRecipe):
    """The preparation, then a method that is of one piece, as an outside library is."""

    solver: PairMethod

    def load(self, device: torch.device) -> None:
        super().load(device)
        self.solver.load(device)

    def estimate(self, fixed: Scan, moving: Scan, seed: int, losses: list[float]) -> Deformation:
        return self.solver.estimate(fixed, moving, seed, losses)
