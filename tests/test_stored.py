"""What users saved with each released format version must keep giving the same answers."""

import json
import shutil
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


@pytest.mark.parametrize("kind", ["pair", "movie"])
def test_metrics_of_version_1_load_whole(kind):
    saved = json.loads((VERSIONS[0] / kind / "metrics.json").read_text("utf-8"))
    loaded = pareg.load(VERSIONS[0] / kind).metrics
    for key in set(saved) - {"inputs", "input_marks", "layout", "outputs"}:
        assert loaded[key] == saved[key]
    assert loaded["inputs"][0]["layout"].items() >= saved["layout"].items()
    assert loaded["outputs"][0]["name"] == saved["outputs"]["registered"]


def test_version_1_still_knows_its_inputs(tmp_path):
    folder, scan = shutil.copytree(VERSIONS[0] / "pair", tmp_path / "out"), tmp_path / "scan.mat"
    scan.write_bytes(bytes(range(256)) * 2000)
    saved = json.loads((folder / "metrics.json").read_text("utf-8"))
    saved["inputs"]["moving"], saved["input_marks"][1] = f"{scan}:image", "029964881b2a6461"
    (folder / "metrics.json").write_text(json.dumps(saved))
    assert pareg.load(folder).result.input("moving").located() == f"{scan}:image"
    scan.write_bytes(bytes(512_000))
    with pytest.raises(pareg.InputError, match="has changed"):
        pareg.load(folder).result.input("moving").located()
