import csv
import hashlib
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import numpy as np
import pytest

import pareg
from pareg.io.tables import write_table

FIGURES = ("psnr", "ncc", "ssim", "dsc", "tre")


@pytest.fixture(scope="module")
def compared(pair, tmp_path_factory):
    """The default methods for pairs."""
    out = tmp_path_factory.mktemp("compared")
    settings = {"demons": {"iterations": [40, 20, 3]}, "elastix": {"iterations": 80, "samples": 1500}}
    pareg.compare(pair.files, out, settings=settings, landmarks=pair.landmark_file)
    return out


@pytest.fixture(scope="module")
def compared_on_a_movie(movie, tmp_path_factory):
    """A method that crashes, since its weights are missing, and two that come after it."""
    folder = tmp_path_factory.mktemp("compared_on_a_movie")
    np.save(folder / "movie.npy", movie.frames[:4])
    rows = []
    for x, y in ((100, 60), (200, 80), (300, 100)):  # on forward lines, which the correction leaves in place
        distance = np.hypot(*(movie.tissue[3] - movie.tissue[0, :, y, x, None, None]))
        rows.append([3, x, y, *np.unravel_index(distance.argmin(), distance.shape)[::-1]])
    write_table(folder / "points.csv", ["frame", "fixed_x", "fixed_y", "moving_x", "moving_y"], rows)
    options = {"settings": {"unet": {"model": "missing.pt"}}, "landmarks": folder / "points.csv"}
    pareg.compare(folder / "movie.npy", folder / "out", methods="unet,spline,dis", **options)
    return folder / "out"


@pytest.mark.parametrize(
    ("result", "limits"),
    [("compared", {"muvinn": 0.5, "elastix": 1.0, "demons": 2.5}), ("compared_on_a_movie", {"spline": 1, "dis": 1})],
)
def test_every_methods_figures_come_back_from_mlflow(result, limits, request, logged_runs):
    out = request.getfixturevalue(result)
    runs, client = logged_runs(out)
    with (out / "results.csv").open() as file:
        rows = {row["method"]: row for row in csv.DictReader(file)}
    assert set(runs) == set(rows)
    for method, limit in limits.items():
        for name, stage in (("unregistered", "before"), (method, "after")):
            expected = [pareg.load(out / method).metrics[stage][figure] for figure in FIGURES]
            assert [runs[name].data.metrics[figure] for figure in FIGURES] == pytest.approx(expected)
            assert [float(rows[name][figure]) for figure in FIGURES] == pytest.approx(expected, rel=1e-5)
        figures = runs[method].data.metrics
        assert figures["tre"] < limit < figures["before_tre"]
        assert figures["peak_memory_mb"] > 100
        assert figures["seconds_estimate"] > 0
        assert "overlay.png" in [artifact.path for artifact in client.list_artifacts(runs[method].info.run_id)]


def test_a_run_names_its_inputs_settings_and_versions(pair, compared, logged_runs):
    parameters = logged_runs(compared)[0]["demons"].data.params
    assert parameters["sha256_fixed"] == hashlib.sha256(pair.files[0].read_bytes()).hexdigest()
    assert (parameters["iterations"], parameters["version_pareg"]) == ("[40, 20, 3]", pareg.__version__)


def test_a_crash_is_a_failed_run_and_the_others_go_on(compared_on_a_movie, logged_runs):
    runs, _ = logged_runs(compared_on_a_movie)
    assert [runs[name].info.status for name in ("unet", "spline", "dis")] == ["FAILED", "FINISHED", "FINISHED"]
    assert "missing.pt" in runs["unet"].data.tags["error"]
    assert "unet: missing.pt" in (compared_on_a_movie / "report.html").read_text("utf-8")


def test_the_ui_shows_the_runs_with_their_figures_and_asks_no_other_host(compared, browser, free_port):
    address = f"http://127.0.0.1:{free_port}"
    command = [sys.executable, "-m", "pareg", "ui", compared, "--port", str(free_port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, stderr=subprocess.DEVNULL) as server:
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
                page.goto(server.stdout.readline().split()[-1])
                for name in ("unregistered", "muvinn", "elastix", "demons"):
                    page.get_by_text(name, exact=True).first.wait_for(timeout=60_000)
                for method in ("muvinn", "elastix", "demons"):
                    page.get_by_text(str(pareg.load(compared / method).metrics["after"]["dsc"])[:7]).first.wait_for()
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
        pareg.load(tmp_path / "out").metrics["after"]["ncc"]
    )
    assert not (tmp_path / "out" / "mlflow.db").exists()


def test_importing_pareg_turns_telemetry_off(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    script = "import os, pareg; assert os.environ['MLFLOW_DISABLE_TELEMETRY'] == 'true'"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
