import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from pareg import transforms
from pareg.pipelines.description import describe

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


@pytest.mark.parametrize("name", FILTERS)
def test_both_forms_agree_and_keep_geometry_and_their_input(frame, name):
    before = frame.clone()
    single, keyed = (
        getattr(transforms, name)()(frame),
        getattr(transforms, name + "d")("image")({"image": frame, "id": 1}),
    )
    assert (single.shape, single.meta["subject"], keyed["id"]) == (frame.shape, "mouse", 1)
    assert torch.equal(single, keyed["image"])
    assert not torch.equal(single.float(), frame)
    assert torch.equal(single.affine, AFFINE)
    assert torch.equal(frame, before)


@pytest.mark.parametrize("name", [*FILTERS, "CleanFrame"])
def test_inference_mode_and_another_default_dtype_change_nothing(frame, name):
    expected = getattr(transforms, name)()(frame)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            found = getattr(transforms, name)()(frame.clone())
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(found.as_tensor(), expected.as_tensor())


def test_a_clean_frame_covers_the_same_place(frame):
    small = transforms.CleanFrame()(frame)
    assert small.shape[1] < frame.shape[1]
    np.testing.assert_allclose(*(transforms.base.grid_of(image).corners() for image in (small, frame)), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("PercentileNormalize", {"lower": 2.0, "upper": 95.0}),
        ("MedianFilter", {"radius": 2, "by_direction": True}),
        ("FrangiVesselness", {"sigmas": [3.0], "gamma": 0.5}),
        ("ModulateIntensity", {"floor": 0.3, "width": 7}),
        ("SegmentVessels", {"sigmas": [1.5]}),
        ("InterpolateOddLines", {"lines": "rows"}),
        ("CorrectLines", {"lines": "rows"}),
        ("ApplyDeformation", {"interpolation": "cubic"}),
        ("AffineInitialize", {"max_rotation": 90.0, "device": "cpu"}),
        ("RegisterPair", {"allow_failed": True, "stiffness": 5.0, "method": "muvinn"}),
    ],
)
def test_arguments_are_attributes_and_are_logged(name, arguments):
    for transform in (getattr(transforms, name)(**arguments), getattr(transforms, name + "d")("image", **arguments)):
        assert {key: getattr(transform, key) for key in arguments} == arguments
        assert describe(transform).items() >= arguments.items()
    assert describe(transform)["keys"] == ["image"]
