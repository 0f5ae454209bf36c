"""Fields and their application, on analytic deformations and images whose values are their own coordinates."""

import nibabel
import numpy as np
import pytest
import torch
from monai import transforms as stock
from monai.data import MetaTensor, decollate_batch, list_data_collate
from monai.networks.blocks import Warp

import pareg
from pareg import transforms
from pareg.core.deformation import Deformation
from pareg.transforms.base import grid_of

AFFINE = np.array([[0, -1.5, 0, 20], [1, 0, 0, -12], [0, 0, -2, 18], [0, 0, 0, 1.0]])
RESHAPINGS = {
    "orientation": lambda keys: stock.Orientationd(keys, "RAS", labels=None),
    "flip": lambda keys: stock.Flipd(keys, 0),
    "quarter turn": lambda keys: stock.Rotate90d(keys),
    "crop": lambda keys: stock.CenterSpatialCropd(keys, (20, 22, 16)),
    "spacing": lambda keys: stock.Spacingd(keys, (1.5, 1.0, 1.2)),
}


def bent(points):
    return points + np.array([2.0, -1.5, 1.0]) + np.sin(points[..., [1, 2, 0]] / 12)


def coordinates(shape=(24, 26, 20), affine=AFFINE):
    points = grid_of(MetaTensor(torch.zeros(1, *shape), affine)).points()
    return MetaTensor(torch.from_numpy(points).movedim(-1, 0).float(), affine)


def error(image, expected):
    """The largest distance, away from the edges, between the points that an image shows and those that it should."""
    inner = (slice(6, -6),) * 3
    return np.abs(np.moveaxis(image.numpy(), 0, -1) - expected(grid_of(image).points()))[inner].max()


@pytest.fixture
def data():
    image = coordinates()
    return {"image": image, "field": transforms.to_warp_field(Deformation.from_function(bent, grid_of(image)), image)}


@pytest.mark.parametrize("reshaping", RESHAPINGS)
@pytest.mark.parametrize("keys", [["field"], ["field", "image"]], ids=" and ".join)
def test_a_reshaped_field_means_the_same(data, reshaping, keys):
    data = decollate_batch(list_data_collate([RESHAPINGS[reshaping](keys)(data)]))[0]
    assert error(transforms.ApplyDeformationd("image", interpolation="linear")(data)["image"], bent) < 0.01
    if "image" in keys:
        field = transforms.ReorientFieldd("field")(data)["field"]
        assert error(Warp()(data["image"][None], field[None])[0], bent) < 0.01


def test_the_padding_of_a_field_is_not_taken_for_no_motion(data):
    padded = stock.BorderPad(3)(data["field"])
    outside = grid_of(padded).to_points([1, 15, 12])
    np.testing.assert_allclose(transforms.from_warp_field(padded).to_moving(outside), bent(outside), atol=0.2)


def test_a_field_into_another_grid_knows_that_grid(data):
    moving = coordinates((60, 50, 60), np.array([[1, 0, 0, -28], [0, 1, 0, -20], [0, 0, 1, -30], [0, 0, 0, 1.0]]))
    field = transforms.to_warp_field(transforms.from_warp_field(data["field"]), data["image"], moving)
    assert error(transforms.ApplyDeformationd("moving")({"moving": moving, "field": field})["moving"], bent) < 0.01


def test_a_field_whose_axes_are_unknown_is_refused(data, tmp_path):
    for broken in (stock.Transposed("field", (0, 2, 1, 3))(dict(data))["field"], data["field"][:, 2:]):
        with pytest.raises(pareg.InputError, match="transposed or sliced"):
            transforms.from_warp_field(broken)
    nibabel.save(nibabel.Nifti1Image(np.moveaxis(data["field"].numpy(), 0, -1), AFFINE), tmp_path / "field.nii")
    read, orient = stock.LoadImage(ensure_channel_first=True), stock.Orientation("RAS", labels=None)
    for undeclared in (read(tmp_path / "field.nii"), MetaTensor(data["field"].as_tensor(), AFFINE)):
        with pytest.raises(pareg.InputError, match="as_warp_field"):
            transforms.from_warp_field(orient(undeclared))
    for field in (read(tmp_path / "field.nii"), orient(transforms.as_warp_field(read(tmp_path / "field.nii")))):
        assert error(transforms.ApplyDeformationd("image")(data | {"field": field})["image"], bent) < 0.01


def test_a_plain_array_is_not_given_a_place_by_guess(data):
    data["field"].meta["original_affine"] = AFFINE
    with pytest.raises(pareg.InputError, match="plain array"):
        transforms.ApplyDeformationd("image")(data | {"image": data["image"].as_tensor()})


def test_a_deformation_is_undone_and_never_applied_twice(data):
    apply = stock.Compose([transforms.ApplyDeformationd("image"), transforms.ApplyDeformationd("image")])
    moved = apply(data)
    assert error(moved["image"], bent) < 0.01
    back = apply.inverse(moved)["image"]
    assert error(back, lambda points: points) < 0.02
    assert back.applied_operations == []


def test_invertd_chooses_the_interpolation_and_refuses_another_size(data):
    apply = stock.Compose([transforms.ApplyDeformationd("image", interpolation="cubic")])
    data = apply(data)
    noise = torch.rand(1, 24, 26, 20, generator=torch.Generator().manual_seed(0))
    for nearest in (True, False):
        back = stock.Invertd("pred", apply, "image", nearest_interp=nearest)(data | {"pred": MetaTensor(noise)})["pred"]
        assert np.isin(back.numpy()[back.numpy() > 0], noise).all() == nearest
    with pytest.raises(RuntimeError) as refusal:
        stock.Invertd("pred", apply, "image")(data | {"pred": MetaTensor(noise[:, 1:])})
    assert "cannot be undone on one of (23, 26, 20)" in str(refusal.value.__cause__)
