"""The Elastix baseline for pairs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from pareg.core.deformation import Deformation, node_grid
from pareg.core.filters import dilate
from pareg.core.grid import Grid
from pareg.core.image import Volume
from pareg.pipelines.pairs.baseline import Baseline
from pareg.pipelines.pairs.scan import Scan
from pareg.pipelines.peers import elastix

TUNED_STEP = 0.8
"""Elastix's bending weight depends on the unit of length, so it sees working voxels of this size."""


def _scaled(grid: Grid, factor: float) -> Grid:
    return replace(grid, affine=np.diag([factor] * grid.ndim + [1]) @ grid.affine)


class Method(Baseline):
    """Rigid, then B-spline, on normalised correlation with bending energy."""

    knot_spacing: PositiveFloat = 12.5
    """The B-spline's, in working voxels."""
    iterations: PositiveInt = 500
    """At each of four levels of both stages."""
    samples: PositiveInt = 4096
    """Drawn anew at each iteration, near vessels."""
    bending: NonNegativeFloat = 1.0
    """The weight of the bending energy."""
    parameter_files: tuple[Path, ...] = ()
    """Your own Elastix parameter files, one for each stage, in place of all the above."""

    def load(self, device: torch.device) -> None:
        elastix.load()

    def register(self, fixed: Scan, moving: Volume, seed: int) -> Deformation:
        grid, factor = fixed.work.grid, 1.0 if self.parameter_files else TUNED_STEP / fixed.step
        maps = elastix.read_parameters(self.parameter_files) or elastix.rigid_then_spline(
            self.knot_spacing * TUNED_STEP,
            self.iterations,
            self.samples,
            self.bending,
            not self.pose_search,
            seed,
            grid.ndim,
        )
        volumes = [Volume(volume.values, _scaled(volume.grid, factor)) for volume in (fixed.vessels, moving)]
        mask, nodes = (
            dilate(fixed.vessel_mask, np.rint(4 * fixed.step / grid.spacing)),
            node_grid(fixed.image.grid, 400_000),
        )
        found = elastix.register(volumes[0], volumes[1], mask, maps, _scaled(nodes, factor))
        return Deformation(_scaled(found.grid, 1 / factor), found.displacement / factor)
