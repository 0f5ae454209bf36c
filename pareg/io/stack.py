"""Movies, read a few frames at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Kind
from pareg.core.labels import are_label_maps
from pareg.core.runtime import progress
from pareg.core.sampling import Interpolation
from pareg.io.formats import ImageLike, suffix
from pareg.io.layout import Arranged, Layout
from pareg.io.source import MATLAB_ORDER, MAX_CHANNELS
from pareg.io.wavelengths import Flip, Interleaved, mirrored_channels, unmirrored

SURVEYED_VALUES = 1 << 20
"""How many values are read at once to tell labels from measurements."""


class Stack:
    """Frames of shape ([Z,] [C,] Y, X). Where a file has slices but no time axis, its slices are the frames."""

    def __init__(self, data: ImageLike, layout: Layout | None = None) -> None:
        self.layout = layout = layout or Layout()
        self._file = file = (Interleaved if layout.interleaved_along else Arranged)(data, layout, movie=True)
        self.stored_sizes = dict(zip(file.axes, file.source.shape, strict=True))
        self.name, self.dtype, self.colour, self.notes = file.name, file.dtype, file.colour, file.named_notes()
        # The names of a folder's files may have sorted the channels already.
        sorted_already = len(file.source.files) > 1 and file.sizes["C"] == layout.interleaved
        self.interleaved = 1 if sorted_already else layout.interleaved
        self.interval_s = layout.interval or (file.source.interval_s or 0) * self.interleaved or None
        self._time = "T" if file.sizes["T"] > 1 or (layout.axes and "T" in file.axes) else "Z"
        count, depth, channels = file.sizes[self._time], file.sizes["Z"] if self._time == "T" else 1, file.sizes["C"]
        if count == 1 and channels > MAX_CHANNELS and layout.axes is None:
            frames = file.axes.replace("T", "?").replace("C", "T").replace("?", "C")
            raise InputError(
                f"{self.name}: the file calls its {channels} images channels; for frames give --axes {frames}"
            )
        if self.interleaved < 1 or count % self.interleaved or (self.interleaved > 1 and channels > 1):
            raise InputError(
                f"{self.name}: {count} frames of {channels} channel(s) are no groups of {self.interleaved}"
            )
        self.count, self.depth, self.channels = count // self.interleaved, depth, channels * self.interleaved
        self.shape = (file.sizes["Y"], file.sizes["X"])
        self.plane_axes = "Z" * (depth > 1) + "C" * (self.channels > 1)
        self.frame_shape = (*(n for n in (depth, self.channels) if n > 1), *self.shape)
        file.limit(int(np.prod(self.frame_shape, dtype=object)), "a frame")
        spacing = np.atleast_1d(layout.spacing or [])
        self.volume_grid = file.grid("ZYX") if len(spacing) == 3 or (depth > 1 and not len(spacing)) else None
        if self.volume_grid is not None and self.volume_grid.unit == "mm":
            self.grid = Grid.regular(self.shape, self.volume_grid.spacing[:0:-1].tolist())
        else:
            self.grid, self.volume_grid = file.grid("YX"), None

    def __len__(self) -> int:
        return self.count

    @classmethod
    def beside(cls, data: ImageLike, layout: Layout, shape: Sequence[int], count: int, interleaved: int) -> "Stack":
        """A stack that is to follow a movie of `count` frames, frame for frame or channel for channel."""
        layout = replace(layout, interleaved=1)
        stack = cls(data, replace(layout, interleaved_along=None))
        if layout.interleaved_along and stack.shape != tuple(shape):
            stack = cls(data, layout)
        if interleaved > 1 and len(stack) == count * interleaved:
            stack = cls(data, replace(layout, interleaved=interleaved))
        if stack.shape != tuple(shape) or len(stack) != count:
            raise InputError(
                f"{stack.name} has {len(stack)} frames of {stack.shape}; the movie has {count} of {tuple(shape)}"
            )
        return stack

    @cached_property
    def kind(self) -> Kind:
        """Decided on all frames, though one that is plainly a measurement ends the search."""
        if self.colour:
            return "colour"
        length = max(SURVEYED_VALUES // int(np.prod(self.frame_shape)), 1)
        starts = range(0, len(self), length)
        return "labels" if are_label_maps((self.read(n, n + length) for n in starts), len(starts)) else "image"

    @cached_property
    def interpolation(self) -> Interpolation:
        """The default for these values."""
        return "nearest" if self.kind == "labels" else "cubic"

    def runs(self, label: str, length: int) -> Iterator[tuple[int, int]]:
        """The start and end of each run of frames, under a progress bar."""
        with progress(label, total=len(self)) as bar:
            for start in range(0, len(self), length):
                yield start, min(start + length, len(self))
                bar.update(min(length, len(self) - start))

    def layout_in(self, name: str) -> Layout:
        """What is needed to read the file of this name that `stack_writer` writes for this stack."""
        axes, kind = self.as_given(np.empty((1, *self.frame_shape), bool))[1], suffix(Path(name))
        stated = {".npy": axes, ".mat": "".join(axis for axis in MATLAB_ORDER if axis in axes)}
        grid = self.volume_grid if self.volume_grid and self.depth > 1 else self.grid
        spacing = tuple(grid.spacing[::-1].tolist()) if grid.unit == "mm" else None
        return Layout(stated.get(kind), spacing, self.interval_s, self.interleaved)

    @property
    def sampled(self) -> list[int]:
        """A few frames that stand for the movie."""
        return sorted({0, len(self) // 2, len(self) - 1})

    def sample(self) -> np.ndarray:
        """Those frames, as `stored` gives them."""
        return np.concatenate([self.stored(number, number + 1) for number in self.sampled])

    @cached_property
    def mirrored(self) -> list[Flip]:
        """How each wavelength is stored against the first."""
        spectral = self.channels > 1 and len(self.layout.wavelengths or ()) == self.channels
        return mirrored_channels(self.sample()) if spectral else []

    def read(self, start: int, stop: int) -> np.ndarray:
        """(frames, *frame_shape)."""
        return unmirrored(self.stored(start, stop), self.mirrored).reshape(-1, *self.frame_shape)

    def stored(self, start: int, stop: int) -> np.ndarray:
        """(frames, depth, channels, rows, columns), with each wavelength as it was scanned."""
        values = self._file.read(self._time, slice(start * self.interleaved, min(stop, self.count) * self.interleaved))
        grouped = values.reshape(-1, self.interleaved, self.depth, values.shape[2], *self.shape).swapaxes(1, 2)
        return grouped.reshape(-1, self.depth, self.channels, *self.shape)

    def as_given(self, frames: np.ndarray) -> tuple[np.ndarray, str]:
        """(frames, *frame_shape) with interleaved channels as frames again and colours last, and their axes."""
        if self.interleaved > 1:
            frames = np.moveaxis(frames, -3, 1)
            return frames.reshape(-1, *frames.shape[2:]), "T" + self.plane_axes[:-1] + "YX"
        if self.colour and self.channels == 3:
            return np.moveaxis(frames, -3, -1), "T" + self.plane_axes[:-1] + "YXS"
        return frames, "T" + self.plane_axes + "YX"
