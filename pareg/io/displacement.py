"""Dense displacement fields for ANTs, 3D Slicer and transformix: physical LPS vectors, fixed to moving."""

from pathlib import Path

import numpy as np
import torch

from pareg.core.deformation import Deformation
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.core.resample import for_each_slab
from pareg.core.sampling import identity_index
from pareg.io import itk
from pareg.io.formats import suffix

FIELD_FORMATS = (".nii", ".nii.gz", ".nrrd", ".mha")


def write_field(path: Path, deformation: Deformation, grid: Grid) -> None:
    """At every voxel of `grid`. NIfTI gets five dimensions and the vector intent, as ANTs needs."""
    field = np.empty((*grid.shape, grid.ndim), np.float32)

    def fill(slab: slice, index: torch.Tensor) -> None:
        steps = index[0] - identity_index(tuple(index.shape[2:]))
        steps[0] -= slab.start
        field[slab] = steps.movedim(0, -1).numpy() @ grid.linear.T

    for_each_slab(fill, deformation, grid, grid, torch.device("cpu"))
    image = Image(np.moveaxis(field, -1, 0), grid)
    if suffix(path).startswith(".nii"):
        from pareg.io import nifti

        nifti.save(path, np.expand_dims(image.values.T, tuple(range(grid.ndim, 4))), grid, intent="vector")
    else:
        itk.write(path, image)


def transformix_parameters(field: Path, grid: Grid) -> str:
    """A transform parameter file that reads the displacement image `field` and resamples onto `grid`."""
    entries: dict[str, list] = {
        "Transform": ["DeformationFieldTransform"],
        "DeformationFieldFileName": [str(field)],
        "DeformationFieldInterpolationOrder": [1],
        "NumberOfParameters": [0],
        "InitialTransformParameterFileName": ["NoInitialTransform"],
        "HowToCombineTransforms": ["Compose"],
        **{f"{image}ImageDimension": [grid.ndim] for image in ("Fixed", "Moving")},
        **{f"{image}InternalImagePixelType": ["float"] for image in ("Fixed", "Moving")},
        **elastix_geometry(grid),
        "UseDirectionCosines": ["true"],
        "Resampler": ["DefaultResampler"],
        "ResampleInterpolator": ["FinalLinearInterpolator"],
        "DefaultPixelValue": [0],
        "ResultImageFormat": ["nii"],
        "ResultImagePixelType": ["float"],
    }
    quoted = {
        key: [f'"{value}"' if isinstance(value, str) else repr(value) for value in own] for key, own in entries.items()
    }
    return "".join(f"({key} {' '.join(values)})\n" for key, values in quoted.items())


def elastix_geometry(grid: Grid) -> dict[str, list]:
    """A grid as Elastix parameters, which list the direction matrix column by column."""
    return {
        "Size": list(grid.shape[::-1]),
        "Index": [0] * grid.ndim,
        "Spacing": grid.spacing[::-1].tolist(),
        "Origin": grid.affine[:-1, -1].tolist(),
        "Direction": (grid.linear / grid.spacing)[:, ::-1].T.ravel().tolist(),
    }
