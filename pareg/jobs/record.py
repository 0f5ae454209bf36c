"""metrics.json: the figures of a run, and what is needed to repeat it."""

import json
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pareg.core.errors import InputError
from pareg.io.formats import reading
from pareg.jobs.inputs import input_hashes

if TYPE_CHECKING:
    from pareg.evaluation.tracking import Store

METRICS, OVERLAY, REPORT = "metrics.json", "overlay.png", "report.html"
LIBRARIES = ("pareg", "torch", "numpy", "numba", "opencv-python-headless", "SimpleITK", "itk-elastix", "monai")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in LIBRARIES:
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found


def write_metrics(folder: Path, metrics: dict[str, Any]) -> None:
    text = json.dumps(metrics, indent=1, allow_nan=False, default=lambda value: value.tolist())
    (folder / METRICS).write_text(text + "\n", "utf-8")


def write_report(folder: Path, page: str, overlay: bytes) -> None:
    (folder / REPORT).write_text(page, "utf-8")
    (folder / OVERLAY).write_bytes(overlay)


def track_result(folder: Path, name: str | None = None, store: "Store | None" = None) -> None:
    """Log a finished result folder to MLflow, by default in that folder."""
    from pareg.evaluation.tracking import Store

    metrics, files = read_metrics(folder), [folder / file for file in (OVERLAY, REPORT, METRICS)]
    (store or Store(folder)).log_result(name or metrics["settings"]["method"], metrics, files, **input_hashes(metrics))


def read_metrics(folder: Path) -> dict[str, Any]:
    if not (folder / METRICS).is_file():
        raise InputError(f"{folder} holds no pareg result: {METRICS} is missing")
    with reading(folder / METRICS, "JSON"):
        return json.loads((folder / METRICS).read_text("utf-8"))
