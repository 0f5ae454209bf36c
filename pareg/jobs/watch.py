"""`pareg stabilize --watch`: correct the frames in a folder while a scanner fills it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pareg.core.errors import InputError
from pareg.core.runtime import library_call
from pareg.io.folder import frame_files
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.motion_file import MOTION, MotionFile
from pareg.io.source import Source
from pareg.io.stack import Stack
from pareg.io.stack_writer import stack_writer
from pareg.io.staging import staged_file
from pareg.jobs.movie_case import MovieCase
from pareg.jobs.outcome import delivery
from pareg.jobs.stabilization import Stabilization
from pareg.jobs.stabilize import judge
from pareg.pipelines.sequences.stabilizer import FIRST_FRAMES, Stabilizer

LIVE = "live"
POLL_SECONDS, SETTLE_SECONDS, PATIENCE_SECONDS = 0.02, 0.1, 10.0
"""A file is read once it has not changed for a moment; one that stays unreadable while later ones come is broken."""


def _arrivals(folder: Path, layout: Layout, idle_seconds: float) -> Iterator[tuple[Path, Stack | None]]:
    """Each new file in natural order once it is whole, with its frame, or with None if it is broken."""
    done: set[Path] = set()
    waiting: list[Path] = []
    state, changed = None, time.monotonic()
    while True:
        if len(waiting) < 2:
            waiting = [path for path in frame_files(folder) if path not in done]
        quiet = time.monotonic() - changed
        if waiting:
            status, frame = waiting[0].stat(), None
            if state != (state := (waiting[0], status.st_size, status.st_mtime_ns)):
                changed, quiet = time.monotonic(), 0.0
            if max(quiet, time.time() - status.st_mtime) >= SETTLE_SECONDS:
                with suppress(InputError):
                    opened = Stack(waiting[0], layout)
                    opened.read(0, 1)
                    frame = opened
            if frame is not None or quiet > (min(PATIENCE_SECONDS, idle_seconds) if waiting[1:] else idle_seconds):
                done.add(waiting[0])
                yield waiting.pop(0), frame
                changed = time.monotonic()
                continue
        elif quiet > idle_seconds:
            return
        time.sleep(POLL_SECONDS)


def _joined(files: list[Stack | None], like: Stack) -> Stack:
    """Single frames as one movie, with zeros for the broken ones."""

    def read(index: tuple[slice, ...]) -> np.ndarray:
        blank = np.zeros((1, *like.frame_shape), like.dtype)
        return np.concatenate([blank if own is None else own.read(0, 1) for own in files[index[0]]])

    affine = like.grid.affine if like.grid.unit == "mm" else None
    axes = "T" + like.plane_axes.replace("C", "S" if like.colour else "C") + "YX"
    return Stack(Source((len(files), *like.frame_shape), like.dtype, read, axes, affine, like.interval_s))


class _LiveMovie:
    """Corrects and writes each frame as it is added, and keeps where to find it."""

    def __init__(self, stabilizer: Stabilizer, folder: Path, open_log: Callable[[tuple[int, int]], MotionFile]) -> None:
        self.stabilizer, self.folder, self.open_log = stabilizer, folder, open_log
        self.raw: list[Stack | None] = []
        self.corrected: list[Stack | None] = []
        self.like: Stack | None = None
        self.log: MotionFile | None = None

    def add(self, path: Path, frame: Stack | None) -> None:
        like = self.like = self.like or frame
        if frame is None or like is None:
            self.raw.append(None)
            self.corrected.append(None)
            return
        if (len(frame), frame.frame_shape, frame.dtype) != (1, like.frame_shape, like.dtype):
            raise InputError(f"{path} is not one frame of {like.frame_shape} {like.dtype}")
        result, target = self.stabilizer.correct(frame.read(0, 1)), self.folder / f"{path.stem}.tif"
        with staged_file(target, [], overwrite=True) as staging, stack_writer(staging, frame) as write:
            write(result.frames)
        self.log = self.open_log(frame.shape) if self.log is None else self.log
        self.log.skip_to(len(self.raw))
        self.raw.append(frame)
        self.corrected.append(frame.written_to(target))
        if self.stabilizer.reference is not None:
            self.log.append(result.motion, result.quality, result.bad)


def watch(
    stack: str | PathLike[str],
    out: str | PathLike[str],
    *,
    idle_seconds: float = 60.0,
    reference: str | PathLike[str] | None = None,
    report: bool = True,
    track: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Stabilization:
    """Correct each frame that arrives in the folder `stack` at once, into `out`/live.

    When none has come for `idle_seconds`, or at Ctrl-C, these become the usual result. `reference` is an image;
    `options` are the fields of `Layout` and the arguments of `Stabilizer`.
    """
    source, live, layout = Path(stack), Path(out) / LIVE, Layout.taken_from(options)
    if unfit := {"also", "landmarks", "format"} & set(options) or (layout.interleaved > 1 and {"interleaved"}):
        raise InputError(f"--{unfit.pop()} does not go with --watch; use pareg apply or stabilize afterwards")
    if not source.is_dir():
        raise InputError(f"{source} is no folder to watch")
    stabilizer = Stabilizer(**options)
    if reference is not None and not stabilizer.start(Stack(reference).read(0, FIRST_FRAMES)):
        raise InputError("the reference is blank or only noise; choose another")
    with (
        library_call(options.get("threads")),
        delivery(
            out, ["registered.tif", MOTION, LIVE], [source], report=report, track=track, overwrite=overwrite
        ) as to,
        ExitStack() as files,
    ):
        folder = to.folder
        assert folder is not None
        movie = _LiveMovie(stabilizer, live, lambda shape: files.enter_context(MotionFile(folder / MOTION, shape)))
        with suppress(KeyboardInterrupt):  # the usual way to end an acquisition early
            for path, frame in _arrivals(source, layout, idle_seconds):
                movie.add(path, frame)
        if movie.like is None or movie.log is None:
            raise InputError(f"no readable frame arrived in {source}")
        movie.log.skip_to(len(movie.corrected))
        raw, corrected = (_joined(own[: len(movie.log)], movie.like) for own in (movie.raw, movie.corrected))
        with stack_writer(folder / "registered.tif", corrected) as write:
            for run in corrected.runs("writing", 8):
                write(corrected.read(*run))
        files.close()
        case = MovieCase([raw], None, [Input.of("stack", source, replace(layout, axes=None))])
        to.outcome = outcome = Stabilization(folder)
        judge(outcome, stabilizer, case, case.outputs("tif"), None)
    for own in filter(None, movie.corrected):
        Path(own.name).unlink(missing_ok=True)
    with suppress(OSError):
        live.rmdir()
    outcome.review = None
    return outcome
