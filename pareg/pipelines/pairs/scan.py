"""The cleaned copies of an image on which methods estimate."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.filters import scattered
from pareg.core.image import Image, Volume
from pareg.core.resample import resample_volume
from pareg.core.sampling import to_tensor
from pareg.core.vesselness import VESSEL_LEVEL, frangi, modulate

WORK_VOXELS = {2: 1_000_000, 3: 5_300_000}
POINT_CELL = 3
MIN_SIDE = 8


@dataclass(frozen=True)
class Vesselness:
    """Frangi's filter at `sigmas` working voxels, with adaptive intensity modulation down to `floor`."""

    sigmas: tuple[float, ...] = (1.0, 2.0)
    floor: float = 0.5

    def __call__(self, volume: Volume, step: float) -> Volume:
        vessels = frangi(volume.values, volume.grid.spacing, [step * sigma for sigma in self.sigmas])
        return Volume(modulate(vessels, self.floor), volume.grid)


@dataclass(eq=False)
class Scan:
    """One image of a pair. Each copy is made when first asked for, and shared by the method and the metrics."""

    image: Image
    step: float
    """The size of a working voxel: the same in both scans, and the unit of every length in a method."""
    device: torch.device
    mask: Image | None = None
    """Non-zero where the image may be used, on any grid."""
    dark_vessels: bool = False
    depth: Volume | None = None
    """Below the skin, if the user knows it."""
    preparation: Callable[[Volume, float], Volume] = field(default_factory=Vesselness)
    """Scores always rest on the default, so that they compare between recipes."""

    def prepared_by(self, preparation: Callable[[Volume, float], Volume]) -> "Scan":
        """The same scan with another vesselness. It shares the copies that do not depend on that."""
        if preparation == self.preparation:
            return self
        other = replace(self, preparation=preparation)
        other.full, other.work, other.allowed = self.full, self.work, self.allowed
        return other

    @cached_property
    def full(self) -> Volume:
        """The channels' mean with bright vessels, its background near 0, its peak near 1, spikes clipped."""
        channels = to_tensor(self.image.channels, self.device)
        values = channels[0] if len(channels) == 1 else channels.float().nanmean(0)
        sample = scattered(values, 300_000).double().cpu().numpy()
        sample = sample[np.isfinite(sample)]
        background = float(np.median(sample)) if len(sample) else 0.0
        contrast = np.abs(sample - background)
        contrast = contrast[contrast > 0]
        peak = float(np.percentile(contrast, 99.9)) if len(contrast) else 1.0
        values = values.to(torch.float32, copy=True).sub_(background).div_(-peak if self.dark_vessels else peak)
        return Volume(values.nan_to_num_(0, 0, 0).clamp_(-20, 20), self.image.grid)

    @cached_property
    def work(self) -> Volume:
        return self.full.coarsened(self.step)

    @cached_property
    def allowed(self) -> Tensor | None:
        """The user's mask on the working grid."""
        if self.mask is None:
            return None
        mask = Volume(to_tensor(np.nan_to_num(self.mask.channels[0]) != 0, self.device).float(), self.mask.grid)
        grid = self.work.grid
        return resample_volume(mask.coarsened(self.step), Deformation.identity(grid), grid).values > 0.5

    def allows(self, points: np.ndarray) -> np.ndarray:
        """Which (n, d) points lie inside the image and the user's mask."""
        within = self.image.grid.contains(points)
        return (
            within if self.allowed is None else within & (Volume(self.allowed.float(), self.work.grid).at(points) > 0.5)
        )

    @cached_property
    def vessels(self) -> Volume:
        """Vesselness in [0, 1] on the working grid; 0 outside the user's mask."""
        vessels = self.preparation(self.work, self.step)
        return vessels if self.allowed is None else Volume(vessels.values * self.allowed, vessels.grid)

    @cached_property
    def vessel_mask(self) -> Tensor:
        return self.vessels.values > VESSEL_LEVEL

    @cached_property
    def vessel_points(self) -> np.ndarray:
        """(n, d) points along the vessels: the most vessel-like voxel in each box of `POINT_CELL` voxels.

        Any first part of them is spread evenly in space, so that lone deep vessels keep their say.
        """
        index = self.vessel_mask.nonzero()
        strength = self.vessels.values[tuple(index.T)].cpu().numpy()
        ranked = index.cpu().numpy()[np.argsort(-strength, kind="stable")]
        best = ranked[self._rank_in_box(ranked, POINT_CELL) == 0]
        return self.vessels.grid.to_points(best[np.argsort(self._rank_in_box(best, 4 * POINT_CELL), kind="stable")])

    def _rank_in_box(self, index: np.ndarray, cell: int) -> np.ndarray:
        """For each voxel of a list, how many earlier ones lie in its box."""
        boxes = np.ravel_multi_index(tuple((index // cell).T), self.vessel_mask.shape)
        order = np.argsort(boxes, kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order)) - np.searchsorted(boxes[order], boxes[order])
        return rank


def prepare_pair(
    fixed: Image,
    moving: Image,
    device: torch.device | str = "cpu",
    *,
    fixed_mask: Image | None = None,
    moving_mask: Image | None = None,
    depth_map: Image | None = None,
    dark_vessels: bool = False,
) -> tuple[Scan, Scan]:
    """Check that two images can be registered, and give them a common working voxel size."""
    fixed_mask, moving_mask = (
        mask and mask.placed_like(own.grid) for mask, own in ((fixed_mask, fixed), (moving_mask, moving))
    )
    for name, image in (("fixed", fixed), ("moving", moving), ("fixed mask", fixed_mask), ("moving mask", moving_mask)):
        if image is None:
            continue
        if image.grid.ndim != fixed.grid.ndim:
            raise InputError(f"the fixed image is {fixed.grid.ndim}D but the {name} image is {image.grid.ndim}D")
        if image.grid.unit != fixed.grid.unit:
            raise InputError(f"only one of the fixed and the {name} image has a voxel spacing; give --spacing")
        if min(image.grid.shape) < MIN_SIDE:
            raise InputError(f"the {name} image is {image.grid.shape}; each axis needs at least {MIN_SIDE} voxels")
        if name.endswith("mask") and not np.nan_to_num(image.values).any():
            raise InputError(f"the {name} is empty")
    depth = None
    if depth_map is not None:
        if depth_map.values.shape != fixed.grid.shape:
            raise InputError(f"the depth map is {depth_map.values.shape}, but the fixed image is {fixed.grid.shape}")
        depth = Volume(to_tensor(depth_map.values, device).float().nan_to_num(0, 0, 0), fixed.grid)
    sizes = [float(np.linalg.norm(image.grid.extent)) for image in (fixed, moving)]
    if max(sizes) > 8 * min(sizes):
        raise InputError(f"the images are {sizes[0]:.4g} and {sizes[1]:.4g} across: are their spacings in one unit?")
    step = max(grid.spacing_for(min(grid.size, WORK_VOXELS[grid.ndim])) for grid in (fixed.grid, moving.grid))
    return (
        Scan(fixed, step, torch.device(device), fixed_mask, dark_vessels, depth),
        Scan(moving, step, torch.device(device), moving_mask, dark_vessels),
    )
