"""Paths as they may be passed on. Folders carry patients' names, so pages and logs name only files."""

import os
import re
from pathlib import Path

from natsort import natsorted

FOLDER = "a folder"
_SEPARATOR = r"[/\\]+"
_ROOT = rf"(?<![^\s'\"(\[=])(?:~|\.\.?|[A-Za-z]:|file:)?{_SEPARATOR}(?!\s)"
_EXTENSION = r"\.[A-Za-z][A-Za-z0-9]{0,6}\b"
# A folder's name may hold spaces, commas and apostrophes. A colon, a file's name or a second path ends it.
_NAME = rf"(?:(?!: |{_EXTENSION}[ ,;'\")]|[\s'\"(\[=](?:~|[A-Za-z]:)?[/\\])[^/\\\n\"])+"
_ABSOLUTE = re.compile(rf"{_ROOT}(?:{_NAME}{_SEPARATOR})*(?P<last>{_NAME})?")
_RELATIVE = re.compile(rf"(?:^|(?<=[\s'\"(\[=]))(?=[\w.])(?:{_NAME}{_SEPARATOR})+(?={_NAME}{_EXTENSION})")


def _last_part(path: re.Match[str]) -> str:
    """What follows the last separator, where words of the message may follow the name."""
    last = path["last"] or ""
    parent = path[0].removesuffix(last)
    for word in reversed(list(re.finditer(r"[^\s]\b|\S$", last))):
        if os.path.isdir(parent + last[: word.end()]):  # noqa: PTH112, since Path.is_dir raises for long names
            return FOLDER + last[word.end() :]
    return last or FOLDER


def without_folders(text: str) -> str:
    """A message or a setting in which each path is cut down to its file's name.

    Where a relative path begins cannot be told from the words before it, so these go with its folders.
    """
    return _RELATIVE.sub("", _ABSOLUTE.sub(_last_part, text))


def shown_name(path: Path) -> str:
    """A file's name; for a folder of slices or frames, that of its first file."""
    if not path.is_dir():
        return path.name
    names = natsorted(file.name for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
    return f"{names[0]} (first of {len(names)} files)" if names[1:] else names[0] if names else FOLDER
