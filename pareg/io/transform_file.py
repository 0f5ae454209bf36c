"""A pair's saved result: ITK transforms both ways, and the grids of both images."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.io.formats import reading
from pareg.io.itk import field_to_deformation, to_itk

FORMAT_VERSION = 1
TRANSFORM, INVERSE, GRIDS = "transform.h5", "inverse.h5", "grids.json"


@dataclass(frozen=True)
class PairResult:
    """`forward` maps fixed to moving points; `backward` is its inverse."""

    forward: Deformation
    backward: Deformation
    fixed: Grid
    moving: Grid

    def save(self, folder: Path) -> None:
        for name, deformation in ((TRANSFORM, self.forward), (INVERSE, self.backward)):
            field = to_itk(np.ascontiguousarray(deformation.displacement, float), deformation.grid)
            try:
                sitk.WriteTransform(sitk.DisplacementFieldTransform(field), str(folder / name))
            except RuntimeError as error:
                raise OSError(f"could not write {name}") from error
        grids = {"format_version": FORMAT_VERSION, "fixed": self.fixed.as_dict(), "moving": self.moving.as_dict()}
        (folder / GRIDS).write_text(json.dumps(grids, indent=1), "utf-8")

    @classmethod
    def load(cls, folder: Path) -> "PairResult":
        with reading(folder / GRIDS, "pareg"):
            grids = json.loads((folder / GRIDS).read_text("utf-8"))
            if grids["format_version"] > FORMAT_VERSION:
                raise InputError(f"format version {grids['format_version']} comes from a newer pareg; upgrade")
            fixed, moving = Grid(**grids["fixed"]), Grid(**grids["moving"])
        both = []
        for name in (TRANSFORM, INVERSE):
            with reading(folder / name, "transform"):
                (folder / name).stat()
                transform = sitk.DisplacementFieldTransform(sitk.ReadTransform(str(folder / name)))
                both.append(field_to_deformation(transform.GetDisplacementField(), fixed.unit))
        return cls(both[0], both[1], fixed, moving)
