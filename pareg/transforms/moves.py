"""The deformations that an image has been through, so that each is applied to it exactly once."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.utils import TraceKeys

from pareg.core.deformation import NODES, Deformation, node_grid
from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.transforms.base import as_meta, placed, placement_of

RECORDED_NODES = 8 * NODES
"""As many as an inverse is tabulated at. A whole scan's dense field would weigh on every copy of an image."""


def _thinned(deformation: Deformation) -> Deformation:
    if deformation.grid.size <= RECORDED_NODES:
        return deformation
    return Deformation.from_function(deformation.to_moving, node_grid(deformation.grid, RECORDED_NODES))


@dataclass(frozen=True)
class Move:
    """A deformation, and the names of the estimates that it is made of."""

    deformation: Deformation
    stages: tuple[str, ...]

    @classmethod
    def of(cls, deformation: Deformation) -> "Move":
        """One estimate, named by its content."""
        content = hashlib.sha256(np.ascontiguousarray(deformation.displacement).data)
        return cls(deformation, (content.hexdigest()[:16],))

    @classmethod
    def chained(cls, moves: Sequence["Move"]) -> "Move":
        """What these moves do to an image one after the other. Points go the other way, through the last one first."""
        deformation = reduce(Deformation.then, [move.deformation for move in reversed(moves)])
        return cls(deformation, tuple(stage for move in moves for stage in move.stages))

    def as_record(self) -> dict[str, Any]:
        kept = _thinned(self.deformation)
        nodes, displacement = torch.tensor(kept.grid.affine), torch.tensor(kept.displacement, dtype=torch.float32)
        return {"stages": list(self.stages), "nodes": nodes, "displacement": displacement}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Move":
        displacement = record["displacement"].double().numpy()
        grid = Grid(displacement.shape[:-1], record["nodes"].numpy())
        return cls(Deformation(grid, displacement), tuple(record["stages"]))


def _records(image: MetaTensor) -> list[Mapping[str, Any]]:
    records = [step.get(TraceKeys.EXTRA_INFO, {}) for step in image.applied_operations]
    return [record for record in records if "move" in record]


def moves_of(image: MetaTensor) -> list[Move]:
    """The moves that brought an image to where it is, in their order."""
    return [Move.from_record(record["move"]) for record in _records(image)]


def beside(companion: Any, image: MetaTensor) -> MetaTensor:
    """A MetaTensor as it is; a plain array on the voxels that `image` had before its moves."""
    if isinstance(companion, MetaTensor):
        return as_meta(companion)
    start = records[0]["source"] if (records := _records(image)) else placement_of(image)
    if list(companion.shape[1:]) != list(start["shape"]):
        raise InputError(
            f"a plain array of {tuple(companion.shape)} has no place beside an image of {tuple(start['shape'])}; "
            "give it as a MetaTensor with its affine"
        )
    return placed(companion, start)


def remainder(route: Sequence[Move], image: MetaTensor, target: Grid) -> Move:
    """The part of a `route` to `target` that `image` has not yet gone."""
    made = moves_of(image)
    passed = {stage for move in made for stage in move.stages}
    ahead = [move for move in route if not passed.issuperset(move.stages)]
    if not ahead:
        return Move(Deformation.identity(target), ())
    whole = Move.chained(ahead)
    begun = [move for move in made if move.stages and set(whole.stages).issuperset(move.stages)]
    if not begun:
        return whole
    first, both = Move.chained(begun).deformation, whole.deformation
    nodes = node_grid(target, min(max(both.grid.size, NODES), RECORDED_NODES))
    rest = Deformation.from_function(lambda points: first.to_fixed(both.to_moving(points)), nodes)
    return Move(rest, tuple(stage for stage in whole.stages if stage not in passed))
