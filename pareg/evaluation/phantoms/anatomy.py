"""What both phantoms are made of: branching vessels, smooth random fields, and a way to draw them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from pareg.core.filters import gaussian
from pareg.core.grid import Grid


@dataclass(frozen=True, eq=False)
class Vessel:
    """A centreline of evenly spaced points. `generation` is 0 for a trunk; `tree` tells whose branch it is."""

    points: np.ndarray
    generation: int
    tree: int


def grow_tree(
    rng: np.random.Generator,
    root: np.ndarray,
    heading: np.ndarray,
    lengths: Sequence[float],
    step: float,
    tree: int,
    generation: int = 0,
) -> list[Vessel]:
    """A meandering vessel about `lengths[generation]` long, and the branches of all later generations."""
    length = lengths[generation] * rng.uniform(0.7, 1.3)
    along = np.arange(max(int(length / step), 8)) * step
    bends = rng.uniform(0.08, 0.9, (6, len(root))) * lengths[generation] ** 0.6 * lengths[-1] ** 0.4
    wobble = np.sin(2 * np.pi * (along[:, None, None] / (2 * bends) + rng.random(bends.shape))).sum(1)
    directions = heading / np.linalg.norm(heading) + 0.22 * wobble
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    vessels = [Vessel(root + step * np.cumsum(directions, 0) - step * directions[0], generation, tree)]
    if generation + 1 < len(lengths):
        for fork in rng.integers(0, len(along), max(round(1.6 * length / lengths[generation + 1]), 1)):
            side = rng.normal(size=len(root))
            side -= (side @ directions[fork]) * directions[fork]
            outward = 0.7 * directions[fork] + side / np.linalg.norm(side)
            vessels += grow_tree(rng, vessels[0].points[fork], outward, lengths, step, tree, generation + 1)
    return vessels


def bumps(
    rng: np.random.Generator, low: np.ndarray, high: np.ndarray, width: float, outputs: int
) -> Callable[[np.ndarray], np.ndarray]:
    """A random function of (n, d) points in a box: Gaussian bumps of this `width`, about 1 in size."""
    count = int(np.prod((high - low) / width + 2))
    centres, heights = rng.uniform(low - width, high + width, (count, len(low))), rng.normal(size=(count, outputs))
    heights /= np.pi ** (len(low) / 4)

    def function(points: np.ndarray) -> np.ndarray:
        squared = (points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1)
        return np.exp(-squared / (2 * width**2)) @ heights

    return function


def draw(grid: Grid, points: np.ndarray, brightness: np.ndarray, sigma: float, step: float) -> np.ndarray:
    """Tubes of Gaussian cross-section `sigma` and peak `brightness` through centreline points `step` apart."""
    index = grid.to_index(points)
    kept = ((index >= 0) & (index < np.array(grid.shape) - 1)).all(1)
    low, rest = np.divmod(index[kept], 1)
    mass = brightness[kept] * step * (2 * np.pi * sigma**2) ** ((grid.ndim - 1) / 2) / grid.voxel_volume
    canvas = np.zeros(grid.shape, np.float32)
    for corner in product((0, 1), repeat=grid.ndim):
        np.add.at(canvas, tuple((low.astype(int) + corner).T), mass * np.abs(1 - np.array(corner) - rest).prod(1))
    # Sharing each point among its neighbours has already blurred by a sixth of a voxel squared.
    return gaussian(torch.from_numpy(canvas), np.sqrt(((sigma / grid.spacing) ** 2 - 1 / 6).clip(0))).numpy()
