import nibabel
import numpy as np
import pytest
import torch

from pareg.core import sampling
from pareg.core.labels import is_label_map
from pareg.core.sampling import Resampler, identity_index, sample
from pareg.io.layout import read_image
from pareg.io.stack import Stack

NOISE = np.random.default_rng(0).random((5, 40, 60), np.float32)
LABELS = np.broadcast_to(np.arange(60) // 10 + 6 * (np.arange(40)[:, None] // 10), NOISE.shape)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (LABELS, True),
        (LABELS * 0.5, True),
        (np.where(LABELS > 3, LABELS, np.nan), True),
        (NOISE * 1e-6, False),
        (np.where(NOISE > 0.9, NOISE * 9000, -1024).astype("i2"), False),
    ],
)
def test_labels_are_told_from_measurements(values, expected):
    assert is_label_map(values) == expected


def test_labels_saved_with_a_slope_are_whole_again(tmp_path):
    nibabel.save(nibabel.Nifti1Image(LABELS.T.astype(float), np.eye(4), dtype="int16"), tmp_path / "a.nii")
    assert (nibabel.load(tmp_path / "a.nii").get_fdata() % 1).any()
    np.testing.assert_array_equal(read_image(tmp_path / "a.nii").values, LABELS)


@pytest.mark.parametrize("frame", range(5))
def test_a_stack_is_judged_on_all_its_frames(monkeypatch, frame):
    monkeypatch.setattr("pareg.io.stack.SURVEYED_VALUES", 1)
    only = (np.arange(5) == frame)[:, None, None]
    assert (Stack(NOISE * only).kind, Stack(LABELS * only).kind) == ("image", "labels")


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("background", "margin"), [(-1024, -1024), (100, 0)])
def test_the_unseen_margin_is_never_brighter_than_the_background(interpolation, background, margin):
    values = torch.full((1, 1, 12, 12), background, dtype=torch.int16)
    values[..., 4:8, 4:8] = 500
    assert (Resampler(values, interpolation)(identity_index((12, 12))[None] + 3)[..., -3:] == margin).all()


def test_small_shifts_survive_an_opencv_that_rounds_them(monkeypatch):
    remap = sampling.cv2.remap
    monkeypatch.setattr(sampling, "_REMAP_IS_EXACT", False)
    monkeypatch.setattr(sampling.cv2, "remap", lambda a, x, y, *rest: remap(a, np.rint(x * 32) / 32, y, *rest))
    index = identity_index((4, 8))[None]
    np.testing.assert_allclose(sample(index[:, 1:], index + 0.01)[0, 0, 0, :7], np.arange(7) + 0.01, atol=1e-5)
