"""`pareg demo`: both jobs on phantoms whose truth is known."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pareg.core.motion import Motion
from pareg.evaluation.phantoms import Breast, Ear, Visit
from pareg.io.formats import write_image
from pareg.io.layout import Layout
from pareg.io.motion_file import MOTION, MotionFile
from pareg.io.points import write_pairs
from pareg.io.result_file import OVERLAY
from pareg.io.stack import Stack
from pareg.io.stack_writer import stack_writer
from pareg.io.staging import INDEX, staged_folder
from pareg.jobs.register import register
from pareg.jobs.stabilize import stabilize

MARK = "phantoms.txt"


@dataclass(frozen=True)
class DemoRow:
    """One job's geometric error, before and after."""

    job: str
    before: float
    after: float
    unit: str
    seconds: float
    verdict: str
    picture: Path


def _write_inputs(folder: Path, breast: Breast, visit: Visit, stacks: dict[str, np.ndarray]) -> None:
    (folder / MARK).write_text("Synthetic inputs made by pareg demo. The next demo replaces them.\n", "utf-8")
    write_image(folder / "fixed.nii", breast.scan())
    write_image(folder / "moving.nii", breast.scan(visit))
    write_pairs(folder / "landmarks.csv", *breast.landmarks(visit))
    for name, frames in stacks.items():
        with stack_writer(folder / name, Stack(frames, Layout(spacing=0.0065, interval=0.6))) as write:
            write(frames)


def demo(out: str | PathLike[str] = "pareg-demo", *, seed: int = 0, **computing: Any) -> list[DemoRow]:
    """Write phantoms to `out`/input, and the results to `out`/breast and `out`/ear. An earlier demo is replaced."""
    inputs, pair, movie = (Path(out) / name for name in ("input", "breast", "ear"))
    again = (inputs / MARK).exists() and (inputs / INDEX).exists()
    breast, visit, ear = Breast(seed), Visit.repositioned(seed + 1, badly=True), Ear(seed).movie(60)
    with staged_folder(inputs, [MARK], [], again) as folder:
        _write_inputs(folder, breast, visit, {"movie.tif": ear.frames, "so2.tif": ear.so2})

    options = {"overwrite": again, "seed": seed, **computing}
    first = register(
        inputs / "fixed.nii", inputs / "moving.nii", pair, landmarks=inputs / "landmarks.csv", **options
    ).metrics
    second = stabilize(inputs / "movie.tif", movie, also=[inputs / "so2.tif"], **options).metrics
    with MotionFile(movie / MOTION) as log:
        errors = ear.error(Motion.none(len(log), log.shape)), ear.error(log.read(0, len(log)))
    return [
        DemoRow(
            "breast",
            first["before"]["tre"],
            first["after"]["tre"],
            "mm",
            first["seconds"]["estimate"],
            first["verdict"],
            pair / OVERLAY,
        ),
        DemoRow("ear", *errors, "px", second["seconds"]["estimate"], second["verdict"], movie / OVERLAY),
    ]
