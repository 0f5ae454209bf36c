import numpy as np
import pytest
import torch
from scipy import ndimage

from pareg.core.fields import DenseField, Field, SplineField

SHAPE = (31, 49)
PLACES = torch.rand(2, 2, 50, generator=torch.Generator().manual_seed(0)) * 16 + 7


def spline(seed):
    return SplineField(torch.randn(2, 2, 6, 9, generator=torch.Generator().manual_seed(seed)), SHAPE)


def test_a_spline_between_pixels_equals_scipy():
    knots = 1 + PLACES[1].numpy() / [[10], [8]]
    expected = ndimage.map_coordinates(spline(0).coefficients[1, 0].numpy(), knots, order=3, prefilter=False)
    np.testing.assert_allclose(spline(0).at(PLACES)[1, 0], expected, atol=1e-5)


def test_a_spline_with_as_many_knots_as_pixels_stays_a_spline():
    values = torch.zeros(1, 2, 16, 16).index_fill(2, torch.tensor([8]), 1)
    assert (DenseField(values).dense().max(), SplineField(values, (16, 16)).dense().max() < 2 / 3) == (1, True)


@pytest.mark.parametrize("second", [spline(1), DenseField(spline(1).dense())], ids=["spline", "dense"])
def test_fields_chain_and_invert(second):
    chain = spline(0).then(second)
    torch.testing.assert_close(chain.map(PLACES), second.map(spline(0).map(PLACES)))
    torch.testing.assert_close(chain.inverse().map(chain.map(PLACES)), PLACES, atol=3e-3, rtol=0)
    assert chain.then(chain.inverse()).dense((5, 7)).abs().max() < 3e-3
    assert (chain.grid.shape, chain.unit) == (SHAPE, chain.grid.unit)
    torch.testing.assert_close(Field.joined([chain[1:], chain[:1]]).dense(), chain.dense().flip(0))
