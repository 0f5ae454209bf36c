"""Training pairs from unlabelled movies."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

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
from pareg.pipelines.sequences.affine import AffineStart, affinely_aligned
from pareg.pipelines.sequences.base import SequenceMethod
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.preparation import Preparation, interpolate_odd_lines, prepared
from pareg.pipelines.sequences.stabilizer import MIN_STRUCTURE, LineChoice, Stabilizer

Pairing = Literal["lines", "two-stage", "any"]
MOST_PIXELS = 600_000_000
"""Of raw frames in all; longer movies are thinned evenly."""
Split = Literal["training", "validation", "test"]
TEST_SHARE, VALIDATION_SHARE = 0.2, 0.1
"""Hong 2024 tests on a fifth of the frames. The validation frames, which pick the weights, come out of the rest."""
MOST_HELD_PAIRS = 48
"""A loss over this many pairs is steady enough to pick an epoch."""
EPOCHS_PER_SEED = 100_003
"""More than any training has, so that no two seeds share an epoch's draws."""


@dataclass(frozen=True)
class _Movie:
    reference: Tensor
    images: dict[int, Tensor]
    """By frame number, each (1, rows, columns)."""
    splits: dict[Split, list[int]]
    """Frame numbers."""
    checksum: int
    """Of the raw frames."""


def _split(numbers: Sequence[int], rng: np.random.Generator) -> dict[Split, list[int]]:
    """A frame and its successor stay together, as the second stage pairs them. The reference's couple trains."""
    couples = sorted({number // 2 for number in numbers})
    validation, test = (max(round(share * len(couples)), 1) for share in (VALIDATION_SHARE, TEST_SHARE))
    drawn = rng.permutation(couples[1:]).tolist()
    held = validation + test
    chosen: dict[Split, set[int]] = {
        "training": {couples[0], *drawn[held:]},
        "validation": set(drawn[:validation]),
        "test": set(drawn[validation:held]),
    }
    return {split: [number for number in numbers if number // 2 in among] for split, among in chosen.items()}


class PreparedMovies:
    """Movies as a network sees them, split 7:1:2 into training, validation and test frames.

    With the `pairing` `lines`, frames keep their line offsets, with lines as columns. Otherwise `line_method` corrects
    these first, and frames are aligned with the reference: by `start` for `two-stage`, by a shift for `any`.
    """

    def __init__(
        self,
        stacks: ImageLike | Sequence[ImageLike],
        preprocessing: Preparation,
        pairing: Pairing,
        lines: LineChoice = "auto",
        line_method: str | SequenceMethod = "spline",
        start: Callable[[Frames, Frames], np.ndarray] | None = AffineStart(),  # noqa: B008
        layout: dict[str, Any] | None = None,
        device: str | torch.device = "cpu",
        seed: int = 0,
    ) -> None:
        if pairing not in get_args(Pairing):
            raise InputError(f"pairing must be one of {', '.join(get_args(Pairing))}, not {pairing!r}")
        self.preprocessing, self.pairing, self.start, self.seed = preprocessing, pairing, start, seed
        self.lines, self.line_method, self.layout = lines, line_method, layout
        given = stacks if isinstance(stacks, list | tuple) else [stacks]
        opened = [Stack(data, Layout(**layout or {})) for data in given]
        self.names = [stack.name for stack in opened]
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
        images, checksum = {}, 0
        for number in (n for n in range(len(stack)) if n // 2 % stride == 0):
            raw = stack.read(number, number + 1)
            values, checksum = stabilizer.structural(raw), zlib.crc32(raw.tobytes(), checksum)
            if self.pairing != "lines" and axis is not None:
                values = Lines(axis, stabilizer.recipe.line_offsets(values, axis)).correct(values)
            frame = Frames(values)
            if frame.structure()[0] > MIN_STRUCTURE:
                images[number] = self._image(frame, reference, axis)[0]
        if len({number // 2 for number in images}) < 2:
            raise InputError(f"{stack.name}: too few frames show anything to train on")
        first = reference.values.mT.contiguous() if self.pairing == "any" and axis else reference.values
        return _Movie(prepared(self.preprocessing, first)[0], images, _split(list(images), rng), checksum)

    def _image(self, frame: Frames, reference: Frames, axis: int | None) -> Tensor:
        if self.pairing == "lines":
            return prepared(self.preprocessing, frame.values.mT if axis else frame.values)
        if self.pairing == "any" and axis:  # `unet` sees lines as columns
            frame, reference = Frames(frame.values.mT.contiguous()), Frames(reference.values.mT.contiguous())
        image = prepared(self.preprocessing, frame.values)
        if self.pairing == "two-stage":
            return image if self.start is None else affinely_aligned(image, self.start(reference, frame))
        shift = frame.shifts_from(reference) * torch.tensor(image.shape[2:]) / torch.tensor(frame.shape)
        return warp(image, shift.round().to(image)[..., None, None].expand(-1, -1, *image.shape[2:]), "nearest")

    def frames(self, split: Split) -> list[list[int]]:
        """Each movie's frame numbers."""
        return [movie.splits[split] for movie in self.movies]

    def described(self) -> dict[str, Any]:
        used = ["preprocessing", "pairing", "lines", "layout", "seed"]
        used += {"lines": [], "any": ["line_method"], "two-stage": ["line_method", "start"]}[self.pairing]
        inputs = {"stacks": self.names, "stacks_crc32": [f"{movie.checksum:08x}" for movie in self.movies]}
        return inputs | {name: getattr(self, name) for name in used}


class FramePairs(Dataset):
    """Items with `image`, the fixed and the moving frame, and `label`, the fixed one.

    Those of the `training` split are `length` random draws, cut to `crop`. As a handler of the trainer, it seeds
    each epoch anew, so that a resumed run draws as an unbroken one does, and turns from the paper's first stage to
    its second halfway through.
    """

    def __init__(
        self, movies: PreparedMovies, split: Split, length: int | None = None, crop: Sequence[int] | None = None
    ) -> None:
        self.movies, self.pairing, self.random = movies, movies.pairing, split == "training"
        self.frames = [(movie, number) for movie in movies.movies for number in movie.splits[split]]
        if not self.random:
            self.frames = self.frames[:: -(-len(self.frames) // MOST_HELD_PAIRS) | 1]
        self.drawn, self.length = self.frames, len(self.frames) if length is None else length
        self.crop = crop and np.min([crop, *(movie.reference.shape[1:] for movie in movies.movies)], 0).tolist()
        self.generator = torch.Generator().manual_seed(movies.seed)

    def attach(self, engine: Engine) -> None:
        @engine.on(Events.EPOCH_STARTED)
        def begin_epoch() -> None:
            self.generator.manual_seed(self.movies.seed * EPOCHS_PER_SEED + engine.state.epoch)
            second = 2 * (engine.state.epoch - 1) >= (engine.state.max_epochs or 1)
            if self.pairing == "two-stage":
                self.drawn = [frame for frame in self.frames if frame[1] % 2 == second] or self.frames

    def __len__(self) -> int:
        return self.length

    def _draw(self, count: int) -> int:
        return int(torch.randint(count, (), generator=self.generator))

    def _fixed(self, movie: _Movie, number: int) -> Tensor:
        if self.pairing == "lines":
            return interpolate_odd_lines(movie.images[number])
        if self.pairing == "two-stage" and number % 2:
            return movie.images.get(number - 1, movie.reference)
        if self.pairing == "any" and self.random:
            others = movie.splits["training"]
            return movie.images[others[self._draw(len(others))]]
        return movie.reference

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        movie, number = self.drawn[self._draw(len(self.drawn)) if self.random else index]
        pair = torch.cat([self._fixed(movie, number), movie.images[number]])
        for axis, side in enumerate(self.crop or (), 1):
            side = min(side, pair.shape[axis])
            # An even start keeps forward and return lines in their places.
            pair = pair.narrow(axis, self._draw(pair.shape[axis] - side + 1) // 2 * 2, side)
        if self.pairing == "any" and self.random:
            pair = pair.flip([axis for axis in (1, 2) if self._draw(2)])
        return {"image": pair, "label": pair[:1]}
