import csv
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client

import pareg
from pareg.io.manifest import read_manifest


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


def test_follow_ups_go_to_their_baseline_on_a_local_cluster(movie, tmp_path, monkeypatch):
    for name in ("OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"):
        monkeypatch.delenv(name, raising=False)
    for number, frame in enumerate(pareg.stabilize(movie.frames[:2], lines_only=True).frames):
        np.save(tmp_path / f"{number}.npy", frame)
    (tmp_path / "cases.csv").write_text("ID;Subject;Scan\na0;a;0.npy\nb0;b;1.npy\na1;a;1.npy\n")
    assert read_manifest(tmp_path / "cases.csv") == {
        "a1": {"fixed": str(tmp_path / "0.npy"), "moving": str(tmp_path / "1.npy")}
    }
    (row,) = pareg.batch(tmp_path / "cases.csv", tmp_path / "out", report=False)
    assert not {"OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"} & set(os.environ)  # these would slow later processes
    assert (row["id"], row["verdict"], row["state"]) == ("a1", "ok", "computed")
    (row,) = pareg.batch(tmp_path / "cases.csv", tmp_path / "out", report=False, settings={"stiffness": 2})
    assert "--overwrite" in row["error"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("../up,a.tif", "cannot name a folder"), ("a,a.tif\nA,b.tif", "line 3"), ("a,", "stack is empty")],
)
def test_bad_manifests_are_refused(refused, tmp_path, rows, cause):
    (tmp_path / "cases.csv").write_text(f"id,stack\n{rows}\n")
    assert cause in refused("batch", tmp_path / "cases.csv", "-o", tmp_path / "out")
