"""Where the voxels of an array lie in physical space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np

from pareg.core.errors import InputError

FLAT = 0.02
"""Points with less than this share of their variance across one plane cannot tell a mirror image from a turn."""


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a homogeneous (d+1, d+1) matrix to (..., d) points."""
    return np.asarray(points, float) @ matrix[:-1, :-1].T + matrix[:-1, -1]


def homogeneous(linear: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
    """The (d+1, d+1) matrix of `x -> linear @ x + offset`."""
    matrix = np.eye(len(linear) + 1)
    matrix[:-1, :-1], matrix[:-1, -1] = linear, offset
    return matrix


def fitted_matrix(
    points: np.ndarray,
    targets: np.ndarray,
    kind: Literal["shift", "rigid", "similarity", "affine"],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """The homogeneous matrix of this kind that takes (n, d) points nearest to their targets, by least squares.

    It mirrors only if the points fill the space and their mirror image fits far better.
    """
    means = [np.average(part, 0, weights) for part in (points, targets)]
    roots = np.sqrt(np.ones(len(points)) if weights is None else weights)[:, None]
    source, target = roots * (points - means[0]), roots * (targets - means[1])
    linear = np.eye(points.shape[1])
    if kind == "affine":
        linear = np.linalg.lstsq(source, target)[0].T
    elif kind != "shift":
        left, sizes, right = np.linalg.svd(target.T @ source)
        signs = np.ones(len(sizes))
        if np.linalg.det(left @ right) < 0 and sizes[-1] < FLAT * sizes[0]:
            signs[-1] = -1
        linear = left * signs @ right * (sizes @ signs / (source**2).sum() if kind == "similarity" else 1)
    return homogeneous(linear, means[1] - linear @ means[0])


@dataclass(frozen=True, eq=False)
class Grid:
    """A 2D or 3D lattice. Indices are in array order; points are (x, y[, z]), LPS, in `unit`."""

    shape: tuple[int, ...]
    affine: np.ndarray
    """(d+1, d+1): from array index to physical point."""
    unit: str = "mm"
    """`mm`, or `voxel` where no spacing is known."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(n) for n in self.shape))
        object.__setattr__(self, "affine", np.array(self.affine, float))
        if self.affine.shape != (self.ndim + 1,) * 2:
            raise InputError(f"a {self.ndim}D grid needs a square affine of size {self.ndim + 1}")
        if not np.isfinite(self.affine).all() or np.linalg.matrix_rank(self.linear) < self.ndim:
            raise InputError("the voxel spacing is zero or not finite; give it with --spacing")

    @classmethod
    def regular(cls, shape: Sequence[int], spacing_mm: Sequence[float] | float | None = None) -> "Grid":
        """The grid of a ([z,] y, x) array at the origin. `spacing_mm` is one number or (x, y[, z])."""
        steps = np.atleast_1d(np.asarray(1.0 if spacing_mm is None else spacing_mm, float))
        if len(steps) not in (1, len(shape)) or not (steps > 0).all():
            raise InputError(f"spacing takes 1 or {len(shape)} positive numbers, not {steps.tolist()}")
        linear = np.diag(np.broadcast_to(steps, len(shape)))[:, ::-1]
        return cls(tuple(shape), homogeneous(linear), "voxel" if spacing_mm is None else "mm")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def linear(self) -> np.ndarray:
        """Column i is the physical step along array axis i."""
        return self.affine[:-1, :-1]

    @property
    def spacing(self) -> np.ndarray:
        """Voxel size along each array axis."""
        return np.linalg.norm(self.linear, axis=0)

    @property
    def extent(self) -> np.ndarray:
        """Length along each array axis, from the first voxel's outer face to the last one's."""
        return self.spacing * self.shape

    @property
    def voxel_volume(self) -> float:
        return float(abs(np.linalg.det(self.linear)))

    @property
    def centre(self) -> np.ndarray:
        return self.to_points((np.array(self.shape) - 1) / 2)

    def to_points(self, index: np.ndarray) -> np.ndarray:
        return transform_points(self.affine, index)

    def to_index(self, points: np.ndarray) -> np.ndarray:
        return transform_points(np.linalg.inv(self.affine), points)

    def points(self) -> np.ndarray:
        """Every voxel centre, (*shape, d)."""
        return self.to_points(np.moveaxis(np.indices(self.shape), 0, -1))

    def corners(self) -> np.ndarray:
        """The 2^d outer corners."""
        return self.to_points(np.array(list(product(*[(-0.5, n - 0.5) for n in self.shape]))))

    def contains(self, points: np.ndarray) -> np.ndarray:
        index = self.to_index(points)
        return ((index >= -0.5) & (index < np.array(self.shape) - 0.5)).all(-1)

    def matches(self, other: "Grid") -> bool:
        """Whether both have the same voxels in the same places, to a hundredth of a voxel."""
        return self.shape == other.shape and np.allclose(
            self.corners(), other.corners(), rtol=0, atol=0.01 * self.spacing.min()
        )

    def resized(self, shape: Sequence[int]) -> "Grid":
        """The same box divided into another number of voxels."""
        step = np.array(self.shape) / np.array(shape)
        return replace(self, shape=tuple(shape), affine=self.affine @ homogeneous(np.diag(step), (step - 1) / 2))

    def padded(self, margins: Sequence[Sequence[int]]) -> "Grid":
        """With this many more voxels before and after each axis."""
        before, after = np.transpose(margins)
        shape = tuple(before + self.shape + after)
        return replace(self, shape=shape, affine=self.affine @ homogeneous(np.eye(self.ndim), -before))

    def coarsened(self, spacing: float) -> "Grid":
        """The same box with voxels of about `spacing`; axes that are already coarser stay as they are."""
        return self.resized(np.clip(np.rint(self.extent / spacing), 1, self.shape).astype(int).tolist())

    def spacing_for(self, voxels: float) -> float:
        """The side of the cubic voxels of which this many fill the box."""
        return float((self.extent.prod() / voxels) ** (1 / self.ndim))

    def covering(self, points: np.ndarray, spacing: float, margin: int = 1) -> "Grid":
        """A grid with the same axes and cubic voxels whose centres enclose `points`, plus `margin` voxels."""
        step = spacing / self.spacing
        index = self.to_index(points)
        low, high = index.min(0) - margin * step, index.max(0) + margin * step
        shape = np.ceil((high - low) / step - 1e-6).astype(int) + 1
        return replace(self, shape=tuple(shape), affine=self.affine @ homogeneous(np.diag(step), low))

    def as_dict(self) -> dict[str, Any]:
        """Plain values, from which `Grid(**values)` makes it again."""
        return {"shape": list(self.shape), "affine": self.affine.tolist(), "unit": self.unit}
