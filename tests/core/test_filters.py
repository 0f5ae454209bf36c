import numpy as np
import pytest
import torch
from scipy import ndimage

from pareg.core import filters
from pareg.core.fields import SplineField
from pareg.core.vesselness import depth_adaptive_mask, frangi, modulate


@pytest.mark.parametrize("shape", [(41, 37), (300, 400), (50, 90, 70)])
def test_filters_equal_scipy(shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    tensor, sigma = torch.from_numpy(values), (1.0, 2.5, 0.7)[: len(shape)]
    np.testing.assert_allclose(
        filters.gaussian(tensor, sigma), ndimage.gaussian_filter(values, sigma, mode="nearest"), atol=2e-4
    )
    np.testing.assert_allclose(
        filters.box_mean(tensor, 5, len(shape)), ndimage.uniform_filter(values, 5, mode="nearest"), atol=1e-5
    )
    np.testing.assert_array_equal(filters.median(tensor, len(shape)), ndimage.median_filter(values, 3, mode="nearest"))


def test_normalise_copes_with_gaps_and_sparse_images():
    values = torch.zeros(100, 100)
    values[3, 3], values[5, 5] = 7, torch.nan
    result = filters.normalise(values)
    assert (result[3, 3], result.sum()) == (1, 1)


def test_spline_coefficients_sit_where_the_format_says():
    coefficients = torch.rand(1, 1, 6, 9, generator=torch.Generator().manual_seed(0))
    places = 1 + np.indices((31, 49)) / np.array([10, 8])[:, None, None]
    expected = ndimage.map_coordinates(coefficients[0, 0].numpy(), places, order=3, prefilter=False)
    np.testing.assert_allclose(SplineField(coefficients, (31, 49)).dense()[0, 0], expected, atol=1e-5)


def tubes(spacing):
    """Gaussian tubes of radius 2 and 8, along x."""
    z, y = np.arange(-30, 30.01, spacing[0])[:, None], np.arange(0, 110, spacing[1])
    section = sum(np.exp(-(z**2 + (y - centre) ** 2) / (2 * radius**2)) for centre, radius in ((15, 2), (70, 8)))
    return torch.from_numpy(np.repeat(section[..., None], 5, 2).astype(np.float32))


@pytest.mark.parametrize("spacing", [(0.5, 0.5, 0.5), (1.0, 0.2, 1.0), (0.5, 0.5, 2.5)])
def test_vesselness_of_tubes_is_analytic_at_any_scale_order_and_spacing(spacing):
    response = frangi(tubes(spacing), spacing, (2, 8), gamma=0.2)
    torch.testing.assert_close(response, frangi(tubes(spacing), spacing, (8, 2), gamma=0.2))
    # At its own scale a tube has the normalised eigenvalues (0, -1/4, -1/4).
    expected = (1 - np.exp(-2)) * (1 - np.exp(-(2 / 16) / (2 * 0.2**2)))
    peaks = [float(response[len(response) // 2, round(centre / spacing[1]), 2]) for centre in (15, 70)]
    np.testing.assert_allclose(peaks, expected, rtol=0.05)


def test_sheets_and_dark_tubes_are_no_vessels():
    sheet = torch.exp(-((torch.arange(30.0) - 15) ** 2) / 8)[:, None, None].expand(30, 20, 20)
    assert frangi(sheet, (1, 1, 1), (2,), gamma=0.01).max() < 1e-3
    assert frangi(-tubes((1, 1, 1)), (1, 1, 1), (2,), gamma=0.1)[30, 15, 2] == 0


def test_modulation_lifts_faint_vessels_up_to_its_floor():
    values = torch.zeros(40, 90)
    values[:, 10], values[:, 45], values[:, 80] = 1, 0.3, 0.02
    np.testing.assert_allclose(modulate(values, floor=0.2)[20, [10, 45, 80]], [1, 1, 0.1], atol=1e-4)


def test_the_mask_threshold_falls_with_depth():
    values = torch.zeros(30, 60)
    values[:, 10], values[:, 40:] = 1, 0.025
    assert not depth_adaptive_mask(values, torch.zeros(30, 60))[15, 57]
    assert depth_adaptive_mask(values, torch.full((30, 60), 40.0))[15, 57]


def test_a_fork_is_a_vessel_and_speckled_skin_is_not():
    rng, (z, y, x) = np.random.default_rng(0), np.indices((40, 56, 56))
    arms = np.minimum(np.hypot(z - 26, y - 28), np.hypot(z - 26, x - 28))
    skin = 0.3 * np.exp(-((z - 8) ** 2) / 2) * np.exp(0.3 * rng.normal(size=z.shape[1:]))
    values = np.exp(-(arms**2) / 4.5) + skin + rng.normal(0, 0.01, z.shape)
    vessels = frangi(torch.from_numpy(values).float(), [1, 1, 1], [1, 2]).numpy() > 0.4
    assert vessels[26, 28, 4:-4].all()
    assert vessels[26, 4:-4, 28].all()
    assert vessels[:14].mean() < 0.02


def test_a_large_volume_is_resized_block_by_block_to_the_same_values(monkeypatch):
    values = torch.from_numpy(np.random.default_rng(0).random((90, 21, 30), np.float32))
    expected = filters.resize(values, (41, 21, 45))
    monkeypatch.setattr("pareg.core.separable.CACHED_VOXELS", 1)
    monkeypatch.setattr("pareg.core.separable.WHOLE_PRODUCTS", (0, 0))
    torch.testing.assert_close(filters.resize(values, (41, 21, 45)), expected)
