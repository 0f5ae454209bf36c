"""Everything that is opened for one stabilization."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from pareg.io.formats import ImageLike, suffix
from pareg.io.inputs import Input, InputKind
from pareg.io.layout import Layout
from pareg.io.points import frame_numbers, read_pairs
from pareg.io.result import Output
from pareg.io.stack import Stack


def _kind(stack: Stack) -> InputKind:
    return "colour" if stack.colour else "labels" if stack.interpolation == "nearest" else "image"


@dataclass(frozen=True)
class MovieCase:
    stacks: list[Stack]
    """The movie, then those that get its motion. They are read a few frames at a time."""
    landmarks: tuple[np.ndarray, np.ndarray, np.ndarray] | None
    """(x, y) pixels in the reference, the same in raw frames, and the numbers of these frames."""
    inputs: list[Input]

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
            inputs.append(Input.of("also", data, stacks[-1].layout, _kind(stacks[-1])))
        if landmarks is not None:
            fixed, moving, frames = read_pairs(Path(landmarks), 2, ["frame"])
            points = fixed, moving, frame_numbers(Path(landmarks), frames, len(raw))
            inputs.append(Input.of("landmarks", landmarks, kind="points"))
        return cls(stacks, points, inputs)

    def outputs(self, format: str) -> list[Output]:
        """The file for each corrected stack. Further stacks keep their names, with a number where these clash."""
        files = [source.path for source in self.inputs if source.role == "also"]
        stems = [path.name[: -len(suffix(path)) or None] if path else "" for path in files]
        stems = [stem if stem and stems.count(stem) == 1 else f"{stem}{n + 1}" for n, stem in enumerate(stems)]
        names = [f"registered.{format}", *(f"registered_{stem}.{format}" for stem in stems)]
        return [
            Output(role="also" if number else "registered", name=name, layout=stack.layout_in(name))
            for number, (name, stack) in enumerate(zip(names, self.stacks, strict=True))
        ]
