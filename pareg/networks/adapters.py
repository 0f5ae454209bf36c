"""Adapters that let networks and losses from other libraries, such as MONAI's, serve as parts."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pareg.core.errors import InputError

FIVE_HALVINGS = 32


class AnySize(nn.Module):
    """A (batch, 2, rows, columns) `network` whose sides must be a `multiple` of some number, on pairs of any size.

    It keeps the first `outputs` channels of the displacement, (y, x) in pixels: line correction needs y alone.
    """

    def __init__(self, network: nn.Module, multiple: int = FIVE_HALVINGS, outputs: int = 2) -> None:
        super().__init__()
        self.network, self.multiple, self.outputs = network, multiple, outputs

    def forward(self, pair: Tensor) -> Tensor:
        rows, columns = pair.shape[2:]
        padded = functional.pad(pair, (0, -columns % self.multiple, 0, -rows % self.multiple), mode="replicate")
        field = self.network(padded)
        if field.ndim != 4 or field.shape[1] < self.outputs:
            name = type(self.network).__name__
            raise InputError(f"{name} gives {tuple(field.shape)}, not (batch, {self.outputs}, rows, columns)")
        stride = padded.shape[2] // field.shape[2]
        return field[:, : self.outputs, : -(-rows // stride), : -(-columns // stride)]


class ImageLoss(nn.Module):
    """A `loss` that expects (batch, 1, *image) in [0, 1], on images of any range or on (patches, samples).

    Both inputs are scaled by the range of each target. Patches become squares or cubes if the loss has an `ndim`.
    """

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def _image_shape(self, target: Tensor) -> tuple[int, ...]:
        ndim = getattr(self.loss, "ndim", None)
        if target.ndim > 2:
            shape = tuple(target.shape[2:])
        else:
            shape = (round(target.shape[1] ** (1 / (ndim or 1))),) * (ndim or 1)
        if len(shape) != (ndim or len(shape)) or torch.Size(shape).numel() != target[0].numel():
            raise InputError(f"{type(self.loss).__name__} has spatial_dims={ndim}, which is not that of the images")
        return shape

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        shape = self._image_shape(target)
        low, high = target.flatten(1).aminmax(dim=1, keepdim=True)
        span = (high - low).clamp_min(torch.finfo(target.dtype).eps)
        return self.loss(*(((image.flatten(1) - low) / span).view(-1, 1, *shape) for image in (pred, target)))
