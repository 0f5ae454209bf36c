"""The Elastix baseline for pairs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from pareg.core.deformation import Deformation, node_grid
from pareg.core.filters import dilate, scattered
from pareg.core.grid import Grid
from pareg.core.image import Volume
from pareg.core.resample import resample_volume
from pareg.core.vesselness import VESSEL_LEVEL
from pareg.pipelines.pairs.baseline import Baseline
from pareg.pipelines.pairs.scan import Scan
from pareg.pipelines.pairs.schedule import finest_intensity
from pareg.pipelines.peers import elastix

TUNED_STEP = 0.8
"""Elastix's bending weight depends on the unit of length, so it sees working voxels of this size."""


def _scaled(grid: Grid, factor: float) -> Grid:
    return replace(grid, affine=np.diag([factor] * grid.ndim + [1]) @ grid.affine)


def _local_contrast(volume: Volume, step: float) -> Volume:
    """Detail over its local strength. Elastix has one correlation for the whole image, which bright vessels rule."""
    detail = volume.values - volume.blurred(2 * step).values
    strength = Volume(detail.square(), volume.grid).blurred(3 * step).values.sqrt_()
    floor = float(scattered(strength).median()) + 1e-3 * float(strength.max()) + 1e-12
    return Volume(detail.div_(strength.add_(floor)), volume.grid)


class Method(Baseline):
    """Rigid and B-spline stages on vesselness, then a B-spline on intensity: correlation with bending energy."""

    knot_spacing: PositiveFloat = 12.5
    """The B-splines', in working voxels."""
    iterations: PositiveInt = 350
    """At each level: four of either stage on vesselness, and one on intensity."""
    samples: PositiveInt = 4096
    """Drawn anew at each iteration, near vessels."""
    bending: NonNegativeFloat = 1.0
    """The weight of the bending energy."""
    parameter_files: tuple[Path, ...] = ()
    """Your own Elastix parameter files, one for each stage, in place of all the above."""

    def load(self, device: torch.device) -> None:
        elastix.load()

    def _stages(self, ndim: int, seed: int) -> elastix.Stages:
        return elastix.Stages(self.knot_spacing * TUNED_STEP, self.iterations, self.samples, self.bending, ndim, seed)

    def _run(
        self, fixed: Scan, pair: Sequence[Volume], mask: torch.Tensor, maps: Sequence[elastix.ParameterMap]
    ) -> Deformation:
        factor = 1.0 if self.parameter_files else TUNED_STEP / fixed.step
        volumes = (*pair, Volume(mask, fixed.work.grid))
        first, second, where = (Volume(volume.values, _scaled(volume.grid, factor)) for volume in volumes)
        found = elastix.register(first, second, where, maps, _scaled(node_grid(fixed.image.grid), factor))
        return Deformation(_scaled(found.grid, 1 / factor), found.displacement / factor)

    def register(self, fixed: Scan, moving: Volume, seed: int) -> Deformation:
        grid = fixed.work.grid
        stages = self._stages(grid.ndim, seed)
        maps = elastix.read_parameters(self.parameter_files) or [stages.rigid(not self.pose_search), stages.spline()]
        mask = dilate(fixed.vessel_mask, np.rint(4 * fixed.step / grid.spacing))
        return self._run(fixed, (fixed.vessels, moving), mask, maps)

    def estimate(self, fixed: Scan, moving: Scan, seed: int, losses: list[float]) -> Deformation:
        rough, grid = super().estimate(fixed, moving, seed, losses), fixed.work.grid
        if self.parameter_files:
            return rough
        near = [1] * grid.ndim
        in_both = fixed.vessel_mask & dilate(resample_volume(moving.vessels, rough, grid).values > VESSEL_LEVEL, near)
        if not in_both.any():
            return rough
        target = finest_intensity(fixed)
        moved = resample_volume(finest_intensity(moving), rough, target.grid)
        pair = [_local_contrast(volume, fixed.step) for volume in (target, moved)]
        return self._run(fixed, pair, dilate(in_both, near), [self._stages(grid.ndim, seed).spline([1])]).then(rough)
