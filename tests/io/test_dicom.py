import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from pareg import InputError
from pareg.io.layout import read_image
from pareg.io.stack import Stack

VALUES = np.random.default_rng(0).integers(0, 4000, (6, 10, 14)).astype(np.uint16)
SLANTED = [0.6, 0.8, 0, 0, 0, -1]


def item(**attributes):
    dataset = Dataset()
    dataset.update({key: [item(**value)] if isinstance(value, dict) else value for key, value in attributes.items()})
    return dataset


def save(path, values, kind=uid.CTImageStorage, **attributes):
    stated = {
        "SOPClassUID": kind,
        "SeriesInstanceUID": "1.2.3",
        "NumberOfFrames": len(values) if values.ndim > 2 else 1,
    }
    dataset = item(**stated | attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(values, "MONOCHROME2", 16)
    dataset.save_as(path, enforce_file_format=True)


def series(folder, values=VALUES, name="{}", each=lambda n: {}, **attributes):
    for n, plane in enumerate(values):
        place = {"ImageOrientationPatient": SLANTED, "ImagePositionPatient": [1 - 1.6 * n, 2 + 1.2 * n, 3]}
        save(folder / name.format(5 * n % 6), plane, PixelSpacing=[0.2, 0.3], **place, **each(n), **attributes)


def test_a_series_lies_where_itk_has_it(tmp_path):
    series(tmp_path, RescaleSlope=1, RescaleIntercept=-1024)
    image, theirs = read_image(tmp_path), sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    np.testing.assert_array_equal(image.values, sitk.GetArrayFromImage(theirs))
    np.testing.assert_allclose(image.grid.to_points([5, 7, 9]), theirs.TransformIndexToPhysicalPoint((9, 7, 5)))


def test_each_slice_has_its_slope_and_other_files_are_named(tmp_path):
    slopes = [1, 0.5, 100, 1, 2, 0.25]
    series(tmp_path, each=lambda n: {"RescaleSlope": slopes[n], "RescaleIntercept": -n})
    (tmp_path / "preview.jpg").write_bytes(b"picture")
    (tmp_path / "copy").write_bytes((tmp_path / "3").read_bytes())
    save(tmp_path / "scout", VALUES[0, :4], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    image = read_image(tmp_path)
    np.testing.assert_array_equal(image.values.T, VALUES.T * slopes - np.arange(6))
    assert image.notes[0].endswith("left out: copy, preview.jpg, scout")


def test_one_of_several_series_is_chosen_by_its_number(tmp_path):
    series(tmp_path, SeriesNumber=3, SeriesDescription="US")
    series(tmp_path, VALUES // 2, "pa{}", SeriesInstanceUID="1.2.4", SeriesNumber=7, SeriesDescription="PA")
    with pytest.raises(InputError, match=r"3: US, 6 frames, 7: PA, 6 frames.*:3"):
        read_image(tmp_path)
    np.testing.assert_array_equal(read_image(f"{tmp_path}:7").values, VALUES // 2)


@pytest.mark.parametrize("kind", [uid.EnhancedUSVolumeStorage, uid.PhotoacousticImageStorage])
def test_enhanced_frames_are_sorted_by_wavelength_time_and_place(tmp_path, kind):
    shared = {
        "PixelMeasuresSequence": {"PixelSpacing": [0.2, 0.3]},
        "PlaneOrientationVolumeSequence": {"ImageOrientationVolume": [1, 0, 0, 0, 1, 0]},
        "RealWorldValueMappingSequence": {"RealWorldValueSlope": 0.5, "RealWorldValueIntercept": 0},
    }
    order = [4, 0, 5, 2, 1, 3]
    frames = [
        item(
            PlanePositionVolumeSequence={"ImagePositionVolume": [0, 0, 0.5 * (n % 3)]},
            TemporalPositionSequence={"TemporalPositionTimeOffset": 0.1 * (n // 3)},
        )
        for n in order
    ]
    for name, nm, gain in (("a.dcm", 850, 2), ("b.dcm", 750, 1)):
        groups = {"SharedFunctionalGroupsSequence": shared, "PerFrameFunctionalGroupsSequence": frames}
        light = {"ExcitationWavelength": nm}
        save(tmp_path / name, VALUES[order] * gain, kind, ExcitationWavelengthSequence=light, **groups)
    stack = Stack(tmp_path)
    np.testing.assert_array_equal(stack.read(0, 2), np.stack([VALUES / 2, VALUES], 1).reshape(2, 3, 2, 10, 14))
    assert (stack.interval_s, stack.volume_grid.spacing.tolist()) == (0.1, [0.5, 0.2, 0.3])


@pytest.mark.parametrize("timing", [{"FrameTime": 40}, {"FrameTimeVector": [0, *[40] * 5]}, {"CineRate": 25}])
def test_a_cine_loop_has_its_interval_and_the_spacing_of_its_region(tmp_path, timing):
    region = {
        "PhysicalUnitsXDirection": 3,
        "PhysicalUnitsYDirection": 3,
        "PhysicalDeltaX": 0.01,
        "PhysicalDeltaY": 0.02,
    }
    save(tmp_path / "IM01", VALUES, uid.UltrasoundMultiFrameImageStorage, SequenceOfUltrasoundRegions=region, **timing)
    stack = Stack(tmp_path / "IM01")
    np.testing.assert_array_equal(stack.read(0, 6), VALUES)
    np.testing.assert_allclose([stack.interval_s, *stack.grid.spacing], [0.04, 0.2, 0.1])


def test_no_spacing_is_made_up(tmp_path):
    save(tmp_path / "a.dcm", VALUES)
    save(tmp_path / "b.dcm", VALUES, PixelSpacing=[0.2, 0.3], SliceThickness=4)
    assert read_image(tmp_path / "a.dcm").grid.unit == read_image(tmp_path / "b.dcm").grid.unit == "voxel"
    assert "no distance between slices" in read_image(tmp_path / "b.dcm").notes[0]


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
def test_compressed_signed_values(tmp_path, compressor):
    values = VALUES[0].astype("i2") - 1024
    sitk.WriteImage(sitk.GetImageFromArray(values), tmp_path / "a.dcm", True, compressor=compressor)
    np.testing.assert_array_equal(read_image(tmp_path / "a.dcm").values, values)
