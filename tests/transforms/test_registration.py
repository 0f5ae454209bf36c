import math

import numpy as np
import pytest
import torch
from monai import transforms as stock
from monai.data import DataLoader, Dataset, MetaTensor, PersistentDataset, decollate_batch
from monai.networks.blocks import Warp
from scipy import ndimage
from scipy.interpolate import RBFInterpolator

import pareg
from pareg import transforms
from pareg.io.points import write_pairs
from pareg.transforms.base import grid_of

SHAPE = (128, 160)
POINTS = np.array([[40.0, 40], [64, 80], [90, 50], [50, 120], [85, 115]])


def dice(first, second):
    first, second = np.asarray(first) > 0, np.asarray(second) > 0
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def to_fixed(index):
    """From (..., 2) pixels of the moving picture to those of the fixed one: a turn, a shift and a bend."""
    turn = np.array([[np.cos(0.12), -np.sin(0.12)], [np.sin(0.12), np.cos(0.12)]])
    return (index - [64, 80]) @ turn + [68, 73] + 2 * np.sin(index[..., ::-1] / 25)


@pytest.fixture(scope="module")
def pictures(movie):
    """`place` shows, at each moving pixel, which fixed pixel it is; `mask` is a disc."""
    scene = ndimage.gaussian_filter(movie.frames[0, :, ::2].astype(np.float32), 0.7)[16:, 16:]
    place = np.moveaxis(to_fixed(np.moveaxis(np.indices(SHAPE), 0, -1)), -1, 0).astype(np.float32)
    return {
        "fixed": scene[None, : SHAPE[0], : SHAPE[1]].copy(),
        "moving": ndimage.map_coordinates(scene, place, order=3, mode="nearest")[None],
        "place": place,
        "mask": (np.hypot(place[:1] - 64, place[1:] - 80) < 50).astype(np.uint8),
    }


def misplacement(place):
    return np.linalg.norm(np.asarray(place) - np.indices(SHAPE), axis=0)[35:-35, 45:-45].mean()


@pytest.fixture(scope="module")
def scans(pair):
    return [stock.LoadImage(ensure_channel_first=True)(path) for path in pair.files]


def test_registration_equals_the_commands_and_warp_takes_its_field(pair, scans, registered):
    labels = (scans[1] > 0.05).to(torch.uint8) * 3
    data = transforms.RegisterPaird(["moving", "labels"], landmarks_key="points")(
        {"fixed": scans[0], "moving": scans[1], "labels": labels, "other": scans[1], "points": pair.landmark_file}
    )
    moved, expected = data["moving"], registered[1]
    assert np.abs(moved[0].numpy().T - expected.registered.values).mean() < 1e-4
    assert torch.equal(moved.affine, scans[0].affine)
    assert data["labels"].unique().tolist() == [0, 3]
    assert data["moving_verdict"] == expected.metrics["verdict"]
    assert data["moving_metrics"]["after"] == pytest.approx(expected.metrics["after"], rel=1e-3)
    seen = ndimage.binary_erosion(moved[0].numpy() > 0)
    warped = Warp(padding_mode="border")(scans[1][None], data["field"][None])[0]
    for same in (warped, transforms.ApplyDeformationd("other")(data)["other"]):
        np.testing.assert_allclose(same[0].numpy()[seen], moved[0].numpy()[seen], atol=1e-4)
    assert pair.tre(transforms.from_warp_field(data["field"])) == pytest.approx(
        pair.tre(expected.deformation), abs=0.02
    )


def test_invertd_puts_a_lesion_back_on_the_follow_up(pair, scans):
    keys, centre = ["fixed", "moving"], pair.landmarks[0].mean(0)
    chain = stock.Compose(
        [
            stock.LoadImaged(keys, ensure_channel_first=True),
            stock.Orientationd(keys, "SAR", labels=None),
            stock.Spacingd(keys, 1.8),
            stock.CropForegroundd(keys, "fixed", select_fn=lambda image: image > 0.05, margin=4),
            transforms.RegisterPaird("moving", patches=1500),
        ]
    )
    data = chain(dict(zip(keys, pair.files, strict=True)))
    ball = np.linalg.norm(grid_of(data["fixed"]).points() - centre, axis=-1) < 12
    data["lesion"] = MetaTensor(torch.from_numpy(ball[None]).float())
    back = stock.Invertd("lesion", chain, "moving")(data)["lesion"]

    lattice = np.stack(np.meshgrid(*[np.linspace(-16, 16, 9)] * 3), -1).reshape(-1, 3) + centre
    true_origin = RBFInterpolator(pair.breast.moved(lattice, pair.visit), lattice)
    points = grid_of(scans[1]).points()
    near = np.linalg.norm(points - pair.breast.moved(centre[None], pair.visit), axis=-1) < 20
    truth = np.zeros(near.shape, bool)
    truth[near] = np.linalg.norm(true_origin(points[near]) - centre, axis=-1) < 12
    np.testing.assert_allclose(back.affine, scans[1].affine, atol=1e-4)
    assert dice(np.linalg.norm(points - centre, axis=-1) < 12, truth) < 0.7
    assert dice(back[0], truth) > 0.9


def test_affine_initialisation_is_affine_and_near(pair, scans):
    deformation = transforms.AffineInitialize().estimate(scans[1], scans[0])
    assert pair.tre(deformation) < 3
    assert np.ptp(deformation.determinant(pair.landmarks[0])) < 1e-6


@pytest.fixture(scope="module")
def two_stages():
    return stock.Compose(
        [
            stock.LoadImaged(["fixed", "moving"], ensure_channel_first=True),
            stock.EnsureTyped("place"),
            stock.CopyItemsd("place", 3, ["first", "second", "both"]),
            transforms.AffineInitialized(["moving", "first", "both"]),
            transforms.RegisterPaird(["moving", "second", "both"], landmarks_key="points", patches=600),
            transforms.ApplyDeformationd(["place", "first"]),
        ]
    )


@pytest.fixture(scope="module")
def case(pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("case")
    for name in ("fixed", "moving"):
        np.save(folder / f"{name}.npy", pictures[name][0])
    write_pairs(folder / "points.csv", to_fixed(POINTS)[:, ::-1], POINTS[:, ::-1])
    files = {name: str(folder / f"{name}.npy") for name in ("fixed", "moving")}
    return files | {"place": pictures["place"], "points": str(folder / "points.csv")}


def check_both_stages(data, chain, pictures):
    errors = [misplacement(data[key]) for key in ("place", "first", "second", "both")]
    errors.append(misplacement(Warp()(torch.from_numpy(pictures["place"])[None], data["field"][None])[0]))
    assert max(errors) < 0.25
    assert data["moving_verdict"] == "ok"
    assert data["moving_metrics"]["after"]["tre"] < 0.3 < 1 < data["moving_metrics"]["before"]["tre"]
    pred = MetaTensor(torch.from_numpy(np.indices(SHAPE)).float() + 0.25)
    back = stock.Invertd("pred", chain, "moving", nearest_interp=False)(data | {"pred": pred})["pred"]
    assert np.linalg.norm(back.numpy() - 0.25 - pictures["place"], axis=0)[35:-35, 45:-45].mean() < 0.25


def test_two_stages_are_kept_and_undone_behind_loader_workers(case, two_stages, pictures):
    (batch,) = DataLoader(Dataset([case, case], two_stages), batch_size=2, num_workers=1, timeout=120)
    assert batch["field"].shape == (2, 2, *SHAPE)
    assert batch["moving_metrics"]["after"]["tre"].shape == (2,)
    data = decollate_batch(batch)[1]
    check_both_stages(data, two_stages, pictures)
    back = two_stages.inverse(data)
    for key in ("place", "first", "second", "both"):
        np.testing.assert_allclose(back[key][:, 35:-35, 45:-45], pictures["place"][:, 35:-35, 45:-45], atol=0.05)


def test_two_stages_are_kept_and_undone_after_a_cache_on_disk(case, two_stages, pictures, tmp_path):
    cached = PersistentDataset([case], two_stages, tmp_path, track_meta=True, weights_only=False)
    cached[0]
    (file,) = tmp_path.iterdir()
    written = file.stat().st_mtime_ns
    check_both_stages(cached[0], two_stages, pictures)
    assert file.stat().st_mtime_ns == written


def test_two_stages_under_inference_mode_and_another_default_dtype(case, two_stages, pictures):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            check_both_stages(two_stages(case), two_stages, pictures)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_second_image_does_not_inherit_the_first_ones_field(pictures):
    chain = stock.Compose([transforms.AffineInitialized("moving"), transforms.AffineInitialized("same")])
    assert chain(pictures | {"same": pictures["fixed"]})["field"].abs().max() < 0.1


@pytest.mark.parametrize("role", ["fixed", "moving"])
def test_masks_are_taken_by_key_and_follow_an_earlier_stage(pictures, role):
    disc = (np.hypot(*(np.indices(SHAPE) - np.reshape([64, 80], (2, 1, 1)))) < 50)[None]
    data = transforms.AffineInitialized("moving")(pictures | ({"mask": disc} if role == "fixed" else {}))
    register = transforms.RegisterPaird("moving", patches=600, **{f"{role}_mask_key": "mask"})
    result = register.transform.register(data["moving"], data["fixed"], **register.masks(data))
    assert dice(result.overlap.values.T, disc[0]) > 0.97
    with pytest.raises(pareg.InputError, match=f"{role} mask is empty"):
        register(data | {"mask": np.zeros_like(disc)})


def test_a_verdict_below_ok_shows_and_a_failure_is_not_passed_on(pictures):
    noise = torch.rand(1, *SHAPE, generator=torch.Generator().manual_seed(0))
    with pytest.raises(pareg.InputError, match="registration failed"):
        transforms.RegisterPair(patches=300)(noise, pictures["fixed"])
    moved = transforms.RegisterPair(patches=300, allow_failed=True)(noise, pictures["fixed"])
    assert moved.meta["verdict"] == "failed"

    partly = pictures["fixed"].copy()
    partly[..., 110:] = partly[:, ::-1, 110:][..., ::-1]
    data = transforms.RegisterPaird("moving", patches=600)({"fixed": pictures["fixed"], "moving": partly})
    assert data["moving_verdict"] == "doubtful"
    assert "mirror image" in data["moving_metrics"]["reasons"]
    assert math.isnan(data["moving_metrics"]["after"]["tre"])


def test_options_that_contradict_a_metatensor_are_refused():
    with pytest.raises(pareg.InputError, match="spacing is no option"):
        transforms.RegisterPaird("moving", spacing=0.5)
