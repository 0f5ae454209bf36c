"""napari's reader plugin. napari asks it about every folder that is opened, so it declines without loading torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

MARKS = ("motion.h5", "transform.h5")
"""One of these tells a result from another program's folder with a metrics.json."""


def _folder(path: str | list[str]) -> Path:
    given = Path(path[0] if isinstance(path, list) else path)
    return given if given.is_dir() else given.parent


def _read(path: str | list[str]) -> list[Any]:
    from pareg.viewer.layers import result_layers

    return result_layers(_folder(path))


def reader_for(path: str | list[str]) -> Callable[[str | list[str]], list[Any]] | None:
    """For a result's folder or its metrics.json."""
    if isinstance(path, list) and len(path) != 1:
        return None
    folder = _folder(path)
    return _read if (folder / "metrics.json").is_file() and any((folder / name).is_file() for name in MARKS) else None
