"""The sine-activated coordinate network of De Santi 2024."""

import math
from typing import cast

import torch
from torch import Tensor, nn


class _Layer(nn.Linear):
    """torch's linear layer, drawn from a generator of its own and not from the one that all threads share."""

    def __init__(self, inputs: int, outputs: int, random: torch.Generator, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        for weights in self.parameters():
            nn.init.uniform_(weights, -(inputs**-0.5), inputs**-0.5, random)

    def reset_parameters(self) -> None:
        """Left to the constructor."""


class Siren(nn.Module):
    """From (..., d) coordinates in [-1, 1] to displacements in the same units.

    With `spectral`, the first layer is a basis from the start: waves of every direction and phase, with
    wavenumbers up to `omega`. The output layer then also sees the coordinates themselves, and starts at zero.
    """

    def __init__(
        self,
        spatial_dims: int = 3,
        width: int = 300,
        depth: int = 6,
        omega: float = 30.0,
        spectral: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.spatial_dims, self.width, self.depth = spatial_dims, width, depth
        self.omega, self.spectral, self.seed = omega, spectral, seed
        random = torch.Generator().manual_seed(seed)
        layers = [_Layer(size, width, random) for size in [spatial_dims] + [width] * (depth - 1)]
        self.hidden = nn.ModuleList(layers)
        self.output = _Layer(1 + spectral * spatial_dims + width, spatial_dims, random, bias=False)
        later = math.sqrt(3 / width) / omega
        nn.init.uniform_(layers[0].weight, -0.5 / spatial_dims, 0.5 / spatial_dims, random)
        for layer in (*layers[1:], self.output):
            nn.init.uniform_(layer.weight, -later, later, random)
        if spectral:
            # Denser at low wavenumbers than an even spread, since most of a deformation lies there.
            wavenumbers = ((torch.arange(width) + 0.5) / width) ** 0.7
            directions = nn.functional.normalize(torch.randn(width, spatial_dims, generator=random))
            layers[0].weight.data = directions * wavenumbers[:, None]
            nn.init.uniform_(layers[0].bias, -math.pi / omega, math.pi / omega, random)
            nn.init.zeros_(self.output.weight)

    def _sines(self, coordinates: Tensor) -> Tensor:
        for layer in cast(list[nn.Linear], self.hidden):
            phases = nn.functional.linear(coordinates, self.omega * layer.weight, self.omega * layer.bias)
            coordinates = phases.sin() if phases.requires_grad else phases.sin_()
        return coordinates

    def _polynomial(self, coordinates: Tensor) -> Tensor:
        ones = torch.ones_like(coordinates[..., :1])
        return torch.cat([ones, coordinates], -1) if self.spectral else ones

    def basis(self, coordinates: Tensor) -> Tensor:
        """What the output layer combines: 1, the coordinates if `spectral`, then the last sines."""
        return torch.cat([self._polynomial(coordinates), self._sines(coordinates)], -1)

    @torch.no_grad()
    def basis_and_slopes(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """At (n, d) points: the (n, m) `basis`, and its (n, d, m) derivatives by the coordinates."""
        values, slopes = coordinates, torch.eye(self.spatial_dims).to(coordinates)
        plain = self._polynomial(coordinates)
        plain_slopes = nn.functional.pad(slopes, (1, 0))[:, : plain.shape[1]].expand(len(plain), -1, -1)
        for layer in cast(list[nn.Linear], self.hidden):
            phases = nn.functional.linear(values, self.omega * layer.weight, self.omega * layer.bias)
            values, slopes = phases.sin(), phases.cos()[:, None] * (slopes @ (self.omega * layer.weight.T))
        return torch.cat([plain, values], -1), torch.cat([plain_slopes, slopes], -1)

    def forward(self, coordinates: Tensor) -> Tensor:
        polynomial = self._polynomial(coordinates)
        plain, waves = self.output.weight.tensor_split([polynomial.shape[-1]], dim=1)
        return polynomial @ plain.T + self._sines(coordinates) @ waves.T
