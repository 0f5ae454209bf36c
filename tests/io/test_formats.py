import gzip
import pickle

import h5py
import nibabel
import numpy as np
import PIL.Image
import pytest
import scipy.io
import SimpleITK as sitk
import tifffile
import torch
from monai.transforms import LoadImage

from pareg import Grid, Image, InputError
from pareg.io.formats import write_image
from pareg.io.layout import Arranged, Layout, read_image
from pareg.io.stack import Stack
from pareg.io.stack_writer import stack_writer

ARRAY = np.random.default_rng(0).integers(0, 60_000, (10, 20, 30)).astype(np.uint16)


def matlab_73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            file[name] = values.T
            file[name].attrs["MATLAB_class"] = np.bytes_(values.dtype.name)


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def frames(folder, suffix):
    folder.mkdir()
    (folder / f"._hidden{suffix}").write_bytes(b"x")
    for number, frame in enumerate(ARRAY, 1):
        PIL.Image.fromarray(frame).save(folder / f"frame{number}{suffix}")


def dicom(folder, positions=range(10)):
    folder.mkdir()
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for number, position in enumerate(positions):
        image = sitk.GetImageFromArray(ARRAY[number])
        image.SetSpacing([0.5, 0.6])
        tags = {
            "0008|0060": "MR",
            "0020|000e": "1.2.826.0.1.1",
            "0020|0037": r"1\0\0\0\1\0",
            "0020|0032": rf"3\4\{2 * position}",
        }
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer.SetFileName(str(folder / f"{7 * number % 10}.dcm"))
        writer.Execute(image)


def appended(path):
    for frame in ARRAY:
        tifffile.imwrite(path, frame, append=True)


WRITERS = {
    "a.npy": lambda path: np.save(path, ARRAY),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(ARRAY.astype(">u2"))),
    "a.nii": lambda path: sitk.WriteImage(sitk.GetImageFromArray(ARRAY), path),
    "a.nii.gz": lambda path: nibabel.save(nibabel.Nifti1Image(ARRAY.T, np.eye(4)), path),
    "a.nrrd": lambda path: sitk.WriteImage(sitk.GetImageFromArray(ARRAY), path, True),
    "a.mhd": lambda path: sitk.WriteImage(sitk.GetImageFromArray(ARRAY), path),
    "plain.TIF": lambda path: tifffile.imwrite(path, ARRAY, byteorder=">"),
    "lzw.tif": lambda path: tifffile.imwrite(path, ARRAY, compression="lzw", bigtiff=True),
    "a.ome.tif": lambda path: tifffile.imwrite(path, ARRAY, metadata={"axes": "ZYX"}),
    "one-entry.tif": lambda path: tifffile.imwrite(path, ARRAY, imagej=True, truncate=True, metadata={"axes": "ZYX"}),
    "appended.tif": appended,
    "v5.mat": lambda path: scipy.io.savemat(path, {"pa": ARRAY, "rate": 3.0, "x": np.arange(30), "note": "text"}),
    "v73.mat": lambda path: matlab_73(path, pa=ARRAY, x=np.arange(30.0)[None]),
    "a.h5": lambda path: hdf5(path, **{"scan/pa": ARRAY, "affine": np.eye(4)}),
    "png": lambda path: frames(path, ".png"),
    "tiffs": lambda path: frames(path, ".tif"),
    "dicom": dicom,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_array(tmp_path, name):
    WRITERS[name](tmp_path / name)
    values = read_image(tmp_path / name).values
    assert values.dtype == np.uint16
    np.testing.assert_array_equal(values, ARRAY)
    stack = Stack(tmp_path / name, Layout(axes="TYX" if name.endswith("mat") else None))
    assert len(stack) == 10
    np.testing.assert_array_equal(stack.read(3, 7), ARRAY[3:7])


@pytest.mark.parametrize("damage", ["empty", "truncated", "misnamed"])
@pytest.mark.parametrize("name", [name for name in WRITERS if "." in name and name != "a.mhd"])
def test_damaged_files_get_one_line(refused, tmp_path, name, damage):
    path = tmp_path / name
    WRITERS[name](path)
    content = path.read_bytes()
    path.write_bytes(
        {"empty": b"", "truncated": content[: len(content) * 2 // 3], "misnamed": gzip.compress(b"text " * 99)}[damage]
    )
    assert name in refused("register", path, path, "-o", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.h5"])
def test_geometry_survives_writing(oriented_grid, tmp_path, name):
    values = np.random.default_rng(0).random(oriented_grid.shape, np.float32)
    write_image(tmp_path / name, Image(values, oriented_grid))
    back = read_image(tmp_path / name)
    np.testing.assert_array_equal(back.values, values)
    assert back.grid.matches(oriented_grid)
    if name != "a.h5":
        corner = sitk.ReadImage(tmp_path / name).TransformIndexToPhysicalPoint((7, 5, 3))
        np.testing.assert_allclose(corner, oriented_grid.to_points([3, 5, 7]), atol=1e-3)


def test_a_metatensor_is_read_like_its_file(oriented_grid, tmp_path):
    values = np.random.default_rng(0).random(oriented_grid.shape, np.float32)
    write_image(tmp_path / "a.nii", Image(values, oriented_grid))
    image = read_image(LoadImage(ensure_channel_first=True)(tmp_path / "a.nii"))
    np.testing.assert_array_equal(image.values, values)
    assert image.grid.matches(oriented_grid)
    assert read_image(torch.from_numpy(values)).grid.unit == "voxel"


def test_spacing_comes_from_the_file_or_the_flag_or_is_voxels(tmp_path):
    notes = {"axes": "ZYX", "unit": "micron", "spacing": 50}
    tifffile.imwrite(tmp_path / "fiji.tif", ARRAY, imagej=True, resolution=(0.1, 0.05), metadata=notes)
    sizes = {"axes": "ZYX", "PhysicalSizeX": 10, "PhysicalSizeY": 20, "PhysicalSizeZ": 0.05, "PhysicalSizeZUnit": "mm"}
    tifffile.imwrite(tmp_path / "a.ome.tif", ARRAY, metadata=sizes)
    nifti = nibabel.Nifti1Image(ARRAY.T, np.diag([10, 20, 50, 1]))
    nifti.header.set_xyzt_units("micron")
    nibabel.save(nifti, tmp_path / "a.nii")
    for name in ("fiji.tif", "a.ome.tif", "a.nii"):
        np.testing.assert_allclose(read_image(tmp_path / name).grid.spacing, [0.05, 0.02, 0.01])
        np.testing.assert_allclose(read_image(tmp_path / name, Layout(spacing=(1, 2, 3))).grid.spacing, [3, 2, 1])
    tifffile.imwrite(tmp_path / "print.tif", ARRAY, resolution=(72, 72), resolutionunit="inch")
    assert read_image(tmp_path / "print.tif").grid.unit == "voxel"


def test_dicom_geometry_and_missing_slices(tmp_path):
    dicom(tmp_path / "whole")
    np.testing.assert_allclose(read_image(tmp_path / "whole").grid.to_points([1, 1, 1]), [3.5, 4.6, 2])
    dicom(tmp_path / "gap", [0, 1, 2, 4, 5])
    with pytest.raises(InputError, match="not evenly spaced"):
        read_image(tmp_path / "gap")


def test_variables_are_named_where_there_are_several(tmp_path):
    scipy.io.savemat(tmp_path / "two.mat", {"pa": ARRAY, "so2": ARRAY / 2})
    with pytest.raises(InputError, match=r"several arrays.*two\.mat:pa"):
        read_image(tmp_path / "two.mat")
    np.testing.assert_array_equal(read_image(f"{tmp_path}/two.mat:so2").values, ARRAY / 2)
    with pytest.raises(InputError, match="no numeric array 'hb'"):
        read_image(f"{tmp_path}/two.mat:hb")


def test_a_matlab_movie_needs_its_axes(tmp_path):
    matlab_73(tmp_path / "movie.mat", pa=np.moveaxis(ARRAY, 0, -1))
    with pytest.raises(InputError, match="give --axes, such as YXT"):
        Stack(tmp_path / "movie.mat")
    np.testing.assert_array_equal(Stack(tmp_path / "movie.mat", Layout(axes="YXT")).read(2, 4), ARRAY[2:4])


def test_patato_reconstructions(tmp_path):
    with h5py.File(tmp_path / "scan.hdf5", "w") as file:
        file["raw_data"] = np.zeros((5, 2, 16, 99))
        recon = file.create_dataset("recons/Reference Backprojection/0", data=ARRAY.reshape(5, 2, 1, 20, 30))
        recon.attrs.update(
            {f"RECONSTRUCTION_FIELD_OF_VIEW_{axis}": size for axis, size in zip("XYZ", (0.029, 0.038, 0), strict=True)}
        )
    stack = Stack(tmp_path / "scan.hdf5")
    assert (len(stack), stack.frame_shape) == (5, (2, 20, 30))
    np.testing.assert_allclose(stack.grid.spacing, [2, 1])


def test_4d_nifti_is_a_movie_of_volumes_or_a_volume_with_channels(tmp_path):
    nifti = nibabel.Nifti1Image(np.stack([ARRAY, ARRAY // 2]).T, np.eye(4))
    nifti.header.set_xyzt_units("mm", "msec")
    nifti.header["pixdim"][4] = 500
    nibabel.save(nifti, tmp_path / "a.nii")
    stack = Stack(tmp_path / "a.nii")
    assert (len(stack), stack.frame_shape, stack.interval_s) == (2, (10, 20, 30), 0.5)
    np.testing.assert_array_equal(read_image(tmp_path / "a.nii").values[1], ARRAY // 2)


def test_raw_binary_needs_the_right_shape(tmp_path):
    ARRAY.astype(">u2").tofile(tmp_path / "a.dat")
    np.testing.assert_array_equal(read_image(tmp_path / "a.dat", Layout(shape=ARRAY.shape, dtype=">u2")).values, ARRAY)
    with pytest.raises(InputError, match="12000 bytes"):
        read_image(tmp_path / "a.dat", Layout(shape=(9, 20, 30), dtype=">u2"))
    with pytest.raises(InputError, match="--shape and --dtype"):
        read_image(tmp_path / "a.dat")


def test_what_is_no_image_is_refused_with_its_cause(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]), allow_pickle=True)
    np.save(tmp_path / "complex.npy", ARRAY * 1j)
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(ARRAY))
    hdf5(tmp_path / "ipasc.hdf5", binary_time_series_data=ARRAY)
    causes = {
        "objects.npy": "never loaded",
        "complex.npy": "magnitude",
        "pickle.npy": "not a .npy",
        "ipasc.hdf5": "raw signals",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path / name)


def test_huge_input_is_refused_from_its_header(tmp_path):
    huge = np.broadcast_to(np.float32(0), (50, 50_000, 50_000))
    for reader in (read_image, Stack):
        with pytest.raises(InputError, match="above the limit"):
            reader(huge)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "int8", "int16", "float64"])
def test_written_stacks_keep_type_spacing_and_interval(tmp_path, dtype):
    frames = (ARRAY % 100).astype(dtype).reshape(5, 2, 20, 30)
    like = Stack(frames, Layout("TCYX", (0.004, 0.005), 0.25))
    for name in ("a.tif", "a.npy", "a.mat"):
        with stack_writer(tmp_path / name, like) as write:
            write(frames[:2])
            write(frames[2:])
        np.testing.assert_array_equal(Stack(tmp_path / name, like.layout_in(name)).read(0, 5), frames, strict=True)
    back = Stack(tmp_path / "a.tif")
    assert (back.plane_axes, back.interval_s, back.grid.matches(like.grid)) == ("C", 0.25, True)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert file.is_imagej == (dtype in ("uint8", "uint16", "float32")) != file.is_ome
    assert scipy.io.matlab.matfile_version(tmp_path / "a.mat") == (2, 0)


@pytest.mark.parametrize("name", ["a.tif", "a.mat", "a.npy"])
def test_volumes_round_trip_in_array_formats(tmp_path, name):
    write_image(tmp_path / name, Image(ARRAY, Grid.regular(ARRAY.shape, (0.1, 0.2, 0.3))))
    np.testing.assert_array_equal(read_image(tmp_path / name).values, ARRAY)


def test_an_image_inside_a_matlab_struct_or_cell(tmp_path):
    cells = np.array([ARRAY[0], ARRAY[1, :9]], object)
    scipy.io.savemat(tmp_path / "one.mat", {"data": {"scan": {"img": ARRAY}, "rate": 3.0, "note": "text"}})
    scipy.io.savemat(tmp_path / "more.mat", {"data": {"img": ARRAY / 2, "views": cells}})
    np.testing.assert_array_equal(read_image(tmp_path / "one.mat").values, ARRAY, strict=True)
    with pytest.raises(InputError, match=r"name one as more\.mat:data/img"):
        read_image(tmp_path / "more.mat")
    for name, expected in {"data/img": ARRAY / 2, "data.img": ARRAY / 2, "data/views/2": ARRAY[1, :9]}.items():
        np.testing.assert_array_equal(read_image(f"{tmp_path}/more.mat:{name}").values, expected)


def test_a_raw_file_with_a_header(tmp_path):
    (tmp_path / "a.dat").write_bytes(bytes(64) + ARRAY.tobytes())
    with pytest.raises(InputError, match="give --header 64"):
        read_image(tmp_path / "a.dat", Layout(shape=ARRAY.shape, dtype="u2"))
    layout = Layout(shape=ARRAY.shape, dtype="u2", header=64)
    np.testing.assert_array_equal(read_image(tmp_path / "a.dat", layout).values, ARRAY)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.h5", "a.tif", "a.mat"])
def test_a_small_file_that_claims_a_huge_image_is_refused_from_its_size(tmp_path, name):
    nifti = nibabel.Nifti1Image(np.broadcast_to(np.float32(0), (800,) * 3), np.eye(4)).header.binaryblock + bytes(600)
    texts = {
        "a.nii": nifti,
        "a.nii.gz": gzip.compress(nifti),
        "a.nrrd": b"NRRD0004\ntype: float\ndimension: 3\nsizes: 800 800 800\nendian: little\nencoding: gzip\n\nxx",
        "a.mha": b"NDims = 3\nDimSize = 800 800 800\nElementType = MET_FLOAT\nElementDataFile = LOCAL\nxx",
    }
    (path := tmp_path / name).write_bytes(texts.get(name, b""))
    if name == "a.h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("pa", (800,) * 3, "f4", chunks=True)
    elif name == "a.tif":
        tifffile.imwrite(path, ARRAY[0], compression="zlib", metadata=None)
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages.first.tags[tag].overwrite(22_000)
    elif name == "a.mat":
        scipy.io.savemat(path, {"pa": ARRAY})
        path.write_bytes(path.read_bytes().replace(np.int32(ARRAY.shape).tobytes(), np.int32([800] * 3).tobytes()))
    with pytest.raises(InputError, match="its header needs"):
        Arranged(path, Layout(), movie=False)
