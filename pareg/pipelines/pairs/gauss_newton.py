"""Gauss-Newton steps on a coordinate network's output layer.

The displacement u(x) = W b(x) is linear in the (d, m) output weights W, where b(x) is the network's `basis`. The
objective is

    E(W) = loss(moved patches, fixed patches) + tr(W P W') / 2

with the `penalty` matrix P. Let t_n be fixed patch n, centred and of unit length, and S_n its (d, samples) `slopes`:
how it changes under a shift. Near a match the loss acts on that patch as w_n |moved_n - t_n|^2 / 2, for some `weight`
w_n. With J_n the map's Jacobian at the patch's centre x_n, a step dW solves the normal equations

    sum_n w_n J_n^-T S_n S_n' J_n^-1 dW b_n b_n' + dW P = -(sum_n J_n^-T S_n g_n b_n' + W P)

where g_n is the loss's gradient by the moved patch. S_n S_n' is the patch's `sharpness`: high across a vessel, low
along it. The slopes are the fixed scan's, so they are computed once a level.
"""

from itertools import combinations_with_replacement

import torch
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.similarity import centred
from pareg.networks.siren import Siren
from pareg.pipelines.pairs.patch_fit import PatchFit
from pareg.pipelines.pairs.patches import shapes_and_slopes

WATCHED_POINTS = 2048
"""Where the Jacobian is watched: several to each of the shortest waves that the default network has."""
NEAR_FOLDING = 0.3
"""Tissue is not squeezed to less than this share of its volume, so a smaller determinant is on its way to a fold."""
BRACE = 0.01
"""The extra weight of the strain at such a point. It grows with the square of the times that the point was caught."""
WIDTH_STIFFNESS = 0.5
"""Of a strain times a radius: about what a patch on one wall would gain by following that wall."""
AFFINE_STIFFNESS = 0.1
"""Of the constant and linear terms: just enough to hold them where the patches say nothing."""
FIXED_INSIDE, MOVING_INSIDE = 0.8, 0.9
"""The share of a patch that must lie inside each scan. The fixed one is sampled a rim wider, for its slopes."""
PERFECT_MATCH = 1e-6
"""The squared distance between unit patches below which float32 cannot tell the loss's weight from its gradient."""
PERFECT_WEIGHT = 10.0
"""The weight of such patches in all, if no other has one: that of the default loss at a correlation near 1."""
LARGEST_STRETCH = 3.0
"""A bound on the inverse Jacobian, so that a patch which is nearly folded cannot rule the step."""
LONGEST_STEP = 1.0
"""In samples of a patch: as far as its slopes hold. A step that would move patches further is shortened."""
SETTLED = 0.1
"""After a step shorter than this, the normal matrix is as good as new."""
RIDGE = 1e-5
"""Of the normal matrix's mean diagonal. It outweighs the rounding of float32 products, so the matrix stays positive."""


class GaussNewton:
    """Solves for all output weights at once, so that a level takes a few steps instead of hundreds.

    The penalty is the energy of the Jacobian and of its derivatives up to `order`, which for a sine is a polynomial
    in its squared wavenumber over `wavenumber` squared. The normal matrix is renewed every `refresh` steps.
    """

    def __init__(self, wavenumber: float = 8.0, order: float = 4, refresh: int = 4) -> None:
        self.wavenumber, self.order, self.refresh = wavenumber, order, refresh

    @torch.no_grad()
    def begin(self, fit: PatchFit) -> None:
        if not isinstance(fit.network, Siren):
            raise InputError("the Gauss-Newton optimizer needs a Siren; fit other networks with Adam")
        level, ndim = fit.level, fit.ndim
        if not fit.done:
            self._survey(fit, fit.network)
        self.output, self.count, self.longest = fit.network.output.weight, 0, torch.ones(())
        self.centres = fit.centres[: level.patches]
        self.offsets = fit.lattice(level.side)
        self.level_penalty = level.penalty * self.stiffness.diag() + self._across_changed_vessels(fit, fit.network)
        self.sizes = fit.enlargements(level.patches)
        self.basis, self.basis_slopes = fit.network.basis_and_slopes(self.centres)
        wide, self.fixed_share = fit.look(0, self.centres, self.sizes * fit.lattice(level.side + 2))
        self.target, self.shape, slopes = shapes_and_slopes(wide, level.side, ndim)
        self.slopes = slopes.div_(level.pitch * fit.pitch_unit * self.sizes)
        self.sharpness = self.slopes @ self.slopes.mT

    def _survey(self, fit: PatchFit, network: Siren) -> None:
        """The basis functions' gradients all over the image, and from these each function's stiffness."""
        spread = 2 * torch.quasirandom.SobolEngine(fit.ndim).draw(WATCHED_POINTS).to(fit.device) - 1
        basis, self.gradients = network.basis_and_slopes(spread * fit.half_sides)
        self.braces = torch.zeros(WATCHED_POINTS, device=fit.device)
        squared_wavenumber = self.gradients.square().sum((0, 1)) / basis.square().sum(0)
        self.stiffness = (1 + squared_wavenumber / self.wavenumber**2) ** self.order
        # Scaled so that the field's overall freedom does not depend on the number of sines.
        self.stiffness *= self.stiffness[1 + fit.ndim :].reciprocal().sum()
        self.stiffness[: 1 + fit.ndim] = AFFINE_STIFFNESS

    @staticmethod
    def _across_changed_vessels(fit: PatchFit, network: Siren) -> Tensor:
        """The energy of the sines' strain in vessels of another width now, which patches nearby would squeeze."""
        points, radii = fit.changed_vessels()
        stride = len(points) // WATCHED_POINTS * 4 + 1
        slopes = network.basis_and_slopes(points[::stride])[1].mul_(radii[::stride, None, None]).flatten(0, 1)
        slopes[:, : 1 + fit.ndim] = 0
        return slopes.T @ slopes * (WIDTH_STIFFNESS * stride / max(len(fit.fixed.vessel_points), 1))

    def _penalty(self, weight: float) -> Tensor:
        """P. Wherever the field has come close to folding, its strain now costs extra."""
        strain = self.gradients @ self.output.T
        self.braces += torch.linalg.det(strain + torch.eye(len(self.output), device=strain.device)) < NEAR_FOLDING
        braced = self.braces.nonzero()[:, 0]
        gradients = (self.gradients[braced] * self.braces[braced, None, None]).flatten(0, 1)
        return torch.addmm(self.level_penalty, gradients.T, gradients, alpha=weight * BRACE).double()

    def _factorise(self, curvature: Tensor) -> Tensor:
        """The Cholesky factor of the normal matrix, from each patch's (d, d) w J^-T S S' J^-1."""
        ndim, size = self.output.shape
        normal = self.basis.new_zeros(ndim, size, ndim, size)
        for i, j in combinations_with_replacement(range(ndim), 2):
            normal[j, :, i] = (self.basis.T * curvature[:, i, j]) @ self.basis
        normal.diagonal(dim1=0, dim2=2).add_(self.penalty.float()[..., None])
        normal = normal.view(ndim * size, -1)
        normal.diagonal().add_(RIDGE * normal.diagonal().mean())
        factor, failed = torch.linalg.cholesky_ex(normal)
        return torch.linalg.cholesky_ex(normal.double()).L if failed else factor  # float32 takes half the time

    def _weights(self, shape: Tensor, gradient: Tensor, seen: Tensor) -> Tensor:
        """w. Whatever the loss, its slope toward the target says how much it weighs a patch."""
        missing = self.shape - (shape * self.shape).sum(-1, keepdim=True) * shape
        distance = missing.square().sum(-1)
        weight = (-(gradient * missing).sum(-1) / (distance + PERFECT_MATCH / 100)).clamp_min(0)
        perfect = seen & (distance < PERFECT_MATCH)
        return torch.where(perfect, weight.max().clamp_min(PERFECT_WEIGHT / len(weight)), weight)

    @torch.no_grad()
    def update(self, fit: PatchFit) -> Tensor:
        moved = torch.addmm(self.centres, self.basis, self.output.T)
        jacobian = (self.basis_slopes @ self.output.T).mT + torch.eye(fit.ndim, device=fit.device)
        warped, moving_share = fit.look(1, moved, (jacobian * self.sizes) @ self.offsets)
        with torch.enable_grad():
            loss = fit.loss(warped.requires_grad_(), self.target)
            (patch_gradient,) = torch.autograd.grad(loss, warped)
        shape, length = centred(warped)
        seen = (moving_share > MOVING_INSIDE) & (self.fixed_share > FIXED_INSIDE)
        if fit.moving.allowed is not None:
            seen &= fit.moving_allows(moved)
        patch_gradient *= length * seen[:, None]

        inverse = torch.linalg.inv_ex(jacobian).inverse.nan_to_num(0, 0, 0).clamp(-LARGEST_STRETCH, LARGEST_STRETCH)
        shift_gradient = (inverse.mT @ (self.slopes @ patch_gradient[..., None]))[..., 0]
        if not self.count or (self.count % self.refresh == 0 and self.longest > SETTLED):
            weight = self._weights(shape / length, patch_gradient, seen)
            self.penalty = self._penalty(fit.level.penalty)
            self.factor = self._factorise(inverse.mT @ self.sharpness @ inverse * weight[:, None, None])
        self.count += 1
        gradient = (shift_gradient.T @ self.basis).double() + self.output.double() @ self.penalty
        half = torch.linalg.solve_triangular(self.factor, gradient.view(-1, 1).to(self.factor), upper=False)
        step = (
            torch.linalg.solve_triangular(self.factor.mT, half, upper=True)
            .view_as(self.output)
            .float()
            .nan_to_num(0, 0, 0)
        )
        self.longest = (self.basis @ step.T).norm(dim=1).quantile(0.99) / (fit.level.pitch * fit.pitch_unit)
        self.output -= step / (self.longest / LONGEST_STEP).clamp_min(1)
        return loss.detach()
