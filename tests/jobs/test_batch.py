import csv
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client, KilledWorker
from mlflow import MlflowClient

import pareg
from pareg.io.manifest import read_manifest
from pareg.io.study_file import write_study
from pareg.jobs.batch import _compute
from pareg.jobs.cohort import Cohort
from pareg.jobs.cohort_case import Case

IN_PROCESS = {
    "processes": False,
    "protocol": "tcp",
    "n_workers": 1,
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
}


def summary(out):
    with (out / "summary.csv").open() as file:
        return {row["id"]: row for row in csv.DictReader(file)}


@pytest.fixture
def cluster(free_port, tmp_path):
    """A real scheduler and two worker processes, by name."""
    address = f"tcp://127.0.0.1:{free_port}"
    with ExitStack() as stack:

        def start(*arguments):
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", str(free_port))
        workers = {
            name: start("worker", address, "--name", name, "--nthreads", "1", "--no-nanny") for name in ("one", "two")
        }
        client = stack.enter_context(Client(address, timeout=90, set_as_default=False))
        client.wait_for_workers(2, timeout=90)
        yield address, client, workers


def test_a_cohort_survives_a_lost_worker_and_a_corrupt_case(command, cluster, movie_file, tmp_path, logged_runs):
    address, client, workers = cluster
    names, out, lost = [f"mouse{number}" for number in range(5)], tmp_path / "out", []
    (tmp_path / "corrupt.npy").write_bytes(movie_file.read_bytes()[:5000])
    (tmp_path / "cases.csv").write_text(
        "id,stack\n" + "".join(f"{name},{movie_file}\n" for name in names) + "=bad,corrupt.npy\n"
    )

    def kill_one_at_work():
        for _ in range(3000):
            if list(out.glob(".pareg-partial-*/new/registered.tif")):
                busy = [worker for worker, tasks in client.processing().items() if tasks]
                lost.append(client.scheduler_info(n_workers=-1)["workers"][busy[0]]["name"])
                workers[lost[0]].kill()
                return
            time.sleep(0.02)

    killer = threading.Thread(target=kill_one_at_work)
    killer.start()
    arguments = ("batch", tmp_path / "cases.csv", "-o", out, "--scheduler", address, "--no-report")
    status, _, error = command(*arguments)
    killer.join()
    assert (status, len(lost)) == (3, 1)
    assert "=bad failed" in error
    assert {name: row["verdict"] for name, row in summary(out).items()} == {
        **dict.fromkeys(names, "ok"),
        "'=bad": "failed",
    }
    assert not list(out.glob(".pareg-partial-*"))
    times = [(out / name / "metrics.json").stat().st_mtime_ns for name in names]

    for worker in workers.values():
        worker.kill()
    assert command(*arguments)[0] == 3
    assert [(out / name / "metrics.json").stat().st_mtime_ns for name in names] == times
    assert {summary(out)[name]["state"] for name in names} == {"kept"}
    assert {name: run.info.status for name, run in logged_runs(out)[0].items()} == {
        **dict.fromkeys(names, "FINISHED"),
        "=bad": "FAILED",
    }


def test_a_study_of_follow_ups_moves_and_resumes(movie, tmp_path_factory, monkeypatch, caplog):
    tmp_path = tmp_path_factory.mktemp("study")
    for name in ("OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"):
        monkeypatch.delenv(name, raising=False)
    for number, frame in enumerate(pareg.stabilize(movie.frames[:2], lines_only=True).frames):
        np.save(tmp_path / f"{number}.npy", frame)
    (tmp_path / "cases.csv").write_text("ID;Subject;Scan\na0;a;0.npy\nb0;b;1.npy\na1;a;1.npy\nCON;a;1.npy\n", "utf-8")
    with Client(**IN_PROCESS) as client:
        here = {"scheduler": client.scheduler.address}
        assert "device" in pareg.batch(tmp_path / "cases.csv", tmp_path / "out", device="tpu", **here)[0]["error"]
        row, bad = pareg.batch(tmp_path / "cases.csv", tmp_path / "out")
        assert not {"OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"} & set(os.environ)  # they slow later processes
        assert (row["id"], row["verdict"], row["state"], bad["state"]) == ("a1", "ok", "computed", "error")
        assert "'b' has a baseline and no follow-up" in caplog.text

        moved = shutil.copytree(tmp_path, tmp_path.with_name("moved"), copy_function=shutil.copyfile)
        shutil.rmtree(tmp_path)
        again = partial(pareg.batch, moved / "cases.csv", moved / "out", **here)
        assert again()[0] == row | {"state": "kept"}
        store = MlflowClient(f"sqlite:///{moved}/out/mlflow.db")
        (run,) = store.search_runs(["1"], "attributes.status = 'FINISHED'")
        assert "overlay.png" in [file.path for file in store.list_artifacts(run.info.run_id)]
        assert not tmp_path.exists()

        (moved / "out/.cases/a1.json").write_text('{"fingerprint": "of version 1", "earlier": null, "logged": true}')
        assert again()[0]["state"] == "kept"
        assert "--overwrite" in again(settings={"stiffness": 2})[0]["error"]
        assert again()[0]["state"] == "kept"
        times = (moved / "1.npy").stat()
        np.save(moved / "1.npy", np.load(moved / "0.npy"))
        os.utime(moved / "1.npy", ns=(times.st_atime_ns, times.st_mtime_ns))
        assert again(overwrite=True, report=False)[0]["ncc"] > 0.999 > row["ncc"]


def test_a_case_that_only_waited_on_lost_workers_is_not_blamed(tmp_path, monkeypatch):
    def run(case, neighbours):
        if case.id == "killer" or not case.state:
            case.note(tried=True)
            raise KilledWorker("task", SimpleNamespace(address="worker"), 3)

    monkeypatch.setattr("pareg.jobs.batch.run_case", run)
    cases = [Case.of(name, tmp_path, {}, {}, str) for name in ("innocent", "killer")]
    with Client(**IN_PROCESS) as client:
        errors = {case.id: case.state.get("error") for case in _compute(client, cases)}
    assert errors == {"innocent": None, "killer": "it killed each worker that ran it"}


def test_a_mistyped_setting_is_refused_before_any_work(refused, tmp_path):
    (tmp_path / "cases.csv").write_text("id,stack\na,a.tif\n")
    assert "stifness" in refused("batch", tmp_path / "cases.csv", "-o", tmp_path / "out", "--set", "stifness=2")
    assert not (tmp_path / "out").exists()


def test_moved_scans_are_sought_in_their_own_rows_only(registered, pair, tmp_path):
    """The manifest was mended and run again after its scans had moved, so the results still name the old places."""
    content = json.loads((registered[0] / "metrics.json").read_text("utf-8"))
    for source in content["inputs"]:
        source["path"] = source["origin"] = str(tmp_path / "gone" / source["role"])
    content["inputs"], text = content["inputs"][:2], "id,subject,scan\n"
    for name in "abcd":
        fixed, moving = (shutil.copy(file, tmp_path / f"{name}-{file.name}") for file in pair.files)
        text += f"{name}0,{name},{fixed}\n{name}1,{name},{moving}\n"
        (tmp_path / f"{name}1").mkdir()
        (tmp_path / f"{name}1/metrics.json").write_text(json.dumps(content), "utf-8")
    (tmp_path / "cases.csv").write_text(text, "utf-8")
    (tmp_path / "summary.csv").touch()
    write_study(tmp_path, read_manifest(tmp_path / "cases.csv").study)
    found = [source.name for source in Cohort(tmp_path).cases[-1].result.inputs]
    assert found == ["d-fixed.nii", "d-moving.nii"]
