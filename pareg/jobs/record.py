"""metrics.json: the figures of a run, and what is needed to repeat it."""

import json
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from pareg.core.errors import InputError
from pareg.io.formats import ImageLike, path_of, reading

METRICS, OVERLAY = "metrics.json", "overlay.png"
LIBRARIES = ("pareg", "torch", "numpy", "numba", "opencv-python-headless", "SimpleITK", "itk-elastix", "monai")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in LIBRARIES:
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found


def input_name(data: ImageLike) -> str | None:
    """An input's absolute path, with its variable if it has one; None for an array."""
    return None if path_of(data) is None else str(Path(data).absolute())


def write_metrics(folder: Path, metrics: dict[str, Any]) -> None:
    text = json.dumps(metrics, indent=1, allow_nan=False, default=lambda value: value.tolist())
    (folder / METRICS).write_text(text + "\n", "utf-8")


def read_metrics(folder: Path) -> dict[str, Any]:
    if not (folder / METRICS).is_file():
        raise InputError(f"{folder} holds no pareg result: {METRICS} is missing")
    with reading(folder / METRICS, "JSON"):
        return json.loads((folder / METRICS).read_text("utf-8"))
