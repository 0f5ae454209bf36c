"""`pareg stabilize`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.motion import Motion, move_frames, run_length
from pareg.core.runtime import library_call, meanwhile, one_ahead
from pareg.core.scan_field import ScanField
from pareg.evaluation.movie_review import MovieReview
from pareg.io.formats import ImageLike, check_writable, path_of
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.motion_file import MotionFile
from pareg.io.movie_result import MovieResult
from pareg.io.result import Output
from pareg.io.stack import Stack
from pareg.io.stack_writer import STACK_FORMATS, altered
from pareg.jobs.canvas import check_union, on_union
from pareg.jobs.movie_case import MEANS, SEEN, MovieCase
from pareg.jobs.movie_totals import MovieTotals
from pareg.jobs.outcome import delivery, timed
from pareg.jobs.reference import Reference, start_on
from pareg.jobs.signal_maps import write_movie_maps
from pareg.jobs.stabilization import Stabilization
from pareg.pipelines.registry import DEFAULTS
from pareg.pipelines.sequences.base import SequenceMethod
from pareg.pipelines.sequences.scanner import Reversal
from pareg.pipelines.sequences.stabilizer import Corrected, Estimated, LineChoice, Stabilizer

Canvas = Literal["frame", "union"]


def _review(
    outcome: Stabilization, stabilizer: Stabilizer, case: MovieCase, output: Output, first: int | None, corner: tuple
) -> MovieReview:
    """Of the part of the canvas that the reference frame covers, so that figures compare between canvases."""
    raw, window = case.stacks[0], [slice(-at, n - at) for at, n in zip(corner, case.stacks[0].shape, strict=True)]

    def reader(stack: Stack, rows: slice = slice(None), columns: slice = slice(None)) -> Callable[[int], torch.Tensor]:
        return lambda number: stabilizer.structural(stack.read(number, number + 1)[..., rows, columns])[0, 0].cpu()

    def motions(start: int, stop: int) -> Motion:
        motion = outcome.motion_of(start, stop)
        if not isinstance(motion.frames, ScanField):
            return motion
        return Motion(motion.lines, motion.frames.on_canvas([-at for at in corner], raw.shape))

    assert outcome.figures is not None
    frames = {"before": reader(raw), "after": reader(outcome.stack(output), *window)}
    return MovieReview(
        frames,
        motions,
        outcome.quality_of,
        outcome.figures,
        first,
        stabilizer.line_axis,
        raw.grid,
        raw.interval_s,
        case.landmarks,
        stabilizer.scanner,
    )


def _stream(
    outcome: Stabilization,
    case: MovieCase,
    runs: Iterable[Estimated],
    format: str,
    canvas: str,
    corner: tuple,
    device: torch.device,
) -> list[Output]:
    """Write the stacks, their motion, what each frame saw and the mean. Returns these outputs."""
    runs, raw = iter(runs), case.stacks[0]
    run = next(runs)()
    shape = run.motion.frames.shape
    marks, mean = altered(raw, shape, dtype=np.uint8, flat=True), altered(raw, shape, count=1)
    mean = mean if raw.colour else altered(mean, shape, dtype=np.float32)
    outputs = [*case.outputs(format), Output(role="seen", name=SEEN, layout=marks.layout_in(SEEN))]
    totals, models = MovieTotals(mean.frame_shape, corner), [*(altered(stack, shape) for stack in case.stacks), marks]
    with MotionFile(outcome.motion_place, raw.shape, raw.interleaved) as log, ExitStack() as files:
        write, *others, write_marks = (
            files.enter_context(outcome.writer(*pair)) for pair in zip(outputs, models, strict=True)
        )

        def store(run: Corrected) -> None:
            write(run.frames)
            write_marks(totals.add(run))
            for stack, write_other in zip(case.stacks[1:], others, strict=True):
                frames = stack.read(len(log), len(log) + len(run.frames))
                write_other(move_frames(frames, run.motion, stack.interpolation, device))
            log.append(run.motion, run.assessment)

        for resample in runs:
            with meanwhile(partial(store, run)):
                run = resample()
        store(run)
    outputs.append(Output(role="mean", name=MEANS[canvas], layout=mean.layout_in(MEANS[canvas])))
    with outcome.writer(outputs[-1], mean) as write:
        write((totals.mean() if mean.dtype.kind == "f" else totals.mean().round()).astype(mean.dtype)[None])
    outcome.figures = totals.figures()
    return outputs


def write_movie(
    case: MovieCase,
    stabilizer: Stabilizer,
    runs: Iterable[Estimated],
    folder: Path | None = None,
    *,
    format: str = "tif",
    reference_frame: int | None = None,
    corner: tuple[int, int] | None = None,
) -> Stabilization:
    """Resample, write and judge the `runs` of a movie, which come in order. Without a folder all stays in memory.

    Runs on the canvas `union` have a `corner`: the (y, x) of the reference at which they begin.
    """
    outcome, canvas, (top, left) = Stabilization(folder), "frame" if corner is None else "union", corner or (0, 0)
    with library_call():
        outputs = _stream(outcome, case, runs, format, canvas, (top, left), stabilizer.device)
        outputs += write_movie_maps(case.signals, outcome.motion_of, outcome.writer, format, stabilizer.device)
        with timed(seconds := dict(stabilizer.seconds), "metrics"):
            outcome.review = _review(outcome, stabilizer, case, outputs[0], reference_frame, (top, left))
            judgement = outcome.review.metrics()
    outcome.result = MovieResult(
        **judgement,
        **(stabilizer.scanner.findings() if stabilizer.scanner else {}),
        canvas_origin=(left, top),
        notes=case.notes,
        seconds=seconds | {"total": sum(seconds.values())},
        settings=stabilizer.described() | {"canvas": canvas},
        recipe=stabilizer.recipe.described(),
        inputs=case.inputs,
        outputs=outputs,
    )
    if folder is not None:
        outcome.write_table(folder)
    return outcome


def stabilize_case(
    case: MovieCase,
    stabilizer: Stabilizer,
    folder: Path | None = None,
    *,
    reference: Reference = None,
    canvas: Canvas = "frame",
    format: str = "tif",
) -> Stabilization:
    """Correct and judge a movie with a new `stabilizer`. Frames and motion stream into `folder`, or stay in memory."""
    if canvas not in MEANS:
        raise InputError(f"canvas must be frame or union, not {canvas!r}")
    if canvas == "union":
        check_union(stabilizer)
    raw, corner = case.stacks[0], None
    stabilizer.volumes = raw.depth > 1
    with library_call(), ExitStack() as passes:
        first = start_on(stabilizer, raw, reference)
        if first is None and reference is not None:
            case = replace(case, inputs=[*case.inputs, Input.of("reference", reference)])
        spans = raw.runs("stabilizing", run_length(raw.frame_shape, stabilizer.device))
        read = passes.enter_context(closing(one_ahead(lambda span: raw.read(*span), spans)))
        runs: Iterable[Estimated] = map(stabilizer.estimated, read)
        if canvas == "union":
            corner, runs = passes.enter_context(on_union(raw, stabilizer, folder))
        outcome = write_movie(case, stabilizer, runs, folder, format=format, reference_frame=first, corner=corner)
    outcome.result.settings["reference"] = None if reference is None else "image" if first is None else str(reference)
    return outcome


def stabilize(
    stack: ImageLike,
    out: str | PathLike[str] | None = None,
    *,
    method: str | SequenceMethod = DEFAULTS["sequences"],
    lines: LineChoice = "auto",
    lines_only: bool = False,
    reversed: Reversal = "auto",
    reference: Reference = None,
    canvas: Canvas = "frame",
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
    names = case.file_names(format, canvas)
    files = [path_of(reference), *(source.path for source in case.inputs)]
    with library_call(threads), delivery(out, names, files, report=report, track=track, overwrite=overwrite) as to:
        stabilizer = Stabilizer(
            method,
            lines=lines,
            lines_only=lines_only,
            reversed=reversed,
            sweep=sweep,
            channel=channel,
            device=device,
            seed=seed,
            **options,
        )
        to.outcome = outcome = stabilize_case(
            case, stabilizer, to.folder, reference=reference, canvas=canvas, format=format
        )
    if outcome.folder is not None or any(source.path for source in case.inputs):
        outcome.review = None  # it holds the input open
    return outcome
