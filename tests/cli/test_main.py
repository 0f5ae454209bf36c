import json
import subprocess
import sys

import numpy as np
import pytest

from pareg.cli.parser import parse


def test_help_needs_no_heavy_library():
    script = "import sys, atexit; atexit.register(lambda: print(sorted({'torch', 'numpy'} & set(sys.modules))))\n"
    script += "from pareg.cli.main import run; run()"
    for arguments in (["--help"], ["register", "--help"]):
        done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
        assert done.stdout.startswith("usage: pareg")
        assert done.stdout.endswith("[]\n")


def test_a_methods_settings_are_flags(command, movie_file, tmp_path):
    status, printed, _ = command("stabilize", movie_file, "-o", tmp_path, "--knot-spacing", 64, "--no-report")
    assert (status, printed.splitlines()[-1]) == (0, "verdict: ok")
    assert json.loads((tmp_path / "metrics.json").read_text("utf-8"))["settings"]["knot_spacing"] == 64


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--knot-spacing", "wide"], "valid number"),
        (["--omega", "3"], "unrecognized"),
        (["--threads", "0"], "at least 1"),
    ],
)
def test_bad_flags_get_one_line(refused, movie_file, tmp_path, extra, cause):
    assert cause in refused("stabilize", movie_file, "-o", tmp_path / "out", *extra)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "value"), [("10:20", "10:20"), ("010", 10), ("1e-3", 0.001), ("[3, 2]", [3, 2]), ("false", False)]
)
def test_a_setting_means_what_was_typed(text, value):
    assert parse(["batch", "cases.csv", "-o", "out", "--set", f"name={text}"])["settings"] == {"name": value}


def test_a_missing_file_gets_one_line(refused, tmp_path):
    assert "nothing.nii: No such file" in refused("register", "nothing.nii", "nothing.nii", "-o", tmp_path / "out")


def test_a_failed_verdict_has_status_3_and_keeps_its_outputs(command, tmp_path):
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).random((4, 64, 64)))
    status, _, error = command("stabilize", tmp_path / "noise.npy", "-o", tmp_path / "out")
    assert (status, error.split(";")[0]) == (3, "verdict: failed")
    assert (tmp_path / "out" / "registered.tif").exists()


def test_the_demo_shows_both_errors_fall(command, tmp_path):
    status, printed, _ = command("demo", "-o", tmp_path)
    rows = [line.split() for line in printed.splitlines()[1:]]
    assert (status, [row[0] for row in rows]) == (0, ["breast", "ear"])
    assert all(float(row[2]) < 0.15 and float(row[1]) > 3 for row in rows)
    assert all((tmp_path / row[0] / "overlay.png").read_bytes().startswith(b"\x89PNG") for row in rows)
