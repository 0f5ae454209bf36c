import logging
import random
import sys

import numpy as np
import pytest
import tifffile
import torch

import pareg
from pareg.bundles.train import RECIPES, run_training
from pareg.training import FramePairs, RegistrationLoss

BRIEF = {"epochs": 2, "steps": 3, "device": "cpu"}


def test_unet_training_equals_the_command_and_logs_what_ran(run, short, tmp_path, logged_runs):
    overrides = {"optimizer::lr": "1e-4", "loss::weight": 3}
    out = run("frames/train", stacks=short, track="true", **overrides, **BRIEF)
    pareg.train(short, tmp_path / "tuned.pt", learning_rate=1e-4, **{"loss::weight": 3}, **BRIEF)
    torch.testing.assert_close(torch.load(tmp_path / "tuned.pt")["frames"], torch.load(out / "model.pt"))
    runs, client = logged_runs(out)
    logged = runs["frame training"]
    assert (logged.info.status, logged.data.params["learning_rate"]) == ("FINISHED", "0.0001")
    assert logged.data.params["loss.weight"] == "3.0"
    assert [len(client.get_metric_history(logged.info.run_id, name)) for name in ("loss", "val_loss")] == [6, 2]
    shipped, tuned = (
        pareg.stabilize(short, method="unet", model=model).frames for model in (None, tmp_path / "tuned.pt")
    )
    assert 0 < np.abs(shipped.astype(float) - tuned).mean() < 300

    with pytest.raises(SystemExit):
        run("frames/train", stacks=short, track="true", output_dir=out, **BRIEF)
    assert len(logged_runs(out)[0]) == 1


def test_paper_training_and_inference_equal_the_commands(run, short, tmp_path):
    lines = run("lines/train", stacks=short, **BRIEF) / "model.pt"
    model = run("frames/train", "frames/train_paper", stacks=short, line_model=lines, **BRIEF) / "model.pt"
    out = run("frames/inference", "frames/inference_paper", stack=short, model=model, line_model=lines)
    pareg.train(short, tmp_path / "paper.pt", method="unet-paper", **BRIEF)
    expected = pareg.stabilize(short, method="unet-paper", model=tmp_path / "paper.pt").frames
    np.testing.assert_array_equal(tifffile.imread(out / "registered.tif"), expected)
    with pytest.raises(pareg.InputError, match="for --method unet-paper"):
        pareg.stabilize(short, method="unet", model=tmp_path / "paper.pt")


def test_test_frames_neither_train_nor_pick_the_weights(movie, tmp_path, monkeypatch):
    np.save(tmp_path / "movie.npy", movie.frames[:, :64, :96])
    seen, fixed = set(), FramePairs._fixed
    monkeypatch.setattr(FramePairs, "_fixed", lambda self, movie, n: seen.add(n) or fixed(self, movie, n))
    options = {"stacks": tmp_path / "movie.npy", "output_dir": tmp_path, "track": False, **BRIEF, "steps": 12}
    trainer = run_training(RECIPES["unet-paper"]["frames"], **options)
    (training,), (validation,), (test,) = map(trainer.frames, ("training", "validation", "test"))
    assert [len(training), len(validation), len(test)] == [14, 2, 4]
    assert sorted(training + validation + test) == list(range(20))
    assert seen - set(training) == set(validation)
    seen.clear()
    trainer.test_losses()
    assert seen == set(test)


@pytest.mark.parametrize(
    ("options", "outcome"),
    [(["--from-scratch"], "beat"), (["--learning-rate", 0.05], "do NOT beat")],
    ids=["from random weights", "in steps that ruin the shipped ones"],
)
def test_new_weights_are_judged_against_the_old_on_the_test_frames(command, short, tmp_path, options, outcome):
    brief = ["--epochs", 1, "--steps", 8, "--device", "cpu"]
    status, printed, _ = command("train", short, "-o", tmp_path / "model.pt", *brief, *options)
    assert status == 0
    assert f"New weights for frames {outcome} the old" in printed


def test_interrupted_training_resumes_and_leaves_a_users_files(short, tmp_path, monkeypatch):
    options, calls, forward = {**BRIEF, "epochs": 3}, [], RegistrationLoss.forward

    def counted(self, pred, target):
        calls.extend([None] * pred.requires_grad)
        if len(calls) == 5 and pred.requires_grad:
            raise KeyboardInterrupt
        return forward(self, pred, target)

    theirs = [tmp_path / "broken.pt.training" / name for name in ("notes", "frames/model.pt", "frames/checkpoint.pt")]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    pareg.train(short, tmp_path / "whole.pt", **options)
    monkeypatch.setattr(RegistrationLoss, "forward", counted)
    with pytest.raises(KeyboardInterrupt):
        pareg.train(short, tmp_path / "broken.pt", **options)
    assert not (tmp_path / "broken.pt").exists()
    with pytest.raises(pareg.InputError, match="another steps"):
        pareg.train(short, tmp_path / "broken.pt", **options | {"steps": 4})
    pareg.train(short, tmp_path / "broken.pt", **options)
    assert len(calls) == 5 + 6
    torch.testing.assert_close(*(torch.load(tmp_path / name)["frames"] for name in ("whole.pt", "broken.pt")))
    files = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {*theirs, tmp_path / "whole.pt", tmp_path / "broken.pt"}
    assert {path.read_text() for path in theirs} == {"mine"}
    assert not (tmp_path / "whole.pt.training").exists()


def test_a_users_checkpoint_is_never_replaced(refusal, short, tmp_path):
    torch.save({"model": torch.ones(1)}, tmp_path / "checkpoint.pt")
    line = refusal("lines/train", stacks=short, output_dir=tmp_path, overwrite="true", track="true", **BRIEF)
    assert "is not from this training" in line
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.pt"]


def test_training_leaves_the_process_as_it_found_it(short, tmp_path):
    def state():
        loggers = [logging.getLogger(name) for name in (None, "ignite", "monai.bundle.workflows", "monai.handlers")]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return generators, [(log.level, log.handlers[:]) for log in loggers], sys.path[:], sys.excepthook

    odd = tmp_path / "$mouse#1.npy"
    odd.write_bytes(short.read_bytes())
    before = state()
    with torch.inference_mode():
        record = pareg.train(odd, tmp_path / "model.pt", from_scratch=True, **BRIEF)
    assert state() == before
    assert np.isfinite(record["losses"]["frames"]).all()


def test_local_ncc_for_other_dimensions_is_refused_by_name(refusal, short):
    loss = {"loss::similarity": {"_target_": "LocalNormalizedCrossCorrelationLoss"}}
    assert "spatial_dims=3" in refusal("lines/train", stacks=short, **loss, **BRIEF)
