"""File names for ITK, which cannot open every path on Windows and does not report a full disk."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pareg.core.errors import InputError

ASCII_ONLY = os.name == "nt"
OVERHEAD_BYTES = 1 << 16
"""More than the header of any file that ITK writes here."""
_BLOCK_BYTES = 1 << 22


@contextmanager
def _reachable(path: Path) -> Iterator[Path]:
    """The path itself, or a stand-in in a temporary folder."""
    if not ASCII_ONLY or str(path).isascii():
        yield path
        return
    # The user's temporary folder has the user's name in it.
    places = [place for place in (tempfile.gettempdir(), os.environ.get("PROGRAMDATA")) if place and place.isascii()]
    if not places:
        raise InputError(f"{path}: ITK needs a path in plain ASCII; set TEMP to such a folder")
    with tempfile.TemporaryDirectory(dir=places[0]) as folder:
        yield Path(folder, path.name if path.name.isascii() else "file" + path.suffix)


@contextmanager
def readable(path: Path, beside: Sequence[Path] = ()) -> Iterator[str]:
    """The name under which ITK can read a file, and the files `beside` it that its header names."""
    with _reachable(path) as place:
        if place != path:
            shutil.copyfile(path, place)
            for file in beside:
                shutil.copyfile(file, place.with_name(file.name))
        yield str(place)


def _check_room(path: Path, size: int) -> None:
    """Raises OSError unless the file can grow by `size` bytes."""
    with path.open("ab") as file:
        end = file.tell()
        for start in range(0, size, _BLOCK_BYTES):
            file.write(bytes(min(_BLOCK_BYTES, size - start)))
        file.flush()
        file.truncate(end)


@contextmanager
def writable(path: Path, size: int) -> Iterator[str]:
    """The name under which ITK can write `size` uncompressed bytes of values. Raises OSError unless all arrived.

    The room is tried first, because ITK prints or crashes when it runs out, and again afterwards, because it may also
    say nothing.
    """
    with _reachable(path) as place:
        place.unlink(missing_ok=True)
        _check_room(place, size + OVERHEAD_BYTES)
        place.unlink()
        try:
            yield str(place)
        except RuntimeError as error:
            raise OSError(f"could not write {path.name}") from error
        if place.stat().st_size < size:
            raise OSError(f"{path.name} was cut short")
        _check_room(place, OVERHEAD_BYTES // 8)
        if place != path:
            shutil.copyfile(place, path)
