"""A stabilized movie, in memory or in its folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.motion import Motion, move_frames, run_length
from pareg.core.quality import Quality
from pareg.core.sampling import Interpolation
from pareg.io.formats import ImageLike
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.motion_file import MOTION, MotionFile
from pareg.io.movie_result import MovieResult
from pareg.io.points import frame_numbers, read_points
from pareg.io.result import Output
from pareg.io.stack import Stack
from pareg.io.stack_writer import altered, stack_writer
from pareg.jobs.mover import Mover, report
from pareg.jobs.movie_totals import MOTION_TABLE, write_motion_table
from pareg.jobs.outcome import Outcome

if TYPE_CHECKING:
    from pareg.evaluation.movie_review import MovieReview
    from pareg.evaluation.movie_verdict import FrameFigures


class Stabilization(Mover, Outcome):
    """What `stabilize` and `load` return. One in a folder reads its frames only when they are asked for."""

    result: MovieResult

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.arrays: dict[str, tuple[np.ndarray, Layout]] = {}
        """Without a folder: the corrected stacks as the inputs were given, by their files' names."""
        self.motion_buffer = BytesIO()
        """Without a folder: motion.h5."""
        self.review: MovieReview | None = None
        self.figures: FrameFigures | None = None
        """Of a run in this process: what motion.csv holds."""

    @classmethod
    def load(cls, folder: Path, result: MovieResult) -> "Stabilization":
        loaded = cls(folder.absolute())
        loaded.result = result
        return loaded

    @property
    def motion_place(self) -> Path | BytesIO:
        return self.motion_buffer if self.folder is None else self.folder / MOTION

    def motion_of(self, start: int, stop: int) -> Motion:
        with MotionFile(self.motion_place) as log:
            return log.read(start, stop)

    def quality_of(self, start: int, stop: int) -> Quality:
        with MotionFile(self.motion_place) as log:
            return log.read_quality(start, stop)

    @cached_property
    def motion(self) -> Motion:
        """That of all frames."""
        return self.motion_of(0, self.result.frames)

    def stack(self, output: Output) -> Stack:
        """A corrected stack, to be read a few frames at a time."""
        if self.folder is None:
            return Stack(*self.arrays[output.name])
        return Stack(self.folder / output.name, output.layout)

    @contextmanager
    def writer(self, output: Output, like: Stack) -> Iterator[Callable[[np.ndarray], None]]:
        """A function that appends frames to an output, in the folder or in memory."""
        if self.folder is not None:
            with stack_writer(self.folder / output.name, like) as append:
                yield append
            return
        single, axes = like.as_given(np.empty((1, *like.frame_shape), like.dtype))
        target, filled = np.empty((len(like) * len(single), *single.shape[1:]), like.dtype), 0
        self.arrays[output.name] = target, replace(output.layout, axes=axes)

        def fill(frames: np.ndarray) -> None:
            nonlocal filled
            given = like.as_given(frames)[0]
            target[filled : filled + len(given)] = given
            filled += len(given)

        yield fill

    def _whole(self, output: Output) -> np.ndarray:
        if output.name in self.arrays:
            return self.arrays[output.name][0]
        stack = self.stack(output)
        return stack.as_given(stack.read(0, len(stack)))[0]

    @cached_property
    def frames(self) -> np.ndarray:
        """The whole corrected movie."""
        return self._whole(self.result.outputs_as("registered")[0])

    @cached_property
    def also(self) -> list[np.ndarray]:
        return [self._whole(output) for output in self.result.outputs_as("also")]

    @cached_property
    def mean(self) -> np.ndarray:
        """The mean of the corrected frames, each where it has sound data. On the canvas `union` it is the mosaic."""
        if not (outputs := self.result.outputs_as("mean")):
            raise InputError("pareg 0.1.0 wrote no mean image; stabilize the movie again")
        frames = self._whole(outputs[0])
        return frames[0] if len(frames) == 1 else frames

    def write_table(self, folder: Path) -> None:
        assert self.figures is not None
        write_motion_table(folder / MOTION_TABLE, self.figures, self.result.outputs[0].layout.interval)

    def map(self, role: str) -> np.ndarray:
        """The whole `envelope`, `projection`, `depth_mm`, `depth_px`, `so2` or `hbt`, where the input gave one."""
        return self._whole(self.result.outputs_as(role)[0])

    def write(self, folder: Path) -> None:
        (folder / MOTION).write_bytes(self.motion_buffer.getvalue())
        self.write_table(folder)
        for output in self.result.outputs:
            stack = self.stack(output)
            with stack_writer(folder / output.name, stack) as append:
                for run in stack.runs("writing", run_length(stack.frame_shape, torch.device("cpu"))):
                    append(stack.read(*run))

    def report(self) -> tuple[str, bytes] | None:
        from pareg.reports.pages import movie_page

        return movie_page(self.review, self.result) if self.review else None

    @property
    def protected(self) -> list[Path]:
        return self.result.input_files

    def source(self, inverse: bool) -> Input:
        return self.result.input("stack")

    def own_interpolation(self) -> Interpolation:
        return "cubic"

    def move_points(self, path: Path, target: Path | None, inverse: bool) -> np.ndarray:
        with MotionFile(self.motion_place) as log:
            points = read_points(path, Grid.regular(log.canvas if inverse else log.shape))
            report(points.notes)
            frames = frame_numbers(path, points.table.numbers(["frame"]), len(log))
            moved, order = np.empty_like(points.coordinates), np.argsort(frames)
            numbers, starts = np.unique(frames[order], return_index=True)
            for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
                index, motion = points.coordinates[rows, ::-1], log.read(number, number + 1)
                moved[rows] = motion.move_points(index, log.shape, to_raw=inverse)[:, ::-1]
        if target is not None:
            points.write(target, moved)
        return moved

    def move_image(
        self,
        data: ImageLike,
        layout: Layout,
        target: Path | None,
        interpolation: Interpolation | None,
        inverse: bool,
        device: torch.device,
    ) -> np.ndarray | None:
        with MotionFile(self.motion_place) as log:
            stack = Stack.beside(data, layout, log.canvas if inverse else log.shape, len(log), log.interleaved)
            parts = (
                move_frames(
                    stack.read(*run), log.read(*run), interpolation or stack.interpolation, device, inverse=inverse
                )
                for run in stack.runs("applying", run_length((*stack.frame_shape[:-2], *log.canvas), device))
            )
            if target is None:
                return stack.as_given(np.concatenate(list(parts)))[0]
            with stack_writer(target, altered(stack, log.shape if inverse else log.canvas)) as append:
                for part in parts:
                    append(part)
        return None
