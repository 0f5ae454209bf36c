"""The diffeomorphic demons baseline for pairs."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from pareg.core.deformation import Deformation, node_grid
from pareg.core.image import Volume
from pareg.pipelines.pairs.baseline import Baseline
from pareg.pipelines.pairs.scan import Scan
from pareg.pipelines.peers import demons


class Method(Baseline):
    """Rigid, then SimpleITK's diffeomorphic demons from coarse to fine."""

    iterations: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=6)] = (150, 100, 10)
    """At each level; the last has working voxels, and each one before it twice the size."""
    smoothing: PositiveFloat = 1.0
    """The Gaussian on the field, in each level's voxels."""

    def register(self, fixed: Scan, moving: Volume, seed: int) -> Deformation:
        grid = fixed.image.grid
        pose = np.eye(grid.ndim + 1) if self.pose_search else demons.rigid_pose(fixed.vessels, moving, fixed.step)
        start = Deformation.from_matrix(pose, grid)
        spacings = [
            min(fixed.step * 2**level, grid.extent.min() / 6) for level in reversed(range(len(self.iterations)))
        ]
        levels = [(fixed.vessels.coarsened(size, 0.7 * size), moving.coarsened(size, 0.7 * size)) for size in spacings]
        found = demons.register(levels, self.iterations, self.smoothing, start)
        return Deformation.from_function(
            lambda points: start.to_moving(found.to_moving(points)), node_grid(grid, 1_000_000)
        )
