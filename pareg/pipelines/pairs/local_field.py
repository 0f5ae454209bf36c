"""A field on a fine lattice that lets regions move on their own, after a smooth map.

A fixed point x maps to smooth(x + r(x)), with r linear between nodes and in working voxels. The objective is

    E(r) = sum_n c_n log(1 + FLOOR - m_n^2) + stiffness * sum_i sqrt(|grad r|_i^2 + KINK^2) + sum_i pin_i |r_i|^2 / 2

over probes n with correlation m_n and weight c_n, and nodes i. Total variation charges a jump no more than a slope of
the same height, so tissue may slide. With w_n = 2 c_n m_n^2 / (1 + FLOOR - m_n^2), a probe's slopes S_n, its share
b_ni of node i, and L the Laplacian whose edges weigh stiffness / sqrt(|grad r|^2 + KINK^2), a step dr solves

    (diag_i(sum_n b_ni w_n S_n S_n') + L + pin) dr = -(sum_n b_ni w_n S_n moved_n / m_n + (L + pin) r)

by conjugate gradients. Lumping each probe's curvature on the nodes only shortens the steps.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

from pareg.core.deformation import Deformation
from pareg.core.filters import box_mean, dilate, gaussian
from pareg.core.grid import Grid
from pareg.core.sampling import sample, to_tensor
from pareg.pipelines.pairs.patches import Comparison, Probes

FLOOR = 0.1
"""As in the smooth fit's loss: no patch counts as more exact than this share of its variance."""
KINK = 0.3
"""Below this difference between nodes, in working voxels, the penalty is quadratic and the field smooth."""
LONGEST_STEP = 1.0
"""In a probe's pitch: as far as its slopes hold."""
ITERATIONS = 25
"""Of conjugate gradients. Each reaches one node further, and the next step goes on from there."""
LEAST_DETERMINANT = 0.15
"""Low enough for a tumour that halves its radius, and high enough to leave no fold between the nodes."""
UNFOLDINGS = 100
"""A bound that is not reached: by then the smoothing spans a whole breast."""


def _conjugate_gradients(product: Callable[[Tensor], Tensor], target: Tensor, diagonal: Tensor) -> Tensor:
    found, rest = torch.zeros_like(target), target.clone()
    direction = rest / diagonal
    size = rest.view(-1) @ direction.view(-1)
    for _ in range(ITERATIONS):
        image = product(direction)
        length = size / (direction.view(-1) @ image.view(-1)).clamp_min(1e-20)
        found.addcmul_(direction, length)
        rest.addcmul_(image, length, value=-1)
        scaled = rest / diagonal
        last, size = size, rest.view(-1) @ scaled.view(-1)
        direction = scaled.addcmul_(direction, size / last.clamp_min(1e-20))
    return found


class LocalField:
    """`shifts` is r: (d, *nodes.shape), along the physical axes."""

    def __init__(self, smooth: Deformation, nodes: Grid, step: float, device: torch.device) -> None:
        self.smooth, self.nodes, self.step = smooth, nodes, step
        self.shifts = torch.zeros(nodes.ndim, *nodes.shape, device=device)

    def _displaced(self, points: np.ndarray) -> np.ndarray:
        index = to_tensor(self.nodes.to_index(points).T, self.shifts.device).float()
        return points + self.step * sample(self.shifts[None], index[None])[0].T.cpu().numpy()

    def to_moving(self, points: np.ndarray) -> np.ndarray:
        return self.smooth.to_moving(self._displaced(points))

    def prepend(self, shifts: Deformation) -> None:
        """Move the fixed points by these first."""
        points = self.nodes.points().reshape(-1, self.nodes.ndim)
        moved = (self._displaced(shifts.to_moving(points)) - points) / self.step
        self.shifts = to_tensor(moved.T.reshape(self.shifts.shape), self.shifts.device).float()

    def deformation(self) -> Deformation:
        return Deformation.from_function(self.to_moving, self.smooth.grid)

    def rebase(self) -> None:
        """Make the field so far a part of the smooth map, but for its kinks, so that the penalty does not undo it."""
        shifts = self.shifts
        self.shifts = gaussian(shifts, [1.0] * self.nodes.ndim)
        self.smooth, self.shifts = self.deformation(), shifts - self.shifts

    def jacobians(self, points: np.ndarray) -> np.ndarray:
        """Over the width of a probe, which evens out the lattice's kinks."""
        reach = self.nodes.spacing.min() * 0.75
        offsets = reach * np.eye(self.nodes.ndim)
        ahead, behind = (
            self.to_moving((points[:, None] + side).reshape(-1, len(side))) for side in (offsets, -offsets)
        )
        return (ahead - behind).reshape(-1, *offsets.shape).swapaxes(1, 2) / (2 * reach)

    def spread(self, points: np.ndarray, values: Tensor) -> Tensor:
        """(k, *nodes.shape): the sums of (n, k) values, each shared among the nodes around its point."""
        shape = np.array(self.nodes.shape)
        low, rest = np.divmod(self.nodes.to_index(points).clip(0, shape - 1.001), 1)
        total = values.new_zeros(self.nodes.size, values.shape[1])
        for corner in product((0, 1), repeat=len(shape)):
            flat = np.ravel_multi_index(tuple((low.astype(int) + corner).T), self.nodes.shape)
            shares = to_tensor(np.where(corner, rest, 1 - rest).prod(1), values.device).float()
            total.index_put_((to_tensor(flat, values.device),), values * shares[:, None], accumulate=True)
        return total.T.reshape(-1, *self.nodes.shape).contiguous()

    def improve(self, probes: Probes, found: Comparison, weights: Tensor, stiffness: float, pins: Tensor) -> None:
        """One Gauss-Newton step."""
        ndim, unit = self.nodes.ndim, self.step / probes.pitch
        match = found.match
        slope = 2 * weights * match / (1 + FLOOR - match**2)
        terms = (
            (slope * unit)[:, None] * found.gradient,
            (slope * match * unit**2)[:, None] * probes.sharpness.flatten(1),
        )
        gradient, curvature = self.spread(probes.points, torch.cat(terms, 1)).split([ndim, ndim * ndim])
        curvature = curvature.view(ndim, ndim, *self.nodes.shape)

        sizes = torch.full_like(pins, KINK**2)
        ends = [
            [(..., part, *[slice(None)] * (ndim - 1 - axis)) for part in (slice(-1), slice(1, None))]
            for axis in range(ndim)
        ]
        for low, high in ends:
            half = (self.shifts[high] - self.shifts[low]).square().sum(0) / 2
            sizes[low] += half
            sizes[high] += half
        softness = stiffness * sizes.rsqrt()
        edges = [(softness[low] + softness[high]) / 2 for low, high in ends]
        degrees = pins.clone()
        for edge, (low, high) in zip(edges, ends, strict=True):
            degrees[low] += edge
            degrees[high] += edge

        def penalty(field: Tensor) -> Tensor:
            result = degrees * field
            for edge, (low, high) in zip(edges, ends, strict=True):
                result[low].addcmul_(edge, field[high], value=-1)
                result[high].addcmul_(edge, field[low], value=-1)
            return result

        def normal(field: Tensor) -> Tensor:
            result = penalty(field)
            for column, component in zip(curvature, field, strict=True):
                result.addcmul_(column, component)
            return result

        diagonal = degrees + curvature.diagonal().movedim(-1, 0).contiguous()
        change = _conjugate_gradients(normal, -gradient - penalty(self.shifts), diagonal)
        self.shifts += change / (change.square().sum(0).sqrt() * unit / LONGEST_STEP).clamp_min(1)

    def _least_determinants(self, index: Tensor) -> Tensor:
        """For the nodes at (n, d) indices, the least determinant of x + r(x) at their corner of the cells around."""
        ndim, flat = self.nodes.ndim, self.shifts.flatten(1)
        to_index = to_tensor(np.linalg.inv(self.nodes.linear) * self.step, flat.device).float()
        strides = [int(np.prod(self.nodes.shape[axis + 1 :])) for axis in range(ndim)]
        here, columns = (index * index.new_tensor(strides)).sum(1), []
        for axis, (n, stride) in enumerate(zip(self.nodes.shape, strides, strict=True)):
            starts = (here - stride * (index[:, axis] > 0), here - stride * (index[:, axis] == n - 1))
            columns.append([to_index @ (flat[:, start + stride] - flat[:, start]) for start in starts])
            for rise in columns[-1]:
                rise[axis] += 1
        if ndim == 2:
            found = [a[0] * b[1] - a[1] * b[0] for a, b in product(*columns)]
        else:
            normals = [torch.linalg.cross(b, c, dim=0) for b, c in product(*columns[1:])]
            found = [(a * normal).sum(0) for a in columns[0] for normal in normals]
        return torch.stack(found).amin(0)

    def unfold(self) -> None:
        """Smooth the field wherever it comes close to folding, and ever more widely until it does not."""
        ndim, changed = self.nodes.ndim, torch.ones_like(self.shifts[0], dtype=torch.bool)
        for attempt in range(UNFOLDINGS):
            index, tight = changed.nonzero(), torch.zeros_like(changed)
            tight[tuple(index.T)] = self._least_determinants(index) < LEAST_DETERMINANT
            if not tight.any():
                return
            tight = dilate(tight, [attempt // 4] * ndim)
            self.shifts = torch.where(tight, box_mean(self.shifts, 3, ndim), self.shifts)
            changed = dilate(tight, [1] * ndim)
