import csv
import hashlib
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import pytest

import pareg
from pareg.jobs.record import read_metrics

FIGURES = ("psnr", "ncc", "ssim", "dsc", "tre")


@pytest.fixture(scope="module")
def compared(pair, tmp_path_factory):
    """Two methods that work, and one whose parameter file is missing."""
    out = tmp_path_factory.mktemp("compared")
    settings = {"demons": {"iterations": [40, 20, 3]}, "elastix": {"parameter_files": ["missing.txt"]}}
    pareg.compare(pair.files, out, methods="muvinn,elastix,demons", settings=settings, landmarks=pair.landmark_file)
    return out


def test_every_methods_figures_come_back_from_mlflow(pair, compared, logged_runs):
    runs, client = logged_runs(compared)
    with (compared / "results.csv").open() as file:
        rows = {row["method"]: row for row in csv.DictReader(file)}
    assert set(runs) == set(rows) == {"unregistered", "muvinn", "elastix", "demons"}
    for name, stage, folder in (
        ("unregistered", "before", "muvinn"),
        ("muvinn", "after", "muvinn"),
        ("demons", "after", "demons"),
    ):
        expected = [read_metrics(compared / folder)[stage][figure] for figure in FIGURES]
        assert [runs[name].data.metrics[figure] for figure in FIGURES] == pytest.approx(expected)
        assert [float(rows[name][figure]) for figure in FIGURES] == pytest.approx(expected, rel=1e-5)
    run = runs["demons"]
    assert run.data.params["sha256_fixed"] == hashlib.sha256(pair.files[0].read_bytes()).hexdigest()
    assert (run.data.params["iterations"], run.data.params["version_pareg"]) == ("[40, 20, 3]", pareg.__version__)
    assert run.data.metrics["peak_memory_mb"] > 100
    assert run.data.metrics["seconds_estimate"] > 0
    assert "overlay.png" in [artifact.path for artifact in client.list_artifacts(run.info.run_id)]


def test_a_crash_is_a_failed_run_and_the_others_go_on(compared, logged_runs):
    runs, _ = logged_runs(compared)
    assert [runs[name].info.status for name in ("muvinn", "elastix", "demons")] == ["FINISHED", "FAILED", "FINISHED"]
    assert "missing.txt" in runs["elastix"].data.tags["error"]
    assert "elastix: missing.txt" in (compared / "report.html").read_text("utf-8")


def test_the_ui_shows_the_runs_and_asks_no_other_host(compared, browser, free_port):
    address = f"http://127.0.0.1:{free_port}"
    command = [sys.executable, "-m", "pareg", "ui", compared, "--port", str(free_port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with suppress(OSError), urllib.request.urlopen(f"{address}/health", timeout=5):
                    break
                time.sleep(0.3)
            with browser() as page:
                foreign = []
                page.route(
                    lambda url: not url.startswith(address),
                    lambda route: (foreign.append(route.request.url), route.abort()),
                )
                page.goto(f"{address}/#/experiments/1/runs")
                for name in ("unregistered", "muvinn", "elastix", "demons"):
                    page.get_by_text(name, exact=True).first.wait_for(timeout=60_000)
            assert foreign == []
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 130


def test_bad_input_is_refused_and_leaves_nothing(refused, movie_file, tmp_path):
    out = tmp_path / "out"
    assert "no method 'muvinn'" in refused("compare", movie_file, "-o", out, "--methods", "muvinn")
    assert "no setting 'size'" in refused("compare", movie_file, "-o", out, "--set", "dis.size=3")
    assert "No such file" in refused("compare", tmp_path / "gone.tif", "-o", out, "--methods", "dis")
    assert "no mlflow.db" in refused("ui", tmp_path)
    assert not list(tmp_path.iterdir())


def test_track_honours_the_tracking_uri(command, movie_file, tmp_path, monkeypatch, logged_runs):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    assert command("stabilize", movie_file, "-o", tmp_path / "out", "--track", "--no-report")[0] == 0
    assert logged_runs(tmp_path)[0]["spline"].data.metrics["ncc"] == pytest.approx(
        read_metrics(tmp_path / "out")["after"]["ncc"]
    )
    assert not (tmp_path / "out" / "mlflow.db").exists()


def test_importing_pareg_turns_telemetry_off(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    script = "import os, pareg; assert os.environ['MLFLOW_DISABLE_TELEMETRY'] == 'true'"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
