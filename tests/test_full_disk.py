"""Every verb and output format, with the size of files limited at several points."""

import shutil

import numpy as np
import pytest
import tifffile

import pareg
from pareg.evaluation.phantoms import Ear

QUICK = "--patches 200 --width 16"
COMMANDS = [
    *(f"register a.npy b.npy -o new --format {kind} --no-report {QUICK}" for kind in ("nii", "nrrd")),
    *(f"stabilize movie.npy -o new --format {kind} --no-report" for kind in ("tif", "mat", "npy")),
    "stabilize movie.npy -o new",
    "stabilize frames -o new --watch 0.01 --no-report",
    *(f"apply pair b.npy -o new.{kind}" for kind in ("nii", "nii.gz", "nrrd", "mha", "tif", "mat", "npy", "h5", "png")),
    *(f"apply still movie.npy -o new.{kind}" for kind in ("tif", "mat", "npy")),
    "apply pair points.csv -o new.csv",
    *(f"export pair -o new.{kind}" for kind in ("nii.gz", "nrrd", "txt")),
    "measure pair -o new",
    "measure still -o new --rois rois.json",
    "train movie.npy -o new.pt --epochs 1 --steps 1",
]
IN_OTHER_PROCESSES = ["compare movie.npy -o new --methods spline --no-report", "batch cases.csv -o new --no-report"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("inputs"), Ear(5, (128, 160), density=2).movie(8).frames
    np.save(folder / "movie.npy", frames)
    still = pareg.stabilize(folder / "movie.npy", folder / "still", report=False)
    np.save(folder / "a.npy", still.frames[0])
    np.save(folder / "b.npy", np.roll(still.frames[1], 2, 1))
    pareg.register(folder / "a.npy", folder / "b.npy", folder / "pair", report=False)
    (folder / "frames").mkdir()
    for number, frame in enumerate(frames[:3]):
        tifffile.imwrite(folder / f"frames/{number}.tif", frame)
    (folder / "points.csv").write_text("x,y\n" + "40.5,50.5\n" * 2000)
    (folder / "rois.json").write_text('[{"name": "bed", "box": [[30, 30], [60, 60]]}]')
    (folder / "cases.csv").write_text("id,stack\na,movie.npy\n")
    return folder


def written(folder):
    """What the command left, but for logs and what lets it resume."""
    files = [file for path in folder.glob("new*") for file in [path, *path.rglob("*")] if file.is_file()]
    kept = [file for file in files if not any(word in str(file) for word in ("mlflow", ".cases", ".training", "live"))]
    return {file.relative_to(folder): file.read_bytes() for file in kept}


@pytest.mark.parametrize("line", COMMANDS + IN_OTHER_PROCESSES)
def test_a_full_disk_gives_one_line_and_spares_the_earlier_output(
    command, inputs, tmp_path, monkeypatch, files_of_at_most, line
):
    monkeypatch.chdir(folder := shutil.copytree(inputs, tmp_path / "copy"))
    assert command(*line.split())[0] in (0, 3)
    before = written(folder)
    largest = max(map(len, before.values()))
    np.save("movie.npy", np.load("movie.npy")[::-1] if line.startswith("batch") else np.load("movie.npy"))
    for size in [largest // 2] if line in IN_OTHER_PROCESSES else [400, largest // 2, largest - 100]:
        with files_of_at_most(size):
            status, _, error = command(*line.split(), "--overwrite")
        assert (status, len(error.splitlines())) == (1, 1), f"{size} bytes: {error}"
        assert written(folder) == before
        assert not list(folder.rglob(".pareg-partial-*"))
