"""The smooth motion onto which a network's output is projected."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pareg.core.fields import SplineField
from pareg.core.splines import knot_count, projection, refinement

SHEAR_DIVISION = 4


class ShearedSpline:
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
