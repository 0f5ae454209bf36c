"""NIfTI and NRRD against ITK, and PATATO against its own rule for coordinates."""

import itertools

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from pareg import Grid, Image, InputError
from pareg.io.formats import format_for, write_image
from pareg.io.layout import Layout, read_image
from pareg.io.stack import Stack

VALUES = np.random.default_rng(0).random((8, 10, 14), np.float32)


def form(angles, zooms=(0.4, 0.5, 0.8), origin=(1, 2, 3)):
    return nibabel.affines.from_matvec(Rotation.from_euler("xyz", angles).as_matrix() * zooms, origin)


def assert_as_itk(path, grid):
    index = (3, 5, 7)[: grid.ndim]
    theirs = sitk.ReadImage(path).TransformIndexToPhysicalPoint(index[::-1])
    np.testing.assert_allclose(grid.to_points(index), theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("shear", [0, 0.2])
def test_nifti_lies_where_itk_has_it_and_stays_there(tmp_path, ndim, shear):
    for qcode, scode, unit in itertools.product((0, 1, 2), (0, 1, 2), ("mm", "micron")):
        if shear and scode and not qcode:
            continue  # ITK refuses it
        image, sform = nibabel.Nifti1Image(VALUES[(0,) * (3 - ndim)].T, None), form([0.4, 0.5, 0.3], (1, 1, -1))
        sform[0, 1] += shear
        image.set_qform(form([0.1, -0.3, 1], origin=(-5, 0, 9)), qcode)
        image.set_sform(sform, scode)
        image.header.set_zooms((0.4, 0.5, 0.8)[:ndim])
        image.header.set_xyzt_units(unit)
        nibabel.save(nibabel.Nifti1Image(image.dataobj, None, image.header), tmp_path / "a.nii")
        read = read_image(tmp_path / "a.nii")
        assert_as_itk(tmp_path / "a.nii", read.grid)
        assert bool(read.notes) == bool(scode)
        write_image(tmp_path / "b.nii", read)
        assert_as_itk(tmp_path / "b.nii", read.grid)


def test_a_coronal_slice_keeps_its_spacing(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VALUES[0].T, form([np.pi / 2, 0, 0])), tmp_path / "a.nii")
    np.testing.assert_allclose(read_image(tmp_path / "a.nii").grid.spacing, [0.5, 0.4])


def test_a_sheared_volume_is_refused_as_nifti_and_right_as_nrrd(tmp_path):
    affine = Grid.regular(VALUES.shape, 0.5).affine
    affine[1, 0] = 0.2
    image = Image(VALUES, Grid(VALUES.shape, affine))
    with pytest.raises(InputError, match=r"use \.nrrd"):
        write_image(tmp_path / "a.nii", image)
    write_image(path := tmp_path / f"a.{format_for('nii', image.grid)}", image)
    assert_as_itk(path, image.grid)


@pytest.mark.parametrize(
    ("lines", "point"),
    [
        ('spacings: 10 20 0.5\nunits: "um" "microns" "cm"', [0.01, 0.02, 5]),
        (
            "space: RAS\nspace directions: (10,0,0) (0,20,0) (0,0,50)\nspace origin: (5,0,0)\n"
            'space units: "um" "um" "um"',
            [-0.015, -0.02, 0.05],
        ),
        ('space: LPS\nspacedirections: (1,0,0) (0,2,0) (0,0,3)\nspaceunits: "cm" "cm" "cm"', [10, 20, 30]),
        ("spacings: 1 2 3", [1, 2, 3]),
        ('spacings: 2 2 2\nunits: "pixel" "pixel" "pixel"', None),
        ("content: no spacing", None),
    ],
)
def test_nrrd_units(tmp_path, lines, point):
    header = f"NRRD0004\ntype: float\ndimension: 3\nsizes: 14 10 8\nendian: little\nencoding: raw\n{lines}\n\n"
    (tmp_path / "a.nrrd").write_bytes(header.encode() + VALUES.tobytes())
    grid = read_image(tmp_path / "a.nrrd").grid
    assert grid.unit == ("mm" if point else "voxel")
    np.testing.assert_allclose(grid.to_points([1, 1, 1]), point or [1, 1, 1])


def test_a_slicer_sequence_is_a_movie_of_volumes(tmp_path):
    header = "NRRD0005\ntype: float\ndimension: 4\nsizes: 2 7 10 8\nendian: little\nencoding: raw\nspace: LPS\n"
    header += "space directions: none (1,0,0) (0,1,0) (0,0,1)\nkinds: list domain domain domain\n"
    (tmp_path / "a.nrrd").write_bytes(f"{header}axis 0 index values:=0 1\n\n".encode() + VALUES.tobytes())
    np.testing.assert_array_equal(Stack(tmp_path / "a.nrrd").read(0, 2), np.moveaxis(VALUES.reshape(8, 10, 7, 2), 3, 0))


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha", "a.tif", "a.h5"])
def test_an_image_without_a_spacing_gains_none_by_being_saved(tmp_path, name):
    write_image(tmp_path / name, read_image(VALUES))
    assert read_image(tmp_path / name).grid.unit == "voxel"


def patato(path, values, counts, fields, **datasets):
    with h5py.File(path, "w") as file:
        file.update({"raw_data": np.zeros((len(values), 2, 16, 99)), **datasets})
        stated = file.create_dataset("recons/Reference Backprojection/0", data=values).attrs
        for axis, count, field in zip("XYZ", counts, fields, strict=True):
            stated.update({f"RECONSTRUCTION_N{axis}": count, f"RECONSTRUCTION_FIELD_OF_VIEW_{axis}": field})
    return path


PLANES = np.random.default_rng(1).random((9, 2, 10, 14), np.float32)


@pytest.mark.parametrize(
    ("values", "counts", "fields", "first"),
    [
        (PLANES[:, :, None], (14, 10, 1), (0.013, 0.018, 0), [-6.5, -9]),
        (PLANES[:, :, :, None], (14, 1, 10), (0.013, 0.025, 0.018), [-6.5, -9]),
        (PLANES.swapaxes(2, 3)[..., None], (14, 10, 1), (0.013, 0.018, 0), [-6.5, -9]),
        (PLANES[:, :, :, None], (14, 1, 10), ((0, 0.013), (0, 0), (0.002, 0.02)), [0, 2]),
        (PLANES[:, :, None], (42, 30, 1), (0.013, 0.018, np.nan), [-6.5, -9]),
    ],
    ids=["XY", "XZ", "iThera", "off centre", "reduced"],
)
def test_patato_planes(tmp_path, values, counts, fields, first):
    ticks = 2e6 * np.arange(18).reshape(9, 2)
    stack = Stack(path := patato(tmp_path / "a.hdf5", values, counts, fields, timestamp=ticks))
    np.testing.assert_array_equal(stack.read(0, 9), PLANES)
    assert stack.interval_s == pytest.approx(0.4)
    for grid in (stack.grid, read_image(path).grid):
        np.testing.assert_allclose(grid.to_points([[0, 0], [1, 1]]), np.add(first, [[0, 0], [1, 2]]), atol=1e-9)


def test_patato_volumes_and_placeholders(tmp_path):
    path = patato(tmp_path / "a.hdf5", VALUES.T[None, None], (14, 10, 8), (0.013, 0.018, 0.021))
    np.testing.assert_array_equal(read_image(path).values, VALUES)
    np.testing.assert_allclose(read_image(path).grid.spacing, [3, 2, 1])
    assert read_image(patato(path, VALUES[None, None], (14, 10, 8), (1, 1, 1))).grid.unit == "voxel"
    places = {"Z-POS": np.arange(18.0).reshape(9, 2) // 2}
    frames_as_slices = read_image(
        patato(path, PLANES[:, :, None], (14, 10, 1), (0.013, 0.018, 0), **places), Layout("ZCTYX")
    )
    assert frames_as_slices.grid.unit == "voxel" and "positions from 0 to 8" in frames_as_slices.notes[0]
