"""Deformations as the fields that MONAI's `Warp` takes: (d, *fixed shape) in voxels, channel i along array axis i.

MONAI's spatial transforms move a field's voxels and update its affine, but leave its vectors as they are. So a field's
metadata keeps the grids that its vectors refer to. With `T` the affine of the grid that it was made on and `S` that of
the grid that it points into, the vector `v` found at the point `p` means the moving point `S (T⁻¹ p + v)`.
"""

from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from monai.utils import TraceKeys

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import Grid, transform_points
from pareg.core.resample import source_indices
from pareg.core.sampling import identity_index
from pareg.transforms.base import DictionaryTransform, as_meta, grid_of, like
from pareg.transforms.moves import Move
from pareg.transforms.provenance import transposes

MADE_ON, MADE_SHAPE, POINTS_INTO, STAGES = "field_affine", "field_shape", "field_source_affine", "field_stages"
"""A field's metadata: `T`, the shape that goes with it, `S`, and the estimates that it holds. All can be collated."""
KEEPING_AXES = ("Crop", "Pad", "ToTensor")
"""MONAI's recorded transforms with these in their names neither turn nor resize voxels."""


def as_warp_field(field: Any, moving: Any = None) -> MetaTensor:
    """Declare that the vectors of a field, from a file or a network, are in its present voxels or those of `moving`."""
    field = as_meta(field)
    target = grid_of(field)
    if len(field) != target.ndim:
        raise InputError(f"a {target.ndim}D field has {target.ndim} channels, not {len(field)}")
    result = like(field.as_tensor(), field)
    result.applied_operations = []
    result.meta |= {
        MADE_ON: torch.tensor(target.affine),
        MADE_SHAPE: torch.tensor(target.shape),
        POINTS_INTO: torch.tensor((target if moving is None else grid_of(moving)).affine),
        STAGES: "",
    }
    return result


def move_as_field(move: Move, fixed: Any, moving: Any = None) -> MetaTensor:
    target = grid_of(fixed)
    index = source_indices(move.deformation, target if moving is None else grid_of(moving), target)
    field = as_warp_field(like(index.sub_(identity_index(target.shape)), as_meta(fixed)), moving)
    field.meta[STAGES] = " ".join(move.stages)
    return field


def to_warp_field(deformation: Deformation, fixed: Any, moving: Any = None) -> MetaTensor:
    """The field on the voxels of `fixed`. It points into the voxels of `moving`, by default the same ones."""
    return move_as_field(Move.of(deformation), fixed, moving)


def _declared(field: MetaTensor, moving: Any) -> MetaTensor:
    """A field whose vectors have a known meaning."""
    if MADE_ON not in field.meta:
        steps = [step[TraceKeys.CLASS_NAME] for step in field.applied_operations]
        if unclear := [name for name in steps if not any(part in name for part in KEEPING_AXES)]:
            raise InputError(
                f"the field's metadata lists {unclear[-1]}, and nothing says if its vectors are older than that; "
                "pass it through pareg.transforms.as_warp_field while they follow its array axes"
            )
        return as_warp_field(field, moving)
    resized = not field.applied_operations and list(field.shape[1:]) != field.meta[MADE_SHAPE].tolist()
    if transposes(field) or (resized and np.allclose(grid_of(field).affine, field.meta[MADE_ON].numpy())):
        raise InputError(
            "the field was transposed or sliced, and its affine does not say how; "
            "use Orientationd or one of MONAI's crops, which do"
        )
    return field


def _continued(deformation: Deformation, known: Grid) -> Deformation:
    """With the displacements at the edge of `known` in place of the padding beyond it."""
    if known.contains(deformation.grid.corners()).all():
        return deformation
    points, displacement = deformation.grid.points(), deformation.displacement.copy()
    padding = ~known.contains(points)
    edge = known.to_points(known.to_index(points[padding]).clip(0, np.array(known.shape) - 1))
    displacement[padding] = deformation.to_moving(edge) - edge
    return Deformation(deformation.grid, displacement)


def from_warp_field(field: Any, moving: Any = None) -> Deformation:
    """The deformation of a field that carries the fixed image's affine.

    `moving` is the image that it points into, for a field that does not say so itself.
    """
    field = _declared(as_meta(field), moving)
    grid, source = grid_of(field), field.meta[POINTS_INTO].numpy()
    made_on = Grid(field.meta[MADE_SHAPE].tolist(), field.meta[MADE_ON].numpy())
    displacement = np.moveaxis(field.detach().cpu().numpy(), 0, -1) @ source[:-1, :-1].T
    if not np.array_equal(source, made_on.affine):
        points = grid.points()
        displacement += transform_points(source, made_on.to_index(points)) - points
    deformation = Deformation(grid, displacement)
    return deformation if grid.matches(made_on) else _continued(deformation, made_on)


def field_as_move(field: Any) -> Move:
    deformation, stages = from_warp_field(field), as_meta(field).meta.get(STAGES, "").split()
    return Move(deformation, tuple(stages)) if stages else Move.of(deformation)


class ReorientField(Transform):
    """Express a field's vectors in its present voxels, as `Warp` needs once it was turned, flipped or resampled."""

    def __call__(self, field: Any) -> MetaTensor:
        return move_as_field(field_as_move(field), field)


class ReorientFieldd(DictionaryTransform):
    array_class = ReorientField
