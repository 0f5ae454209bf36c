"""Outputs that appear whole or not at all, and never replace an input."""

import json
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pareg.core.errors import InputError

PARTIAL = ".pareg-partial-"
INDEX = ".pareg-files"
"""Lists a result's files, so that `--overwrite` removes all of these and nothing else."""


def _check(targets: Iterable[Path], inputs: Sequence[Path | None], overwrite: bool) -> None:
    sources = [path.resolve() for path in inputs if path is not None and path.exists()]
    existing = [target for target in targets if target.exists()]
    for target in existing:
        if any(target.samefile(source) or source.is_relative_to(target.resolve()) for source in sources):
            raise InputError(f"{target} is an input, and inputs are never overwritten; choose another output")
    if existing and not overwrite:
        raise InputError(f"{existing[0]} exists; give --overwrite to replace it, or choose another output")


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
    _check([path], inputs, overwrite)
    with _scratch(path.parent) as folder:
        yield folder / path.name
        (folder / path.name).replace(path)


def listed_files(folder: Path) -> set[str]:
    with suppress(OSError, ValueError):
        return {path.name for path in folder.iterdir()} & set(json.loads((folder / INDEX).read_text("utf-8")))
    return set()


@contextmanager
def staged_folder(out: Path, names: Sequence[str], inputs: Sequence[Path | None], overwrite: bool) -> Iterator[Path]:
    """A folder to write to, whose files move to `out` if all goes well. The user's other files there stay.

    `names` are files that will be written, so that a clash is refused before the work.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; name a folder for the result")
    if any(path is not None and path.exists() and out.exists() and path.samefile(out) for path in inputs):
        raise InputError(f"{out} is an input; choose another output")
    _check([out / name for name in sorted({*names, *listed_files(out)})], inputs, overwrite)
    with _scratch(out if out.exists() else out.parent) as scratch:
        new, old = scratch / "new", scratch / "old"
        new.mkdir()
        yield new
        written = sorted(path.name for path in new.iterdir())
        (new / INDEX).write_text(json.dumps(written), "utf-8")
        if not out.exists():
            new.rename(out)
            return
        replaced = [name for name in {*written, *listed_files(out), INDEX} if (out / name).exists()]
        _check([out / name for name in replaced if name != INDEX], inputs, overwrite)
        # metrics.json leaves first and arrives last: where it stands, the result beside it is whole.
        moves = [(out / name, old / name) for name in sorted(replaced, key=lambda name: name != "metrics.json")]
        moves += [
            (new / name, out / name) for name in sorted([*written, INDEX], key=lambda name: name == "metrics.json")
        ]
        old.mkdir()
        try:
            for source, target in moves:
                source.rename(target)
        except BaseException:
            for source, target in reversed(moves):
                if target.exists() and not source.exists():
                    target.rename(source)
            raise
