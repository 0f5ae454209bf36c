import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pareg.core.fields import DenseField, SplineField
from pareg.core.motion import Lines, Motion
from pareg.core.sampling import inside
from pareg.core.spline_warp import warp_image

SHAPES = st.tuples(st.integers(16, 50), st.integers(16, 90))
KNOTS = st.tuples(st.integers(4, 9), st.integers(4, 15))
AMPLITUDES = st.sampled_from([0.3, 3.0, 15.0, 200.0])


def random_field(components, knots, amplitude, seed):
    return amplitude * (2 * torch.rand(2, components, *knots, generator=torch.Generator().manual_seed(seed)) - 1)


@given(SHAPES, KNOTS, AMPLITUDES, st.sampled_from([0, 1]), st.integers(0, 99))
def test_a_spline_moves_frames_as_its_dense_field_does(shape, knots, amplitude, axis, seed):
    """The first runs in the compiled loop, the second in OpenCV."""
    frames = 1 + torch.rand(2, 3, *shape, generator=torch.Generator().manual_seed(seed))
    offsets, field = random_field(1, knots, amplitude, seed), random_field(2, knots, amplitude, seed + 1)
    offsets, field = SplineField(offsets, shape), SplineField(field, shape)
    spline = Motion(Lines(axis, offsets), field).correct(frames)
    dense = Motion(Lines(axis, DenseField(offsets.dense())), DenseField(field.dense())).correct(frames)
    assert ((spline - dense).abs() > 1e-3).sum() <= 3  # one place may round across the frame's edge


@given(SHAPES, KNOTS, AMPLITUDES, st.integers(0, 99))
def test_seen_marks_the_pixels_that_come_from_inside_the_frame(shape, knots, amplitude, seed):
    field = SplineField(random_field(2, knots, amplitude, seed), shape)
    for own in (field, DenseField(field.dense())):
        assert (Motion(Lines(), own).seen(shape) != inside(field.lookup(), shape)).sum() <= 1


@pytest.mark.parametrize("shift", [(2, -3), (-15, 15)])
def test_a_whole_pixel_shift_moves_values_unchanged(shift):
    frames = torch.randint(1, 65536, (1, 1, 16, 21), generator=torch.Generator().manual_seed(0)).float()
    field = SplineField.shifts(torch.tensor([shift]), (16, 21))
    expected = np.pad(frames[0, 0], 15)[15 + shift[0] :, 15 + shift[1] :][:16, :21]
    np.testing.assert_allclose(Motion(Lines(), field).correct(frames)[0, 0], expected, atol=0.4)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e9, -1e30])
def test_a_damaged_field_reads_nothing_outside_the_frame(value):
    assert not warp_image(np.ones((20, 30), "f4"), np.full((2, 5, 5), value), (20, 30)).any()
