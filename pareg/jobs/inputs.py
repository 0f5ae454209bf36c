"""Which files a result was made from, and whether they have changed since."""

import hashlib
from pathlib import Path
from typing import Any

from pareg.core.errors import InputError
from pareg.io.formats import ImageLike, path_of


def input_name(data: ImageLike) -> str | None:
    """An input's absolute path, with its variable if it has one; None for an array."""
    return None if path_of(data) is None else str(Path(str(data)).absolute())


def input_files(metrics: dict[str, Any]) -> list[Path | None]:
    """The files that a result was made from."""
    names = [name for given in metrics["inputs"].values() for name in (given if isinstance(given, list) else [given])]
    return [path_of(name) for name in names]


def stamp(path: Path | None) -> list[int] | None:
    """Size and modification time, by which a change to a file or folder shows."""
    return [path.stat().st_size, path.stat().st_mtime_ns] if path is not None and path.exists() else None


def described_inputs(inputs: dict[str, Any]) -> dict[str, Any]:
    """The parts of metrics.json that name the inputs, each one item or a list of them, and tell if they change."""
    names = {role: list(map(input_name, own)) if role == "also" else input_name(own) for role, own in inputs.items()}
    return {"inputs": names, "input_marks": _marks({"inputs": names})}


def _mark(path: Path | None) -> str | None:
    """A quick hash of 64 evenly spread pieces of a file. Its time would change when a study is copied."""
    if path is None or not path.is_file():
        return None
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for piece in range(64):
            file.seek(piece * size // 64)
            digest.update(file.read(4096))
    return digest.hexdigest()[:16]


def _marks(metrics: dict[str, Any]) -> list[str | None]:
    return [_mark(path) for path in input_files(metrics)]


def check_inputs_unchanged(metrics: dict[str, Any]) -> None:
    for path, old, new in zip(input_files(metrics), metrics["input_marks"], _marks(metrics), strict=True):
        if path is None:
            raise InputError("this result was made from arrays, and measuring needs the scans themselves as files")
        if old != new or not path.exists():
            raise InputError(f"{path}, from which this result was made, is gone or has changed")


def input_hashes(metrics: dict[str, Any]) -> dict[str, str]:
    paths = {role: path_of(given) for role, given in metrics["inputs"].items()}
    return {f"sha256_{role}": _hash(path) for role, path in paths.items() if path is not None and path.exists()}


def _hash(path: Path) -> str:
    """The SHA-256 of a file, or of the hashes of a folder's files."""
    if path.is_dir():
        hashes = [_hash(file) for file in sorted(path.iterdir()) if file.is_file()]
        return hashlib.sha256("".join(hashes).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
