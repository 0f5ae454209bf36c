"""The stores to which pareg logs. tests/jobs/test_compare.py has comparisons, a real server and the UI."""

import gzip
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import pareg
from pareg.evaluation import tracking_database
from pareg.evaluation.tracking import Store
from pareg.evaluation.tracking_view import table_view
from pareg.io.result_file import read_result, write_result

RELEASED = Path(__file__).parents[1] / "stored/version1/mlflow.sql.gz"
"""Written by `pareg compare` 0.1.0 with MLflow 3.10, in /study/compared."""


@pytest.fixture(scope="module")
def tracked(movie, tmp_path_factory):
    """A result with its own database. Its input is a folder of frames."""
    (frames := tmp_path_factory.mktemp("tracked") / "Jane Doe").mkdir()
    for number, frame in enumerate(movie.frames[:3, :96, :128]):
        np.save(frames / f"frame{number}.npy", frame)
    pareg.stabilize(frames, frames.with_name("out"), track=True, report=False)
    return frames.with_name("out")


@pytest.fixture
def copy(tracked, tmp_path):
    return Path(shutil.copytree(tracked, tmp_path / "100% sure?"))


def runs_in(store):
    return {run.info.run_name: run for run in store.client.search_runs([store.experiment])}


def test_a_run_has_its_results_times_and_no_folders_name(tracked, logged_runs):
    run = logged_runs(tracked)[0]["spline"]
    assert run.info.end_time == pytest.approx(1000 * (tracked / "metrics.json").stat().st_mtime, abs=2, rel=0)
    assert run.info.end_time - run.info.start_time == pytest.approx(1000 * read_result(tracked).seconds["total"], abs=2)
    assert run.data.params["stack"].startswith("frame0.npy")
    (artifact,) = tracked.glob("mlflow-artifacts/*/artifacts/*")
    assert "Jane" not in artifact.read_text("utf-8") + str(run.data.to_dictionary())


def test_a_failed_verdict_is_a_failed_run(copy):
    write_result(copy, read_result(copy).model_copy(update={"verdict": "failed"}))
    (store := Store(copy)).log_folder(copy, "second")
    assert {name: run.info.status for name, run in runs_in(store).items()} == {"spline": "FINISHED", "second": "FAILED"}


def test_a_database_that_was_moved_away_is_not_written_to(copy):
    Store(copy).log_folder(copy, "second")
    moved = copy.rename(copy.with_name("moved"))
    shutil.copytree(moved, copy)
    Store(copy).log_folder(copy, "third")
    assert (len(runs_in(Store(moved))), len(runs_in(Store(copy)))) == (2, 3)


def test_a_training_is_shown_by_its_losses(copy):
    store = Store(copy)
    store.start("training", {}).log({"loss": 2.0, "val_loss": 1.0})
    view = table_view([runs_in(store)["training"]])
    assert {"metrics.`loss`", "metrics.`val_loss`"} <= set(view["selectedColumns"])
    assert view["orderByKey"] == "metrics.`val_loss`"


def test_a_database_of_the_first_release_opens_whole(tracked, tmp_path):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.executescript(gzip.decompress(RELEASED.read_bytes()).decode())
        figures = database.execute("SELECT run_uuid, key, value FROM latest_metrics").fetchall()
        settings = database.execute("SELECT run_uuid, key, value FROM params").fetchall()
    (artifacts := tmp_path / "mlflow-artifacts" / settings[-1][0] / "artifacts").mkdir(parents=True)
    (artifacts / "overlay.png").touch()
    store = Store(tmp_path)
    runs = runs_in(store).values()
    assert {(run.info.run_id, *item) for run in runs for item in run.data.metrics.items()} == set(figures)
    assert {(run.info.run_id, *item) for run in runs for item in run.data.params.items()} == set(settings)
    assert [artifact.path for artifact in store.client.list_artifacts(settings[-1][0])] == ["overlay.png"]
    store.log_folder(tracked, "today")
    assert set(runs_in(store)) == {"unregistered", "spline", "today"}


@pytest.mark.parametrize(("damage", "message"), [("version", "newer MLflow"), ("bytes", "not a database")])
def test_a_database_that_cannot_be_used_is_named_and_left_as_it_is(copy, damage, message):
    if damage == "version":
        with closing(sqlite3.connect(copy / "mlflow.db")) as database, database:
            database.execute("UPDATE alembic_version SET version_num = 'future'")
    else:
        (copy / "mlflow.db").write_text("my notes " * 100)
    before = (copy / "mlflow.db").read_bytes()
    with pytest.raises(pareg.InputError, match=message):
        Store(copy)
    assert (copy / "mlflow.db").read_bytes() == before


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_an_unreachable_server_is_noticed_before_the_work(listening, refused, movie_file, tmp_path, monkeypatch):
    monkeypatch.setattr(tracking_database, "ANSWER_SECONDS", 0.2)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{port.getsockname()[1]}")
        for words in (["stabilize", "--track"], ["compare"]):
            error = refused(*words, movie_file, "-o", tmp_path / "out")
            assert "no server answers" in error
            assert "secret" not in error
    assert not list(tmp_path.iterdir())


def test_importing_pareg_turns_telemetry_off(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    script = "import os, pareg; assert os.environ['MLFLOW_DISABLE_TELEMETRY'] == 'true'"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
