"""The paper's optimisation: Adam on all weights, with fresh patches at every step."""

import torch
from torch import Tensor

from pareg.core.runtime import Replay
from pareg.pipelines.pairs.patch_fit import PatchFit


class Adam:
    """Every sample goes through the network, and the penalty is the mean of |det J - 1| there (De Santi 2024, Eq. 2).

    The learning rate falls by `decay` from level to level.
    """

    def __init__(self, learning_rate: float = 5e-5, decay: float = 0.95) -> None:
        self.learning_rate, self.decay = learning_rate, decay

    def begin(self, fit: PatchFit) -> None:
        if not fit.done:
            self.adam = torch.optim.Adam(fit.network.parameters(), fused=True, capturable=fit.device.type == "cuda")
        self.adam.param_groups[0]["lr"] = self.learning_rate * self.decay**fit.level_index
        self.offsets = fit.lattice(fit.level.side)
        self.descend = Replay(lambda centres: self._descend(fit, centres))

    def _descend(self, fit: PatchFit, centres: Tensor) -> Tensor:
        target, _ = fit.look(0, centres, self.offsets)
        moved, jacobian = fit.move(centres[:, None] + self.offsets.T)
        warped, _ = fit.look(1, torch.zeros_like(centres), moved.mT)
        rows = jacobian.unbind(-2)
        if fit.ndim == 3:
            determinant = (rows[0] * torch.linalg.cross(rows[1], rows[2])).sum(-1)
        else:
            determinant = rows[0][..., 0] * rows[1][..., 1] - rows[0][..., 1] * rows[1][..., 0]
        loss = fit.loss(warped, target) + fit.level.penalty * (determinant - 1).abs().mean()
        self.adam.zero_grad()
        loss.backward()
        self.adam.step()
        return loss.detach()

    @torch.enable_grad()
    def update(self, fit: PatchFit) -> Tensor:
        chosen = torch.randint(len(fit.centres), (fit.level.patches,), generator=fit.random, device=fit.device)
        return self.descend(fit.centres[chosen])
