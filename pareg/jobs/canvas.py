"""`--canvas union`: a first pass finds all that the frames saw, and a second resamples them onto that."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pareg.core.errors import InputError
from pareg.core.motion import run_length
from pareg.core.scan_field import ScanField
from pareg.io.motion_file import MOTION, MotionFile
from pareg.io.stack import Stack
from pareg.pipelines.sequences.stabilizer import Estimated, Stabilizer

MOST_VALUES = 500_000_000
"""In one corrected frame, which must fit in memory several times."""


def check_union(stabilizer: Stabilizer) -> None:
    if stabilizer.lines_only:
        raise InputError("canvas=union would have no effect: lines_only leaves frames where they are")
    if not stabilizer.recipe.grows:
        raise InputError(f"canvas=union needs a reference that grows, which {stabilizer.recipe.name} lacks; use spline")


@contextmanager
def on_union(
    raw: Stack, stabilizer: Stabilizer, folder: Path | None
) -> Iterator[tuple[tuple[int, int], Iterator[Estimated]]]:
    """The (y, x) of the reference at which the canvas begins, and the runs."""
    with TemporaryDirectory(dir=folder) as scratch:
        low, high = np.zeros(2), np.array(raw.shape) - 1.0
        with MotionFile(Path(scratch) / MOTION, raw.shape) as log:
            for span in raw.runs("estimating", run_length(raw.frame_shape, stabilizer.device)):
                motion, quality = stabilizer.estimate(raw.read(*span))
                log.append(motion, quality)
                if isinstance(motion.frames, ScanField):
                    bounds = motion.frames.bounds()
                    low, high = np.minimum(low, bounds[:, 0].min(0)), np.maximum(high, bounds[:, 1].max(0))
        (top, left), (rows, columns) = np.rint(low).astype(int).tolist(), (np.rint(high) - np.rint(low) + 1).tolist()
        shape = int(rows), int(columns)
        if np.prod(raw.frame_shape[:-2]) * rows * columns > MOST_VALUES:
            raise InputError(f"the frames cover {shape} pixels, too many for one canvas; stabilize the sweep in parts")

        def runs(log: MotionFile) -> Iterator[Estimated]:
            for span in raw.runs("stabilizing", run_length((*raw.frame_shape[:-2], *shape), stabilizer.device)):
                motion = log.read(*span)
                if isinstance(motion.frames, ScanField):
                    motion = replace(motion, frames=motion.frames.on_canvas((top, left), shape))
                yield partial(stabilizer.resample, raw.read(*span), motion, log.read_quality(*span))

        with MotionFile(Path(scratch) / MOTION) as log:
            yield (top, left), runs(log)
