import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pareg import InputError
from pareg.io.staging import staged_file, staged_folder
from pareg.io.swap import finish_swap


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


@pytest.mark.parametrize("failing", range(7))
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

    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr("pareg.jobs.outcome.write_result", fail)
    for target in (out, tmp_path / "new"):
        assert command("stabilize", movie_file, "-o", target, "--overwrite", "--no-report") == (status, "", line)
    assert (contents(out), list(tmp_path.iterdir())) == (before, [out])


def test_inputs_are_never_overwritten(refused, movie_file, stabilized, tmp_path):
    out = shutil.copytree(stabilized, tmp_path / "out")
    (tmp_path / "link.tif").symlink_to(out / "registered.tif")
    assert "is an input" in refused("stabilize", tmp_path / "link.tif", "-o", out, "--overwrite")
    assert "is an input" in refused("apply", out, out / "registered.tif", "-o", movie_file, "--overwrite")


KILLED = """
import os, sys
from pathlib import Path
from pareg.io.staging import staged_folder
rename, calls = Path.rename, iter(range(99))
Path.rename = lambda source, target: os._exit(9) if next(calls) == int(sys.argv[2]) else rename(source, target)
with staged_folder(Path(sys.argv[1]), [], [], True) as folder:
    for name in ("metrics.json", "image"):
        (folder / name).write_text("new")
"""


@pytest.mark.parametrize("renames", range(9))
def test_a_kill_while_swapping_leaves_one_whole_result(tmp_path, monkeypatch, renames):
    monkeypatch.setattr("pareg.io.swap.LONGEST_SWAP_SECONDS", 0)
    write(tmp_path, {"metrics.json": "old", "image": "old", "stale": "old"})
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path, str(renames)]).returncode == 9
    for leftover in tmp_path.glob(".pareg-partial-*"):
        shutil.rmtree(leftover)
    finish_swap(tmp_path)
    found = {name: text for name, text in contents(tmp_path).items() if name != ".pareg-files"}
    old = {"metrics.json": b"old", "image": b"old", "stale": b"old"}
    assert found == ({"metrics.json": b"new", "image": b"new"} if renames else old)


def test_a_users_file_is_not_replaced_even_on_request(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not listed as pareg's"):
        write(tmp_path, {"report.html": "new"}, overwrite=True)
    assert contents(tmp_path) == {"report.html": b"mine"}


def test_folders_inside_keep_users_files_and_other_results(tmp_path):
    def compare(*names):
        with staged_folder(tmp_path, [], [], True) as folder:
            for name in names:
                write(folder / name, {"metrics.json": "".join(names)})

    compare("a", "b")
    (tmp_path / "a/notes.txt").write_text("mine")
    compare("a")
    texts = [(tmp_path / name).read_text() for name in ("a/metrics.json", "a/notes.txt", "b/metrics.json")]
    assert texts == ["a", "mine", "ab"]


def test_measurements_of_a_replaced_result_are_set_aside(tmp_path):
    for number in (1, 2):
        write(tmp_path, {"metrics.json": str(number)}, overwrite=True)
        write(tmp_path / "measurements", {"volumes.csv": str(number)})
    assert (tmp_path / "measurements-of-earlier-result-1/volumes.csv").read_text() == "1"


def test_a_single_file_goes_neither_into_an_input_folder_nor_over_a_result(tmp_path):
    write(tmp_path / "out", {"registered.tif": "old"})
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/1.tif").write_text("raw")
    for name, cause in {"frames/1.tif": "input", "frames/2.tif": "input", "out/registered.tif": "result"}.items():
        with pytest.raises(InputError, match=cause), staged_file(tmp_path / name, [tmp_path / "frames"], True):
            pass
