import cv2
import nibabel
import numpy as np
import pytest
import tifffile
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, Invertd, LoadImage, Orientation, Rotate, Rotate90, ScaleIntensity, Transposed

import pareg
from pareg import transforms

WRITERS = {
    "png": lambda path, frame: cv2.imwrite(str(path), frame),
    "tif": tifffile.imwrite,
    "nii": lambda path, frame: nibabel.save(nibabel.Nifti1Image(frame.T, np.diag([0.5, 0.25, 1, 1])), path),
    "npy": np.save,
}


@pytest.fixture(scope="module")
def square(movie):
    """Square, so that no shape gives the axes away."""
    return np.ascontiguousarray(movie.frames[0, :, 100:260])


@pytest.fixture(scope="module")
def expected(square):
    corrected = pareg.stabilize(square[None], lines="columns", lines_only=True).frames[0].astype(float)
    assert np.abs(corrected - square).mean() > 20
    return corrected


def loaded(frame, folder, kind, **reader):
    WRITERS[kind](folder / f"frame.{kind}", frame)
    return LoadImage(ensure_channel_first=True, **reader)(folder / f"frame.{kind}")


def test_odd_line_interpolation():
    rows = torch.tensor([[[0.0, 9, 4, 9, 6, 9]]]).expand(1, 3, 6)
    assert transforms.InterpolateOddLines()(rows)[0, 0].tolist() == [0, 2, 4, 5, 6, 6]
    assert transforms.InterpolateOddLines("rows")(rows[..., :5].mT)[0, :, 0].tolist() == [0, 2, 4, 5, 6]


@pytest.mark.parametrize("kind", WRITERS)
def test_columns_of_a_loaded_frame_are_those_of_the_command(square, expected, tmp_path, kind):
    frame = loaded(square, tmp_path, kind)

    def upright(image):
        return image[0].numpy() if kind == "npy" else image[0].numpy().T

    assert np.abs(upright(transforms.CorrectLines("columns")(frame)) - expected).mean() < 1
    for transform in (transforms.InterpolateOddLines("columns"), transforms.MedianFilter(by_direction=True)):
        np.testing.assert_array_equal(upright(transform(frame)), transform(square[None].astype(np.float32))[0].numpy())


def test_a_frame_from_no_file_is_rows_by_columns_also_after_other_transforms(square, expected):
    chain = Compose([ScaleIntensity(None, None, factor=0), transforms.CorrectLines("columns")])
    assert np.abs(chain(torch.tensor(square[None]).float())[0].numpy() - expected).mean() < 1


@pytest.mark.parametrize(
    "turn",
    [
        Rotate90(),
        Orientation("AR", labels=None),
        lambda frame: Transposed("frame", (0, 2, 1))({"frame": frame})["frame"],
    ],
)
def test_columns_stay_the_files_when_a_frame_is_turned(square, tmp_path, turn):
    frame, interpolate = loaded(square[:159, :159], tmp_path, "nii"), transforms.InterpolateOddLines("columns")
    assert torch.equal(interpolate(turn(frame.clone())), turn(interpolate(frame)))


def test_columns_of_a_reader_that_keeps_the_rows_first(square, tmp_path):
    frame = loaded(square[:100], tmp_path, "png", reader="PILReader", reverse_indexing=False)
    assert torch.equal(transforms.InterpolateOddLines()(frame), transforms.InterpolateOddLines()(frame.as_tensor()))


def test_slanted_lines_and_frames_of_another_size_are_refused(square, tmp_path):
    with pytest.raises(pareg.InputError, match="aslant"):
        transforms.CorrectLines("columns")(Rotate(0.3)(loaded(square, tmp_path, "png")))
    with pytest.raises(pareg.InputError, match=r"mask is \(100, 160\)"):
        transforms.CorrectLinesd(["image", "mask"])({"image": square[None], "mask": square[None, :100]})


def test_line_correction_carries_other_keys_and_is_undone(movie):
    correct, raw = transforms.CorrectLinesd(["image", "y"]), movie.tissue[0, :1]
    data = correct({"image": movie.frames[:1], "y": raw})
    assert np.abs(np.diff(raw[0, 20:-20], 2)).mean() > 1
    assert data["y"][0, 20:-20].diff(n=2).abs().mean() < 0.15
    data["pred"] = MetaTensor(data["y"].as_tensor())
    back = Invertd("pred", Compose([correct]), "image", nearest_interp=False)(data)["pred"]
    np.testing.assert_allclose(back[0, 20:-20].numpy(), raw[0, 20:-20], atol=0.1)
    assert len(data["image"].applied_operations) == 1


def test_a_frame_without_offsets_is_left_alone_both_ways():
    correct, flat = transforms.CorrectLines(), torch.ones(1, 32, 32)
    assert torch.equal(correct.inverse(correct(flat)), flat)


def test_a_prediction_on_a_clean_frame_returns_to_the_frames_pixels(movie):
    affine = torch.diag(torch.tensor([0.5, 0.25, 1, 1])).double()
    clean = Compose([transforms.CleanFramed("image")])
    data = clean({"image": MetaTensor(movie.frames[:1].astype(np.float32), affine)})
    centres = (torch.arange(data["image"].shape[2]) + 0.5) * 384 / data["image"].shape[2] - 0.5
    data["pred"] = MetaTensor(centres.expand(data["image"].shape).clone())
    back = Invertd("pred", clean, "image", nearest_interp=False)(data)["pred"]
    assert torch.equal(back.affine, affine)
    np.testing.assert_allclose(back[0, :, 1:-1].numpy(), np.broadcast_to(np.arange(1, 383), (160, 382)), atol=1e-3)
