"""A map from fixed to moving physical points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch

from pareg.core.grid import Grid, transform_points
from pareg.core.sampling import sample

NODES = 150_000
"""Enough for a smooth field to be linear between nodes, to a hundredth of a voxel."""


def node_grid(grid: Grid, nodes: int = NODES) -> Grid:
    """A coarse grid along the axes of `grid` that covers it and, as ITK drops a field at its edge, its upright box."""
    corners = grid.corners()
    upright = np.array(list(product(*zip(corners.min(0), corners.max(0), strict=True))))
    return grid.covering(upright, max(grid.spacing_for(nodes), grid.spacing.min()))


@dataclass(frozen=True, eq=False)
class Deformation:
    """Displacements at the nodes of a grid, linear in between, as in an ITK displacement field.

    Beyond the grid it goes on with the field's mean Jacobian.
    """

    grid: Grid
    displacement: np.ndarray
    """(*grid.shape, d): moving point minus fixed point, physical (x, y[, z])."""

    @classmethod
    def from_function(cls, to_moving: Callable[[np.ndarray], np.ndarray], nodes: Grid) -> "Deformation":
        """Tabulate a function of (n, d) points at `nodes`."""
        points = nodes.points().reshape(-1, nodes.ndim)
        return cls(nodes, (to_moving(points) - points).reshape(*nodes.shape, nodes.ndim))

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, grid: Grid) -> "Deformation":
        """A homogeneous fixed-to-moving matrix, over an image's `grid`."""
        return cls.from_function(lambda points: transform_points(matrix, points), node_grid(grid, 64))

    @classmethod
    def identity(cls, grid: Grid) -> "Deformation":
        return cls.from_matrix(np.eye(grid.ndim + 1), grid)

    @cached_property
    def _mean_slope(self) -> np.ndarray:
        """(d, d): the displacement's mean change per node along each array axis, one row an axis."""
        ends = [self.displacement.take([0, -1], axis).swapaxes(0, axis) for axis in range(self.grid.ndim)]
        rises = [(end[1] - end[0]).reshape(-1, self.grid.ndim).mean(0) for end in ends]
        return np.array(rises) / np.maximum(np.array(self.grid.shape)[:, None] - 1, 1)

    @cached_property
    def _field(self) -> torch.Tensor:
        return torch.from_numpy(np.require(self.displacement, float, ["C", "W"])).movedim(-1, 0)[None]

    def to_moving(self, points: np.ndarray) -> np.ndarray:
        """Where (..., d) fixed points lie in the moving image."""
        points = np.asarray(points, float)
        index = self.grid.to_index(points.reshape(-1, self.grid.ndim))
        if not len(index):
            return points
        shift = sample(self._field, torch.from_numpy(index.T)[None])[0].numpy().T
        beyond = index - index.clip(0, np.array(self.grid.shape) - 1)
        return points + (shift + beyond @ self._mean_slope).reshape(points.shape)

    def to_fixed(self, points: np.ndarray) -> np.ndarray:
        """Where (..., d) moving points lie in the fixed image, by Newton's method."""
        target = np.asarray(points, float).reshape(-1, self.grid.ndim)
        mean_inverse = np.linalg.pinv(np.eye(self.grid.ndim) + self._mean_slope.T @ np.linalg.inv(self.grid.linear))
        found = self.grid.centre + (target - self.to_moving(self.grid.centre)) @ mean_inverse.T
        tolerance = 1e-4 * self.grid.spacing.min()
        open_ = np.arange(len(target))
        for step in range(40):
            miss = target[open_] - self.to_moving(found[open_])
            far = np.einsum("ni,ni->n", miss, miss) > tolerance**2
            open_, miss = open_[far], miss[far]
            if not len(open_):
                break
            move = miss @ mean_inverse.T
            if step >= 6:  # most points converge on the mean Jacobian alone, which costs a seventh
                local = self.jacobian(found[open_])
                sound = np.linalg.det(local) > 0.02
                move[sound] = np.linalg.solve(local[sound], miss[sound, :, None])[..., 0]
                move *= 1.0 if step < 12 else 0.5
            found[open_] += move
        return found.reshape(np.shape(points))

    def jacobian(self, points: np.ndarray) -> np.ndarray:
        """(..., d, d): the derivative of the moving point's components (rows) by the fixed point's."""
        step = 0.25 * self.grid.spacing.min()
        offsets, centres = step * np.eye(self.grid.ndim), np.asarray(points, float)[..., None, :]
        return (self.to_moving(centres + offsets) - self.to_moving(centres - offsets)).swapaxes(-1, -2) / (2 * step)

    def determinant(self, points: np.ndarray) -> np.ndarray:
        """Moving volume per fixed volume at the points; at or below 0 the map folds."""
        return np.linalg.det(self.jacobian(points))

    def then(self, other: "Deformation") -> "Deformation":
        """This map followed by `other`, on this one's grid or, if that is coarser, on the usual nodes."""
        nodes = (
            self.grid
            if self.grid.size >= NODES
            else self.grid.covering(self.grid.corners(), self.grid.spacing_for(NODES), margin=0)
        )
        return Deformation.from_function(lambda points: other.to_moving(self.to_moving(points)), nodes)

    def extended(self, grid: Grid) -> "Deformation":
        """The same map with further nodes, so that they cover `grid`. ITK ignores a field beyond its nodes."""
        index = self.grid.to_index(node_grid(grid).corners())
        margins = np.ceil(np.c_[-index.min(0), index.max(0) - self.grid.shape + 1]).clip(0).astype(int)
        return Deformation.from_function(self.to_moving, self.grid.padded(margins.tolist()))

    def inverse(self, moving: Grid) -> "Deformation":
        """The map from moving to fixed points, over the `moving` image and wherever fixed points land."""
        landed = self.to_moving(self.grid.resized([min(n, 16) for n in self.grid.shape]).points())
        reach = np.concatenate([landed.reshape(-1, moving.ndim), self.to_moving(self.grid.corners()), moving.corners()])
        box = moving.covering(reach, self.grid.spacing.min())
        spacing = max(self.grid.spacing.min(), box.spacing_for(8 * NODES))
        return Deformation.from_function(self.to_fixed, moving.covering(reach, spacing))
