import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
import tifffile
import torch
from monai.transforms import LoadImage

import pareg
from pareg.bundles import ROOT
from pareg.evaluation.phantoms import Ear

VOXELMORPH = {
    "_target_": "VoxelMorphUNet",
    "spatial_dims": 2,
    "in_channels": 2,
    "unet_out_channels": 8,
    "channels": [8, 8, 8, 8],
    "final_conv_channels": [8],
}
LOCALNET = {
    "_target_": "LocalNet",
    "spatial_dims": 2,
    "in_channels": 2,
    "out_channels": 2,
    "num_channel_initial": 4,
    "extract_levels": [0, 1, 2],
    "out_kernel_initializer": "zeros",
}


def frames(out):
    return tifffile.imread(out / "registered.tif")


@pytest.mark.parametrize("method", ["unet", "spline"])
def test_frame_inference_equals_the_command(run, short, method):
    out = run("frames/inference", stack=short, method=method)
    np.testing.assert_array_equal(frames(out), pareg.stabilize(short, method=method).frames)
    assert not {"report.html", "mlflow.db", "metrics.csv"} & {path.name for path in out.iterdir()}


@pytest.mark.parametrize("method", ["unet-paper", "spline"])
def test_line_inference_equals_the_command(run, short, method):
    out = run("lines/inference", stack=short, method=method)
    weights = {"line_model": ROOT / "line_correction" / "models" / "model.pt"} if method != "spline" else {}
    np.testing.assert_array_equal(frames(out), pareg.stabilize(short, method=method, lines_only=True, **weights).frames)
    result = pareg.load(out).result
    assert result.after["line_psnr"] > result.before["line_psnr"] + 2


@pytest.mark.parametrize("bundle", ["lines", "frames"])
def test_the_packaged_preprocessing_is_the_methods_own(run, short, bundle):
    """Another step makes the config's transforms run in place of the method's."""
    added = {"+preprocessing::transforms": [{"_target_": "Identity"}]}
    (short.parent / "added.json").write_text(json.dumps(added))
    out = run(f"{bundle}/inference", short.parent / "added.json", stack=short)
    assert "Identity" in str(pareg.load(out).result.recipe)
    np.testing.assert_array_equal(frames(out), frames(run(f"{bundle}/inference", stack=short)))


def test_a_datalist_of_movies_carries_further_stacks_and_landmarks(run, short, tmp_path):
    (tmp_path / "points.csv").write_text("frame,fixed_x,fixed_y,moving_x,moving_y\n0,40,40,43,44\n0,60,50,63,54\n")
    np.save(tmp_path / "twice.npy", 2 * np.load(short).astype(np.float32))
    rows = [{"id": "=a,b", "stack": str(short), "also": ["twice.npy"], "landmarks": "points.csv"}]
    (tmp_path / "cases.json").write_text(json.dumps({"testing": rows}))
    out = run("frames/inference", "frames/evaluate", datalist=tmp_path / "cases.json", method="spline", report="true")
    saved = pareg.load(out / "=a,b")
    assert np.median(saved.also[0][saved.frames > 1000] / saved.frames[saved.frames > 1000]) == pytest.approx(2, 1e-3)
    name, tre, _ = (out / "tre_raw.csv").read_text().splitlines()[1].rsplit(",", 2)
    assert (name, float(tre)) == ('"\'=a,b"', pytest.approx(saved.result.after["tre"], abs=1e-4))
    assert (out / "=a,b" / "report.html").exists()


@pytest.mark.filterwarnings("error:Mean of empty slice")
def test_a_case_without_landmarks_has_an_empty_tre_and_no_warning(run, short):
    out = run("lines/inference", "lines/evaluate", stack=short, method="spline")
    assert (out / "tre_raw.csv").read_text().splitlines()[1] == "case,nan,nan"


def test_a_store_that_cannot_be_used_is_refused_before_the_work(refusal, short, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{short}/mlflow.db")
    assert "MLFLOW_TRACKING_URI" in refusal("frames/inference", stack=short, track="true", output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_copied_bundle_runs_its_own_weights(run, short, tmp_path):
    copy = shutil.copytree(ROOT / "frame_registration", tmp_path / "copy")
    weights = torch.load(copy / "models" / "model.pt")
    torch.save(weights | {"output.weight": weights["output.weight"] / 4}, copy / "models" / "model.pt")
    out = run(copy / "configs" / "inference.yaml", stack=short)
    expected = pareg.stabilize(short, method="unet", model=copy / "models" / "model.pt")
    np.testing.assert_array_equal(frames(out), expected.frames)
    assert not np.array_equal(expected.frames, pareg.stabilize(short, method="unet").frames)


def test_monais_tracking_flag_works_on_every_kind_of_config(run, short):
    from mlflow import MlflowClient

    options = {"stack": short, "tracking": "mlflow"}
    compared = run("frames/compare", methods=["dis"], options={"report": False}, **options)
    assert len((compared / "results.csv").read_text("utf-8").splitlines()) == 3
    out = run("frames/inference", method="spline", **options)
    database = f"sqlite:///{out}/mlruns.db"
    run("lines/train", stacks=short, epochs=1, steps=2, tracking="mlflow", tracking_uri=database)
    trained, inferred = MlflowClient(database).search_runs(["1"])
    assert inferred.data.metrics["ncc"] == pytest.approx(pareg.load(out).result.after["ncc"])
    assert {"train_loss", "val_loss"} <= set(trained.data.metrics)


def test_postprocessing_can_read_the_corrected_movie(run, short, tmp_path):
    saver = {"_target_": "SaveImaged", "keys": "pred", "output_dir": str(tmp_path / "mine"), "print_log": False}
    steps = {"_target_": "Compose", "transforms": [{"_target_": "pareg.transforms.LoadFramesd"}, saver]}
    out = run("frames/inference", stack=short, method="spline", postprocessing=steps)
    np.testing.assert_array_equal(np.squeeze(LoadImage()(next(tmp_path.glob("mine/*/*")))).T, frames(out))


@pytest.mark.parametrize(
    ("network", "loss"),
    [
        (VOXELMORPH, {"_target_": "GlobalMutualInformationLoss", "num_bins": 12}),
        (LOCALNET, {"_target_": "LocalNormalizedCrossCorrelationLoss", "spatial_dims": 2, "kernel_size": 9}),
    ],
    ids=["voxelmorph-mutual-information", "localnet-local-ncc"],
)
def test_monais_networks_and_losses_learn_to_register(run, tmp_path, network, loss):
    """An untrained network leaves about 1.4 px."""
    movie, stack = Ear(5, (96, 192), density=2).movie(8), tmp_path / "movie.npy"
    np.save(stack, movie.frames)
    parts = {"network_def": network, "inferer::shrinks": [2, 1]}
    schedule = {"epochs": 1, "steps": 160, "batch_size": 1, "learning_rate": 0.002}
    model = run("frames/train", stacks=stack, **parts, **schedule, **{"loss::similarity": loss}) / "model.pt"
    with suppress(SystemExit):  # so brief a training need not earn a good verdict
        run("frames/inference", stack=stack, model=model, output_dir=tmp_path / "out", **parts)
    saved = pareg.load(tmp_path / "out")
    assert movie.error(saved.motion) < 1.1
    assert saved.result.settings["model"] == "model.pt"
    assert network["_target_"] in str(saved.result.recipe)


def test_voxelmorph_learns_to_correct_lines(run, short):
    schedule = {"epochs": 1, "steps": 60, "learning_rate": 0.005, "crop": [64, 64]}
    model = run("lines/train", stacks=short, network_def=VOXELMORPH, **schedule) / "model.pt"
    result = pareg.load(run("lines/inference", stack=short, model=model, network_def=VOXELMORPH)).result
    assert result.after["line_psnr"] > result.before["line_psnr"] + 3
