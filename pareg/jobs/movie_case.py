"""Everything that is opened for one stabilization."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from os import PathLike
from pathlib import Path

import numpy as np

from pareg.io.formats import ImageLike, suffix
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.motion_file import MOTION
from pareg.io.points import frame_numbers, read_pairs
from pareg.io.result import Output
from pareg.io.signals import Signals, signal_inputs
from pareg.io.stack import Stack
from pareg.jobs.movie_totals import MOTION_TABLE
from pareg.jobs.signal_maps import movie_maps

SEEN = "seen.tif"
MEANS = {"frame": "mean.tif", "union": "mosaic.tif"}
"""By canvas."""


def _distinct(stems: Sequence[str]) -> Iterator[str]:
    """With a number where they clash, also on a file system that ignores case."""
    taken = Counter(map(str.casefold, ["", "", *stems]))
    for number, stem in enumerate(stems, 1):
        if taken[stem.casefold()] > 1:
            stem = next(f"{stem}{free}" for free in count(number) if f"{stem.casefold()}{free}" not in taken)
            taken[stem.casefold()] = 1
        yield stem


@dataclass(frozen=True)
class MovieCase:
    stacks: list[Stack]
    """The movie, then those that get its motion. They are read a few frames at a time."""
    landmarks: tuple[np.ndarray, np.ndarray, np.ndarray] | None
    """(x, y) pixels in the reference, the same in raw frames, and the numbers of these frames."""
    inputs: list[Input]
    notes: list[str] = field(default_factory=list)
    """What was left out of the inputs, or amiss with them."""

    @classmethod
    def read(
        cls,
        stack: ImageLike,
        *,
        also: Sequence[ImageLike] = (),
        landmarks: str | PathLike[str] | None = None,
        layout: Layout | None = None,
    ) -> "MovieCase":
        layout, raw = layout or Layout(), Stack(stack, layout)
        stacks, inputs, points = [raw], [Input.of("stack", stack, layout, "colour" if raw.colour else "image")], None
        for data in [also] if isinstance(also, str | PathLike | np.ndarray) else also:
            stacks.append(Stack.beside(data, layout.fitted_to(data), raw.shape, len(raw), raw.interleaved))
            inputs.append(Input.of("also", data, stacks[-1].layout, stacks[-1].kind))
        notes = [note for opened in stacks for note in opened.notes]
        if landmarks is not None:
            fixed, moving, frames = read_pairs(Path(landmarks), 2, ["frame"], notes=notes)
            points = fixed, moving, frame_numbers(Path(landmarks), frames, len(raw))
            inputs.append(Input.of("landmarks", landmarks, kind="points"))
        return cls(stacks, points, inputs + signal_inputs(layout), notes)

    @cached_property
    def signals(self) -> Signals:
        return Signals(self.stacks[0])

    def file_names(self, format: str, canvas: str = "frame") -> list[str]:
        """All that a run writes as it goes."""
        stacks = [*(output.name for output in self.outputs(format)), *movie_maps(self.signals, format).values()]
        return [MOTION, MOTION_TABLE, SEEN, MEANS.get(canvas, ""), *stacks]

    def outputs(self, format: str) -> list[Output]:
        """The file for each corrected stack. Further stacks keep their names."""
        files = [source.path for source in self.inputs if source.role == "also"]
        stems = [path.name[: -len(suffix(path)) or None] if path else "" for path in files]
        names = [f"registered.{format}", *(f"registered_{stem}.{format}" for stem in _distinct(stems))]
        return [
            Output(role="also" if number else "registered", name=name, layout=stack.layout_in(name))
            for number, (name, stack) in enumerate(zip(names, self.stacks, strict=True))
        ]
