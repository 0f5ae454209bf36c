import errno
import shutil
from pathlib import Path

import pytest

from pareg import InputError
from pareg.io.staging import staged_folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write(out, files, overwrite=False):
    with staged_folder(out, list(files), [], overwrite) as folder:
        for name, text in files.items():
            (folder / name).write_text(text)


def test_a_result_is_replaced_only_on_request_and_wholly(tmp_path):
    write(tmp_path, {"metrics.json": "old", "stale": "old"})
    (tmp_path / "mine").write_text("keep")
    with pytest.raises(InputError, match="--overwrite"):
        write(tmp_path, {"other": "new"})
    write(tmp_path, {"metrics.json": "new"}, overwrite=True)
    assert {name: text for name, text in contents(tmp_path).items() if name[0] != "."} == {
        "metrics.json": b"new",
        "mine": b"keep",
    }


@pytest.mark.parametrize("failing", range(6))
def test_an_interrupt_while_swapping_restores_the_old_result(tmp_path, monkeypatch, failing):
    write(tmp_path, {"metrics.json": "old", "image": "old"})
    before, rename, calls = contents(tmp_path), Path.rename, iter(range(99))

    def interrupted(source, target):
        rename(source, target)
        if next(calls) == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, {"metrics.json": "new", "image": "new"}, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 1, "pareg: could not finish: No space left on device\n"),
        (ZeroDivisionError("oops"), 1, "pareg: could not finish: ZeroDivisionError: oops\n"),
        (KeyboardInterrupt(), 130, "pareg: interrupted\n"),
    ],
)
def test_a_failed_run_leaves_the_earlier_result(
    command, movie_file, stabilized, tmp_path, monkeypatch, error, status, line
):
    out = shutil.copytree(stabilized, tmp_path / "out", ignore=shutil.ignore_patterns("measurements"))
    before = contents(out)

    def fail(*arguments):
        raise error

    monkeypatch.setattr("pareg.jobs.stabilize.write_metrics", fail)
    for target in (out, tmp_path / "new"):
        assert command("stabilize", movie_file, "-o", target, "--overwrite", "--no-report") == (status, "", line)
    assert (contents(out), list(tmp_path.iterdir())) == (before, [out])


def test_inputs_are_never_overwritten(refused, movie_file, stabilized, tmp_path):
    out = shutil.copytree(stabilized, tmp_path / "out")
    (tmp_path / "link.tif").symlink_to(out / "registered.tif")
    assert "is an input" in refused("stabilize", tmp_path / "link.tif", "-o", out, "--overwrite")
    assert "is an input" in refused("apply", out, out / "registered.tif", "-o", movie_file, "--overwrite")
