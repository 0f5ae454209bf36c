"""`pareg stabilize`."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareg.core.motion import Motion
from pareg.core.resample import move_frames, run_length
from pareg.evaluation.movie_review import MovieReview
from pareg.io.formats import ImageLike, check_writable, path_of, suffix
from pareg.io.layout import Layout
from pareg.io.motion_file import MOTION, MotionFile
from pareg.io.points import frame_numbers, read_pairs
from pareg.io.stack import Stack
from pareg.io.stack_writer import STACK_FORMATS, stack_writer
from pareg.io.staging import staged_folder
from pareg.jobs.inputs import described_inputs
from pareg.jobs.record import METRICS, track_result, versions, write_metrics, write_report
from pareg.jobs.reference import Reference, start_on
from pareg.pipelines.sequences.base import SequenceMethod
from pareg.pipelines.sequences.stabilizer import LineChoice, Stabilizer


@dataclass(frozen=True)
class Stabilization:
    """What `stabilize` returns. With an output folder, frames and motion are streamed there and are None here."""

    frames: np.ndarray | None
    also: list[np.ndarray]
    motion: Motion | None
    metrics: dict[str, Any]
    """As in metrics.json."""


def _also_names(also: Sequence[ImageLike], format: str) -> list[str]:
    stems = [path.name[: -len(suffix(path)) or None] if (path := path_of(data)) else "" for data in also]
    stems = [stem if stem and stems.count(stem) == 1 else f"{stem}{number + 1}" for number, stem in enumerate(stems)]
    return [f"registered_{stem}.{format}" for stem in stems]


def _memory_writer(target: np.ndarray) -> Callable[[np.ndarray], None]:
    filled = 0

    def append(frames: np.ndarray) -> None:
        nonlocal filled
        target[filled : filled + len(frames)] = frames
        filled += len(frames)

    return append


def _read_landmarks(path: Path, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    fixed, moving, frames = read_pairs(path, 2, ["frame"])
    return fixed, moving, frame_numbers(path, frames, count)


def _stream(
    stabilizer: Stabilizer, stacks: list[Stack], writers: list[Callable[[np.ndarray], None]], log: MotionFile
) -> None:
    for first, last in stacks[0].runs("stabilizing", run_length(stacks[0].frame_shape, stabilizer.device)):
        result = stabilizer.correct(stacks[0].read(first, last))
        writers[0](result.frames)
        log.append(result.motion, result.quality, result.bad)
        for other, write in zip(stacks[1:], writers[1:], strict=True):
            write(move_frames(other.read(first, last), result.motion, other.interpolation, stabilizer.device))


def conclude(
    stabilizer: Stabilizer,
    stacks: list[Stack],
    corrected: Stack,
    log: MotionFile,
    reference: int | None,
    landmarks: tuple[np.ndarray, np.ndarray, np.ndarray] | None,
    inputs: list[ImageLike],
    names: list[str],
    folder: Path | None,
    report: bool,
    began: float,
) -> dict[str, Any]:
    """Judge a finished movie, and write the metrics beside it. `stacks`, `inputs` and `names` begin with its own."""
    reviewing, raw = time.perf_counter(), stacks[0]

    def reader(stack: Stack) -> Callable[[int], torch.Tensor]:
        return lambda number: stabilizer.structural(stack.read(number, number + 1))[0, 0].cpu()

    frames = {"before": reader(raw), "after": reader(corrected)}
    review = MovieReview(
        frames, log.read, log.quality, log.bad, reference, stabilizer.line_axis, raw.grid, raw.interval_s, landmarks
    )
    metrics = review.metrics()
    seconds = stabilizer.seconds | {"metrics": time.perf_counter() - reviewing}
    layouts = [asdict(stack.layout_in(name)) for stack, name in zip(stacks, names, strict=True)]
    metrics |= described_inputs({"stack": inputs[0], "also": inputs[1:]})
    metrics["outputs"] = {"registered": names[0], "also": names[1:], "layouts": layouts}
    metrics |= {"seconds": seconds, "settings": stabilizer.described(), "layout": asdict(raw.layout)}
    metrics["versions"] = versions()
    if folder is not None and report:
        from pareg.reports.pages import movie_page

        write_report(folder, *movie_page(review, metrics))
    seconds["total"] = time.perf_counter() - began
    if folder is not None:
        write_metrics(folder, metrics)
    return metrics


def stabilize(
    stack: ImageLike,
    out: str | PathLike[str] | None = None,
    *,
    method: str | SequenceMethod = "spline",
    lines: LineChoice = "auto",
    lines_only: bool = False,
    reference: Reference = None,
    also: Sequence[ImageLike] = (),
    landmarks: str | PathLike[str] | None = None,
    sweep: float | None = None,
    channel: int | None = None,
    format: str = "tif",
    report: bool = True,
    track: bool = False,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    threads: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Stabilization:
    """Correct a movie's scan lines and motion, into the folder `out` if one is given and else into memory.

    `stack` is a path, a (frames, rows, columns) array or a MetaTensor. `also` are stacks that get the same motion.
    `options` are the fields of `Layout`, such as `spacing` and `axes`, and the method's settings.
    """
    began, layout = time.perf_counter(), Layout.taken_from(options)
    also = [also] if isinstance(also, str | PathLike | np.ndarray) else list(also)
    names = [f"registered.{format}", *_also_names(also, format)]
    check_writable(Path(names[0]), STACK_FORMATS)
    raw = Stack(stack, layout)
    stacks = [raw, *(Stack.beside(data, layout.fitted_to(data), raw.shape, len(raw), raw.interleaved) for data in also)]
    points = None if landmarks is None else _read_landmarks(Path(landmarks), len(raw))
    files = [path_of(data) for data in (stack, *also, reference, landmarks)]

    with ExitStack() as resources:
        folder = None
        if out is not None:
            folder = resources.enter_context(staged_folder(Path(out), [*names, MOTION, METRICS], files, overwrite))
        stabilizer = Stabilizer(
            method,
            lines=lines,
            lines_only=lines_only,
            sweep=sweep,
            channel=channel,
            device=device,
            threads=threads,
            seed=seed,
            **options,
        )
        first = start_on(stabilizer, raw, reference)
        with MotionFile(BytesIO() if folder is None else folder / MOTION, raw.shape, raw.interleaved) as log:
            if folder is None:
                arrays = [np.empty((len(own), *own.frame_shape), own.dtype) for own in stacks]
                _stream(stabilizer, stacks, [_memory_writer(array) for array in arrays], log)
                corrected = Stack(arrays[0], Layout(axes=f"T{raw.plane_axes}YX"))
            else:
                with ExitStack() as open_files:
                    writers = [stack_writer(folder / name, own) for name, own in zip(names, stacks, strict=True)]
                    _stream(stabilizer, stacks, [open_files.enter_context(writer) for writer in writers], log)
                corrected = raw.written_to(folder / names[0])
            metrics = conclude(
                stabilizer, stacks, corrected, log, first, points, [stack, *also], names, folder, report, began
            )
            if out is None:
                frames = [own.as_given(array)[0] for own, array in zip(stacks, arrays, strict=True)]
                return Stabilization(frames[0], frames[1:], log.read(0, len(raw)), metrics)
    if track:
        track_result(Path(out))
    return Stabilization(None, [], None, metrics)
