"""Set up an environment in this folder and run a task in it, on Linux, macOS or Windows."""

import argparse
import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parent
TESTS = [["pytest", "-q", "--numprocesses", "2", "--dist", "loadfile"]]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
"""For each of the tests' processes: threads that spin while they wait would slow the other one."""
TASKS = {
    "demo": [["pareg", "demo"]],
    "test": TESTS,
    "test-lowest": TESTS,
    "lint": [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], ["lint-imports"]],
    "install": [],
}


def lowest_versions() -> list[str]:
    """Each requirement, pinned to the oldest release that pyproject.toml allows."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [requirement.replace(">=", "==") for requirement in project["dependencies"]]


def environment(name: str, options: list[str]) -> Path:
    """The folder of its programs. It is installed again when the requirements have changed."""
    programs, mark = ROOT / name / ("Scripts" if os.name == "nt" else "bin"), ROOT / name / "installed"
    changed = max((ROOT / file).stat().st_mtime for file in ("pyproject.toml", "constraints.txt"))
    if not mark.exists() or mark.stat().st_mtime < changed:
        venv.create(ROOT / name, with_pip=True, symlinks=os.name != "nt")
        install = [programs / "python", "-m", "pip", "install", "--quiet", *options, "--editable", ".[dev]"]
        subprocess.run(install, cwd=ROOT, check=True)
        mark.touch()
    return programs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    task = parser.parse_args().task
    if task == "test-lowest":
        programs = environment(".venv-lowest", lowest_versions())
    else:
        programs = environment(".venv", ["--constraint", "constraints.txt"])
    variables = os.environ | (ONE_THREAD if TASKS[task] is TESTS else {})
    for program, *arguments in TASKS[task]:
        if status := subprocess.run([programs / program, *arguments], cwd=ROOT, env=variables).returncode:
            sys.exit(status)
