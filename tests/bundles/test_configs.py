"""The bundles as bundles: MONAI's specification, and the check of their keys."""

import json
import subprocess
import sys

import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow, ckpt_export, verify_net_in_out

import pareg
from pareg.bundles import ROOT
from pareg.bundles.guard import Workflow
from pareg.networks.unet import AttentionUNet
from pareg.training.evaluator import root_cause

LINES, FRAMES, VOLUMES = (
    ROOT / name / "configs" for name in ("line_correction", "frame_registration", "volume_registration")
)


@pytest.mark.parametrize(
    ("configs", "overrides", "named"),
    [
        ("lines/train", {"epoch": 1}, "has no key 'epoch'"),
        ("lines/train", {"train::datasets": 1}, "has no key 'train::datasets'"),
        ("lines/train", {"network_def::chanels": 1}, "network_def has no key 'chanels'"),
        ("lines/train", {"learning_rate": 0.1, "optimizer::lr": 0.2}, "'learning_rate' would have no effect"),
        ("lines/train", {"network_def::fast": "false"}, "network_def::fast would get 'false' as text"),
        ("lines/inference", {"track": "no"}, "true or false, not 'no'"),
        ("lines/inference", {"method": "spline", "preprocessing::transforms::0::lower": 5}, "preprocessing would"),
        ("frames/inference", {"method": "dis", "inferer::knot_spacing": 8}, "inferer would have no effect"),
        ("frames/inference", {"method": "spline", "model": "mine.pt"}, "no setting 'model'"),
        ("frames/inference", {"options": {"spasing": 1}}, "options has no key 'spasing'"),
        ("frames/inference frames/inference_paper", {}, "give --model"),
        ("volumes/inference", {"network_def::widht": 64}, "network_def has no key 'widht'"),
        ("volumes/inference", {"method": "demons", "network_def::width": 64}, "network_def::width would have no"),
        ("volumes/inference", {"settings": {"width": 32}, "network_def::width": 64}, "width=32 of muvinn would have"),
        ("volumes/inference", {"preprocessing": {"_target_": "ScaleIntensityd", "keys": "fixed"}}, "goes in loading"),
        ("volumes/inference", {"datalist": "cases.json", "fixed_mask": "cup.nii"}, "fixed_mask would have no effect"),
        ("volumes/inference volumes/paper", {"preprocessing::transforms::0::sigmas": [3]}, "preprocessing would"),
        ("volumes/inference", {}, "give --fixed"),
    ],
)
def test_a_key_without_effect_is_refused_by_its_name(refusal, configs, overrides, named):
    assert named in refusal(*configs.split(), **overrides)


def test_a_mistyped_key_in_a_file_is_refused_by_the_command_and_by_the_workflow(refusal, tmp_path):
    (tmp_path / "mine.yaml").write_text("stak: movie.tif")
    assert "has no key 'stak'" in refusal("frames/inference", tmp_path / "mine.yaml")
    with pytest.raises(pareg.InputError, match="has no key 'stak'"):
        Workflow([str(FRAMES / "inference.yaml"), str(tmp_path / "mine.yaml")])


def test_the_real_command_gives_one_line_for_a_mistyped_override(short, tmp_path):
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", FRAMES / "inference.yaml", "--stak", short]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("pareg: this config has no key 'stak'")


@pytest.mark.parametrize(
    "config",
    [LINES / "train.yaml", FRAMES / "train.yaml", *(folder / "inference.yaml" for folder in (LINES, FRAMES, VOLUMES))],
)
def test_configs_have_the_required_properties(config, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    workflow = ConfigWorkflow(str(config), logging_file=False, workflow_type=config.stem)
    workflow.initialize()
    assert workflow.check_properties() == []
    with pytest.raises(RuntimeError) as caught:
        workflow.run()
    assert str(root_cause(caught.value)).startswith("give --")


def test_the_training_configs_share_their_engines():
    """Each states them in full, so that a bundle can be copied alone."""
    lines, frames = (ConfigParser.load_config_file(configs / "train.yaml") for configs in (LINES, FRAMES))
    lines["train"]["handlers"][1]["name"] = "frame training"
    for key in ("optimizer", "scheduler", "train", "validate", "initialize", "run"):
        assert lines[key] == frames[key]


@pytest.mark.parametrize("configs", [LINES, FRAMES, VOLUMES])
def test_metadata_has_the_fields_of_the_specification(configs):
    metadata = json.loads((configs / "metadata.json").read_text("utf-8"))
    versions = {"version", "monai_version", "pytorch_version", "numpy_version", "required_packages_version"}
    assert versions | {"task", "description", "authors", "copyright", "network_data_format"} <= set(metadata)
    fields = {
        "type",
        "format",
        "modality",
        "num_channels",
        "spatial_shape",
        "dtype",
        "value_range",
        "is_patch_data",
        "channel_def",
    }
    for side in ("inputs", "outputs"):
        assert all(set(tensor) == fields for tensor in metadata["network_data_format"][side].values())
    assert "python -m monai.bundle run" in (configs.parent / "docs" / "README.md").read_text("utf-8")


@pytest.mark.parametrize("configs", [LINES, FRAMES])
def test_the_unets_verify_and_export(configs, tmp_path):
    files = {"meta_file": str(configs / "metadata.json"), "config_file": str(configs / "inference.yaml")}
    verify_net_in_out("network_def", **files, device="cpu", any=50)
    ckpt_export("network_def", str(tmp_path / "model.ts"), str(configs.parent / "models" / "model.pt"), **files)
    network, pair = (
        AttentionUNet.from_weights(torch.load(configs.parent / "models" / "model.pt")),
        torch.rand(1, 2, 45, 70),
    )
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(pair), network(pair))
