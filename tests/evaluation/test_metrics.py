import numpy as np
import pytest
import torch
from monai.metrics import DiceMetric, PSNRMetric, SSIMMetric
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from pareg.evaluation import metrics


def images(shape, scale=1.0):
    rng = np.random.default_rng(0)
    first = ndimage.gaussian_filter(rng.random(shape), 1)
    return [(scale * image).astype(np.float32) for image in (first, first + rng.normal(0, 0.02, shape))]


@pytest.mark.parametrize("scale", [1.0, 1e-9, 6e4])
@pytest.mark.parametrize("shape", [(40, 50), (20, 24, 28)])
def test_similarity_equals_scikit_image(shape, scale):
    ours = metrics.similarity(*map(torch.from_numpy, images(shape, scale)))
    first, second = (image.astype(float) for image in images(shape))
    window = {"gaussian_weights": True, "use_sample_covariance": False}
    assert ours["psnr"] == pytest.approx(peak_signal_noise_ratio(first, second, data_range=np.ptp(first)), abs=1e-3)
    assert ours["ssim"] == pytest.approx(
        structural_similarity(first, second, data_range=np.ptp(first), **window), abs=1e-3
    )
    assert ours["ncc"] == pytest.approx(np.corrcoef(first.ravel(), second.ravel())[0, 1], abs=1e-5)


def test_metrics_equal_monai():
    first, second = map(torch.from_numpy, images((20, 24, 28)))
    ours, span, batch = metrics.similarity(first, second), float(first.max() - first.min()), (None, None)
    assert ours["psnr"] == pytest.approx(float(PSNRMetric(span)(second[batch], first[batch])), abs=1e-3)
    assert ours["ssim"] == pytest.approx(float(SSIMMetric(3, span)(second[batch], first[batch])), abs=1e-3)
    expected = float(DiceMetric()(second[batch] > 0.5, first[batch] > 0.5))
    assert metrics.dice(first > 0.5, second > 0.5, first > -1) == pytest.approx(expected)


def test_large_images_are_scored_in_slabs_on_a_lattice(monkeypatch):
    first, second = map(torch.from_numpy, images((70, 40, 40)))
    whole = metrics.similarity(first, second)
    monkeypatch.setattr(metrics, "SLAB_VOXELS", 2000)
    monkeypatch.setattr(metrics, "SSIM_PLACES", 20_000)
    assert metrics.similarity(first, second) == pytest.approx(whole, abs=2e-3)


def test_only_the_mask_counts_and_gaps_do_not():
    first, second = map(torch.from_numpy, images((40, 50)))
    spoiled, mask = second.clone(), torch.ones(40, 50, dtype=torch.bool)
    spoiled[30:], spoiled[0, 0], mask[20:] = 9, torch.nan, False
    expected = np.corrcoef(first[:20].ravel()[1:], second[:20].ravel()[1:])[0, 1]
    assert metrics.similarity(first, spoiled, mask)["ncc"] == pytest.approx(expected, abs=1e-5)


def test_undefined_figures_are_none():
    image = torch.rand(20, 20, generator=torch.Generator().manual_seed(0))
    assert metrics.similarity(image, image)["psnr"] is None
    assert metrics.similarity(torch.zeros(20, 20), image) == {"psnr": None, "ncc": None, "ssim": None}


def test_target_errors_and_jacobian_spread():
    assert metrics.target_errors(np.arange(101.0)) == pytest.approx(
        {"tre": 50, "tre_sd": (101 * 102 / 12) ** 0.5, "tre_p95": 95}
    )
    spread = metrics.jacobian_spread(np.array([-1.0, 1, 1, 3]))
    assert spread == pytest.approx({"jacobian_sd": 2**0.5, "jacobian_min": -1, "jacobian_max": 3, "folded": 0.25})
