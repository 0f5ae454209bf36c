"""A pair's saved deformation: ITK transforms both ways, and the grids of both images."""

import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.io import itk_files
from pareg.io.formats import reading
from pareg.io.itk import field_to_deformation, to_itk

FORMAT_VERSION = 1
TRANSFORM, INVERSE, GRIDS = "transform.h5", "inverse.h5", "grids.json"


def write_transform(path: Path, deformation: Deformation) -> None:
    field = to_itk(np.ascontiguousarray(deformation.displacement, float), deformation.grid)
    with itk_files.writable(path, 8 * deformation.displacement.size) as name:
        sitk.WriteTransform(sitk.DisplacementFieldTransform(field), name)


def read_transform(path: Path, unit: str) -> Deformation:
    with reading(path, "transform"), itk_files.readable(path) as name:
        path.stat()
        transform = sitk.DisplacementFieldTransform(sitk.ReadTransform(name))
        return field_to_deformation(transform.GetDisplacementField(), unit)


def write_grids(path: Path, fixed: Grid, moving: Grid) -> None:
    grids = {"format_version": FORMAT_VERSION, "fixed": fixed.as_dict(), "moving": moving.as_dict()}
    path.write_text(json.dumps(grids, indent=1), "utf-8")


def read_grids(path: Path) -> tuple[Grid, Grid]:
    """The fixed and the moving image's."""
    with reading(path, "pareg"):
        grids = json.loads(path.read_text("utf-8"))
        if grids["format_version"] > FORMAT_VERSION:
            raise InputError(f"format version {grids['format_version']} comes from a newer pareg; upgrade")
        return Grid(**grids["fixed"]), Grid(**grids["moving"])
