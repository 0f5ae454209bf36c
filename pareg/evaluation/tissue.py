"""Where a scan shows tissue, and how deep below the skin a point lies."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import ConvexHull, KDTree

from pareg.core.filters import box_mean, scattered
from pareg.core.image import Volume
from pareg.pipelines.pairs.scan import Scan

LAYERS_MM = (0.0, 20.0, 40.0)
DEPTH_NODES = 12_000
"""The distance from a smooth surface is nearly linear between this many nodes."""
BRIDGED = 0.12
"""Gaps in the skin's signal of up to this share of the scan's width are closed."""
COVERED = 0.3
"""Skin, or the glow of tissue in a projection, covers this share of its outline in patches wider than any vessel."""
DECAY = 0.15
"""Depth usually runs along an axis, so it takes this correlation of brightness with the axis to say otherwise."""
RIM, FADING = 3, 5
"""Working voxels left out where the lit skin ends, whose rim looks like a vessel, and where the light fades deep in."""


@dataclass(frozen=True, eq=False)
class _Side:
    """The bright voxels as seen along one axis of the array, from one end."""

    axis: int
    from_end: bool
    heights: np.ndarray
    """For each column, the index from that end of the first bright voxel; infinite if it has none."""

    @cached_property
    def roughness(self) -> np.ndarray:
        """For each column with a height, how far that lies from those of its neighbours."""
        known = np.isfinite(self.heights)
        heights = np.where(known, self.heights, 0)
        mean = ndimage.uniform_filter(heights, 3)[known] / ndimage.uniform_filter(known * 1.0, 3)[known]
        return np.abs(heights[known] - mean)

    @property
    def surface(self) -> float:
        """The share of columns that meet a smooth surface. One that is only the edge of the scan counts half."""
        inside = self.heights[np.isfinite(self.heights)] > 0
        return float(((self.roughness < 1) * (1 + inside) / 2).sum() / self.heights.size)


def _window(shape: tuple[int, ...]) -> list[int]:
    return [2 * max(round(BRIDGED * n / 2), 1) + 1 for n in shape]


def _hull(points: np.ndarray) -> ConvexHull:
    return ConvexHull(points, qhull_options="QJ")  # they may all lie in one plane


def _below(faces: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How far (n, d) points lie inside all of a hull's faces."""
    parts = np.array_split(points.astype(np.float32), len(points) // 4096 + 1)
    normals, offsets = faces[:, :-1].T.astype(np.float32), faces[:, -1].astype(np.float32)
    return np.concatenate([-(part @ normals + offsets).max(1, initial=-np.inf) for part in parts])


class Tissue:
    """The skin is the first bright surface on one side of a scan, flat or curved.

    Where the skin gives no signal, it is the sheet that rests on the shallowest vessels.
    """

    def __init__(self, scan: Scan) -> None:
        self.scan, coarse = scan, scan.work.coarsened(2 * scan.step)
        self.grid, self.values = coarse.grid, coarse.values.cpu().numpy()
        low, quiet, high = np.percentile(scattered(coarse.values).cpu().numpy(), [5, 20, 99.9])
        # Of normal noise, these two lie 1.64 and 0.84 deviations below the mean; the level is 5 above it.
        bright = (coarse.values > quiet + max(7.3 * (quiet - low), 0.02 * (high - quiet))).float()
        bright *= box_mean(bright, 3, self.grid.ndim) > 2.5 / 3**self.grid.ndim  # lone voxels are noise
        self.bright = bright.cpu().numpy() > 0
        if self.bright.sum() <= 4 * self.grid.ndim:
            self.bright[...] = True

    @cached_property
    def _ends(self) -> list[_Side]:
        """Of the axis along which the most surface is seen."""
        sides = []
        for axis, from_end in product(range(3), (False, True)):
            bright = np.flip(self.bright, axis) if from_end else self.bright
            sides.append(_Side(axis, from_end, np.where(bright.any(axis), bright.argmax(axis), np.inf)))
        axis = max(sides, key=lambda side: side.surface / self.grid.extent[side.axis]).axis
        return sides[2 * axis : 2 * axis + 2]

    @cached_property
    def _side(self) -> _Side:
        """The side from which the light comes."""
        ends, axis = self._ends, self._ends[0].axis
        # From within, vessels stand out from the skin. Where neither side is smoother, light is brighter at its own.
        rough = [float((side.roughness > 1).mean()) + 0.005 for side in ends]
        if self._glows and max(rough) > 1.5 * min(rough):
            return ends[int(np.argmin(rough))]
        levels, weights = np.nonzero(self.bright)[axis], self.values[self.bright]
        return ends[int(np.cov(levels, weights)[0, 1] > DECAY * levels.std() * weights.std())]

    @cached_property
    def _skin(self) -> tuple[np.ndarray, np.ndarray]:
        """The skin's level in each column, from the lit side, and (n, 3) points on it."""
        side = self._side
        columns = np.moveaxis(self.values, side.axis, -1)[..., :: -1 if side.from_end else 1]
        known = np.isfinite(side.heights)
        first = np.where(known, side.heights, 0).astype(int)[..., None] + np.arange(-1, 2)
        weights = np.take_along_axis(columns, first.clip(0, columns.shape[-1] - 1), -1).clip(1e-9)
        heights = np.where(known, (weights * first).sum(-1) / weights.sum(-1), np.inf)
        if self._glows:
            # The median removes specks in front of the skin, and the opening vessels that show through its gaps.
            smooth = ndimage.grey_opening(ndimage.median_filter(heights, 3), _window(heights.shape), mode="nearest")
            heights, known = (smooth, np.isfinite(smooth)) if np.isfinite(smooth).any() else (heights, known)
        else:
            # The corners keep the sheet whole, and lie too deep to bend it.
            corners = [[*corner, heights[known].max()] for corner in product(*[(-9 * n, 10 * n) for n in known.shape])]
            faces = _hull(np.r_[np.c_[np.argwhere(known), heights[known]], corners]).equations
            faces, known = faces[faces[:, 2] < -0.3], np.ones_like(known)
            planes = faces[:, [0, 1, 3]] / -faces[:, 2:3]
            heights = -_below(planes, np.argwhere(known)).reshape(known.shape)
        levels = columns.shape[-1] - 1 - heights[known] if side.from_end else heights[known]
        points = self.grid.to_points(np.insert(np.argwhere(known).astype(float), side.axis, levels, 1))
        nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
        return heights[tuple(nearest)], points

    @cached_property
    def _glows(self) -> bool:
        """Whether the tissue itself gives a signal, and so shows how far the light reaches."""
        shadow = self.bright if self.grid.ndim == 2 else np.isfinite(self._ends[0].heights)
        rim = np.argwhere(shadow & ~ndimage.binary_erosion(shadow))
        solid = ndimage.minimum_filter(ndimage.median_filter(shadow, 3), _window(shadow.shape), mode="nearest")
        solid = ndimage.maximum_filter(solid, _window(shadow.shape))
        return len(rim) > 3 and solid.sum() > COVERED * _hull(rim).volume

    @cached_property
    def _depths(self) -> Volume:
        """Negative in front of the skin."""
        (heights, skin), side = self._skin, self._side
        nodes = self.grid.covering(self.grid.corners(), self.grid.spacing_for(DEPTH_NODES), margin=0)
        points = nodes.points().reshape(-1, 3)
        index = self.grid.to_index(points)
        level = self.grid.shape[side.axis] - 1 - index[:, side.axis] if side.from_end else index[:, side.axis]
        behind = level - ndimage.map_coordinates(heights, np.delete(index, side.axis, 1).T, order=1, mode="nearest")
        distances = KDTree(skin, 32).query(points, eps=0.02)[0]
        depths = (behind * self.grid.spacing[side.axis]).clip(-distances, distances)
        return Volume(torch.from_numpy(depths.reshape(nodes.shape)).float(), nodes)

    def depth(self, points: np.ndarray) -> np.ndarray:
        """Of (n, d) points: from the scan's depth map if it has one. A picture without one has no depth."""
        if self.scan.depth is not None:
            return self.scan.depth.at(points)
        return self._depths.at(points) if self.grid.ndim == 3 else np.zeros(len(points))

    def _past_edges(self, points: np.ndarray) -> np.ndarray:
        """The points, with those at the scan's edge moved out of it, since the light does not end there."""
        index, last = self.grid.to_index(points), np.array(self.grid.shape) - 1
        return self.grid.to_points(index + 2 * RIM * (1.0 * (index > last - 0.5) - (index < 0.5)))

    @cached_property
    def _light(self) -> np.ndarray:
        """The faces, as normals and offsets, within which the light is known to have reached."""
        step, ndim = self.scan.step, self.grid.ndim
        if not self._glows:
            return np.empty((0, ndim + 1))
        if ndim == 2:
            return (
                _hull(self._past_edges(self.grid.to_points(np.argwhere(self.bright)))).equations
                + np.r_[0, 0, RIM * step]
            )
        side, skin = self._side, self._skin[1]
        inward = self.grid.linear[:, side.axis] / self.grid.spacing[side.axis] * (-1 if side.from_end else 1)
        plane = np.linalg.svd(inward[None])[2][1:]
        outline = _hull(self._past_edges(skin) @ plane.T).equations
        faces = np.c_[outline[:, :2] @ plane, outline[:, 2] + RIM * step]
        # In a cup the skin runs as deep as any vessel, and ends where the light does, which may be at a slant.
        hull, vessels = _hull(skin), self.grid.to_points(np.argwhere(self.bright)[::7])
        vessels = vessels[self._depths.at(vessels) > 4 * step]
        opening = hull.equations[hull.equations[:, :3] @ inward > 0.9]
        if len(vessels) and len(opening) and (_below(opening, vessels) > 0).mean() > 0.7:
            faces = np.r_[faces, opening + np.r_[0, 0, 0, FADING * step]]
        return faces

    def lit(self, points: np.ndarray) -> np.ndarray:
        """Which (n, d) points lie clear of where the light ends, as far as the tissue's own signal shows that."""
        return _below(self._light, points) > 0

    def layers(self, vessels: np.ndarray | None = None) -> tuple[float, ...]:
        """Where layers begin: at 0, 2 and 4 cm in a breast, and else at thirds of the (n, d) vessels' depth."""
        grid = self.scan.image.grid
        if grid.ndim == 2:
            return (0.0,)
        if grid.unit == "mm" and grid.extent.min() > LAYERS_MM[-1]:
            return LAYERS_MM
        points = self.scan.vessel_points if vessels is None else vessels
        deepest = max(float(np.percentile(self.depth(points), 98)), 0.0) if len(points) else 0.0
        return tuple(dict.fromkeys(float(f"{deepest * third / 3:.2g}") for third in range(3)))
