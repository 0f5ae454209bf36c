"""Training pairs from unlabelled movies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from ignite.engine import Engine, Events
from torch import Tensor
from torch.utils.data import Dataset

from pareg.core.errors import InputError
from pareg.core.motion import Lines
from pareg.core.runtime import progress
from pareg.core.sampling import warp
from pareg.io.formats import ImageLike
from pareg.io.layout import Layout
from pareg.io.stack import Stack
from pareg.jobs.reference import start_on
from pareg.pipelines.sequences.affine import affine_between, affinely_aligned
from pareg.pipelines.sequences.base import SequenceMethod
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.preparation import Preparation, interpolate_odd_lines, prepared
from pareg.pipelines.sequences.stabilizer import MIN_STRUCTURE, LineChoice, Stabilizer

Pairing = Literal["lines", "two-stage", "any"]
MOST_PIXELS = 600_000_000
"""Of raw frames in all; longer movies are thinned evenly."""
TEST_SHARE, MOST_TEST_PAIRS = 0.2, 48


@dataclass(frozen=True)
class _Movie:
    reference: Tensor
    images: dict[int, Tensor]
    """By frame number, each (1, rows, columns)."""
    test: frozenset[int]


class PreparedMovies:
    """Movies as a network sees them, split 8:2 into training and test frames.

    With the `pairing` `lines`, frames keep their line offsets, with lines as columns. Otherwise `line_method` corrects
    these first, and frames are aligned with the reference: affinely for `two-stage`, by a shift for `any`.
    """

    def __init__(
        self,
        stacks: ImageLike | Sequence[ImageLike],
        preprocessing: Preparation,
        pairing: Pairing,
        lines: LineChoice = "auto",
        line_method: str | SequenceMethod = "spline",
        layout: dict[str, Any] | None = None,
        device: str | torch.device = "cpu",
        seed: int = 0,
    ) -> None:
        self.preprocessing, self.pairing = preprocessing, pairing
        given = stacks if isinstance(stacks, list | tuple) else [stacks]
        opened = [Stack(data, Layout(**layout or {})) for data in given]
        stride = -(-sum(len(stack) * stack.grid.size for stack in opened) // MOST_PIXELS)
        rng = np.random.default_rng(seed)
        self.movies = [
            self._prepare(stack, Stabilizer(line_method, lines=lines, lines_only=True, device=device), stride, rng)
            for stack in progress("preparing", opened)
        ]

    @torch.no_grad()
    def _prepare(self, stack: Stack, stabilizer: Stabilizer, stride: int, rng: np.random.Generator) -> _Movie:
        if len(stack) < 4:
            raise InputError(f"{stack.name}: training needs at least 4 frames")
        start_on(stabilizer, stack, None)
        reference, axis = stabilizer.reference, stabilizer.line_axis
        if reference is None:
            raise InputError(f"{stack.name}: every frame is blank or only noise")
        if self.pairing == "lines" and axis is None:
            raise InputError(f"{stack.name} shows no line offsets; give --lines columns, rows or none")
        images = {}
        for number in (n for n in range(len(stack)) if n // 2 % stride == 0):
            values = stabilizer.structural(stack.read(number, number + 1))
            if self.pairing != "lines" and axis is not None:
                values = Lines(axis, stabilizer.recipe.line_offsets(values, axis)).correct(values)
            frame = Frames(values)
            if frame.structure()[0] > MIN_STRUCTURE:
                images[number] = self._image(frame, reference, axis)[0]
        # A frame and its successor stay together, as the second stage pairs them.
        couples = sorted({number // 2 for number in images})[1:]
        if not couples:
            raise InputError(f"{stack.name}: too few frames show anything to train on")
        held = rng.choice(couples, max(round(TEST_SHARE * (len(couples) + 1)), 1), replace=False)
        test = frozenset(number for number in images if number // 2 in held)
        return _Movie(prepared(self.preprocessing, reference.values)[0], images, test)

    def _image(self, frame: Frames, reference: Frames, axis: int | None) -> Tensor:
        if self.pairing == "lines":
            return prepared(self.preprocessing, frame.values.mT if axis else frame.values)
        image = prepared(self.preprocessing, frame.values)
        if self.pairing == "two-stage":
            return affinely_aligned(image, affine_between(reference, frame))
        shift = frame.shifts_from(reference) * torch.tensor(image.shape[2:]) / torch.tensor(frame.shape)
        return warp(image, shift.round().to(image)[..., None, None].expand(-1, -1, *image.shape[2:]), "nearest")

    @property
    def test_frames(self) -> list[list[int]]:
        return [sorted(movie.test) for movie in self.movies]


class FramePairs(Dataset):
    """Items with `image`, the fixed and the moving frame, and `label`, the fixed one.

    With a `length` they are that many random draws from the training frames, cut to `crop`; without, the test frames.
    As a handler of the trainer, it turns from the paper's first stage to its second halfway through.
    """

    def __init__(self, movies: PreparedMovies, length: int | None = None, crop: Sequence[int] | None = None) -> None:
        self.pairing, self.length = movies.pairing, length
        self.frames = [
            (movie, n) for movie in movies.movies for n in movie.images if (n in movie.test) == (length is None)
        ]
        if length is None:
            self.frames = self.frames[:: -(-len(self.frames) // MOST_TEST_PAIRS) | 1]
        self.drawn = self.frames
        self.crop = crop and np.min([crop, *(movie.reference.shape[1:] for movie in movies.movies)], 0).tolist()

    def attach(self, engine: Engine) -> None:
        @engine.on(Events.EPOCH_STARTED)
        def choose_stage() -> None:
            second = 2 * (engine.state.epoch - 1) >= (engine.state.max_epochs or 1)
            if self.pairing == "two-stage":
                self.drawn = [frame for frame in self.frames if frame[1] % 2 == second] or self.frames

    def __len__(self) -> int:
        return self.length or len(self.frames)

    def _fixed(self, movie: _Movie, number: int) -> Tensor:
        if self.pairing == "lines":
            return interpolate_odd_lines(movie.images[number])
        if self.pairing == "two-stage" and number % 2:
            return movie.images.get(number - 1, movie.reference)
        if self.pairing == "any" and self.length:
            others = [image for n, image in movie.images.items() if n not in movie.test]
            return others[_draw(len(others))]
        return movie.reference

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        movie, number = self.drawn[_draw(len(self.drawn)) if self.length else index]
        pair = torch.cat([self._fixed(movie, number), movie.images[number]])
        for axis, side in enumerate(self.crop or (), 1):
            side = min(side, pair.shape[axis])
            # An even start keeps forward and return lines in their places.
            pair = pair.narrow(axis, _draw(pair.shape[axis] - side + 1) // 2 * 2, side)
        if self.pairing == "any" and self.length:
            pair = pair.flip([axis for axis in (1, 2) if _draw(2)])
            pair = pair.mT if pair.shape[1] == pair.shape[2] and _draw(2) else pair
        return {"image": pair, "label": pair[:1]}


def _draw(count: int) -> int:
    """From torch's generator, which the trainer seeds anew for each epoch."""
    return int(torch.randint(count, ()))
