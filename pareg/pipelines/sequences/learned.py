"""The parts of the U-Net methods that training and inference share.

An inferer turns a (batch, 2, rows, columns) pair and a network into a field in its pixels.
"""

from functools import lru_cache
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from pareg.core.errors import InputError
from pareg.core.fields import DenseField, SplineField
from pareg.core.filters import resize
from pareg.core.sampling import sample
from pareg.io.formats import reading
from pareg.io.weights import Role, read_weights
from pareg.networks.unet import AttentionUNet
from pareg.pipelines.sequences.sheared_spline import ShearedSpline

_spline_model = lru_cache(8)(ShearedSpline)


class DenseInferer:
    """The paper's: the network's output is the field."""

    def __call__(self, pair: Tensor, network: nn.Module) -> DenseField:
        return DenseField(network(pair).float().contiguous())


class SplineInferer:
    """Coarse to fine: at each of the `shrinks`, the network says what motion is left, and a spline takes that up.

    Whatever the network says, knots `knot_spacing` of the pair's pixels apart cannot change a vessel's width.
    """

    def __init__(self, knot_spacing: float = 24.0, shrinks: tuple[int, ...] = (2, 1)) -> None:
        self.knot_spacing, self.shrinks = knot_spacing, shrinks

    def __call__(self, pair: Tensor, network: nn.Module) -> SplineField:
        shape = tuple(pair.shape[2:])
        model = _spline_model(shape, self.knot_spacing)
        parameters = pair.new_zeros(len(pair), sum(model.sizes))
        for shrink in self.shrinks:
            with torch.autocast(pair.device.type, enabled=False):
                small = resize(pair, [max(n // shrink, 4) for n in shape])
                moved = sample(small[:, 1:], model.field(parameters.detach()).lookup(small.shape[2:]))
            flow = network(torch.cat([small[:, :1], moved], 1)).float()
            with torch.autocast(pair.device.type, enabled=False):
                parameters = parameters + shrink * model.fitted(flow)
        with torch.autocast(pair.device.type, enabled=False):
            return model.field(parameters)


class ChangeTolerantLoss(nn.Module):
    """The log of the local squared difference, plus `floor`, at several scales: a vessel that changed counts little."""

    def __init__(self, floor: float = 0.05, scales: int = 3) -> None:
        super().__init__()
        self.floor, self.scales = floor, scales

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        difference, total = pred - target, pred.new_zeros(())
        for scale in range(self.scales):
            local = functional.avg_pool2d(difference.square(), 4, ceil_mode=True)
            total = total + (local / self.floor).log1p().mean() / 2**scale
            difference = functional.avg_pool2d(difference, 2, ceil_mode=True)
        return total


def load_network(path: str | PathLike[str], role: Role, *, fast: bool, plain: bool = True) -> AttentionUNet | None:
    """The network in a file, if it has one for this role. It holds the file's path as `model`, for the log."""
    weights = read_weights(path, role, plain=plain)
    if weights is None:
        return None
    with reading(path, "U-Net model"):
        network = AttentionUNet.from_weights(weights)
        if network.fast != fast:
            raise InputError(f"these weights are for --method {'unet' if network.fast else 'unet-paper'}")
    network.model = Path(path)
    return network.eval()
