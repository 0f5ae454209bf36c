"""What users saved with each released format version must keep giving the same answers."""

from pathlib import Path

import numpy as np
import pytest
import torch

import pareg
from pareg.pipelines.sequences.learned import load_network

VERSIONS = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_stored_results_open_whole(folder):
    with np.load(folder / "expected.npz") as saved:
        np.testing.assert_allclose(pareg.apply(folder / "pair", saved["image"]).values, saved["registered"], atol=1e-3)
        np.testing.assert_allclose(
            pareg.apply(folder / "pair", saved["image"], inverse=True).values, saved["back"], atol=1e-3
        )
        np.testing.assert_allclose(pareg.apply(folder / "movie", saved["frames"]), saved["stable"], atol=1)
        network = load_network(folder / "model.pt", "frames", fast=True)
        np.testing.assert_allclose(network(torch.from_numpy(saved["pair"])).detach(), saved["flow"], atol=1e-4)
