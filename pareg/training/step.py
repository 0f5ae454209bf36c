"""The unsupervised step, as the inferer and the loss function of MONAI's `SupervisedTrainer`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pareg.core.fields import Field
from pareg.core.sampling import warp
from pareg.networks.adapters import ImageLoss


def adapted_loss(loss: Any) -> Any:
    """MONAI's losses inside the adapter that they need; any other as it is."""
    return ImageLoss(loss) if type(loss).__module__.startswith("monai.losses") else loss


class Warping:
    """From a (batch, 2, rows, columns) pair to the warped moving image, followed by its displacement's channels.

    A displacement of one channel moves return columns along themselves and leaves forward ones alone: a free field
    would match the interpolated forward lines by discarding the return lines.
    """

    def __init__(self, inferer: Callable[[Tensor, nn.Module], Field]) -> None:
        self.inferer = inferer

    def __call__(self, pair: Tensor, network: nn.Module) -> Tensor:
        field = self.inferer(pair, network)
        with torch.autocast(pair.device.type, enabled=False):  # half precision cannot hold a fraction of a pixel
            displacement = field.dense()
            applied = displacement
            if displacement.shape[1] == 1:
                returning = torch.arange(pair.shape[3], device=pair.device) % 2
                applied = torch.cat([displacement * returning, torch.zeros_like(displacement)], 1)
            return torch.cat([warp(pair[:, 1:], applied), displacement], 1)


class RegistrationLoss(nn.Module):
    """`similarity` to the fixed image plus `weight` times the displacement's `penalty` (Hong 2024, Eq. 10)."""

    def __init__(self, similarity: nn.Module, penalty: nn.Module, weight: float) -> None:
        super().__init__()
        self.similarity, self.penalty, self.weight = adapted_loss(similarity), penalty, float(weight)

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        with torch.autocast(pred.device.type, enabled=False):
            return self.similarity(pred[:, :1], target) + self.weight * self.penalty(pred[:, 1:])
