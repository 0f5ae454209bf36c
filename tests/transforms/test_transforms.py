import numpy as np
import pytest
import torch
from monai.data import CacheDataset, DataLoader, MetaTensor
from monai.networks.blocks import Warp
from monai.transforms import Compose, LoadImage, LoadImaged
from scipy import ndimage

import pareg
from pareg import transforms

AFFINE = torch.tensor([[0.0, 0.5, 0, 3], [0.5, 0, 0, -4], [0, 0, 1, 0], [0, 0, 0, 1]]).double()
FILTERS = [
    "PercentileNormalize",
    "MedianFilter",
    "FrangiVesselness",
    "ModulateIntensity",
    "SegmentVessels",
    "InterpolateOddLines",
    "CorrectLines",
]


@pytest.fixture
def frame(movie):
    return MetaTensor(movie.frames[:1].astype(np.float32), AFFINE, meta={"subject": "mouse"})


@pytest.fixture(scope="module")
def scans(pair):
    return [LoadImage(ensure_channel_first=True)(path) for path in pair.files]


@pytest.mark.parametrize("name", FILTERS)
def test_twins_agree_and_keep_geometry_and_their_input(frame, name):
    before = frame.clone()
    single, twin = (
        getattr(transforms, name)()(frame),
        getattr(transforms, name + "d")("image")({"image": frame, "id": 1}),
    )
    assert (single.shape, single.meta["subject"], twin["id"]) == (frame.shape, "mouse", 1)
    assert torch.equal(single, twin["image"])
    assert not torch.equal(single.float(), frame)
    assert torch.equal(single.affine, AFFINE)
    assert torch.equal(frame, before)


def test_a_clean_frame_covers_the_same_place(frame):
    small = transforms.CleanFrame()(frame)
    assert small.shape[1] < frame.shape[1]
    np.testing.assert_allclose(*(transforms.base.grid_of(image).corners() for image in (small, frame)), atol=1e-4)


def test_odd_line_interpolation():
    rows = torch.tensor([[[0.0, 9, 4, 9, 6, 9]]]).expand(1, 3, 6)
    assert transforms.InterpolateOddLines()(rows)[0, 0].tolist() == [0, 2, 4, 5, 6, 6]
    assert transforms.InterpolateOddLines("rows")(rows[..., :5].mT)[0, :, 0].tolist() == [0, 2, 4, 5, 6]


def test_line_correction_equals_the_commands_and_carries_other_keys(movie):
    data = transforms.CorrectLinesd(["image", "y"])({"image": movie.frames[:1], "y": movie.tissue[0, :1]})
    np.testing.assert_allclose(
        data["image"].numpy(), pareg.stabilize(movie.frames[:1], lines_only=True).frames, atol=30
    )
    assert data["y"][0, 20:-20].diff(n=2).abs().mean() < 0.15


def test_registration_equals_the_commands_and_warp_takes_its_field(scans, registered):
    labels = (scans[1] > 0.05).to(torch.uint8) * 3
    data = transforms.RegisterPaird(["moving", "labels"])(
        {"fixed": scans[0], "moving": scans[1], "labels": labels, "other": scans[1]}
    )
    moved = data["moving"]
    assert np.abs(moved[0].numpy().T - registered[1].registered.values).mean() < 1e-4
    assert torch.equal(moved.affine, scans[0].affine)
    assert data["labels"].unique().tolist() == [0, 3]
    seen = ndimage.binary_erosion(moved[0].numpy() > 0)
    np.testing.assert_allclose(
        Warp(padding_mode="border")(scans[1][None], data["field"][None])[0, 0].numpy()[seen],
        moved[0].numpy()[seen],
        atol=1e-4,
    )
    np.testing.assert_allclose(
        transforms.ApplyDeformationd("other")(data)["other"][0].numpy()[seen], moved[0].numpy()[seen], atol=1e-4
    )


def test_warp_fields_round_trip(pair, scans, registered):
    deformation = transforms.from_warp_field(transforms.to_warp_field(registered[1].deformation, scans[0]))
    np.testing.assert_allclose(
        *(own.to_moving(pair.landmarks[0]) for own in (deformation, registered[1].deformation)), atol=0.05 * 1.6
    )


def test_affine_initialisation_is_affine_and_near(pair, scans):
    deformation = transforms.AffineInitialize().estimate(scans[1], scans[0])
    assert pair.tre(deformation) < 3
    assert np.ptp(deformation.determinant(pair.landmarks[0])) < 1e-6


def test_a_failed_registration_is_not_passed_on(frame):
    with pytest.raises(pareg.InputError, match="registration failed"):
        transforms.RegisterPair()(
            torch.rand(frame.shape, generator=torch.Generator().manual_seed(0)), frame[:].as_tensor()
        )


def test_transforms_work_in_a_cached_dataset_behind_two_workers(movie, tmp_path):
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", movie.frames[number])
    keys = ["fixed", "moving"]
    chain = Compose(
        [
            LoadImaged(keys, ensure_channel_first=True),
            transforms.CorrectLinesd("fixed"),
            transforms.CorrectLinesd("moving"),
            transforms.PercentileNormalized(keys),
            transforms.MedianFilterd(keys),
            transforms.AffineInitialized("moving"),
            transforms.RegisterPaird("moving", patches=600),
            transforms.FrangiVesselnessd(keys),
            transforms.ModulateIntensityd(keys),
            transforms.SegmentVesselsd(keys),
        ]
    )
    items = [{"fixed": tmp_path / "0.npy", "moving": tmp_path / f"{number}.npy"} for number in (1, 2)]
    # Only the first item is cached, so the second is computed inside a worker.
    batches = list(DataLoader(CacheDataset(items, chain, cache_rate=0.5, progress=False), num_workers=2, timeout=60))
    assert [batch["field"].shape for batch in batches] == [(1, 2, 160, 384)] * 2
    assert all((batch["fixed"] == batch["moving"]).float().mean() > 0.8 for batch in batches)
