"""Deformations as the fields that MONAI's `Warp` takes: (d, *fixed shape) in voxels, channel i along array axis i."""

from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from pareg.core.deformation import Deformation
from pareg.core.resample import lookups
from pareg.core.sampling import identity_index
from pareg.transforms.base import as_meta, grid_of, like


def to_warp_field(deformation: Deformation, fixed: Any, moving: Any = None) -> MetaTensor:
    """The field on the voxels of `fixed`. It points into the voxels of `moving`, by default the same ones."""
    target, cpu = grid_of(fixed), torch.device("cpu")
    source = target if moving is None else grid_of(moving)
    index = torch.cat([slab[0] for _, slab in lookups(deformation, source, target, cpu)], 1)
    return like(index.sub_(identity_index(target.shape)), as_meta(fixed))


def from_warp_field(field: Any, moving: Any = None) -> Deformation:
    """The deformation of a field that carries the fixed image's affine."""
    target = grid_of(field)
    source = target if moving is None else grid_of(moving)
    index = np.moveaxis(as_meta(field).detach().cpu().numpy() + np.indices(target.shape), 0, -1)
    return Deformation(target, source.to_points(index) - target.points())
