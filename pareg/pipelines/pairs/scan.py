"""The cleaned copies of an image on which methods estimate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.filters import scattered
from pareg.core.image import Image, Volume
from pareg.core.lazy import lazy
from pareg.core.resample import SLAB_VOXELS, resample_volume
from pareg.core.runtime import on_halves
from pareg.core.sampling import to_tensor
from pareg.core.vesselness import SIGMAS, VESSEL_LEVEL, frangi, modulate, polarity
from pareg.pipelines.pairs.patches import Probes
from pareg.pipelines.pairs.points import centred_on_vessels, rank_in_box, strongest_in_cells
from pareg.pipelines.pairs.pose import PoseScorer, similarities
from pareg.pipelines.pairs.view import continued, find_view

WORK_VOXELS = {2: 1_000_000, 3: 5_300_000}
POINT_CELL, FEW_POINTS = 3, 3000
"""Vessel points lie this many working voxels apart, or one less where that gives no more than these."""
STRUCTURE_CELL, MOST_STRUCTURE = 4, 24_000
CLEARANCE = 1.5
"""In working voxels: a patch this far from a wall has it on its outermost samples only."""
STRETCH = 8
"""So many neighbouring points even out the noise of a radius."""
MOST_PROBES, PROBE_PITCH = 8000, 1.5
SMOOTHING = 0.7
"""The sigma, in working voxels, that best shows the thinnest vessels against white noise."""
MIN_SIDE = 8
START_MARGIN = 0.08
"""The share of each side by which a start may be off before the fit runs out of the moving scan."""
MOST_POINTS = 20_000
EDGE_SHARE = 0.03
"""About this share of an image counts as edges: as much as vessels fill."""
POLARITY_SIGMAS = (1.5, 4.0)
"""The second is asked where the first is unsure, as it is of vessels so wide that it sees only their walls."""
SURE_POLARITY = 0.15
"""Below this skew, the other scan has a say in which way round this one's vessels are."""
MAX_ROTATION, MAX_SCALE = 36.0, {2: 1.2, 3: 1.0}
"""What repositioning does: the pose search's usual range. Pictures also differ in magnification."""


@dataclass(frozen=True)
class Vesselness:
    """Frangi's filter at `sigmas` working voxels, by default `SIGMAS`, with intensity modulation down to `floor`."""

    sigmas: tuple[float, ...] | None = None
    floor: float = 0.5

    def __call__(self, volume: Volume, step: float) -> Volume:
        sigmas = [step * sigma for sigma in self.sigmas or SIGMAS[volume.grid.ndim]]
        return Volume(modulate(frangi(volume.values, volume.grid.spacing, sigmas), self.floor), volume.grid)


def edge_strength(slopes: Volume, step: float) -> Volume:
    """In place of vesselness for an image of slopes: how far each stands out from those around it, from 0 to 1."""
    ridges = (slopes.values - slopes.blurred(2 * step).values).clamp_min_(0)
    level = float(scattered(ridges).quantile(1 - EDGE_SHARE)) + 0.02 * float(ridges.max()) + 1e-12
    return Volume(ridges / (ridges + level), slopes.grid)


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
    posed: bool = False
    """Whether a start has already laid it over the fixed scan, so that no pose is to be sought."""
    blurred_vessels: dict[float, Volume] = field(default_factory=dict, init=False)
    """Copies of `vessels` that several fits need, by their sigma."""

    def prepared_by(self, preparation: Callable[[Volume, float], Volume]) -> "Scan":
        """The same scan with another vesselness. It shares the copies that do not depend on that."""
        if preparation == self.preparation:
            return self
        other = replace(self, preparation=preparation)
        other.view, other.full, other.work, other.allowed = self.view, self.full, self.work, self.allowed
        return other

    def moved(self, start: Deformation, fixed: "Scan") -> "Scan":
        """This scan as `start` lays it over the fixed one and a margin around that, for the rest to be estimated."""
        grid = fixed.image.grid.coarsened(self.step / 2)
        grid = grid.padded([[round(START_MARGIN * n)] * 2 for n in grid.shape])
        allowed = torch.ones_like(self.work.values) if self.allowed is None else self.allowed.float()
        seen = resample_volume(Volume(allowed, self.work.grid), start, grid).values.gt_(0.5)
        values = continued(resample_volume(self.full, start, grid).values, seen)
        other = replace(self, image=Image(values.cpu().numpy(), grid), mask=None, dark_vessels=False, posed=True)
        other.view, other.full = Volume(seen, grid), Volume(values, grid)
        return other

    def inverted(self) -> "Scan":
        """The same scan, taken to have vessels of the other polarity."""
        other = replace(self, dark_vessels=not self.dark_vessels)
        other.view, other.allowed = self.view, self.allowed
        other.full, other.work = (Volume(-volume.values, volume.grid) for volume in (self.full, self.work))
        return other

    @lazy
    def _mean(self) -> Tensor:
        channels = to_tensor(self.image.channels, self.device)
        return channels[0] if len(channels) == 1 else channels.float().nanmean(0)

    @lazy
    def view(self) -> Volume | None:
        """1 inside the field of view, on a coarser grid; None if the image has no padding."""
        return find_view(self._mean, self.image.grid)

    @lazy
    def full(self) -> Volume:
        """The channels' mean with bright vessels, its background near 0, its peak near 1, spikes clipped.

        Padding is replaced by a continuation of the tissue, so that its rim does not show.
        """
        values, grid = self._mean, self.image.grid
        seen = None if self.view is None else self.view.resized(grid.shape).values > 0.5
        sample = scattered(values, 300_000).double().cpu().numpy()
        sample = sample[np.isfinite(sample) & (True if seen is None else scattered(seen, 300_000).cpu().numpy())]
        background = float(np.median(sample)) if len(sample) else 0.0
        contrast = np.abs(sample - background)
        contrast = contrast[contrast > 0]
        peak = float(np.percentile(contrast, 99.9)) if len(contrast) else 1.0
        scaled = torch.empty_like(values, dtype=torch.float32, memory_format=torch.contiguous_format)
        rows = max(SLAB_VOXELS[self.device.type] // values[0].numel(), 1)
        for source, slab in zip(values.split(rows), scaled.split(rows), strict=True):  # each stays in the cache
            slab.copy_(source).sub_(background).div_(-peak if self.dark_vessels else peak)
            slab.nan_to_num_(0, 0, 0).clamp_(-20, 20)
        return Volume(scaled if seen is None else continued(scaled, seen.float()), grid)

    @lazy
    def work(self) -> Volume:
        return self.full.coarsened(self.step)

    @lazy
    def polarity(self) -> float:
        """How clearly the vessels of `work` are bright, from -1 to 1."""
        fine, wide = (sigma * self.step / self.work.grid.spacing for sigma in POLARITY_SIGMAS)
        skew = polarity(self.work.values, fine)
        return skew if abs(skew) > 2 * SURE_POLARITY else (skew + polarity(self.work.values, wide)) / 2

    @lazy
    def allowed(self) -> Tensor | None:
        """On the working grid: what lies in the field of view and in the user's mask. None if all does."""
        grid = self.work.grid
        seen = None if self.view is None else self.view.resized(grid.shape).values > 0.5
        if self.mask is None:
            return seen
        mask = Volume(to_tensor(np.nan_to_num(self.mask.channels[0]) != 0, self.device).float(), self.mask.grid)
        masked = resample_volume(mask.coarsened(self.step), Deformation.identity(grid), grid).values > 0.5
        return masked if seen is None else masked & seen

    def allows(self, points: np.ndarray) -> np.ndarray:
        """Which (n, d) points lie inside the field of view and the user's mask."""
        within = self.image.grid.contains(points)
        return (
            within if self.allowed is None else within & (Volume(self.allowed.float(), self.work.grid).at(points) > 0.5)
        )

    @lazy
    def vessels(self) -> Volume:
        """Vesselness in [0, 1] on the working grid; 0 where it is not `allowed`."""
        vessels = self.preparation(self.work, self.step)
        return vessels if self.allowed is None else Volume(vessels.values * self.allowed, vessels.grid)

    @lazy
    def vessel_mask(self) -> Tensor:
        return self.vessels.values > VESSEL_LEVEL

    @lazy
    def centrelines(self) -> tuple[np.ndarray, np.ndarray]:
        """(n, d) points in the middle of the vessels, one in each box of `POINT_CELL` voxels, and the radii there.

        Any first part of them is spread evenly in space, so that lone deep vessels keep their say.
        """
        grid, index = self.vessels.grid, self.vessel_mask.nonzero()
        strength = self.vessels.values[tuple(index.T)].cpu().numpy()
        ranked = index.cpu().numpy()[np.argsort(-strength, kind="stable")]
        best = ranked[rank_in_box(ranked, POINT_CELL) == 0]
        cell = POINT_CELL if len(best) > FEW_POINTS else POINT_CELL - 1
        best = ranked[rank_in_box(ranked, cell) == 0]
        best = best[np.sort(np.argsort(rank_in_box(best, 4 * POINT_CELL), kind="stable")[:MOST_POINTS])]
        points, radii = centred_on_vessels(self.work, grid.to_points(best), self.step)
        kept = np.flatnonzero(rank_in_box(grid.to_index(points) + 0.5, cell) == 0)
        kept = kept[np.argsort(rank_in_box(grid.to_index(points[kept]) + 0.5, 4 * POINT_CELL), kind="stable")]
        return points[kept], radii[kept]

    @lazy
    def smooth(self) -> Volume:
        """`work` with less noise."""
        return self.work.blurred(SMOOTHING * self.step)

    @lazy
    def edges(self) -> "Scan":
        """A scan of this one's slopes. Its "vessels" are the edges of tissues, which any modality shows alike."""
        smooth = self.smooth
        slopes = torch.gradient(smooth.values, spacing=(smooth.grid.spacing / self.step).tolist())
        other = Scan(
            Image(torch.stack(slopes).square_().sum(0).sqrt_().cpu().numpy(), smooth.grid), self.step, self.device
        )
        other.preparation, other.posed = edge_strength, self.posed
        other.view, other.allowed = None, self.allowed
        return other

    @lazy
    def structure_points(self) -> np.ndarray:
        """(n, d) points where the tissue between the vessels has most detail, the strongest first."""
        coarse = self.smooth.coarsened(2 * self.step)
        detail = (coarse.values - coarse.blurred(3 * self.step).values).abs_()
        cell = np.maximum(np.rint(STRUCTURE_CELL * self.step / coarse.grid.spacing), 1).astype(int)
        index, strength = strongest_in_cells(detail, cell)
        order = np.argsort(-strength, kind="stable")[: min(MOST_STRUCTURE, int((strength > 0).sum()))]
        points = coarse.grid.to_points(index[order])
        distances, radii = self.vessel_at(points)
        # A patch beside a vessel would hold one of its walls, and follow that.
        return points[(distances > radii + CLEARANCE * self.step) & self.allows(points)]

    @property
    def vessel_points(self) -> np.ndarray:
        return self.centrelines[0]

    @lazy
    def _nearest_vessel(self) -> KDTree:
        return KDTree(self.vessel_points)

    def vessel_at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For (n, d) points: the distance to the nearest centreline point, and the vessel's radius there."""
        distances, nearest = self._nearest_vessel.query(points)
        return distances, np.append(self.centrelines[1], 0.0)[nearest]

    def widenings(self, other: "Scan", places: np.ndarray, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For the vessel points `which`, at these `places` in the other scan: the logarithm of the radii's ratio.

        It is the median over a stretch of vessel, and 0 where the other scan has none.
        """
        centres, radii = (part[which] for part in self.centrelines)
        gaps, later = other.vessel_at(places)
        ratios = np.where(
            gaps < POINT_CELL * self.step, np.log((later / self.step + 1e-3) / (radii / self.step + 1e-3)), 0
        )
        nearest = KDTree(centres).query(centres, min(STRETCH, len(centres)))[1].reshape(len(centres), -1)
        return np.median(ratios[nearest], axis=1)

    @lazy
    def probes(self) -> Probes:
        """The patches on its vessels by which a registration is judged."""
        points, radii = self.centrelines
        kept = np.flatnonzero(rank_in_box(self.work.grid.to_index(points) + 0.5, POINT_CELL) == 0)[:MOST_PROBES]
        return Probes(self.smooth, points[kept], radii[kept], PROBE_PITCH * self.step)

    def pose_scorer(self, moving: "Scan", coarseness: float = 1.0) -> PoseScorer:
        return PoseScorer(self.vessel_points, self.image.grid, moving.vessels, self.step, coarseness)


def _with_bright_vessels(fixed: Scan, moving: Scan) -> tuple[Scan, Scan]:
    """Each scan the way round that its skew suggests. Where that is weak, the way in which both match better."""
    skews = np.array(on_halves(lambda scan: scan.polarity, (fixed, moving)))
    fixed, moving = (scan.inverted() if skew < 0 else scan for scan, skew in zip((fixed, moving), skews, strict=True))
    if np.abs(skews).min() >= SURE_POLARITY:
        return fixed, moving
    ndim = fixed.image.grid.ndim
    other = (fixed.inverted(), moving) if np.abs(skews).argmin() == 0 else (fixed, moving.inverted())
    maps = similarities(ndim, MAX_ROTATION, MAX_SCALE[ndim])
    return max((fixed, moving), other, key=lambda pair: pair[0].pose_scorer(pair[1]).best(maps)[0].score)


def prepare_pair(
    fixed: Image,
    moving: Image,
    device: torch.device | str = "cpu",
    *,
    fixed_mask: Image | None = None,
    moving_mask: Image | None = None,
    depth_map: Image | None = None,
    dark_vessels: bool | Sequence[bool] | None = None,
) -> tuple[Scan, Scan]:
    """Check that two images can be registered, and give them a common working voxel size.

    `dark_vessels` is one answer or one for each scan; without it, each scan's polarity is found.
    """
    fixed_mask, moving_mask = (
        mask and mask.placed_like(scan.grid) for mask, scan in ((fixed_mask, fixed), (moving_mask, moving))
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
    dark = np.broadcast_to(dark_vessels or False, 2).tolist()
    device = torch.empty(0, device=device).device  # with its number, since each thread has its own current GPU
    scans = Scan(fixed, step, device, fixed_mask, dark[0], depth), Scan(moving, step, device, moving_mask, dark[1])
    return _with_bright_vessels(*scans) if dark_vessels is None else scans
