"""The object that corrects a movie frame by frame, live or from a file."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.motion import Axial, Motion, move_frames, run_length
from pareg.core.quality import Quality
from pareg.core.runtime import choose_device, in_threads, library_call, one_thread, side_by_side
from pareg.core.sampling import to_tensor
from pareg.pipelines.registry import DEFAULTS, make_method
from pareg.pipelines.sequences import opening
from pareg.pipelines.sequences.axial import MIN_DEPTHS, AxialTracker
from pareg.pipelines.sequences.base import SequenceMethod, SequenceRecipe
from pareg.pipelines.sequences.followers import Estimate, Follower, line_corrected
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.scanner import FORWARD, Flips, Prepared, Reversal, Scanner, backward_flips
from pareg.pipelines.sequences.structural import structural_image

LineChoice = Literal["auto", "columns", "rows", "none"]
LINE_AXES = {"columns": 0, "rows": 1, "none": None}
FIRST_FRAMES = 40
"""How many frames `start` should get: the mean geometry of so many keeps a sixth of one frame's distortion."""
MIN_SIDE = 16
MOST_AHEAD = 256
MIN_STRUCTURE = 0.3
"""A frame with less `Frames.structure` is too faint to train on."""
UNDECIDED_FRAMES = 4
"""After a start on one frame, this many may still show that every second one is stored backwards."""


@dataclass(frozen=True)
class Corrected:
    """A run of frames after correction."""

    frames: np.ndarray
    """In the type of the raw frames, and on the canvas of the `motion`."""
    motion: Motion
    assessment: Quality
    """By frame and by place."""
    seconds: dict[str, float]
    """Spent to `estimate` and to `resample`."""

    @property
    def quality(self) -> np.ndarray:
        """Each frame's correlation with the reference, on their features."""
        return self.assessment.match.numpy()

    @property
    def bad(self) -> np.ndarray:
        """Which frames are blank or broken. These are left where they were."""
        return self.assessment.bad.numpy()


Estimated = Callable[[], Corrected]
"""A run whose motion is known. Calling it resamples the frames, which may go on beside other work."""


class Stabilizer:
    """Corrects scan lines and motion, one frame or many at a time, in the order in which they were recorded.

    A frame is (rows, columns), or (planes, rows, columns) with channels or depths as planes; its motion is
    estimated on the planes' maximum amplitude, or on plane `channel`, and applied to all. If frames are `volumes`,
    (depths, [channels,] rows, columns), their motion in depth is corrected too.

    Call `start` with the first `FIRST_FRAMES` frames to learn of the scanner and make a reference. Without it, the
    first frame that shows anything does both jobs alone. Results do not depend on how frames are batched.
    """

    def __init__(
        self,
        method: str | SequenceMethod | SequenceRecipe = DEFAULTS["sequences"],
        *,
        lines: LineChoice = "auto",
        lines_only: bool = False,
        reversed: Reversal = "auto",
        sweep: float | None = None,
        channel: int | None = None,
        volumes: bool = False,
        device: str | torch.device = "auto",
        threads: int | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        if lines not in get_args(LineChoice):
            raise InputError(f"lines must be auto, columns, rows or none, not {lines!r}")
        if reversed not in get_args(Reversal):
            raise InputError(f"reversed must be auto, none, lines, frames or both, not {reversed!r}")
        if lines == "none" and reversed in ("lines", "both"):
            raise InputError(f"reversed={reversed} would have no effect: lines=none leaves the lines alone")
        if sweep is not None and not 0 < sweep <= 1:
            raise InputError(f"sweep is a share of the mirror's half period, above 0 and at most 1, not {sweep}")
        self.lines, self.lines_only, self.reversed, self.sweep = lines, lines_only, reversed, sweep
        self.channel, self.volumes, self.seed, self.device = channel, volumes, seed, choose_device(device)
        with library_call(threads):
            self.threads, made = torch.get_num_threads(), make_method("sequences", method, settings)
            given = made.model_dump(exclude_defaults=True) if isinstance(made, SequenceMethod) and lines_only else {}
            if idle := [name for name in given if name not in made.line_settings]:
                raise InputError(f"the setting {idle[0]} would have no effect: lines_only leaves frames where they are")
            self.recipe: SequenceRecipe = made.recipe((), seed)
            """What runs."""
            with torch.inference_mode(), one_thread():
                opening.warm_up(self.recipe, self.device, lines_only)
        self.scanner: Scanner | None = None
        """What the first frames have told of it."""
        self.reference: Frames | None = None
        """The line-corrected frame at whose place the reference lies."""
        self.reference_index: int | None = None
        """Which of the frames given to `start` that is."""
        self.last: Corrected | None = None
        """All that is known of the frames pushed last."""
        self.seconds = {"estimate": 0.0, "resample": 0.0}
        self._count, self._backward_parity, self._undecided = 0, 1, 0
        self._reach = self.threads
        """How many frames to estimate on the chance that none of them changes the reference."""
        self._prepared: dict[int, Prepared] = {}
        self._lagged = False
        self._provisional: list[np.ndarray] = []

    @property
    def line_axis(self) -> int | None:
        """The axis along which return lines are shifted, if they are."""
        if self.scanner is None:
            return LINE_AXES.get(self.lines)
        return self.scanner.axis if self.scanner.lagging or self._lagged else None

    def described(self) -> dict[str, Any]:
        """The method and all settings as plain values."""
        run = {name: getattr(self, name) for name in ("lines", "lines_only", "reversed", "sweep", "channel", "seed")}
        computing = {"device": str(self.device), "threads": self.threads}
        return {"method": self.recipe.name} | self.recipe.settings | run | computing

    @contextmanager
    def _working(self, stage: str, count: int) -> Iterator[None]:
        """One small frame gains nothing from further threads, which now and then stall it for many milliseconds."""
        began = time.perf_counter()
        alone = count == 1 and (self.lines_only or self.recipe.concurrent) and not self.volumes
        with library_call(1 if alone else self.threads), torch.inference_mode():
            yield
        self.seconds[stage] += time.perf_counter() - began

    def _images(self, frames: np.ndarray) -> list[np.ndarray]:
        if frames.ndim < 3 or frames.dtype.kind not in "buif" or not len(frames):
            raise InputError(f"expected real frames (n, [planes,] rows, columns), not {frames.dtype} {frames.shape}")
        if min(frames.shape[-2:]) < MIN_SIDE:
            raise InputError(f"frames of {frames.shape[-2:]} are too small: each side needs {MIN_SIDE} pixels")
        frames = frames.astype(frames.dtype.newbyteorder("="), copy=False)
        if frames.ndim == 3:
            return [structural_image(frame, self.channel) for frame in frames]
        return in_threads(lambda frame: structural_image(frame, self.channel, self.volumes), list(frames))

    def structural(self, frames: np.ndarray) -> Tensor:
        """(frames, 1, rows, columns): the values on which motion is estimated, with 0 for missing ones."""
        return to_tensor(np.array(self._images(frames), np.float32), self.device)[:, None].nan_to_num(0, 0, 0)

    def start(
        self,
        frames: np.ndarray,
        *,
        probe: np.ndarray | None = None,
        numbers: Sequence[int] | None = None,
        own: bool = False,
    ) -> bool:
        """Learn of the scanner and make the reference from these frames; False if none of them shows anything.

        The reference lies where the first frame that resembles the next ones does. It has the frames' mean geometry,
        unless it is to keep that frame's `own`. `numbers` are the frames' places in the movie, of which the odd ones
        may be stored backwards. `probe` holds other frames of the movie, which tell of the scanner too.
        """
        frames = np.asarray(frames)
        with self._working("estimate", len(frames)):
            self._start(self._images(frames), [] if probe is None else self._images(probe), numbers, own)
        return self.reference is not None

    def _start(
        self, images: list[np.ndarray], probe: list[np.ndarray], numbers: Sequence[int] | None, own: bool
    ) -> None:
        self.reference = self.reference_index = self.scanner = None
        wishes = opening.Wishes(self.lines, self.lines_only, self.reversed, self.sweep, self.device)
        if (opened := opening.open_movie(self.recipe, wishes, [*map(np.array, images)], numbers, probe, own)) is None:
            return
        self._follower: Follower = opened.follower
        self.scanner, self.reference_index, self._seed = opened.scanner, opened.index, opened.first
        self.reference, self._axial = Frames(line_corrected(self._seed, self.device)), AxialTracker(self.scanner.axis)
        self._prepared = opened.numbered
        self._undecided = UNDECIDED_FRAMES * (not opened.compared and self.reversed in ("auto", "frames", "both"))
        # An image from elsewhere, such as a mean, may hide what the scanner does: look again with the first frame.
        self._provisional = [*map(np.array, images)] if own and numbers is None and not probe else []

    def _flips(self, number: int) -> Flips:
        assert self.scanner is not None
        return self.scanner.backward if number % 2 == self._backward_parity else FORWARD

    def _prepare(self, image: np.ndarray, number: int) -> Prepared:
        assert self.scanner is not None
        known, flips = self._prepared.pop(number, None), self._flips(number)
        same = known and known.lines.flips is not None and known.lines.flips.tolist() == [[*flips]]
        if known and same and np.array_equal(known.image, image, equal_nan=image.dtype.kind == "f"):
            return known
        return self.recipe.prepare(self.scanner, image, flips, self.device)

    def _turned_round(self, frame: Prepared) -> tuple[Prepared, Estimate] | None:
        """A frame that matches nothing, if it does once it is read the other way: the first backward frame of a live
        movie is such a one, and so is each after the scanner has dropped a frame."""
        assert self.scanner is not None
        scanner, flips = self.scanner, self._flips(self._count)
        if self._undecided:
            plain = frame.features if flips == FORWARD else scanner.prepare(frame.image).features
            scanner = replace(scanner, backward=backward_flips(scanner.axis, [(self._seed.features, plain)], False))
        other = FORWARD if flips == scanner.backward else scanner.backward
        if other == flips:
            return None
        frame = self.recipe.prepare(scanner, frame.image, other, self.device)
        if (estimate := self._follower.estimate(frame)).quality.bad:
            return None
        self._backward_parity = (self._count + (other == FORWARD)) % 2
        self.scanner = scanner if other != FORWARD else self.scanner
        return frame, estimate

    def _follow(self, images: list[np.ndarray]) -> list[Estimate]:
        """Frames are estimated side by side, and anew whenever an earlier one turns out to change the reference."""
        estimates: list[Estimate] = []
        first = self._count

        def fit(number: int) -> tuple[Prepared, Estimate]:
            frame = self._prepared[number] = self._prepare(images[number - first], number)
            return frame, self._follower.estimate(frame)

        while len(estimates) < len(images):
            end = min(self._count + min(self._follower.ahead, self._reach), first + len(images))
            with side_by_side(fit, range(self._count, end)) as found:
                for frame, estimate in found:
                    turned = self._turned_round(frame) if estimate.quality.bad and not frame.features.blank else None
                    frame, estimate = turned or (frame, estimate)
                    estimates.append(estimate)
                    self._lagged = self._lagged or bool(frame.lines.offsets and not frame.lines.offsets.is_zero())
                    del self._prepared[self._count]
                    self._count += 1
                    self._undecided = max(self._undecided - (not frame.features.blank), 0)
                    if self._follower.advance(frame, estimate) or turned:
                        break
            self._reach = min(4 * self._reach, MOST_AHEAD) if self._count == end else self.threads
        return estimates

    def _unmoved(self, shape: tuple[int, int]) -> Estimate:
        quality = Quality.of_frames(torch.zeros(1), torch.ones(1, dtype=torch.bool))
        return Estimate(Motion.none(1, shape), quality)

    def estimate(self, frames: np.ndarray) -> tuple[Motion, Quality]:
        """The motion within the image of the next (n, [planes,] rows, columns) frames, and its quality."""
        frames, estimates = np.asarray(frames), []
        shape = (frames.shape[-2], frames.shape[-1]) if frames.ndim > 1 else (0, 0)
        with self._working("estimate", len(frames)):
            for first in range(0, max(len(frames), 1), FIRST_FRAMES):
                if self.reference is None:
                    numbers = range(self._count + first, self._count + min(first + FIRST_FRAMES, len(frames)))
                    self._start(self._images(frames[first : first + FIRST_FRAMES]), [], numbers, False)
            if self.reference is not None and self._provisional and shape == self.reference.shape:
                images = self._images(frames[:2])
                if not self._prepare(images[0], self._count).features.blank:
                    self._start(self._provisional, images, None, True)
            if self.reference is None:
                estimates, self._count = [self._unmoved(shape)] * len(frames), self._count + len(frames)
            elif shape != self.reference.shape:
                raise InputError(f"a frame of {shape} does not fit the reference of {self.reference.shape}")
            else:
                size = run_length(frames.shape[1:], torch.device("cpu"))
                for first in range(0, len(frames), size):
                    estimates += self._follow(self._images(frames[first : first + size]))
            return Motion.joined([one.motion for one in estimates]), Quality.joined([one.quality for one in estimates])

    def resample(self, frames: np.ndarray, motion: Motion, quality: Quality) -> Corrected:
        """The next frames under the motion from `estimate`, on its canvas. Volumes are also corrected in depth."""
        before = dict(self.seconds)
        with self._working("resample", len(frames)):
            moved = move_frames(frames, motion, "cubic", self.device)
        if self.volumes and self.reference and not self.lines_only and frames.ndim > 3 and len(frames[0]) >= MIN_DEPTHS:
            with self._working("estimate", len(frames)):
                usable = motion.usable(quality)[:, 0].numpy() > 0
                axial = Axial.joined([self._axial.push(*pair) for pair in zip(moved, usable, strict=True)])
            with self._working("resample", len(frames)):
                motion = replace(motion, axial=axial)
                moved = move_frames(frames, motion, "cubic", self.device)
        return Corrected(moved, motion, quality, {name: self.seconds[name] - before[name] for name in before})

    def estimated(self, frames: np.ndarray) -> Estimated:
        """`estimate` now, and `resample` later."""
        return partial(self.resample, frames, *self.estimate(frames))

    def correct(self, frames: np.ndarray) -> Corrected:
        """Correct (n, [planes,] rows, columns), and say how. Long runs are shared among the threads."""
        frames, before = np.asarray(frames), dict(self.seconds)
        result = self.estimated(frames)()
        self.last = replace(result, seconds={name: self.seconds[name] - before[name] for name in before})
        return self.last

    def push(self, frame: np.ndarray) -> np.ndarray:
        """One frame, corrected. `last` then tells its motion and whether it was bad."""
        return self.correct(np.asarray(frame)[None]).frames[0]
