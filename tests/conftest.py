import shutil
import signal
import socket
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from hypothesis import settings
from scipy.spatial.transform import Rotation

import pareg
from pareg.cli.main import main
from pareg.core.grid import Grid, homogeneous
from pareg.core.runtime import use_threads
from pareg.evaluation.phantoms import Breast, Ear, Visit
from pareg.io.formats import write_image
from pareg.io.points import write_pairs

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")

ORIENTATIONS = {
    "LPS": np.eye(3),
    "RAS": np.diag([-1.0, -1, 1]),
    "LAS": np.diag([1.0, -1, 1]),
    "oblique": Rotation.from_rotvec([0.3, -0.2, 0.4]).as_matrix(),
}


@pytest.fixture(params=ORIENTATIONS)
def oriented_grid(request):
    linear = (ORIENTATIONS[request.param] * [0.5, 0.7, 1.1])[:, ::-1]
    return Grid((20, 26, 31), homogeneous(linear, np.array([12.0, -30.0, 7.0])))


class Pair:
    """A small breast phantom at two visits, in memory and as files."""

    def __init__(self, folder):
        self.breast, self.visit = Breast(3, 1.6), Visit.repositioned(4)
        self.fixed, self.moving = self.breast.scan(), self.breast.scan(self.visit)
        self.landmarks = self.breast.landmarks(self.visit)
        self.files = [folder / "fixed.nii", folder / "moving.nii"]
        self.landmark_file = folder / "landmarks.csv"
        for path, image in zip(self.files, (self.fixed, self.moving), strict=True):
            write_image(path, image)
        write_pairs(self.landmark_file, *self.landmarks)

    def tre(self, deformation):
        return np.linalg.norm(deformation.to_moving(self.landmarks[0]) - self.landmarks[1], axis=1).mean()


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    return Pair(tmp_path_factory.mktemp("pair"))


@pytest.fixture(scope="session")
def registered(pair, tmp_path_factory):
    """The folder and the return value of the default registration of `pair`."""
    out = tmp_path_factory.mktemp("registered") / "out"
    return out, pareg.register(*pair.files, out, landmarks=pair.landmark_file, device="cpu")


@pytest.fixture(scope="session")
def movie():
    return Ear(5, (160, 384), density=1.5).movie(20)


@pytest.fixture(scope="session")
def movie_file(movie, tmp_path_factory):
    path = tmp_path_factory.mktemp("movie") / "movie.npy"
    np.save(path, movie.frames)
    return path


@pytest.fixture(scope="session")
def stabilized(movie, movie_file, tmp_path_factory):
    """The folder of the default correction of `movie`, with its sO2."""
    np.save(movie_file.with_name("so2.npy"), movie.so2)
    out = tmp_path_factory.mktemp("stabilized") / "out"
    pareg.stabilize(movie_file, out, also=[movie_file.with_name("so2.npy")], spacing=0.005, interval=0.5, device="cpu")
    return out


@pytest.fixture
def command(capfd, monkeypatch):
    """Runs `pareg ...` in this process; gives the exit status and what it printed on both streams."""
    monkeypatch.delenv("PAREG_DEBUG", raising=False)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def refused(command):
    """Runs a command that must end with status 2 and one line; gives that line."""

    def run(*arguments):
        status, _, error = command(*arguments)
        assert status == 2, error
        assert len(error.splitlines()) == 1, error
        return error

    return run


@pytest.fixture(autouse=True)
def _isolation(monkeypatch):
    """No tracking server, and no thread count left behind: results repeat to the bit only on equal threads."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    threads = torch.get_num_threads()
    yield
    use_threads(threads)


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    # Started for each use, or Playwright's event loop would keep running under other tests.
    @contextmanager
    def page():
        with sync_playwright() as playwright:
            quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
            opened = playwright.chromium.launch(executable_path=chromium, args=quiet)
            yield opened.new_page(viewport={"width": 1700, "height": 700})
            opened.close()

    return page


@pytest.fixture
def logged_runs():
    """The MLflow runs in a folder's store, by name, and a client for it."""

    def read(folder):
        from mlflow import MlflowClient

        client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
        runs = client.search_runs([client.get_experiment_by_name("pareg").experiment_id])
        assert len({run.info.run_name for run in runs}) == len(runs)
        return {run.info.run_name: run for run in runs}, client

    return read


@pytest.fixture
def files_of_at_most():
    """A context in which a write beyond this size fails, as on a full disk."""
    resource = pytest.importorskip("resource", reason="only POSIX can limit the size of files")

    @contextmanager
    def limited(size):
        before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
            signal.signal(signal.SIGXFSZ, handler)

    return limited


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
