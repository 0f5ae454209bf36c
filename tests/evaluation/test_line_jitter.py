import cv2
import numpy as np
import pytest

import pareg
from pareg.evaluation.line_jitter import jitter_left


def jittered(size, seed=0, noise=0.1):
    """Smooth texture whose columns are offset by normal deviates, and their mean size."""
    rng = np.random.default_rng(seed)
    texture = cv2.GaussianBlur(np.random.default_rng(9).normal(size=(320, 256)).astype("f4"), (0, 0), 3)
    (y, x), offsets = np.indices(texture.shape, "f4"), rng.normal(0, size, 256).astype("f4")
    frame = cv2.remap(np.exp(texture / texture.std()), x, y + offsets, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return frame + noise * rng.normal(size=frame.shape).astype("f4"), np.abs(offsets).mean()


@pytest.mark.parametrize("size", [2, 6])
def test_jitter_is_read_from_one_frame(size):
    frame, mean = jittered(size)
    assert jitter_left(frame, 0) == jitter_left(frame.T, 1) == pytest.approx(mean, rel=0.25)


@pytest.mark.parametrize("noise", [0.1, 1, 30])
def test_noise_is_no_jitter(noise):
    assert jitter_left(jittered(0, noise=noise)[0], 0) < 0.1


def test_a_movie_whose_jitter_stays_is_not_ok():
    metrics = pareg.stabilize(np.stack([jittered(6, seed)[0] for seed in range(6)]), method="dis").metrics
    assert metrics["verdict"] != "ok"
    assert metrics["estimated_error"] > 3
