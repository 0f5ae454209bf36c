"""The files from which a result was made: where they lie from there, and what they held when they were read."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    PrivateAttr,
    SerializationInfo,
    ValidationInfo,
    field_serializer,
    field_validator,
)

from pareg.core.errors import InputError
from pareg.io.formats import ImageLike, files_of, path_of, reading, split_variable
from pareg.io.layout import Layout

InputKind = Literal["image", "labels", "colour", "points"]
SAMPLED = "sampled:"
"""Marks a fingerprint of format version 1, which covers 64 evenly spread pieces of a file."""


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def fingerprint(name: str | os.PathLike[str]) -> str:
    """The SHA-256 of an input's file or, where it consists of several, of their hashes in the order of reading."""
    with reading(name):
        hashes = list(map(_sha256, files_of(name)))
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def _stamps(name: str) -> list[tuple[int, int]]:
    """Sizes and times, which tell cheaply that nothing was written."""
    with reading(name):
        return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files_of(name))]


def _sampled_fingerprint(path: Path) -> str:
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for piece in range(64):
            file.seek(piece * size // 64)
            digest.update(file.read(4096))
    return SAMPLED + digest.hexdigest()[:16]


class Input(BaseModel):
    """One input of a run. An array has no path and no fingerprint."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    role: str
    """The argument that it was given as, such as `fixed`, `stack` or `also`."""
    kind: InputKind = "image"
    path: Path | None = None
    """Saved from the result's folder, so that a study can move as a whole. In memory it is absolute."""
    origin: Path | None = None
    """Where it was read, for a result that moves without it."""
    variable: str | None = None
    """Which array, series or channel of the file or folder, as in `file.mat:name`."""
    layout: Layout = Layout()
    fingerprint: str | None = None
    _stamps: list[tuple[int, int]] | None = PrivateAttr(None)

    @classmethod
    def of(cls, role: str, data: ImageLike, layout: Layout | None = None, kind: InputKind = "image") -> Self:
        """Call it when the input is read."""
        if path_of(data) is None:
            return cls(role=role, kind=kind, layout=layout or Layout())
        file, variable = split_variable(str(data))
        path = file.parent.resolve() / file.name
        stamps = _stamps(str(data))
        where: dict[str, Any] = {
            "path": path,
            "origin": path,
            "variable": variable,
            "fingerprint": fingerprint(str(data)),
        }
        source = cls(role=role, kind=kind, layout=layout or Layout(), **where)
        source._stamps = stamps
        return source

    def check_untouched(self) -> None:
        """Refuse an input that has been written to since this process took its fingerprint."""
        if (
            self.path
            and self._stamps
            and self._stamps != _stamps(self._with_variable(self.path))
            and not self.is_in(self.path)
        ):
            raise InputError(f"{self.path} changed while it was read; run again, or follow a folder with --watch")

    @field_validator("path")
    @classmethod
    def _from_folder(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        return Path(os.path.normpath(info.context["folder"] / path)) if path and info.context else path

    @field_serializer("path", when_used="json-unless-none")
    def _to_folder(self, path: Path, info: SerializationInfo) -> Any:
        folder = info.context and info.context["folder"]
        return Path(os.path.relpath(path, folder) if folder and folder.anchor == path.anchor else path).as_posix()

    @property
    def name(self) -> str | None:
        """The file's name with its variable, and without its folders, which may carry a patient's name."""
        return self._with_variable(self.path.name) if self.path else None

    @property
    def content(self) -> tuple[str, str | None] | None:
        """Equal for two inputs that are known to hold the same."""
        return (self.fingerprint, self.variable) if self.fingerprint else None

    @property
    def places(self) -> list[Path]:
        return list(dict.fromkeys(path for path in (self.path, self.origin) if path is not None))

    def _with_variable(self, file: object) -> str:
        return f"{file}:{self.variable}" if self.variable else str(file)

    def is_in(self, path: Path) -> bool:
        """Whether this file or folder holds what the input held."""
        if not path.exists() or self.fingerprint is None:  # version 1 took no fingerprint of a folder
            return path.exists() and path in self.places
        if self.fingerprint.startswith(SAMPLED):
            return path.is_file() and _sampled_fingerprint(path) == self.fingerprint
        with suppress(InputError):
            return fingerprint(self._with_variable(path)) == self.fingerprint
        return False

    def located(self) -> str:
        """What to open in order to read it again, unchanged."""
        if self.path is None:
            raise InputError(f"this result was made from arrays, and this needs {self.role} as a file")
        for path in self.places:
            if self.is_in(path):
                return self._with_variable(path)
        raise InputError(f"{self.path}, from which this result was made, is gone or has changed")
