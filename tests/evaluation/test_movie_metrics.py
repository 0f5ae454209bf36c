import colorsys

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from pareg.evaluation import movie_metrics

WINDOW = {"gaussian_weights": True, "use_sample_covariance": False}


@pytest.fixture
def frames(movie):
    return torch.from_numpy(movie.frames[:5].astype(np.float32))


def test_line_similarity_compares_alternate_lines(frames):
    forward, back = frames[0, :, ::2].numpy(), frames[0, :, 1::2].numpy()
    expected = {
        "line_psnr": peak_signal_noise_ratio(forward, back, data_range=np.ptp(forward)),
        "line_ssim": structural_similarity(forward, back, data_range=np.ptp(forward), **WINDOW),
    }
    assert movie_metrics.line_similarity(frames[0], 0) == pytest.approx(expected, abs=1e-3)
    assert movie_metrics.line_similarity(frames[0].T, 1) == pytest.approx(expected, abs=1e-3)


def test_h_follows_only_high_frequencies():
    y, x = torch.meshgrid(torch.arange(64.0), torch.arange(64.0), indexing="ij")
    slow, down, across = torch.cos(np.pi * x / 16), torch.cos(np.pi * y / 2), torch.cos(np.pi * x / 2)
    assert movie_metrics.high_frequency_retention(
        slow + down + across, 3 * slow + down + 0.5 * across
    ) == pytest.approx(0.75, abs=1e-3)


def test_is_equals_the_overlap_of_real_hue_histograms(frames):
    low, high = float(frames[0].min()), float(frames[0].max())

    def hues(frame):
        colours = (
            colorsys.hsv_to_rgb(0.66 * level, 1, 1)
            for level in ((frame - low) / (high - low)).clamp(0, 1).ravel().tolist()
        )
        return (
            np.histogram([colorsys.rgb_to_hsv(*colour)[0] for colour in colours], 180, (0, 0.66 + 1e-9))[0]
            / frame.numel()
        )

    expected = np.minimum(hues(frames[0]), hues(1.3 * frames[1])).sum()
    assert expected < 0.95
    assert movie_metrics.hue_intersection(frames[0], 1.3 * frames[1]) == pytest.approx(expected, abs=1e-3)


def test_information_matrix_of_known_patterns():
    y, x = torch.meshgrid(torch.arange(40), torch.arange(40), indexing="ij")
    matrix = movie_metrics.information_matrix(torch.stack([x % 4, x % 2, y % 4]).float())
    four, two = entropy([0.25] * 4), entropy([0.5] * 2)
    np.testing.assert_allclose(matrix, [[four, two, 0], [two, two, 0], [0, 0, four]], atol=1e-5)


def test_ssim_by_interval(frames):
    curve = movie_metrics.ssim_by_interval(frames, np.arange(0, 15, 3))
    expected = structural_similarity(frames[0].numpy(), frames[4].numpy(), data_range=np.ptp(frames.numpy()), **WINDOW)
    assert list(curve) == [3, 6, 12]
    assert curve[12] == pytest.approx(expected, abs=1e-3)
