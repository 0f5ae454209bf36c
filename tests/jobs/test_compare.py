"""`compare`, and what MLflow's UI shows of it. All tests share one comparison, since it is slow to make."""

import csv
import hashlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from mlflow import MlflowClient

import pareg
from pareg.io.comparison_file import ComparedRun
from pareg.io.tables import write_table
from pareg.jobs import compare as comparing
from pareg.jobs.isolated import Ending, attempt
from pareg.jobs.variants import variant_name

FIGURES = ("psnr", "ncc", "ssim", "dsc", "tre")
PATIENT = "Jane Doe"
RUNS = ("spline", "dis", "dis_preset=fast", "unet", "unregistered")


def in_this_process(verb, arguments):
    began = time.time()
    error, kind = attempt(verb, arguments)
    return Ending(error, kind == "bad input", 1.0, began, time.time())


@pytest.fixture
def quickly(monkeypatch):
    """Runs without processes of their own, each of which would import torch again."""
    monkeypatch.setattr(comparing, "run_isolated", in_this_process)


def add(study, methods, **options):
    options = {"landmarks": study / "points.csv", "report": False} | options
    return pareg.compare(study / "movie.npy", study / "out", methods=methods, **options)


@pytest.fixture(scope="module")
def original(movie, tmp_path_factory):
    """A method that crashes, since its weights are missing, and one after it; then a further one and its variant."""
    (study := tmp_path_factory.mktemp("study") / PATIENT).mkdir()
    np.save(study / "movie.npy", movie.frames[::5])
    rows = []
    for x, y in ((100, 60), (200, 80), (300, 100)):  # on forward lines, which the correction leaves in place
        distance = np.hypot(*(movie.tissue[15] - movie.tissue[0, :, y, x, None, None]))
        rows.append([3, x, y, *np.unravel_index(distance.argmin(), distance.shape)[::-1]])
    write_table(study / "points.csv", ["frame", "fixed_x", "fixed_y", "moving_x", "moving_y"], rows)
    add(study, "unet,spline", settings={"unet": {"model": study / "missing.pt"}}, seed=0, report=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparing, "run_isolated", in_this_process)
        add(study, "dis")
        add(study, "spline,dis", settings={"dis": {"preset": "fast"}})
    return study


@pytest.fixture
def study(original, tmp_path, quickly):
    """A copy, to be changed."""
    return Path(shutil.copytree(original, tmp_path / "copy"))


def table(out):
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        return {row["method"]: row for row in csv.DictReader(file)}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_runs_figures_come_back_from_the_table_and_from_mlflow(original, logged_runs):
    (runs, _), rows = logged_runs(original / "out"), table(original / "out")
    assert set(runs) == set(rows) == set(RUNS)
    for method in RUNS[:3]:
        for name, stage in (("unregistered", "before"), (method, "after")):
            expected = [pareg.load(original / "out" / method).metrics[stage][figure] for figure in FIGURES]
            assert [runs[name].data.metrics[figure] for figure in FIGURES] == pytest.approx(expected)
            assert [float(rows[name][figure]) for figure in FIGURES] == pytest.approx(expected, rel=1e-5)
        assert runs[method].data.metrics["before_tre"] == runs["unregistered"].data.metrics["tre"] > 3
    assert runs["spline"].data.metrics["tre"] < 1
    assert runs["spline"].data.metrics["peak_memory_mb"] > 100
    assert runs["dis"].data.metrics["width_change"] > 3 * runs["spline"].data.metrics["width_change"]
    errors = [float(row["tre"]) for row in list(rows.values())[:3]]
    assert (errors, list(rows)[3:]) == (sorted(errors), ["unet", "unregistered"])


def test_without_landmarks_the_estimated_error_ranks_and_failures_come_last(original):
    result = pareg.load(original / "out/spline").result
    figures = {"failed": 0.1, "unknown": None, "worse": 0.9, "better": 0.4}
    changes = {name: {"estimated_error": error, "after": {"ncc": error}} for name, error in figures.items()}
    changes["failed"]["verdict"] = "failed"
    run = ComparedRun(choices={}, began=0, ended=1, peak_memory_mb=1)
    results = {name: result.model_copy(update=change) for name, change in changes.items()}
    runs = {"crashed": run.model_copy(update={"error": "no"})} | dict.fromkeys(results, run)
    rows = comparing.ranked_rows(runs, results)
    assert [row["method"] for row in rows] == ["better", "worse", "unknown", "failed", "crashed", "unregistered"]


def test_runs_and_crashes_name_their_inputs_and_settings(original, logged_runs):
    runs, _ = logged_runs(original / "out")
    for run in runs.values():
        assert run.data.params["landmarks"] == "points.csv"
        for role, name in (("stack", "movie.npy"), ("landmarks", "points.csv")):
            assert run.data.params[f"sha256_{role}"] == hashlib.sha256((original / name).read_bytes()).hexdigest()
    assert runs["dis_preset=fast"].data.params["preset"] == "fast"
    assert runs["dis"].data.params["version_pareg"] == pareg.__version__
    assert [runs[name].info.status for name in ("unet", "spline")] == ["FAILED", "FINISHED"]
    assert (runs["unet"].data.params["model"], runs["unet"].data.params["lines"]) == ("missing.pt", "auto")
    assert runs["unet"].data.tags["error"].startswith("missing.pt")


def test_runs_start_when_they_were_made(original, logged_runs):
    runs, _ = logged_runs(original / "out")
    crash, first, second = (runs[name].info for name in ("unet", "spline", "dis"))
    written = 1000 * (original / "out/spline/motion.h5").stat().st_mtime
    assert crash.start_time < crash.end_time <= first.start_time < written < second.start_time


def test_mlflow_holds_no_folders_name(original, logged_runs):
    runs, _ = logged_runs(original / "out")
    artifacts = contents(original / "out/mlflow-artifacts")
    assert {path.name for path in artifacts} == {"metrics.json", "overlay.png", "report.html"}
    assert not [path.name for path, content in artifacts.items() if PATIENT.encode() in content]
    assert PATIENT not in str([run.data.to_dictionary() for run in runs.values()])


def test_a_variant_joins_a_moved_comparison_and_replaces_nothing(original, study, logged_runs, command):
    before, left = contents(study / "out/dis") | contents(study / "out/spline"), contents(original)
    with chdir(study):
        words = ["movie.npy", "-o", "out", "--landmarks", "points.csv", "--no-report", "--overwrite"]
        assert command("compare", *words, "--methods", "dis", "--lines", "none", "--seed", 1)[0] == 0
    runs, client = logged_runs(study / "out")
    assert set(runs) == set(table(study / "out")) == {*RUNS, "dis_lines=none_seed=1"}
    assert contents(study / "out/dis") | contents(study / "out/spline") == before
    assert contents(original) == left
    for name in ("spline", "dis_lines=none_seed=1"):
        assert runs[name].info.artifact_uri.startswith(study.as_uri())
        assert "metrics.json" in [artifact.path for artifact in client.list_artifacts(runs[name].info.run_id)]


def test_the_same_run_is_made_again_only_with_overwrite(study, logged_runs):
    fast, earlier = {"dis": {"preset": "fast"}}, logged_runs(study / "out")[0]
    (study / "out/dis_preset=fast/notes.txt").write_text("mine")
    with pytest.raises(pareg.InputError, match="dis_preset=fast exists"):
        add(study, "dis", settings=fast)
    assert add(study, "dis", settings=fast, overwrite=True).names == {"dis": "dis_preset=fast"}
    later = logged_runs(study / "out")[0]
    assert [name for name in RUNS if later[name].info.run_id != earlier[name].info.run_id] == ["dis_preset=fast"]
    assert (study / "out/dis_preset=fast/notes.txt").exists()


def test_a_mended_crash_takes_its_place_and_a_deleted_folder_leaves(study, logged_runs):
    shutil.rmtree(study / "out/dis")
    add(study, "unet")
    runs, _ = logged_runs(study / "out")
    assert set(runs) == set(table(study / "out")) == set(RUNS) - {"dis"}
    assert runs["unet"].info.status == "FINISHED"


@pytest.mark.parametrize("other", [{"landmarks": None}, {"spacing": 0.01}, {"reference": 2}])
def test_runs_that_are_scored_otherwise_are_refused(study, other):
    with pytest.raises(pareg.InputError, match=f"differ from these in their {next(iter(other))}"):
        add(study, "sift", **other)


def test_other_content_under_the_same_name_starts_anew_and_only_with_overwrite(study, movie, logged_runs):
    np.save(study / "movie.npy", movie.frames[1::5])
    with pytest.raises(pareg.InputError, match="differ from these in their stack"):
        add(study, "sift")
    kept = contents(study / "out/spline")
    add(study, "dis", overwrite=True)
    assert set(logged_runs(study / "out")[0]) == set(table(study / "out")) == {"dis", "unregistered"}
    assert contents(study / "out/spline") == kept


def test_a_deleted_experiment_stays_deleted_and_a_new_one_gets_all_runs(study, logged_runs):
    runs, client = logged_runs(study / "out")
    client.delete_experiment(deleted := runs["dis"].info.experiment_id)
    add(study, "dis", seed=1)
    assert set(logged_runs(study / "out")[0]) == {*RUNS, "dis_seed=1"}
    assert client.get_experiment(deleted).lifecycle_stage == "deleted"


def test_a_variants_name_suits_any_file_system():
    first = {"method": "unet", "model": None, "levels": [4, 2], "rate": 0.5}
    changed = first | {"model": {"file": "my: net?.pt", "content": ["0a"]}, "levels": [8, 2], "rate": 1.0}
    assert variant_name(changed, first, ["unet"]) == "unet_model=my-net-.pt_levels=8,2_rate=1"
    assert variant_name(first | {"rate": "../A"}, first, ["unet_rate=a"]) == "unet_rate=A_2"


def test_pairs_are_compared_too(pair, tmp_path, quickly, logged_runs, monkeypatch, original):
    shutil.copy(original / "out/mlflow.db", database := tmp_path / "mlflow.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "pairs")
    settings = {"demons": {"iterations": [20, 5, 1]}, "muvinn": {"transform": "rigid"}}
    options = {"settings": settings, "landmarks": pair.landmark_file, "report": False}
    best, rigid, unregistered = pareg.compare(pair.files, tmp_path / "out", methods="muvinn,demons", **options).rows
    assert (best["method"], rigid["method"]) == ("demons", "muvinn")
    assert best["tre"] < rigid["tre"] < unregistered["tre"]
    assert rigid["width_change"] < 1e-4 < 0.02 < best["width_change"]
    assert set(logged_runs(tmp_path)[0]) == set(RUNS)
    assert not (tmp_path / "out/mlflow.db").exists()
    assert len(list((tmp_path / "mlflow-artifacts").glob("*/artifacts/metrics.json"))) == 2


def test_bad_input_is_refused_and_leaves_nothing(refused, movie_file, tmp_path, quickly):
    out = tmp_path / "out"
    assert "no method 'muvinn'" in refused("compare", movie_file, "-o", out, "--methods", "muvinn")
    assert "no setting 'size'" in refused("compare", movie_file, "-o", out, "--set", "dis.size=3")
    assert "same for all methods" in refused("compare", movie_file, "-o", out, "--set", "dis.reference=3")
    assert "No such file" in refused("compare", tmp_path / "gone.tif", "-o", out, "--methods", "dis")
    assert "among frames" in refused("compare", movie_file, "-o", out, "--methods", "dis", "--reference", 99)
    assert "one table" in refused("compare", movie_file, "-o", out, "--landmarks", "a.csv", "b.csv")
    assert "no mlflow.db" in refused("ui", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def server(original, tmp_path):
    """The address of `mlflow server`, which keeps artifacts itself."""
    shutil.copy(original / "out/mlflow.db", tmp_path / "server.db")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", "sqlite:///server.db"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (log := tmp_path / "server.log").open("w") as file:
        process = psutil.Popen(command, cwd=tmp_path, env=environment, stdout=file, stderr=subprocess.STDOUT)
    try:
        while "Uvicorn running" not in log.read_text("utf-8"):
            with pytest.raises(psutil.TimeoutExpired):
                process.wait(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


def test_a_comparison_goes_whole_to_a_real_server(server, study, command, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ours")
    (study / "out/mlflow.db").unlink()
    words = [study / "movie.npy", "-o", study / "out", "--landmarks", study / "points.csv", "--no-report"]
    status, printed, _ = command("compare", *words, "--methods", "dis", "--seed", 1)
    client = MlflowClient(server)
    experiment = client.get_experiment_by_name("ours")
    runs = {run.info.run_name: run for run in client.search_runs([experiment.experiment_id])}
    assert (status, set(runs)) == (0, {*RUNS, "dis_seed=1"})
    assert runs["dis"].data.metrics["tre"] == pytest.approx(float(table(study / "out")["dis"]["tre"]))
    assert "overlay.png" in [artifact.path for artifact in client.list_artifacts(runs["spline"].info.run_id)]
    assert not (study / "out/mlflow.db").exists()
    address = printed.splitlines()[-1].split()[0]
    assert address.startswith(f"{server}/#/experiments/{experiment.experiment_id}/runs")
    assert f"mlflow.sharedViewState.{address.rpartition('=')[2]}" in experiment.tags
    assert command("ui", study / "out")[1].split()[-1] == address


@contextmanager
def served(out):
    """`pareg ui`'s process, and the address that it prints."""
    command = [sys.executable, "-m", "pareg", "ui", out, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.send_signal(signal.SIGTERM)


def seen_in_column(page, column, run):
    """The text of a cell, which must lie within the window."""
    row = page.locator(".ag-pinned-left-cols-container .ag-row", has=page.get_by_role("link", name=run, exact=True))
    cell = page.locator(f'.ag-row[row-index="{row.get_attribute("row-index")}"] [col-id="{column}"]')
    box, window = cell.bounding_box(), page.locator(".ag-center-cols-viewport").bounding_box()
    assert window["x"] <= box["x"] < box["x"] + box["width"] <= window["x"] + window["width"] <= 1280
    return cell.inner_text()


def test_the_ui_of_a_moved_folder_shows_its_figures_and_pictures(original, tmp_path, browser, logged_runs):
    out = Path(shutil.copytree(original / "out", tmp_path / PATIENT / "moved"))
    runs, client = logged_runs(out)
    client.create_run(client.create_experiment("a newer experiment"))
    client.create_run(runs["dis"].info.experiment_id, run_name="a stranger")
    hidden = (original / "out").rename(original / "hidden")
    try:
        with served(out) as (process, address), browser() as page:
            foreign = []
            page.set_viewport_size({"width": 1280, "height": 720})
            page.set_default_timeout(90_000)
            page.route(lambda url: not url.startswith(address), lambda route: (foreign.append(route), route.abort()))

            def check_table():
                for figure in ("tre", "width_change"):
                    shown = seen_in_column(page, f"metrics.`{figure}`", "dis")
                    assert float(shown) == pytest.approx(runs["dis"].data.metrics[figure])
                assert seen_in_column(page, "tags.`verdict`", "unet") == "failed"

            page.goto(address)
            check_table()
            assert page.get_by_text("a stranger").count() == page.get_by_text("Ask a question").count() == 0
            page.reload()
            check_table()
            page.get_by_role("link", name="spline", exact=True).click()
            page.get_by_role("tab", name="Artifacts").click()
            page.get_by_text("overlay.png").first.click()
            page.wait_for_function("[...document.querySelectorAll('main img')].some(img => img.naturalWidth > 300)")
            assert not re.search("Jane.{1,3}Doe", page.content())
            while "/runs?" not in page.url:
                page.go_back()
            check_table()
            ids = json.dumps([runs[name].info.run_id for name in ("spline", "dis")])
            page.goto(f'{address}/#/compare-runs?runs={ids}&experiments=["{runs["dis"].info.experiment_id}"]')
            assert page.locator("[class*=select-selection-item-content]").last.inner_text() == "alignment_error"
            assert foreign == []
            with pytest.raises(urllib.error.HTTPError, match="403"):
                urllib.request.urlopen(urllib.request.Request(address, headers={"Host": "another.example"}))
            process.send_signal(signal.SIGTERM)
            assert process.communicate()[0].splitlines() == ["Ctrl-C stops it", "pareg: interrupted"]
    finally:
        hidden.rename(original / "out")
