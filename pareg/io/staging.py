"""Outputs that appear whole or not at all, and replace neither an input nor a file of the user's."""

import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from pareg.core.errors import InputError
from pareg.io.swap import Move, finish_swap, swap

PARTIAL = ".pareg-partial-"
INDEX = ".pareg-files"
"""Lists the files that pareg wrote in a folder. `--overwrite` removes all of these and nothing else."""
METRICS = "metrics.json"
"""It leaves a folder first and arrives last, so that it stands only beside a whole result."""
MEASUREMENTS = "measurements"
"""The folder that is derived from a result."""


def listed_files(folder: Path) -> set[str]:
    """The files in a folder that pareg wrote there."""
    with suppress(OSError, ValueError):
        listed = set(json.loads((folder / INDEX).read_text("utf-8")))
        return {path.name for path in folder.iterdir() if path.name in listed and path.is_file()}
    return set()


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


class _Inputs:
    """Looked up once, since a cohort asks about many outputs and has as many inputs."""

    def __init__(self, paths: Sequence[Path | None]) -> None:
        self._files = {identity: path for path in filter(None, paths) if (identity := _identity(path))}
        self._folders = set(map(_identity, {up for path in self._files.values() for up in path.resolve().parents}))

    def spare(self, target: Path) -> None:
        if (place := _identity(target)) and (place in self._files or place in self._folders):
            raise InputError(f"{target} is an input, and inputs are never overwritten; choose another output")
        if (parent := _identity(target.parent)) and (source := self._files.get(parent)):
            raise InputError(f"{source} is an input, and {target.name} would become part of it; choose another output")


def _refuse_existing(target: Path) -> InputError:
    return InputError(f"{target} exists; give --overwrite to replace it, or choose another output")


def _replaced(out: Path, names: Sequence[str], inputs: _Inputs, overwrite: bool) -> list[str]:
    """The files that must go if `names` are written into `out`, provided that they may."""
    listed = listed_files(out)
    for name in sorted({*names, *listed}):
        inputs.spare(out / name)
        if name not in listed and ((out / name).exists() or (out / name).is_symlink()):
            raise InputError(f"{out / name} is not listed as pareg's, so it is never replaced; choose another output")
    if listed and not overwrite:
        raise _refuse_existing(out / min(listed))
    return [*listed, *[INDEX] * (out / INDEX).exists()]


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        (folder := parent / f"{PARTIAL}{uuid.uuid4().hex[:8]}").mkdir()
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot write in {parent}: {error.strerror}") from None
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def staged_file(path: Path, inputs: Sequence[Path | None], overwrite: bool) -> Iterator[Path]:
    """A path to write to, which becomes `path` if all goes well."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name the file to write")
    _Inputs(inputs).spare(path)
    if path.exists() and any(path.samefile(path.parent / name) for name in listed_files(path.parent)):
        raise InputError(f"{path} is part of a result; choose another output")
    if path.exists() and not overwrite:
        raise _refuse_existing(path)
    with _scratch(path.parent) as folder:
        yield folder / path.name
        (folder / path.name).replace(path)


def check_folder(out: Path, names: Sequence[str], inputs: Sequence[Path | None], overwrite: bool) -> None:
    """Refuse, before the work, a folder into which the files `names` could not be written."""
    _check(out, names, _Inputs(inputs), overwrite)


def _check(out: Path, names: Sequence[str], inputs: _Inputs, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; name a folder for the result")
    finish_swap(out)
    _replaced(out, names, inputs, overwrite)


def _moves(new: Path, out: Path, old: Path, inputs: _Inputs, overwrite: bool) -> list[Move]:
    """The renames that put the content of `new` into `out`. A folder inside has an index of its own."""
    written = sorted(path.name for path in new.iterdir() if path.is_file() and path.name != INDEX)
    (new / INDEX).write_text(json.dumps(written), "utf-8")
    moves: list[Move] = []
    old.mkdir()
    for inner in sorted(path for path in new.iterdir() if path.is_dir()):
        _check(out / inner.name, [], inputs, overwrite)
        inside = _moves(inner, out / inner.name, old / inner.name, inputs, overwrite)
        moves += inside if (out / inner.name).exists() else [(inner, out / inner.name)]
    leaving = _replaced(out, written, inputs, overwrite)
    moves += [(out / name, old / name) for name in sorted(leaving, key=lambda name: name != METRICS)]
    if METRICS in leaving and listed_files(out / MEASUREMENTS):
        names = (out / f"{MEASUREMENTS}-of-earlier-result-{number}" for number in count(1))
        moves.append((out / MEASUREMENTS, next(name for name in names if not name.exists())))
    return moves + [(new / name, out / name) for name in sorted([*written, INDEX], key=lambda name: name == METRICS)]


@contextmanager
def staged_folder(out: Path, names: Sequence[str], inputs: Sequence[Path | None], overwrite: bool) -> Iterator[Path]:
    """A folder to write to, whose files move to `out` if all goes well. The user's other files there stay.

    `names` are files that will be written, so that a clash is refused before the work.
    """
    check_folder(out, names, inputs, overwrite)
    with _scratch(out if out.exists() else out.parent) as scratch:
        (new := scratch / "new").mkdir()
        yield new
        moves = _moves(new, out, scratch / "old", _Inputs(inputs), overwrite)
        if out.exists():
            swap(out, scratch, moves)
        else:
            new.rename(out)
