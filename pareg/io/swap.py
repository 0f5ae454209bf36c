"""Several renames in a folder as one step: undone after an error, and finished by the next reader after a kill."""

import json
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pareg.core.errors import InputError

SWAP, PLAN = ".pareg-swap", "plan.json"
"""While files change places, this folder holds the old ones, the new ones and the list of renames."""
LONGEST_SWAP_SECONDS = 2.0
"""A swap that has not ended by then has lost its process."""
Move = tuple[Path, Path]


def _make(moves: Iterable[Move]) -> None:
    """Those that are still due. A name is left before it is taken anew, so a move that was made is never due again."""
    for source, target in moves:
        if source.exists() and not target.exists():
            source.rename(target)


def swap(folder: Path, scratch: Path, moves: Sequence[Move]) -> None:
    """Make the `moves`, whose ends lie in `folder` or in `scratch`. What leaves `folder` ends in `scratch`."""

    def named(path: Path) -> str:
        within = path.is_relative_to(scratch)
        return (SWAP / path.relative_to(scratch) if within else path.relative_to(folder)).as_posix()

    plan = [(named(source), named(target)) for source, target in moves]
    (scratch / PLAN).write_text(json.dumps(plan), "utf-8")
    if (folder / SWAP).exists():
        raise OSError(f"another run is writing to {folder}")
    try:
        scratch.rename(folder / SWAP)
        _make((folder / source, folder / target) for source, target in plan)
    except BaseException:
        if not scratch.exists():
            _make((folder / target, folder / source) for source, target in reversed(plan))
            (folder / SWAP).rename(scratch)
        raise
    (folder / SWAP).rename(scratch)


def finish_swap(folder: Path) -> None:
    """Complete the swap of a process that was killed, here or in the comparison that this folder is part of."""
    for place in (folder.absolute().parent, folder):
        journal, deadline = place / SWAP, time.monotonic() + LONGEST_SWAP_SECONDS
        with suppress(FileNotFoundError, NotADirectoryError):
            while time.time() - (journal / PLAN).stat().st_mtime < LONGEST_SWAP_SECONDS and time.monotonic() < deadline:
                time.sleep(0.02)
            plan = [(place / source, place / target) for source, target in json.loads((journal / PLAN).read_bytes())]
            if not all(path.parent.resolve().is_relative_to(place.resolve()) for move in plan for path in move):
                raise InputError(f"{journal} is damaged: it names files outside {place}")
            _make(plan)
            (journal / PLAN).unlink()
        if journal.is_dir():
            shutil.rmtree(journal, ignore_errors=True)
