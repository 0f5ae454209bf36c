"""Gauss-Newton steps on a coordinate network's output layer."""

from itertools import combinations_with_replacement

import torch
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.similarity import centred
from pareg.networks.siren import Siren
from pareg.pipelines.pairs.patch_fit import DIFFERENCE, PatchFit

SENTINELS, NEAR_FOLDING, BRACE = 2048, 0.3, 0.01
"""Points at which the Jacobian is watched, the determinant below which they are braced, and how firmly."""


class GaussNewton:
    """Solves for all output weights at once, so that a level takes a few steps instead of hundreds.

    The displacement is linear in these weights, and each patch says how far it is off and how sure it is in each
    direction: across a vessel much, along it little. The penalty is the energy of the Jacobian and of its
    derivatives up to `order`, which for a sine is a polynomial in its squared wavenumber over `wavenumber` squared.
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
        self.output, self.count = fit.network.output.weight, 0
        self.centres = fit.centres[: level.patches]
        self.offsets = fit.lattice(level.side)
        self.basis = fit.network.basis(self.centres)

        wide, self.fixed_share = fit.look(0, self.centres, fit.lattice(level.side + 2))
        wide = wide.view(-1, *[level.side + 2] * ndim)
        inner = (slice(None), *[slice(1, -1)] * ndim)
        self.target = wide[inner].flatten(1)
        slopes = torch.stack(
            [
                wide[(*inner[:axis], slice(2, None), *inner[axis + 1 :])]
                - wide[(*inner[:axis], slice(None, -2), *inner[axis + 1 :])]
                for axis in range(1, ndim + 1)
            ],
            1,
        ).flatten(2)
        # NCC ignores offset and gain, so only the part of the slopes that they cannot imitate tells of a shift.
        shape, length = centred(self.target)
        self.shape = shape / length
        slopes = centred(slopes)[0] / (2 * level.pitch * fit.pitch_unit * length[..., None])
        # A sloping background, such as the skin's glow beside a vessel, differs between scans and must not either.
        ramps = torch.nn.functional.normalize(self.offsets)
        level_shape = torch.nn.functional.normalize(self.shape - self.shape @ ramps.T @ ramps)
        slopes = slopes - slopes @ ramps.T @ ramps
        self.slopes = slopes - (slopes @ level_shape[..., None]) * level_shape[:, None]
        self.sharpness = self.slopes @ self.slopes.mT

    def _survey(self, fit: PatchFit, network: Siren) -> None:
        """The basis functions' gradients all over the image, and from these each function's stiffness."""
        spread = 2 * torch.quasirandom.SobolEngine(fit.ndim).draw(SENTINELS).to(fit.device) - 1
        probed = network.basis(spread[:, None] * fit.half_sides + fit.probes)
        self.gradients = (probed[:, 1:] - probed[:, :1]).div_(DIFFERENCE)
        self.braces = torch.zeros(SENTINELS, device=fit.device)
        squared_wavenumber = self.gradients[:512].square().sum((0, 1)) / probed[:512, 0].square().sum(0)
        self.stiffness = (1 + squared_wavenumber / self.wavenumber**2) ** self.order
        # Scaled so that the field's overall freedom does not depend on the number of sines.
        self.stiffness *= self.stiffness[1 + fit.ndim :].reciprocal().sum()
        self.stiffness[: 1 + fit.ndim] = 0.1

    def _penalty(self, weight: float) -> Tensor:
        """The penalty's matrix. Wherever the field has come close to folding, its strain now costs extra."""
        strain = self.gradients @ self.output.T
        self.braces += torch.linalg.det(strain + torch.eye(len(self.output), device=strain.device)) < NEAR_FOLDING
        braced = self.braces.nonzero()[:, 0]
        gradients = (self.gradients[braced] * self.braces[braced, None, None]).flatten(0, 1)
        return (weight * torch.addmm(self.stiffness.diag(), gradients.T, gradients, alpha=BRACE)).double()

    def _factorise(self, curvature: Tensor) -> Tensor:
        ndim, size = self.output.shape
        normal = self.basis.new_zeros(ndim, size, ndim, size, dtype=torch.float64)
        for i, j in combinations_with_replacement(range(ndim), 2):
            normal[j, :, i] = (self.basis.T * curvature[:, i, j]) @ self.basis
        normal.diagonal(dim1=0, dim2=2).add_(self.penalty[..., None])
        normal = normal.view(ndim * size, -1)
        # This outweighs the rounding of the float32 products, which keeps the matrix positive.
        normal.diagonal().add_(1e-5 * normal.diagonal().mean())
        return torch.linalg.cholesky_ex(normal).L

    @torch.no_grad()
    def update(self, fit: PatchFit) -> Tensor:
        # In pieces that stay in the cache.
        pieces = [fit.move(part) for part in self.centres.split(len(self.centres) if self.centres.is_cuda else 256)]
        moved, jacobian = (torch.cat(parts) for parts in zip(*pieces, strict=True))
        warped, moving_share = fit.look(1, moved, jacobian @ self.offsets)
        with torch.enable_grad():
            loss = fit.loss(warped.requires_grad_(), self.target)
            (pull,) = torch.autograd.grad(loss, warped)
        shape, length = centred(warped)
        shape = shape / length
        seen = (moving_share > 0.9) & (self.fixed_share > 0.8)
        pull *= length * seen[:, None]
        # Whatever the loss, its pull toward the target says how much it weighs this patch.
        match = (shape * self.shape).sum(-1, keepdim=True)
        missing = self.shape - match * shape
        distance = missing.square().sum(-1)
        weight = (-(pull * missing).sum(-1) / (distance + 1e-8)).clamp_min(0)
        # A perfect match has no pull to read its weight from.
        weight = torch.where(seen & (distance < 1e-6), weight.max().clamp_min(10 / len(weight)), weight)

        turn = torch.linalg.inv_ex(jacobian).inverse.nan_to_num(0, 0, 0).clamp(-3, 3)
        force = (turn.mT @ (self.slopes @ pull[..., None]))[..., 0]
        if self.count % self.refresh == 0:
            self.penalty = self._penalty(fit.level.penalty)
            self.factor = self._factorise(turn.mT @ self.sharpness @ turn * weight[:, None, None])
        self.count += 1
        gradient = (force.T @ self.basis).double() + self.output.double() @ self.penalty
        half = torch.linalg.solve_triangular(self.factor, gradient.view(-1, 1), upper=False)
        self.output -= torch.linalg.solve_triangular(self.factor.mT, half, upper=True).view_as(self.output)
        return loss.detach()
