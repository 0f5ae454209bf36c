"""Frame motion too smooth to change a vessel's width."""

from collections.abc import Sequence
from math import comb

import torch
from torch import Tensor

from pareg.core.fields import SplineField
from pareg.core.splines import basis, gram, knot_count, projection, refinement, roughness, tensor_roughness

SHEAR_DIVISION = 4


class SplineModel:
    """A coarse cubic B-spline, plus shifts of whole columns and rows along themselves on finer knots.

    A scanner records a line in an instant, so quick motion such as a breath shears the frame. A shear keeps
    areas, so it may be fine; whatever could squeeze a vessel stays coarse.

    Parameters are (frames, size), in pixels: the spline's y and x, the columns' y, the rows' x.
    """

    def __init__(self, shape: Sequence[int], knot_spacing: float) -> None:
        self.shape = (shape[0], shape[1])
        self.coarse = [knot_count(n, knot_spacing) for n in shape]
        self.fine = [(n - 3) * SHEAR_DIVISION + 3 for n in self.coarse]
        self.sizes = [2 * self.coarse[0] * self.coarse[1], self.fine[1], self.fine[0]]
        self.refine = [refinement(*sizes) for sizes in zip(self.coarse, self.fine, shape, strict=True)]

    def split(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        spline, columns, rows = parameters.split(self.sizes, 1)
        return spline.view(-1, 2, *self.coarse), columns, rows

    def translation(self, shifts: Tensor) -> Tensor:
        """The parameters of (frames, 2) shifts."""
        spline = shifts.repeat_interleave(self.sizes[0] // 2, 1)
        return torch.nn.functional.pad(spline, (0, sum(self.sizes[1:])))

    def field(self, parameters: Tensor) -> SplineField:
        """The same motion as one spline, on the fine knots."""
        spline, columns, rows = self.split(parameters)
        shears = torch.stack(torch.broadcast_tensors(columns[:, None], rows[..., None]), 1)
        return SplineField(self.refine[0].to(spline) @ spline @ self.refine[1].to(spline).T + shears, self.shape)

    def fitted(self, flow: Tensor) -> Tensor:
        """The parameters nearest to a (frames, 2, rows, columns) displacement on fewer pixels."""
        sizes = list(zip(self.shape, flow.shape[2:], strict=True))
        down, across, fine_down, fine_across = (
            projection(knots[axis], *sizes[axis], flow.device) for knots in (self.coarse, self.fine) for axis in (0, 1)
        )
        spline = down @ flow @ across.T
        rest = flow - SplineField(spline, self.shape).dense(flow.shape[2:])
        return torch.cat([spline.flatten(1), rest[:, 0].mean(1) @ fine_across.T, rest[:, 1].mean(2) @ fine_down.T], 1)

    def _flatness(self, empty: Tensor) -> Tensor:
        """A penalty on slopes where the reference is empty, so that the field goes on level and invents nothing."""
        down, across = (basis(*sizes) for sizes in zip(self.coarse, self.shape, empty.shape, strict=True))
        at_knots = ((down / down.sum(0)).T @ empty @ (across / across.sum(0))).flatten() ** 2
        steps = [torch.eye(len(at_knots)).view(*self.coarse, -1).diff(dim=axis).flatten(0, 1) for axis in (0, 1)]
        return 30 * torch.stack([step.T * (step.abs() @ at_knots / 2) @ step for step in steps]).sum(0)

    def penalty(self, empty: Tensor) -> Tensor:
        """(size, size): the inverse covariance of plausible motion. `empty` is 1 where the reference shows nothing."""
        orders = {1: 0.02, 2: 0.1, 3: 1.0}
        weights = {(i, n - i): weight * comb(n, i) for n, weight in orders.items() for i in range(n + 1)}
        spline = tensor_roughness(self.coarse, weights) + self._flatness(empty)
        shears = [3.0 * torch.eye(n) + 50.0 * roughness(n, 2) for n in self.sizes[1:]]
        return torch.block_diag(spline, spline, *shears)

    def normal(self, weights: Tensor) -> Tensor:
        """(size, size): the normal matrix under (2, 2, rows, columns) weights on a smaller copy of the frames."""
        sizes = list(zip(self.shape, weights.shape[2:], strict=True))
        down, across, fine_down, fine_across = (
            basis(knots[axis], *sizes[axis]) for knots in (self.coarse, self.fine) for axis in (0, 1)
        )
        terms = [
            (0, (down, across)),
            (1, (down, across)),
            (0, (torch.ones(len(down), 1), fine_across)),
            (1, (fine_down, torch.ones(len(across), 1))),
        ]
        blocks: list[list[Tensor]] = []
        for row, (i, first) in enumerate(terms):
            mirrored = [earlier[row].T for earlier in blocks]
            blocks.append(mirrored + [gram(weights[i, j], first, second) for j, second in terms[row:]])
        return torch.cat([torch.cat(row, 1) for row in blocks])
