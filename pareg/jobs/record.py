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


def track_result(folder: Path, name: str | None = None, store: Path | None = None) -> None:
    """Log a finished result folder to MLflow, by default in that folder."""
    from pareg.evaluation.tracking import Store, file_hash

    metrics = read_metrics(folder)
    paths = {role: path_of(given) for role, given in metrics["inputs"].items() if isinstance(given, str)}
    hashes = {f"sha256_{role}": file_hash(path) for role, path in paths.items() if path is not None and path.exists()}
    files = [folder / OVERLAY, folder / METRICS]
    Store(store or folder).log_result(name or metrics["settings"]["method"], metrics, files, **hashes)


def read_metrics(folder: Path) -> dict[str, Any]:
    if not (folder / METRICS).is_file():
        raise InputError(f"{folder} holds no pareg result: {METRICS} is missing")
    with reading(folder / METRICS, "JSON"):
        return json.loads((folder / METRICS).read_text("utf-8"))
