"""Every config runs through `python -m monai.bundle run`: in this process, since importing MONAI takes seconds."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
import tifffile
import torch
from monai.bundle import ConfigWorkflow, ckpt_export, verify_net_in_out
from pareg.jobs.record import read_metrics

import pareg
from pareg.bundles import ROOT
from pareg.bundles.guard import root_cause
from pareg.io.layout import read_image
from pareg.networks.unet import AttentionUNet

LINES, FRAMES, VOLUMES = (
    ROOT / name / "configs" for name in ("line_correction", "frame_registration", "volume_registration")
)
BRIEF = {"epochs": 2, "steps": 3, "device": "cpu"}


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs configs with overrides, and gives the output folder."""
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    numbers = iter(range(99))

    def run(*configs, **overrides):
        out = tmp_path / f"run{next(numbers)}"
        quiet = {} if "compare" in configs[0].name else {"track": "false"}
        flags = [
            text
            for key, value in (quiet | {"output_dir": out} | overrides).items()
            for text in (f"--{key}", str(value))
        ]
        monkeypatch.setattr(
            sys, "argv", ["bundle", "run", "--config_file", str([str(path) for path in configs]), *flags]
        )
        runpy.run_module("monai.bundle", run_name="__main__")
        return out

    return run


@pytest.fixture(scope="module")
def short(movie, tmp_path_factory):
    path = tmp_path_factory.mktemp("short") / "short.npy"
    np.save(path, movie.frames[:8, :96, :192])
    return path


def frames(out):
    return tifffile.imread(out / "registered.tif")


@pytest.mark.parametrize("method", ["unet", "spline"])
def test_frame_inference_equals_the_command(run, short, method):
    out = run(FRAMES / "inference.yaml", stack=short, method=method, report="false")
    np.testing.assert_allclose(frames(out), pareg.stabilize(short, method=method).frames, atol=40 * (method == "unet"))
    assert not (out / "report.html").exists()


@pytest.mark.parametrize("method", ["unet-paper", "spline"])
def test_line_inference_equals_the_command(run, short, method):
    out = run(LINES / "inference.yaml", stack=short, method=method, report=False)
    weights = {"line_model": LINES.parent / "models" / "model.pt"} if method != "spline" else {}
    np.testing.assert_array_equal(frames(out), pareg.stabilize(short, method=method, lines_only=True, **weights).frames)
    assert read_metrics(out)["after"]["line_psnr"] > read_metrics(out)["before"]["line_psnr"] + 2


@pytest.mark.parametrize("configs", [LINES, FRAMES])
def test_evaluation_logs_tre(run, short, tmp_path, logged_runs, configs):
    (tmp_path / "points.csv").write_text("frame,fixed_x,fixed_y,moving_x,moving_y\n0,40,40,40,40\n0,60,50,60,50\n")
    out = run(
        configs / "inference.yaml",
        configs / "evaluate.yaml",
        stack=short,
        landmarks=tmp_path / "points.csv",
        track=True,
        report=False,
    )
    (logged,) = logged_runs(out)[0].values()
    assert logged.data.metrics["tre"] == pytest.approx(read_metrics(out)["after"]["tre"])


def test_volume_inference_equals_the_command_and_logs_its_loss(run, pair, registered, logged_runs):
    out = run(
        VOLUMES / "inference.yaml", fixed=pair.files[0], moving=pair.files[1], track=True, report=False, device="cpu"
    )
    np.testing.assert_allclose(read_image(out / "registered.nii").values, registered[1].registered.values, atol=1e-4)
    runs, client = logged_runs(out)
    assert len(client.get_metric_history(runs["muvinn"].info.run_id, "loss")) == 36


@pytest.fixture(scope="module")
def flat_pair(movie, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flat")
    for name, frame in zip(
        ("fixed", "moving"), pareg.stabilize(movie.frames[:3], lines_only=True).frames[::2], strict=True
    ):
        np.save(folder / f"{name}.npy", frame)
    return {"fixed": folder / "fixed.npy", "moving": folder / "moving.npy"}


def test_the_paper_config_equals_the_command(run, flat_pair):
    settings = {"sigmas": [6, 3], "steps": 30, "patches": 20}
    out = run(VOLUMES / "inference.yaml", VOLUMES / "paper.yaml", spatial_dims=2, report=False, **flat_pair, **settings)
    expected = pareg.register(*flat_pair.values(), method="muvinn-paper", **settings)
    assert read_metrics(out)["losses"] == expected.metrics["losses"]
    np.testing.assert_array_equal(read_image(out / "registered.nii").values, expected.registered.values)


def test_swapping_a_volume_part_changes_the_result(run, flat_pair):
    swaps = [
        {},
        {"preprocessing::transforms::0::sigmas": [3]},
        {"network_def::depth": 2},
        {"loss::_target_": "pareg.core.similarity.PatchNCCLoss"},
    ]
    outs = [run(VOLUMES / "inference.yaml", spatial_dims=2, report=False, **flat_pair, **swap) for swap in swaps]
    assert len({(out / "registered.nii").read_bytes() for out in outs}) == len(swaps)


def test_comparisons_run_from_their_configs(run, short, flat_pair):
    options = {"options": {"report": False}}
    for out in (
        run(FRAMES / "compare.yaml", stack=short, methods=["dis"], **options),
        run(VOLUMES / "compare.yaml", methods=["muvinn"], **flat_pair, **options),
    ):
        assert len((out / "results.csv").read_text("utf-8").splitlines()) == 3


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
def test_configs_have_the_required_properties(config):
    workflow = ConfigWorkflow(str(config), workflow_type="train" if config.stem == "train" else "infer")
    workflow.initialize()
    assert workflow.check_properties() == []
    with pytest.raises(RuntimeError) as caught:
        workflow.run()
    assert str(root_cause(caught.value)).startswith("give --")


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
    assert (configs.parent / "docs" / "README.md").exists()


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
