"""The evidence for vessels in one scan: how sharply it curves across a line, beside the clutter there.

A ridge's strength at the scale sigma is sigma^2 times the weaker of the blurred scan's downward curvatures across it.
Skin is flat in one of those directions and a diffuse lesion in both, so neither has any.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch.nn import functional

from pareg.core.image import Volume
from pareg.measurement.pieces import Pieces

FINEST = {2: 1.0, 3: 0.75}
"""In working voxels. A volume's are coarse, so that its thinnest vessels are narrower than one."""
OCTAVES = {2: 6, 3: 5}
"""Scales double. The last suits vessels of about 80 pixels, or 35 voxels."""
SHORTEST_SIDE = 10
"""In sigmas. A coarser copy has no room for a vessel and its surroundings."""
DISTINCT = {2: 3.5, 3: 2.2}
"""The strength, in units of clutter, that about one in a thousand voxels of pure noise reach."""
ROUNDNESS, STRAIGHTNESS = 0.25, 0.5
"""Of a tube: the least ratio of its two curvatures across, and the largest of that along it to the weaker of those."""
FULLNESS = 0.45
"""Two thirds of a sigma from its axis, a tube has this share of its height left. Thin things only blur that wide."""
ISOLATION = 0.6
"""A few sigmas out, a tube has fallen by this share in every direction. Speckle still has its skin on two sides."""
BLOCK = {2: 24, 3: 12}
"""The side, in voxels of a scale, of the boxes in which clutter is estimated."""
QUIET_SHARE, QUIET_LEVEL = 0.3, 0.385
"""Vessels may fill the rest of a box. This share of a normal variable's sizes lie below this many deviations."""
FAINTEST = 0.004
"""The least clutter as a share of the strongest ridges, since a scan without noise still has ripples."""
Free = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Which of (n, d) points the vessels with these numbers may be looked for at."""


@dataclass(frozen=True, eq=False)
class RidgePoints:
    """(n, d) points on the axes of tubes with their unit directions, and for each the sigma that suits it."""

    places: np.ndarray
    directions: np.ndarray
    sigmas: np.ndarray


class _Scale:
    """A scan under a Gaussian of `sigma`, on voxels of about that size."""

    def __init__(self, volume: Volume, sigma: float, finer: "_Scale | None" = None) -> None:
        self.volume, self.sigma, self.ndim = volume, sigma, volume.grid.ndim
        self.per_voxel = sigma / volume.grid.spacing
        padded = functional.pad(volume.values[None, None], (1,) * 2 * self.ndim, mode="replicate")[0, 0]
        inner = (slice(1, -1),) * self.ndim
        peaks = volume.values * (2 * (self.per_voxel**2).sum())
        for axis, side in product(range(self.ndim), (slice(None, -2), slice(2, None))):
            peaks.sub_(padded[(*inner[:axis], side, *inner[axis + 1 :])], alpha=self.per_voxel[axis] ** 2)
        self.clutter: Volume = self._clutter(peaks)
        if finer is not None:  # blurring lessens clutter; what seems more is a bed of vessels
            self.clutter.values.clamp_(max=finer.clutter.resized(self.clutter.grid.shape).values)
        # A tube's Laplacian is about its strength for each direction across it, or more.
        least = self.clutter.resized(volume.grid.shape).values * (DISTINCT[self.ndim] * (self.ndim - 1))
        self.candidates = (peaks > least)[inner].nonzero().cpu().numpy() + 1

    def _clutter(self, laplacian: torch.Tensor) -> Volume:
        """The local standard deviation of one second derivative, from noise, speckle and rings alike."""
        sizes = laplacian[(slice(None, None, 2),) * self.ndim].abs().cpu().numpy()
        counts = [max(round(2 * n / BLOCK[self.ndim]), 1) for n in sizes.shape]
        sides = [n // count for n, count in zip(sizes.shape, counts, strict=True)]
        picks = [
            np.linspace(0, n - 1, c * s).round().astype(int) for n, c, s in zip(sizes.shape, counts, sides, strict=True)
        ]
        boxes = sizes[np.ix_(*picks)].reshape(np.ravel([counts, sides], "F"))
        boxes = boxes.transpose(*range(0, 2 * self.ndim, 2), *range(1, 2 * self.ndim, 2)).reshape(*counts, -1)
        rank = int(QUIET_SHARE * boxes.shape[-1])
        levels = np.partition(boxes, rank)[..., rank] / QUIET_LEVEL / np.sqrt(self.ndim * (self.ndim + 2) / 3)
        floor = max(FAINTEST * float(np.percentile(sizes[::2], 99.95)), 1e-6)
        if (levels > floor).mean() > 0.25:  # a box that is partly blank is no quieter than the rest
            floor = float(np.percentile(levels[levels > floor], 20))
        smooth = np.exp(ndimage.uniform_filter(np.log(levels.clip(floor)), 3, mode="nearest"))
        return Volume(torch.from_numpy(smooth).to(laplacian), self.volume.grid.resized(counts))

    def _derivatives(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian along the array's axes, by lengths in sigmas."""
        values = np.ascontiguousarray(self.volume.values.cpu().numpy())
        strides = np.array(values.strides) // values.itemsize
        flat, at = values.ravel(), index @ strides
        gradient, hessian = np.empty(index.shape), np.empty((*index.shape, self.ndim))
        for i, a in enumerate(strides):
            gradient[:, i] = (flat[at + a] - flat[at - a]) / 2
            hessian[:, i, i] = flat[at + a] + flat[at - a] - 2 * flat[at]
            for j, b in enumerate(strides[:i]):
                cross = flat[at + a + b] + flat[at - a - b] - flat[at + a - b] - flat[at - a + b]
                hessian[:, i, j] = hessian[:, j, i] = cross / 4
        return gradient * self.per_voxel, hessian * np.outer(self.per_voxel, self.per_voxel)

    def axis_points(self, finest: Volume) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The places, directions and strengths where a Newton step across a tube ends inside its voxel."""
        grid, index = self.volume.grid, self.candidates
        gradient, hessian = self._derivatives(index)
        trace, squares = np.einsum("nii->n", hessian), np.einsum("nij,nij->n", hessian, hessian)
        # Two tests that need no eigenvalues turn away most of the skin and of the vessels' flanks.
        likely = np.linalg.norm(gradient, axis=1) < -trace / self.per_voxel.min() / (self.ndim - 1) ** 0.5
        least = DISTINCT[self.ndim] * self.clutter.at(grid.to_points(index))
        if self.ndim == 3:
            likely &= (squares < 0.72 * trace**2) & (trace**2 - squares > 1.5 * least**2)
        index, gradient, least = index[likely], gradient[likely], least[likely]
        curvatures, axes = np.linalg.eigh(hessian[likely])
        strength = -curvatures[:, -2]
        tube = strength > np.max([least, -ROUNDNESS * curvatures[:, 0], np.abs(curvatures[:, -1]) / STRAIGHTNESS], 0)
        index, gradient, curvatures, axes, strength = (a[tube] for a in (index, gradient, curvatures, axes, strength))
        across = axes[..., :-1]
        steps = np.einsum("nik,nk->ni", across, -np.einsum("nik,ni->nk", across, gradient) / curvatures[:, :-1])
        steps *= self.per_voxel
        places = grid.to_points(index + steps)
        kept = np.abs(steps).max(1) < 0.75
        axes = (grid.linear / grid.spacing) @ axes
        if finest is not self.volume:
            kept[kept] = self._full(finest, places[kept], axes[kept, :, 0])
        if self.ndim == 3:
            kept[kept] = self._isolated(places[kept], axes[kept, :, 0], axes[kept, :, 1], finest is self.volume)
        return places[kept], axes[kept, :, -1], strength[kept]

    def _full(self, finest: Volume, places: np.ndarray, sharp: np.ndarray) -> np.ndarray:
        """Which points lie in something as thick as this scale, which the rim of the lit skin is not."""
        profile = finest.at(places[:, None] + self.sigma * np.arange(-9, 10)[:, None] / 3 * sharp[:, None])
        profile -= profile.min(1, keepdims=True)
        return np.minimum(profile[:, 7], profile[:, 11]) > FULLNESS * profile[:, 7:12].max(1)

    def _isolated(self, places: np.ndarray, sharp: np.ndarray, flat: np.ndarray, thin: bool) -> np.ndarray:
        """Which points lie in no sheet, given the two directions across them."""
        angles = np.radians([-20, 0, 20, 90])[:, None]
        rays = np.cos(angles) * flat[:, None] + np.sin(angles) * sharp[:, None]
        distances = self.sigma * np.array([[3, 4.5], [-3, -4.5]])
        around = self.volume.at(places[:, None, None, None] + rays[:, :, None, None] * distances[..., None]).mean(3)
        # Beside a thin tube, its trunk may raise one side. Beside a wide one, that is the skin and this is its rim.
        falls = self.volume.at(places)[:, None] - (around.min(2) if thin else around.mean(2))
        return falls[:, :-1].min(1) > ISOLATION * (self.volume.at(places) - around[:, -1].mean(1))

    def search(self, pieces: Pieces, reach: np.ndarray, free: Free | None) -> tuple[np.ndarray, np.ndarray]:
        """Each piece's strength, and the offset across it, within `reach` sigmas, at which that is highest."""
        across, farthest = self.ndim - 1, int(reach.max())
        side = 2 * farthest + 3
        lattice = np.indices((side,) * across).reshape(across, -1).T - side // 2
        places = pieces.at(np.linspace(-0.8, 0.8, 4))[:, :, None] + (self.sigma * lattice @ pieces.across)[:, None]
        section = self.volume.at(places).mean(1).reshape(-1, *(side,) * across)
        if across == 1:
            strength = -np.diff(section, 2)
        else:
            uu, vv = np.diff(section[:, :, 1:-1], 2, 1), np.diff(section[:, 1:-1], 2, 2)
            uv = (section[:, 2:, 2:] + section[:, :-2, :-2] - section[:, 2:, :-2] - section[:, :-2, 2:]) / 4
            strength = (-(uu + vv) / 2 - np.hypot((uu - vv) / 2, uv)).reshape(len(pieces), -1)
        inner = lattice[np.abs(lattice).max(1) <= farthest]
        offsets, distance = self.sigma * inner @ pieces.across, np.linalg.norm(inner, axis=1) / reach[:, None]
        allowed = distance <= 1
        if free is not None:
            piece, offset = np.nonzero(allowed & (distance > 0))
            allowed[piece, offset] = free(pieces.centres[piece] + offsets[piece, offset], pieces.vessels[piece])
        best = np.arange(len(pieces)), np.where(allowed, strength * (1 - 0.3 * distance**2), -np.inf).argmax(1)
        return strength[best], offsets[best]


class Ridges:
    """A scan's working copy, with bright vessels, at several scales. `step` is the size of a working voxel."""

    def __init__(self, work: Volume, step: float) -> None:
        self.ndim, finest = work.grid.ndim, FINEST[work.grid.ndim] * step
        self.scales = [_Scale(work.blurred(finest), finest)]
        for _ in range(OCTAVES[self.ndim] - 1):
            last = self.scales[-1]
            coarser = last.volume.coarsened(2 * last.sigma / FINEST[self.ndim], np.sqrt(3) * last.sigma)
            self.scales.append(_Scale(coarser, 2 * last.sigma, last))

    def points(self) -> RidgePoints:
        """Each tube at the scale where it is strongest."""
        roomy = [s for s in self.scales[1:] if np.sort(s.volume.grid.extent)[-2] >= SHORTEST_SIDE * s.sigma]
        scales = [self.scales[0], *roomy]
        found = [scale.axis_points(scales[0].volume) for scale in scales]
        # So weighted, a tube is strongest near its radius, in 2D as in 3D.
        weights = [strength * s.sigma ** ((self.ndim - 3) / 4) for s, (*_, strength) in zip(scales, found, strict=True)]
        trees, kept = [KDTree(places) for places, *_ in found], [np.ones(len(weight), bool) for weight in weights]
        for coarse, scale in enumerate(scales):
            for fine in range(coarse):
                near = trees[coarse].sparse_distance_matrix(trees[fine], 1.6 * scale.sigma, output_type="ndarray")
                wins = weights[coarse][near["i"]] > weights[fine][near["j"]]
                kept[coarse][near["i"][~wins & (near["v"] < scale.sigma)]] = False
                kept[fine][near["j"][wins & kept[coarse][near["i"]]]] = False
        places, directions = (np.concatenate([part[n][k] for part, k in zip(found, kept, strict=True)]) for n in (0, 1))
        return RidgePoints(places, directions, np.repeat([s.sigma for s in scales], [k.sum() for k in kept]))

    def search(
        self, pieces: Pieces, reach: np.ndarray | float, free: Free | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For pieces that may lie `reach` sigmas off: their strength, the clutter around them, and their offsets."""
        strength, clutter, offsets = np.zeros(len(pieces)), np.ones(len(pieces)), np.zeros_like(pieces.centres)
        reach = np.broadcast_to(reach, len(pieces))
        for scale in self.scales:
            if len(chosen := np.flatnonzero(np.isclose(pieces.sigmas, scale.sigma))):
                strength[chosen], offsets[chosen] = scale.search(pieces[chosen], reach[chosen], free)
                clutter[chosen] = scale.clutter.at(pieces.centres[chosen])
        return strength, clutter, offsets
