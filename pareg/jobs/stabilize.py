"""`pareg stabilize`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareg.core.resample import move_frames, run_length
from pareg.core.runtime import library_call
from pareg.evaluation.movie_review import MovieReview
from pareg.io.formats import ImageLike, check_writable, path_of
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.motion_file import MOTION, MotionFile
from pareg.io.movie_result import MovieResult
from pareg.io.result import Output
from pareg.io.stack import Stack
from pareg.io.stack_writer import STACK_FORMATS, stack_writer
from pareg.jobs.movie_case import MovieCase
from pareg.jobs.outcome import delivery, timed
from pareg.jobs.reference import Reference, start_on
from pareg.jobs.stabilization import Stabilization
from pareg.pipelines.registry import DEFAULTS
from pareg.pipelines.sequences.base import SequenceMethod
from pareg.pipelines.sequences.stabilizer import Corrected, LineChoice, Stabilizer

Writer = Callable[[np.ndarray], None]


def _memory_writer(outcome: Stabilization, output: Output, like: Stack) -> Writer:
    single, axes = like.as_given(np.empty((1, *like.frame_shape), like.dtype))
    target, filled = np.empty((len(like) * len(single), *single.shape[1:]), like.dtype), 0
    outcome.arrays[output.name] = target, replace(output.layout, axes=axes)

    def append(frames: np.ndarray) -> None:
        nonlocal filled
        given = like.as_given(frames)[0]
        target[filled : filled + len(given)] = given
        filled += len(given)

    return append


def judge(
    outcome: Stabilization, stabilizer: Stabilizer, case: MovieCase, outputs: list[Output], reference: int | None
) -> None:
    """Give an outcome whose frames and motion are complete its review and its result."""
    raw, seconds = case.stacks[0], dict(stabilizer.seconds)

    def reader(stack: Stack) -> Callable[[int], torch.Tensor]:
        return lambda number: stabilizer.structural(stack.read(number, number + 1))[0, 0].cpu()

    with timed(seconds, "metrics"):
        with MotionFile(outcome.motion_place) as log:
            quality, bad = log.quality, log.bad
        frames = {"before": reader(raw), "after": reader(outcome.stack(outputs[0]))}
        outcome.review = MovieReview(
            frames,
            outcome.motion_of,
            quality,
            bad,
            reference,
            stabilizer.line_axis,
            raw.grid,
            raw.interval_s,
            case.landmarks,
        )
        judgement = outcome.review.metrics()
    outcome.result = MovieResult(
        **judgement,
        seconds=seconds | {"total": sum(seconds.values())},
        settings=stabilizer.described(),
        recipe=stabilizer.recipe.described(),
        inputs=case.inputs,
        outputs=outputs,
    )


def write_movie(
    case: MovieCase,
    stabilizer: Stabilizer,
    runs: Iterable[Corrected],
    folder: Path | None = None,
    *,
    format: str = "tif",
    reference_frame: int | None = None,
) -> Stabilization:
    """Write and judge the corrected `runs` of a movie, which come in order. Without a folder all stays in memory."""
    outcome, outputs, raw, done = Stabilization(folder), case.outputs(format), case.stacks[0], 0
    with library_call():
        with MotionFile(outcome.motion_place, raw.shape, raw.interleaved) as log, ExitStack() as files:
            writers = [
                files.enter_context(stack_writer(folder / output.name, stack))
                if folder
                else _memory_writer(outcome, output, stack)
                for output, stack in zip(outputs, case.stacks, strict=True)
            ]
            for run in runs:
                writers[0](run.frames)
                log.append(run.motion, run.quality, run.bad)
                for other, write in zip(case.stacks[1:], writers[1:], strict=True):
                    frames = other.read(done, done + len(run.frames))
                    write(move_frames(frames, run.motion, other.interpolation, stabilizer.device))
                done += len(run.frames)
        judge(outcome, stabilizer, case, outputs, reference_frame)
    return outcome


def stabilize_case(
    case: MovieCase,
    stabilizer: Stabilizer,
    folder: Path | None = None,
    *,
    reference: Reference = None,
    format: str = "tif",
) -> Stabilization:
    """Correct and judge a movie with a new `stabilizer`. Frames and motion stream into `folder`, or stay in memory."""
    raw = case.stacks[0]
    with library_call():
        first = start_on(stabilizer, raw, reference)
        if first is None and reference is not None:
            case = replace(case, inputs=[*case.inputs, Input.of("reference", reference)])
        spans = raw.runs("stabilizing", run_length(raw.frame_shape, stabilizer.device))
        runs = (stabilizer.correct(raw.read(*span)) for span in spans)
        outcome = write_movie(case, stabilizer, runs, folder, format=format, reference_frame=first)
    outcome.result.settings["reference"] = None if reference is None else "image" if first is None else str(reference)
    return outcome


def stabilize(
    stack: ImageLike,
    out: str | PathLike[str] | None = None,
    *,
    method: str | SequenceMethod = DEFAULTS["sequences"],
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
    check_writable(Path(f"registered.{format}"), STACK_FORMATS)
    case = MovieCase.read(stack, also=also, landmarks=landmarks, layout=Layout.taken_from(options))
    names = [MOTION, *(output.name for output in case.outputs(format))]
    files = [path_of(reference), *(source.path for source in case.inputs)]
    with library_call(threads), delivery(out, names, files, report=report, track=track, overwrite=overwrite) as to:
        stabilizer = Stabilizer(
            method,
            lines=lines,
            lines_only=lines_only,
            sweep=sweep,
            channel=channel,
            device=device,
            seed=seed,
            **options,
        )
        to.outcome = outcome = stabilize_case(case, stabilizer, to.folder, reference=reference, format=format)
    outcome.review = None  # it holds the input open
    return outcome
