"""What the pair baselines share: where they start."""

from abc import abstractmethod

import numpy as np

from pareg.core.deformation import Deformation
from pareg.core.grid import Grid, transform_points
from pareg.core.image import Volume
from pareg.pipelines.pairs.base import PairMethod
from pareg.pipelines.pairs.scan import Scan
from pareg.pipelines.pairs.start import PoseSearch


class Baseline(PairMethod):
    """Works on the same vesselness and vessel mask as pareg's own methods."""

    pose_search: bool = False
    """Start from pareg's global pose search, not from the method's own initialisation."""

    @abstractmethod
    def register(self, fixed: Scan, moving: Volume, seed: int) -> Deformation:
        """From the fixed scan to the moving scan's vesselness."""

    def estimate(self, fixed: Scan, moving: Scan, seed: int, losses: list[float]) -> Deformation:
        grid = moving.vessels.grid
        if not (fixed.vessel_mask.any() and moving.vessel_mask.any()):
            return Deformation.identity(fixed.image.grid)
        pose = PoseSearch()(fixed, moving, seed) if self.pose_search else np.eye(grid.ndim + 1)
        # Moving the grid in place of the values spares an interpolation.
        posed = Volume(moving.vessels.values, Grid(grid.shape, np.linalg.inv(pose) @ grid.affine, grid.unit))
        method = self.model_copy(update={"pose_search": True}) if moving.posed else self  # no start of its own
        found = method.register(fixed, posed, seed)
        return Deformation.from_function(lambda points: transform_points(pose, found.to_moving(points)), found.grid)
