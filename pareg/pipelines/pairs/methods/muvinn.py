"""MUVINN-reg made fast: a global pose, then a one-layer sine network fitted by Gauss-Newton."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from pydantic import Field, PositiveFloat, PositiveInt

from pareg.core.similarity import RobustPatchNCCLoss
from pareg.networks.siren import Siren
from pareg.pipelines.pairs.base import PairMethod
from pareg.pipelines.pairs.gauss_newton import GaussNewton
from pareg.pipelines.pairs.model import Model
from pareg.pipelines.pairs.network_recipe import NetworkRecipe
from pareg.pipelines.pairs.refinement import LocalRefinement
from pareg.pipelines.pairs.rescue import Rescue
from pareg.pipelines.pairs.schedule import CoarseToFine
from pareg.pipelines.pairs.start import PoseSearch


class Method(PairMethod):
    """Pose search, then a sine-activated coordinate network, coarse to fine, then a local field where needed."""

    max_rotation: float = Field(default=PoseSearch.max_rotation, ge=0, le=180)
    """The largest turn between the scans that the pose search tries, in degrees."""
    wider_search: bool = Rescue.wider_search
    """If few vessels match, try any turn and a wide range of scales."""
    width: int = Field(default=512, ge=8, le=4096)
    """Units in a hidden layer."""
    omega: PositiveFloat = 24.0
    """The sines' highest wavenumber, in radians per half of the image's longest side."""
    stiffness: PositiveFloat = CoarseToFine.stiffness
    """A factor on the Jacobian penalty."""
    patches: PositiveInt = CoarseToFine.patches
    """Patches at the last level."""
    local_stiffness: PositiveFloat = LocalRefinement.local_stiffness
    """A factor on the penalties of the local field, which follows where the network leaves a misfit."""

    places: ClassVar[Mapping[str, str]] = {
        **PairMethod.places,
        "max_rotation": "start",
        "wider_search": "rescue",
        "local_stiffness": "refinement",
        **dict.fromkeys(("width", "omega"), "network"),
        **dict.fromkeys(("stiffness", "patches"), "schedule"),
    }

    def build(self, shape: Sequence[int], seed: int) -> NetworkRecipe:
        return NetworkRecipe(
            name=self.name,
            model=Model(self.transform),
            start=PoseSearch(self.max_rotation),
            network=Siren(len(shape), self.width, depth=1, omega=self.omega, spectral=True, seed=seed),
            loss=RobustPatchNCCLoss(),
            optimizer=GaussNewton(),
            schedule=CoarseToFine(self.stiffness, self.patches),
            rescue=Rescue(self.wider_search),
            refinement=LocalRefinement(self.local_stiffness),
        )
