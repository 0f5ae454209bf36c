"""A library call leaves the process as it found it, and works in whatever state that is."""

import logging
import os
import random
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cv2
import numpy as np
import pytest
import torch

import pareg
from pareg.evaluation.phantoms import Ear


@pytest.fixture(scope="module")
def frames():
    return Ear(2, (96, 128), density=2).movie(4).frames


def both_jobs(frames, **options):
    pair = pareg.register(frames[0], np.roll(frames[0], 3, 1), patches=300, width=32, device="cpu", **options)
    return pair.deformation.displacement, pareg.stabilize(frames, device="cpu", **options).frames


def state():
    return {
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "threads": (torch.get_num_threads(), cv2.getNumThreads()),
        "modes": (torch.get_default_dtype(), torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "environment": dict(os.environ),
        "loggers": [(log.level, list(log.handlers)) for log in map(logging.getLogger, ("", "mlflow", "tifffile"))],
        "hooks": (sys.excepthook, list(warnings.filters)),
    }


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.fixture(scope="module")
def expected(frames):
    return both_jobs(frames, threads=1)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, doubles, lambda: torch.autocast("cpu")])
def test_the_callers_modes_change_nothing_and_stay(frames, expected, mode):
    torch.set_num_threads(2)
    with mode():
        before = state()
        found = both_jobs(frames, threads=1)
        assert state() == before
    np.testing.assert_equal(found, expected)


def test_calls_from_several_threads_agree(frames, expected):
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: both_jobs(frames, threads=1), range(3)):
            np.testing.assert_equal(found, expected)
