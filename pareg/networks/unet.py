"""The attention U-Net of Hong 2024, Section 2.2."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Down(nn.Module):
    """Halves the size, then weighs each feature by attention (Eq. 2)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        # One group is layer normalisation that works at any frame size.
        self.layers = nn.Sequential(nn.Conv2d(inputs, outputs, 4, 2, 1), nn.GroupNorm(1, outputs), nn.LeakyReLU(0.2))
        self.attention = nn.Conv2d(outputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        features = self.layers(features)
        return features * self.attention(features).sigmoid()


class AttentionUNet(nn.Module):
    """From (batch, 2, rows, columns), the fixed and the moving image, to (y, x) displacements in pixels.

    There is one level for each of `channels`. With one of `outputs` it gives y alone, as line correction needs.
    The `fast` form stops decoding at a quarter of the input's size, and starts from the images' difference times
    their slopes, of which a small displacement is a linear function.
    """

    model: Path | None = None
    """The user's file from which the weights came."""

    def __init__(self, channels: Sequence[int] = (16, 32, 32, 32), fast: bool = False, outputs: int = 2) -> None:
        super().__init__()
        self.channels, self.fast, self.outputs = list(channels), fast, outputs
        self._multiple = 2 ** len(channels)
        widths = [6 if fast else 2, *channels]
        self.encoder = nn.ModuleList(_Down(widths[i], widths[i + 1]) for i in range(len(channels)))
        self.decoder = nn.ModuleList()
        width = channels[-1]
        for skip in widths[-2 : 1 if fast else None : -1]:
            wide = max(skip, channels[0])
            self.decoder.append(nn.Sequential(nn.Conv2d(width + skip, wide, 3, padding=1), nn.LeakyReLU(0.2)))
            width = wide
        self.output = nn.Conv2d(width, outputs, 3, padding=1)
        nn.init.normal_(self.output.weight, std=1e-4)
        self.output.bias = nn.Parameter(torch.zeros(outputs))

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor]) -> "AttentionUNet":
        """The network whose state dictionary this is."""
        kernels = [value for name, value in weights.items() if name.startswith("encoder") and "layers.0.weight" in name]
        with torch.device("meta"):  # drawing weights only to replace them would advance the user's random generator
            network = cls([len(kernel) for kernel in kernels], kernels[0].shape[1] > 2, len(weights["output.bias"]))
        network.load_state_dict(weights, assign=True)
        return network

    def _with_slopes(self, pair: Tensor) -> Tensor:
        mean, difference = pair.mean(1, keepdim=True), pair[:, 1:] - pair[:, :1]
        wide = functional.pad(mean, (1, 1, 1, 1), mode="replicate")
        down, across = wide[:, :, 2:, 1:-1] - wide[:, :, :-2, 1:-1], wide[:, :, 1:-1, 2:] - wide[:, :, 1:-1, :-2]
        shifts = (difference * down * 4).tanh(), (difference * across * 4).tanh()
        return torch.cat([mean / 2, difference, down / 2, across / 2, shifts[0] * 2, shifts[1] * 2], 1)

    def forward(self, pair: Tensor) -> Tensor:
        rows, columns = pair.shape[2], pair.shape[3]
        features = functional.pad(pair, (0, -columns % self._multiple, 0, -rows % self._multiple), mode="replicate")
        if self.fast:
            features = self._with_slopes(features)
        features = features.contiguous(memory_format=torch.channels_last)
        skips: list[Tensor] = []
        for down in self.encoder:
            skips.append(features)
            features = down(features)
        for up in self.decoder:
            wider = functional.interpolate(features, scale_factor=2.0, mode="bilinear")
            features = up(torch.cat([wider, skips.pop()], 1))
        stride = 4 if self.fast else 1
        return self.output(features)[:, :, : (rows + stride - 1) // stride, : (columns + stride - 1) // stride]
