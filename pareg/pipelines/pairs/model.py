"""How free the result may be: rigid, affine or deformable."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pareg.core.deformation import Deformation
from pareg.core.grid import fitted_matrix
from pareg.pipelines.pairs.misfit import misfit_of
from pareg.pipelines.pairs.scan import Scan

TransformKind = Literal["rigid", "affine", "deformable"]
SPREAD, SPREAD_WEIGHT = 6, 1e-4
"""A lattice of so many points a side has this much say. It settles what vessels in one plane or none leave open."""


@dataclass(frozen=True)
class Model:
    """Keeps a deformation, or takes the matrix that comes nearest to it on the vessels that it matches.

    That matrix has the least geometric error. One that is fitted to the images would follow their brightest part.
    """

    transform: TransformKind = "deformable"

    def __call__(self, fixed: Scan, moving: Scan, deformation: Deformation) -> Deformation:
        if self.transform == "deformable":
            return deformation
        grid, misfit = fixed.image.grid, misfit_of(fixed, moving, deformation)
        lattice = grid.resized([SPREAD] * grid.ndim).points().reshape(-1, grid.ndim)
        points = np.concatenate([misfit.points, lattice])
        weights = np.r_[misfit.weights * misfit.matched, np.full(len(lattice), SPREAD_WEIGHT)]
        return Deformation.from_matrix(
            fitted_matrix(points, deformation.to_moving(points), self.transform, weights), grid
        )
