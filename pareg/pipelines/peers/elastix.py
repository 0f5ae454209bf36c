"""Elastix, in 2D or 3D."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import itk
import numpy as np

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Volume
from pareg.io.displacement import elastix_geometry
from pareg.io.formats import reading
from pareg.pipelines.peers.threads import itk_threads

ParameterMap = dict[str, Sequence[Any]]


def load() -> None:
    """ITK wraps its classes on first use, which takes over ten seconds."""
    itk.ElastixRegistrationMethod, itk.TransformixFilter  # noqa: B018


def _image(values: np.ndarray, grid: Grid) -> Any:
    image = itk.image_from_array(values)
    image.SetSpacing(grid.spacing[::-1].tolist())
    image.SetOrigin(grid.affine[:-1, -1].tolist())
    image.SetDirection(np.ascontiguousarray((grid.linear / grid.spacing)[:, ::-1]))
    return image


@dataclass(frozen=True)
class Stages:
    """Makes the parameters of stages on normalised correlation. `iterations` are at each level."""

    knot_spacing: float
    iterations: int
    samples: int
    bending: float
    ndim: int
    seed: int = 0

    def _shared(self, transform: str, levels: int) -> ParameterMap:
        return dict(itk.ParameterObject.GetDefaultParameterMap(transform)) | {
            "Metric": ["AdvancedNormalizedCorrelation"],
            "NumberOfResolutions": [levels],
            "MaximumNumberOfIterations": [self.iterations],
            "NumberOfSpatialSamples": [self.samples],
            "ImageSampler": ["RandomSparseMask"],
            "RandomSeed": [self.seed + 1],
            "ErodeMask": ["false"],
            "RequiredRatioOfValidSamples": [0.05],
        }

    def rigid(self, centred: bool) -> ParameterMap:
        """Four levels. If `centred`, it starts from the centres of mass."""
        return self._shared("rigid", 4) | {
            "AutomaticTransformInitialization": [str(centred).lower()],
            "AutomaticTransformInitializationMethod": ["CenterOfGravity"],
        }

    def spline(self, coarseness: Sequence[int] = (6, 4, 2, 1)) -> ParameterMap:
        """With bending energy, and a level for each of these multiples of the knot spacing."""
        return self._shared("bspline", len(coarseness)) | {
            "Metric": ["AdvancedNormalizedCorrelation", "TransformBendingEnergyPenalty"],
            "Metric1Weight": [self.bending],
            "FinalGridSpacingInPhysicalUnits": [self.knot_spacing] * self.ndim,
            "GridSpacingSchedule": coarseness,
        }


def read_parameters(files: Sequence[Path]) -> list[ParameterMap]:
    parameters = itk.ParameterObject.New()
    for file in files:
        with reading(file, "Elastix parameter"):
            file.stat()
            parameters.AddParameterFile(str(file))
    return [dict(parameters.GetParameterMap(number)) for number in range(len(files))]


def _parameter_object(maps: Sequence[ParameterMap]) -> Any:
    parameters = itk.ParameterObject.New()
    for stage in maps:
        parameters.AddParameterMap({key: [str(value) for value in values] for key, values in stage.items()})
    return parameters


def register(fixed: Volume, moving: Volume, mask: Volume, maps: Sequence[ParameterMap], nodes: Grid) -> Deformation:
    """Run the stages in `maps`, sampling in the fixed `mask`, and tabulate the result at `nodes`."""
    if not mask.values.any():
        return Deformation.identity(fixed.grid)
    images = [_image(volume.values.cpu().numpy(), volume.grid) for volume in (fixed, moving)]
    with itk_threads(itk.MultiThreaderBase), tempfile.TemporaryDirectory() as folder:  # both programs drop files
        elastix = itk.ElastixRegistrationMethod.New(*images)
        elastix.SetParameterObject(_parameter_object([{**stage, "WriteResultImage": ["false"]} for stage in maps]))
        elastix.SetFixedMask(_image(mask.values.cpu().numpy().astype(np.uint8), mask.grid))
        elastix.SetOutputDirectory(folder)
        elastix.SetLogToFile(True)
        try:
            elastix.UpdateLargestPossibleRegion()
        except RuntimeError as error:  # only the log names the cause
            log = Path(folder, "elastix.log").read_text("utf-8", "replace").splitlines()
            causes = [line.strip() for line in log if "Description:" in line or line.startswith("ERROR")]
            raise InputError(f"Elastix stopped: {(causes or str(error).splitlines())[0]}") from None
        found = elastix.GetTransformParameterObject()
        where = elastix_geometry(nodes)
        stages = [dict(found.GetParameterMap(number)) | where for number in range(found.GetNumberOfParameterMaps())]
        field = itk.transformix_deformation_field(images[1], _parameter_object(stages), output_directory=folder)
    return Deformation(nodes, itk.array_from_image(field).astype(float))
