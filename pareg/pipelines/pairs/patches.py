"""What a patch of the fixed scan can tell about a shift."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pareg.core.image import Volume
from pareg.core.sampling import inside, sample
from pareg.core.similarity import centred
from pareg.pipelines.pairs.points import enlargements

SIDE = {2: 9, 3: 5}
"""Samples along a probe's edge: about a hundred in all, so that noise seldom correlates above 0.4."""
INSIDE = 0.7
"""The share of a probe that must lie inside each scan."""
SHEET = 0.35
"""A flattened vein is at least this share as sharp in its second direction as in its first."""
DAMPING = 0.1
"""Of a probe's total sharpness. It keeps the shift along a vessel, which the probe cannot tell, near 0."""


@cache
def lattice(side: int, ndim: int) -> np.ndarray:
    """(side^d, d): a patch's samples about its centre, one unit apart."""
    return np.indices((side,) * ndim).reshape(ndim, -1).T - (side - 1) / 2


def levelled(patches: Tensor, side: int, ndim: int) -> Tensor:
    """(..., samples) less the plane that fits each best."""
    planes = normalize(torch.from_numpy(np.c_[np.ones(side**ndim), lattice(side, ndim)].T).to(patches))
    return patches - patches @ planes.T @ planes


def shapes_and_slopes(wide: Tensor, side: int, ndim: int) -> tuple[Tensor, Tensor, Tensor]:
    """From patches that were sampled one rim wider than `side`: their values, shapes and slopes.

    A shape is a patch less its mean, at unit length. The (n, d, samples) slopes are its change under a shift of one
    sample along each axis.
    """
    wide = wide.view(-1, *[side + 2] * ndim)
    inner = (slice(None), *[slice(1, -1)] * ndim)
    values = wide[inner].flatten(1)
    slopes = wide.new_empty(len(wide), ndim, *[side] * ndim)
    for axis in range(1, ndim + 1):
        ahead, behind = (wide[(*inner[:axis], part, *inner[axis + 1 :])] for part in (slice(2, None), slice(None, -2)))
        torch.sub(ahead, behind, out=slopes[:, axis - 1])
    shape, length = centred(values)
    shape, slopes = shape.div_(length), slopes.flatten(2).div_(2 * length[..., None])
    # NCC ignores offset and gain, so only the part of the slopes that they cannot imitate tells of a shift.
    # A sloping background, such as the skin's glow beside a vessel, differs between scans and must not either.
    level_shape, slopes = normalize(levelled(shape, side, ndim)), levelled(slopes, side, ndim)
    return values, shape, slopes.baddbmm_(slopes @ level_shape[..., None], level_shape[:, None], alpha=-1)


class Comparison(NamedTuple):
    """Probes against another scan. Lengths are in the probes' `pitch`."""

    match: Tensor
    """The correlation; 0 where a probe lies outside either scan."""
    gradient: Tensor
    """(n, d): S times the other scan's shape. The probe fits best after a step of minus sharpness^-1 times this."""
    seen: Tensor


class Probes:
    """Patches of one scan about `points`, less their background's slope. They grow with their vessels' `radii`."""

    def __init__(self, volume: Volume, points: np.ndarray, radii: np.ndarray, pitch: float) -> None:
        self.points, self.pitch, self.ndim = points, pitch, volume.grid.ndim
        self.side = SIDE[self.ndim]
        self.sizes = enlargements(radii, pitch * (self.side - 1) / 2)
        wide, self.seen = self._sampled(volume, points, np.eye(self.ndim), self.side + 2)
        values, _, slopes = shapes_and_slopes(wide, self.side, self.ndim)
        self.shape, length = centred(levelled(values, self.side, self.ndim))
        self.shape /= length
        self.contrast = length[:, 0]
        sizes = torch.from_numpy(self.sizes).to(values)[:, None]
        self.slopes = slopes.mul_((centred(values)[1] / length / sizes)[..., None])
        self.sharpness = self.slopes @ self.slopes.mT

    def _sampled(self, volume: Volume, centres: np.ndarray, jacobians: np.ndarray, side: int) -> tuple[Tensor, Tensor]:
        axes = np.linalg.inv(volume.grid.linear) @ jacobians * (self.pitch * self.sizes[:, None, None])
        parts = (volume.grid.to_index(centres).T[..., None], axes.swapaxes(0, 1), lattice(side, self.ndim).T)
        middles, steps, offsets = (torch.from_numpy(part).to(volume.values).contiguous() for part in parts)
        index = (steps @ offsets).add_(middles)[None]
        if not len(centres):
            return index[0, 0], index[0, 0, :, 0] > 0
        share = inside(index[..., ::4], volume.grid.shape)[0, 0].mean(-1)
        return sample(volume.values[None, None], index)[0, 0], share > INSIDE

    def compare(self, other: Volume, centres: np.ndarray, jacobians: np.ndarray) -> Comparison:
        """With the `other` scan at the (n, d) `centres`, where the map to it has these (n, d, d) `jacobians`."""
        values, seen = self._sampled(other, centres, jacobians, self.side)
        shape, length = centred(levelled(values, self.side, self.ndim))
        seen &= self.seen
        shape *= seen[:, None] / length
        return Comparison((shape * self.shape).sum(-1), (self.slopes @ shape[..., None])[..., 0], seen)

    @property
    def widths(self) -> Tensor:
        """The shift, in pitches, over which each probe changes wholly."""
        return self.sharpness.diagonal(dim1=1, dim2=2).sum(-1).clamp_min(1e-2).rsqrt()

    @cached_property
    def tubeness(self) -> Tensor:
        """From 0 on a sheet in a volume, which matches wherever it slides, to 1 on what pins two directions."""
        if self.ndim == 2:
            return torch.ones_like(self.contrast)
        _, second, first = torch.linalg.eigvalsh(self.sharpness).unbind(1)
        return (second / (SHEET * first + 1e-12)).clamp(0, 1).square()

    def weights(self, usual_contrast: float, faint: float) -> Tensor:
        """Near 1, and a half for a probe with the share `faint` of the usual contrast, which may show mere speckle."""
        return self.contrast**2 / (self.contrast**2 + (faint * usual_contrast) ** 2)

    def shifts(self, comparison: Comparison) -> Tensor:
        """(n, d): how far each probe is from where it would fit best, by one Gauss-Newton step."""
        total = self.sharpness.diagonal(dim1=1, dim2=2).sum(-1)[:, None, None]
        damped = self.sharpness + (DAMPING * total + 1e-6) * torch.eye(self.ndim, device=total.device)
        return -torch.linalg.solve(damped, comparison.gradient * comparison.match.sign()[:, None])
