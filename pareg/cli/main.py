"""Running a command, and turning its outcome into a few lines and an exit status."""

import atexit
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

import pareg
from pareg.cli import summaries
from pareg.cli.parser import parse
from pareg.core.errors import InputError, cause
from pareg.core.process import leave, one_job

DONE, UNFINISHED, BAD_INPUT, FAILED, INTERRUPTED = 0, 1, 2, 3, 130


def _execute(options: dict[str, Any]) -> bool:
    """Whether all went well."""
    command = options.pop("command")
    if "watch" in options:
        command, options["idle_seconds"] = "watch", options.pop("watch")
    result = getattr(pareg, command)(**options)
    return getattr(summaries, command)(result, options)


def main(arguments: Sequence[str]) -> int:
    """The exit status of a command. Set PAREG_DEBUG to see the traceback of a failure."""
    try:
        return DONE if _execute(parse(arguments)) else FAILED
    except KeyboardInterrupt:
        status, message = INTERRUPTED, "interrupted"
    except Exception as error:
        if os.environ.get("PAREG_DEBUG"):
            raise
        status, message = (BAD_INPUT if isinstance(error, InputError) else UNFINISHED, cause(error))
    print("pareg:", " ".join(message.split()), file=sys.stderr)
    return status


def run() -> None:
    """The entry point of the `pareg` command."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a scheduler's stop also cleans up
    status: int | None = None
    atexit.register(lambda: status is None or leave(status))  # first, so that it runs after the libraries' own
    with one_job():
        status = main(sys.argv[1:])
    sys.exit(status)
