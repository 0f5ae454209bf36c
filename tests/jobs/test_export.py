import itk
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import pareg
from pareg.core.deformation import Deformation, node_grid
from pareg.core.resample import resample
from pareg.io.formats import write_image
from pareg.jobs.registration import Registration


@pytest.fixture
def case(oriented_grid, registered, tmp_path):
    """A saved result on an oriented grid, and the image that it should give."""
    grid = oriented_grid
    moving = pareg.Image(np.sin(grid.points() / 2).sum(-1).astype(np.float32), grid)
    forward = Deformation.from_function(lambda p: p + np.sin(p[:, ::-1] / 6), node_grid(grid, 2000))
    Registration(registered[1].result.model_copy(update={"outputs": []}, deep=True), forward, (grid, grid)).save(
        tmp_path
    )
    write_image(tmp_path / "moving.mha", moving)
    return resample(moving, forward, grid).values[3:-3, 3:-3, 3:-3]


@pytest.mark.parametrize("name", ["field.nii.gz", "field.nrrd"])
def test_itk_resamples_alike_with_the_field(case, tmp_path, name):
    pareg.export(tmp_path, tmp_path / name)
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / name, sitk.sitkVectorFloat64))
    theirs = sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(tmp_path / "moving.mha"), transform))
    np.testing.assert_allclose(theirs[3:-3, 3:-3, 3:-3], case, atol=1e-3)
    if name.endswith(".gz"):
        header = nibabel.load(tmp_path / name).header
        assert (header["intent_code"], header.get_data_shape()) == (1007, (31, 26, 20, 1, 3))


def test_transformix_resamples_alike(case, tmp_path):
    pareg.export(tmp_path, tmp_path / "transform.txt")
    parameters = itk.ParameterObject.New()
    parameters.ReadParameterFile(str(tmp_path / "transform.txt"))
    theirs = itk.transformix_filter(itk.imread(tmp_path / "moving.mha"), parameters, output_directory=str(tmp_path))
    np.testing.assert_allclose(np.asarray(theirs)[3:-3, 3:-3, 3:-3], case, atol=1e-3)
