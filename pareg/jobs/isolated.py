"""A comparison's run in a process of its own, so that its crash stops nothing else and its memory can be measured."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import pareg
from pareg.core.errors import InputError, cause
from pareg.core.process import one_job

POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Ending:
    error: str | None
    bad_input: bool
    peak_memory_mb: float
    began: float
    ended: float
    """Both in seconds since the epoch."""


def run_isolated(verb: str, arguments: dict[str, Any]) -> Ending:
    """`pareg.<verb>(**arguments)`. An output that cannot be written is no fault of the job's, and raises here.

    Resident memory is sampled, since the system's own peak includes the parent's. On Windows a virtual environment's
    Python is a launcher, so the processes that it starts count too.
    """
    began = time.time()
    with tempfile.TemporaryDirectory() as folder:
        order, answer = Path(folder, "order.json"), Path(folder, "error.json")
        order.write_text(json.dumps([verb, arguments], default=str), "utf-8")
        process, peak = psutil.Popen([sys.executable, "-P", "-m", __name__, folder], stdin=subprocess.DEVNULL), 0
        try:
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(
                        peak, sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
                    )
                    process.wait(POLL_SECONDS)
        finally:
            if process.poll() is None:
                for member in [*process.children(recursive=True), process]:
                    member.terminate()
                process.wait()
        error, kind = json.loads(answer.read_text("utf-8")) if answer.exists() else ("the process died", None)
    if kind == "unwritten":
        raise OSError(error.removeprefix("could not finish: "))
    return Ending(error, kind == "bad input", peak / 1e6, began, time.time())


def attempt(verb: str, arguments: dict[str, Any]) -> tuple[str | None, str | None]:
    """Run the job in this process. Returns its error and that error's kind."""
    from pareg.jobs.outcome import COMPARED  # after `one_job`, since it loads torch

    before = COMPARED.set(True)
    try:
        getattr(pareg, verb)(**arguments)
    except Exception as error:
        kind = "bad input" if isinstance(error, InputError) else "unwritten" if isinstance(error, OSError) else None
        return cause(error), kind
    finally:
        COMPARED.reset(before)
    return None, None


def _serve(folder: Path) -> None:
    verb, arguments = json.loads((folder / "order.json").read_text("utf-8"))
    (folder / "error.json").write_text(json.dumps(attempt(verb, arguments)), "utf-8")


if __name__ == "__main__":
    with one_job(), suppress(KeyboardInterrupt):
        _serve(Path(sys.argv[1]))
