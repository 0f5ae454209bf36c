"""Fitting a coordinate network to a pair of scans on small patches, coarse to fine (De Santi 2024, Section 3.1)."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from pareg.core.deformation import NODES, Deformation, node_grid
from pareg.core.grid import homogeneous, transform_points
from pareg.core.image import Volume
from pareg.core.runtime import in_threads, progress
from pareg.core.sampling import identity_index, inside, sample, to_tensor
from pareg.pipelines.pairs.points import THIN, enlargements
from pareg.pipelines.pairs.scan import Scan

DIFFERENCE = 2e-3
"""The step of the finite differences that give any network's Jacobian, in normalised coordinates."""

CHANGED = 0.2
"""The logarithm of a ratio of radii that is surely a change in width."""
SPARSE = 4
"""So few of a patch's samples tell how much of it lies inside a scan. It shares no factor with a patch's side."""


@dataclass(frozen=True)
class Level:
    """One stage of a coarse-to-fine schedule."""

    features: Callable[[Scan], Volume]
    """What is compared."""
    steps: int
    patches: int
    pitch: float
    """The distance between a patch's samples, in working voxels, or in normalised units if the fit is `stretched`."""
    penalty: float
    """The weight of the Jacobian penalty."""
    side: int = 5
    """Samples along a patch's edge."""


class Optimizer(Protocol):
    """How a fit turns one look at the patches into new weights."""

    def begin(self, fit: "PatchFit") -> None:
        """A level starts."""

    def update(self, fit: "PatchFit") -> Tensor:
        """Improve the network once; return the loss before the change."""


class PatchFit:
    """One registration in progress, made of parts. Call `step` `total_steps` times, or `run`.

    The network sees coordinates along the fixed grid's axes, 0 at its centre and 1 at the end of its longest
    axis, or of every axis if `stretched`. A fixed point x maps to `pose(x + network(x))`. The network and
    the optimizer are copied, so the same parts can serve another pair.
    """

    def __init__(
        self,
        fixed: Scan,
        moving: Scan,
        *,
        network: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor],
        optimizer: Optimizer,
        schedule: Iterable[Level],
        centres: np.ndarray,
        pose: np.ndarray,
        stretched: bool = False,
        nodes: int = NODES,
        seed: int = 0,
    ) -> None:
        self.fixed, self.moving, self.device = fixed, moving, fixed.device
        self.network, self.loss, self.optimizer = deepcopy(network).to(self.device), loss, deepcopy(optimizer)
        self.schedule, self.pose, self.nodes = list(schedule), pose, nodes
        grid = fixed.image.grid
        self.ndim = grid.ndim
        reach = grid.extent / 2 if stretched else grid.extent.max() / 2
        self.to_physical = homogeneous(grid.linear / grid.spacing * reach, grid.centre)
        self.half_sides = self._tensor(grid.extent / 2 / reach)
        self.pitch_unit = 1.0 if stretched else float(fixed.step / reach)
        self.centres = self._tensor(transform_points(np.linalg.inv(self.to_physical), centres))
        self.random = torch.Generator(self.device).manual_seed(seed)
        self.ends = np.cumsum([level.steps for level in self.schedule])
        self.total_steps = int(self.ends[-1]) if len(centres) else 0
        self.done, self.level_index = 0, -1
        self.probes = self._tensor(DIFFERENCE * np.r_[np.zeros((1, self.ndim)), np.eye(self.ndim)])

    def _tensor(self, values: np.ndarray) -> Tensor:
        return to_tensor(values.astype(np.float32), self.device)

    @property
    def level(self) -> Level:
        return self.schedule[self.level_index]

    def _begin(self, index: int) -> None:
        self.level_index = index
        self.volumes = [self.level.features(scan) for scan in (self.fixed, self.moving)]
        self.to_index = [
            self._tensor(np.linalg.inv(volume.grid.affine) @ pose @ self.to_physical)[:-1]
            for volume, pose in zip(self.volumes, (np.eye(self.ndim + 1), self.pose), strict=True)
        ]
        self.optimizer.begin(self)

    def lattice(self, side: int) -> Tensor:
        """(d, side^d): a patch's samples about its centre."""
        steps = identity_index((side,) * self.ndim, self.device).flatten(1) - (side - 1) / 2
        return steps * self.level.pitch * self.pitch_unit

    def enlargements(self, count: int) -> Tensor:
        """(count, 1, 1): the factors by which the level's first patches grow, to hold both walls of their vessel."""
        points = transform_points(self.to_physical, self.centres[:count].cpu().numpy())
        half_side = (
            self.level.pitch * self.pitch_unit * (self.level.side - 1) / 2 * np.linalg.norm(self.to_physical[:-1, 0])
        )
        sizes = enlargements(self.fixed.vessel_at(points)[1], half_side)
        sizes[::2] = 1  # these see the texture inside, which alone tells of motion along a straight vessel
        return self._tensor(sizes)[:, None, None]

    def changed_vessels(self) -> tuple[Tensor, Tensor]:
        """The normalised points of vessels that have another width in the moving scan, and their radii in voxels."""
        points, radii = self.fixed.centrelines
        wide = radii > THIN * self.fixed.step
        if wide.any():
            wide[wide] = np.abs(self.fixed.widenings(self.moving, self.to_moving(points[wide]), wide)) > CHANGED
        normalised = transform_points(np.linalg.inv(self.to_physical), points[wide])
        return self._tensor(normalised), self._tensor(radii[wide] / self.fixed.step)

    def moving_allows(self, centres: Tensor) -> Tensor:
        """Which (n, d) normalised points, already displaced, lie in the moving scan's field of view and mask."""
        points = transform_points(self.pose @ self.to_physical, centres.cpu().numpy())
        return to_tensor(self.moving.allows(points), self.device)

    def move(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """(..., d) normalised points after the network's displacement, and the (..., d, d) Jacobians there."""
        shifts = self.network(points[..., None, :] + self.probes)
        slopes = (shifts[..., 1:, :] - shifts[..., :1, :] + self.probes[1:]) / DIFFERENCE
        return points + shifts[..., 0, :], slopes.mT

    def look(self, scan: int, centres: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """(n, samples) values of the fixed (0) or moving (1) scan, and the share of each patch inside it.

        `centres` are (n, d) and `offsets` ([n,] d, samples), both normalised.
        """
        matrix, values = self.to_index[scan], self.volumes[scan].values
        index = matrix[:, :-1] @ offsets + torch.addmm(matrix[:, -1], centres, matrix[:, :-1].T)[..., None]
        index = index.transpose(0, 1)[None]
        return sample(values[None, None], index)[0, 0], inside(index.detach()[..., ::SPARSE], values.shape)[0, 0].mean(
            -1
        )

    def step(self) -> Tensor:
        """One update, at whichever level is due. Returns the loss."""
        due = int(np.searchsorted(self.ends, self.done, side="right"))
        if due != self.level_index:
            self._begin(due)
        self.done += 1
        return self.optimizer.update(self)

    def run(self) -> list[float]:
        """All remaining steps. Returns their losses."""
        losses = [self.step() for _ in progress("fitting", range(self.done, self.total_steps))]
        return torch.stack(losses).tolist() if losses else []

    def to_moving(self, points: np.ndarray) -> np.ndarray:
        """Where (n, d) fixed physical points lie in the moving scan, so far."""
        normalised = transform_points(np.linalg.inv(self.to_physical), points)
        parts = self._tensor(normalised).split(1 << 17 if self.device.type == "cuda" else 1 << 11)
        shifts = torch.cat(in_threads(torch.no_grad()(self.network), parts)).cpu().numpy()
        return transform_points(self.pose @ self.to_physical, normalised + shifts)

    def deformation(self) -> Deformation:
        return Deformation.from_function(self.to_moving, node_grid(self.fixed.image.grid, self.nodes))
