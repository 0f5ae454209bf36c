"""Cubic B-spline bases as matrices, for fitting."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pareg.core.separable import spline_band


def knot_count(length: int, spacing: float) -> int:
    """Coefficients of a spline over `length` pixels with knots about `spacing` apart."""
    return max(round(length / spacing), 1) + 3


@lru_cache(64)
def basis(knots: int, length: int, samples: int | None = None, device: torch.device | str = "cpu") -> Tensor:
    """(samples, knots): see `spline_band`."""
    with torch.inference_mode(False):  # training may use it later
        return torch.from_numpy(spline_band(knots, length, samples).dense()).to(device, torch.float32)


@lru_cache(64)
def projection(knots: int, length: int, samples: int, device: torch.device) -> Tensor:
    """(knots, samples): from values to the coefficients of the nearest spline that bends little."""
    with torch.inference_mode(False):
        matrix = basis(knots, length, samples)
        return torch.linalg.solve(
            matrix.T @ matrix + 0.02 * roughness(knots, 2) + 1e-6 * torch.eye(knots), matrix.T
        ).to(device)


@lru_cache(64)
def refinement(coarse: int, fine: int, length: int) -> Tensor:
    """(fine, coarse): a spline's coefficients on finer knots; exact where these divide the coarse intervals."""
    samples = 4 * fine
    matrices = [spline_band(knots, length, samples).dense() for knots in (fine, coarse)]
    with torch.inference_mode(False):
        return torch.from_numpy(np.linalg.lstsq(matrices[0], matrices[1])[0]).float()


def roughness(knots: int, order: int) -> Tensor:
    """(knots, knots): the quadratic form of the sum of squared differences of this order."""
    differences = torch.eye(knots).diff(n=order, dim=0)
    return differences.T @ differences


def tensor_roughness(knots: Sequence[int], weights: dict[tuple[int, int], float]) -> Tensor:
    """The quadratic form of a 2D spline's differences, weighted by their orders (down, across)."""
    terms = [w * torch.kron(roughness(knots[0], i), roughness(knots[1], j)) for (i, j), w in weights.items()]
    return torch.stack(terms).sum(0)
