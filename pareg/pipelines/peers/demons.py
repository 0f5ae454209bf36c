"""SimpleITK's diffeomorphic demons and its rigid registration, in 2D or 3D."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from pareg.core.deformation import Deformation
from pareg.core.grid import homogeneous
from pareg.core.image import Volume
from pareg.core.resample import resample_volume
from pareg.io.itk import field_to_deformation, to_itk
from pareg.pipelines.peers.threads import itk_threads


def _image(volume: Volume) -> sitk.Image:
    return to_itk(volume.values.cpu().numpy(), volume.grid)


@itk_threads(sitk.ProcessObject)
def rigid_pose(fixed: Volume, moving: Volume, step: float) -> np.ndarray:
    """From the centres of mass, by gradient descent on the correlation; `step` is a working voxel's size."""
    ndim = fixed.grid.ndim
    euler = sitk.Euler3DTransform if ndim == 3 else sitk.Euler2DTransform
    pose = None
    for shrink in (8, 4, 2):
        spacing = min(shrink * step, fixed.grid.extent.min() / 8)
        images = [_image(volume.coarsened(spacing, spacing)) for volume in (fixed, moving)]
        pose = pose or euler(sitk.CenteredTransformInitializer(*images, euler()))
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsCorrelation()
        method.SetOptimizerAsRegularStepGradientDescent(spacing, spacing / 100, 200 if shrink > 2 else 30, 0.6, 1e-12)
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetInitialTransform(pose)
        method.Execute(*images)
    assert pose is not None
    return homogeneous(np.reshape(pose.GetMatrix(), (ndim, ndim)), np.array(pose.TransformPoint([0.0] * ndim)))


@itk_threads(sitk.ProcessObject)
def register(
    levels: Sequence[tuple[Volume, Volume]], iterations: Sequence[int], smoothing: float, start: Deformation
) -> Deformation:
    """Demons on (fixed, moving) pairs from coarse to fine, after `start`. `smoothing` is in each level's voxels."""
    field = None
    for (fixed, moving), count in zip(levels, iterations, strict=True):
        target, source = _image(fixed), _image(resample_volume(moving, start, fixed.grid))
        demons = sitk.DiffeomorphicDemonsRegistrationFilter()
        demons.SetNumberOfIterations(count)
        demons.SetStandardDeviations(smoothing)
        demons.SetMaximumRMSError(0)  # or it stops after one step where voxels are small
        demons.SetIntensityDifferenceThreshold(0.02 * float(fixed.values.std()))
        if field is None:
            field = demons.Execute(target, source)
        else:
            field = demons.Execute(target, source, sitk.Resample(field, target, useNearestNeighborExtrapolator=True))
    return field_to_deformation(field, fixed.grid.unit)
