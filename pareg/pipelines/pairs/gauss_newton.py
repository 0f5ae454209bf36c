"""Gauss-Newton steps on a coordinate network's output layer."""

from itertools import combinations_with_replacement

import torch
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.similarity import centred
from pareg.networks.siren import Siren
from pareg.pipelines.pairs.patch_fit import DIFFERENCE, PatchFit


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

        box = 2 * torch.quasirandom.SobolEngine(ndim).draw(512).to(fit.device) - 1
        probed = fit.network.basis(box[:, None] + fit.probes)
        roughness = ((probed[:, 1:] - probed[:, :1]) / DIFFERENCE).square().sum(1).mean(0)
        squared_wavenumber = roughness / probed[:, 0].square().mean(0)
        stiffness = (1 + squared_wavenumber / self.wavenumber**2) ** self.order
        # Scaled so that the field's overall freedom does not depend on the number of sines.
        stiffness *= stiffness[1 + ndim :].reciprocal().sum()
        stiffness[: 1 + ndim] = 0.1
        self.stiffness = level.penalty * stiffness.double()

    def _factorise(self, curvature: Tensor) -> Tensor:
        ndim, size = self.output.shape
        normal = self.basis.new_zeros(ndim, size, ndim, size, dtype=torch.float64)
        for i, j in combinations_with_replacement(range(ndim), 2):
            normal[j, :, i] = (self.basis.T * curvature[:, i, j]) @ self.basis
        normal = normal.view(ndim * size, -1)
        # The second term outweighs the rounding of the float32 products, which keeps the matrix positive.
        normal.diagonal().add_(self.stiffness.repeat(ndim) + 1e-5 * normal.diagonal().mean())
        return torch.linalg.cholesky_ex(normal).L

    @torch.no_grad()
    def update(self, fit: PatchFit) -> Tensor:
        moved, jacobian = fit.move(self.centres)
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
            self.factor = self._factorise(turn.mT @ self.sharpness @ turn * weight[:, None, None])
        self.count += 1
        gradient = (force.T @ self.basis).double() + self.stiffness * self.output
        half = torch.linalg.solve_triangular(self.factor, gradient.view(-1, 1), upper=False)
        self.output -= torch.linalg.solve_triangular(self.factor.mT, half, upper=True).view_as(self.output)
        return loss.detach()
