"""The object that corrects a movie frame by frame, live or from a file."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.fields import Field, SplineField, combined, field_of
from pareg.core.motion import Lines, Motion, batch_size
from pareg.core.runtime import choose_device, in_threads, one_thread, use_threads
from pareg.core.sampling import to_array, to_tensor
from pareg.pipelines.registry import make_method
from pareg.pipelines.sequences.base import SequenceMethod, SequenceRecipe, Tracker
from pareg.pipelines.sequences.frames import Frames, projection
from pareg.pipelines.sequences.line_offsets import find_line_axis

LineChoice = Literal["auto", "columns", "rows", "none"]
LINE_AXES = {"columns": 0, "rows": 1, "none": None}
FIRST_FRAMES = 6
"""How many frames `start` should get."""
MIN_SIDE = 16
MIN_STRUCTURE, MIN_MATCH = 0.3, 0.3
"""A frame with less structure is blank or noise; one that matches the reference less is broken."""
RESOLUTION = 1024
"""Motion is kept in steps of one over this many pixels, so that no motion is exactly none."""


@dataclass(frozen=True)
class Corrected:
    """A run of frames after correction."""

    frames: np.ndarray
    """In the shape and type of the raw frames."""
    motion: Motion
    quality: np.ndarray
    """Each frame's correlation with the reference, on the cleaned copies."""
    bad: np.ndarray
    """Which frames are blank or broken. These are left where they were."""
    seconds: dict[str, float]
    """Spent to `estimate` and to `resample`."""

    @classmethod
    def joined(cls, frames: np.ndarray, parts: list["Corrected"], seconds: float) -> "Corrected":
        """Consecutive runs, which filled `frames` side by side in `seconds`."""
        share = seconds / sum(sum(part.seconds.values()) for part in parts)
        return cls(
            frames,
            Motion.joined([part.motion for part in parts]),
            np.concatenate([part.quality for part in parts]),
            np.concatenate([part.bad for part in parts]),
            {name: share * sum(part.seconds[name] for part in parts) for name in parts[0].seconds},
        )


def _rounded(field: Field) -> Field:
    return combined(lambda values: (values.float().nan_to_num(0, 0, 0) * RESOLUTION).round_().div_(RESOLUTION), field)


def _typical(frames: Frames) -> int:
    """The first frame that resembles most of the others."""
    for chosen in range(len(frames)):
        reference = frames[[chosen]]
        shifts = SplineField.shifts(frames.shifts_from(reference), frames.shape)
        # Under a mere shift, deformed frames match far less than they will in the end.
        if (frames.match(reference, shifts) > MIN_MATCH / 2).mean() >= 0.5:
            return chosen
    return 0


class Stabilizer:
    """Corrects scan lines and motion, one frame or many at a time.

    A frame is (rows, columns), or (planes, rows, columns) with channels or depths as planes; its motion is
    estimated on the planes' maximum amplitude, or on plane `channel`, and applied to all.

    Call `start` with the first `FIRST_FRAMES` frames to choose the line axis and average a reference. Without
    it, the first frame that shows anything does both jobs alone.
    """

    def __init__(
        self,
        method: str | SequenceMethod | SequenceRecipe = "spline",
        *,
        lines: LineChoice = "auto",
        lines_only: bool = False,
        sweep: float | None = None,
        channel: int | None = None,
        device: str | torch.device = "auto",
        threads: int | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        if lines not in ("auto", *LINE_AXES):
            raise InputError(f"lines must be auto, columns, rows or none, not {lines!r}")
        if sweep is not None and not 0 < sweep <= 1:
            raise InputError(f"sweep is a share of the mirror's half period, above 0 and at most 1, not {sweep}")
        self.recipe: SequenceRecipe = make_method("sequences", method, settings).recipe((), seed)
        """What runs."""
        self.device, self.lines, self.sweep, self.channel = choose_device(device), lines, sweep, channel
        use_threads(threads)
        self.seed, self.lines_only = seed, lines_only
        with torch.inference_mode():
            self.recipe.load(self.device)
        self.line_axis = LINE_AXES.get(lines)
        self.reference: Frames | None = None
        self.reference_index: int | None = None
        """Which of the frames given to `start` lends the reference its geometry."""
        self.last: Corrected | None = None
        """All that is known of the frames pushed last."""
        self.seconds = {"estimate": 0.0, "resample": 0.0}
        self._tracker: Tracker | None = None

    def described(self) -> dict[str, Any]:
        """The method and all settings as plain values."""
        run = {
            "lines": self.lines,
            "lines_only": self.lines_only,
            "sweep": self.sweep,
            "channel": self.channel,
            "seed": self.seed,
        }
        computing = {"device": str(self.device), "threads": torch.get_num_threads()}
        return {"method": self.recipe.name} | self.recipe.settings | run | computing

    def _planes(self, frames: np.ndarray) -> Tensor:
        """(frames, planes, rows, columns) on the device."""
        if frames.ndim < 3 or frames.dtype.kind not in "buif" or not len(frames):
            raise InputError(f"expected real frames (n, [planes,] rows, columns), not {frames.dtype} {frames.shape}")
        if min(frames.shape[-2:]) < MIN_SIDE:
            raise InputError(f"frames of {frames.shape[-2:]} are too small: each side needs {MIN_SIDE} pixels")
        if self.reference is not None and frames.shape[-2:] != self.reference.shape:
            raise InputError(f"a frame of {frames.shape[-2:]} does not fit the reference of {self.reference.shape}")
        return to_tensor(frames, self.device).view(len(frames), -1, *frames.shape[-2:])

    def _projection(self, planes: Tensor) -> Tensor:
        return projection(
            planes.float().nan_to_num(0, 0, 0) if planes.is_floating_point() else planes.float(), self.channel
        )

    def structural(self, frames: np.ndarray) -> Tensor:
        """(frames, 1, rows, columns): the raw values on which motion is estimated."""
        return self._projection(self._planes(frames))

    def _lines(self, values: Tensor) -> Lines:
        if self.line_axis is None:
            return Lines()
        return Lines(self.line_axis, _rounded(self.recipe.line_offsets(values, self.line_axis)), self.sweep)

    @torch.inference_mode()
    def start(self, frames: np.ndarray, *, probe: np.ndarray | None = None) -> bool:
        """Choose the line axis and the reference from these frames; False if none of them shows anything.

        The reference has the geometry of the first frame that resembles the others. `probe` holds frames from
        later in the movie, in which line offsets are sought too.
        """
        began, spent, self.reference = time.perf_counter(), dict(self.seconds), None
        candidates = Frames(self.structural(np.asarray(frames)))
        structure = candidates.structure()
        usable = np.flatnonzero(structure > max(MIN_STRUCTURE, 0.6 * structure.max()))
        if len(usable):
            candidates = candidates[usable.tolist()]
            values = candidates.values
            if self.lines == "auto":
                self.line_axis = find_line_axis(values[-1:])
                if self.line_axis is None:
                    self.line_axis = find_line_axis(
                        values if probe is None else torch.cat([values, self.structural(probe)])
                    )
            if self.sweep is not None and self.line_axis is None:
                raise InputError("a sweep needs a line axis; give --lines columns or --lines rows")
            chosen = _typical(candidates)
            self.reference_index, first = int(usable[chosen]), values[chosen, None]
            self._use(self._lines(first).correct(first))
            if self.recipe.averages_reference and not self.lines_only and len(values) > 1:
                self._use(self._average(values))
        self.seconds = {**spent, "estimate": spent["estimate"] + time.perf_counter() - began}
        return self.reference is not None

    def _use(self, reference: Tensor) -> None:
        self.reference = Frames(reference)
        self._tracker = None if self.lines_only else self.recipe.tracker(self.reference)

    def _average(self, values: Tensor) -> Tensor:
        """The mean of those frames that match the present reference well, once corrected."""
        result = self.correct(values[:, 0].cpu().numpy())
        good = np.flatnonzero(result.quality >= 0.8 * np.median(result.quality))
        seen = reduce(torch.add, (result.motion[n : n + 1].seen(values.shape[2:])[0] for n in good))
        total = to_tensor(reduce(np.add, (result.frames[n] for n in good)), self.device)
        return torch.where(seen > 0, total / seen, total.sum() / seen.sum())[None]

    @torch.inference_mode()
    def _correct(self, frames: np.ndarray, out: np.ndarray) -> Corrected:
        began = time.perf_counter()
        planes = self._planes(frames)
        values = self._projection(planes)
        lines = self._lines(values)
        lined = lines.correct(values)
        cleaned = Frames(lined)
        if self.reference is None or self._tracker is None:
            field: Field = SplineField.zero(len(frames), cleaned.shape).to(self.device)
            match = cleaned.structure() * (self.reference is not None)
        else:
            found = self._tracker.push(cleaned)
            field = _rounded(found if isinstance(found, Field) else field_of(found, cleaned.shape))
            match, field = cleaned.match(self.reference, field), field.to(self.device)
        bad = ~(match >= MIN_MATCH)
        motion, estimated = Motion(lines, field), time.perf_counter()
        if bad.any():
            motion = motion.only(to_tensor(~bad))

        # The first pass has been made already if estimation ran on the very values that are to be moved.
        exact = planes.element_size() <= 2 or (planes.dtype == values.dtype and torch.equal(planes, values))
        reusable = planes.shape[1] == 1 and planes.dtype != torch.float16 and exact and not bad.any()
        out[:] = to_array(motion.correct(planes, lined=lined if reusable else None), frames.dtype).reshape(out.shape)
        seconds = {"estimate": estimated - began, "resample": time.perf_counter() - estimated}
        return Corrected(out, motion, match, bad, seconds)

    def correct(self, frames: np.ndarray) -> Corrected:
        """Correct (n, [planes,] rows, columns), and say how. Long runs are shared among the threads."""
        frames = np.asarray(frames)
        if self.reference is None:
            self.start(frames[:FIRST_FRAMES])
        size, out = batch_size(frames.shape[1:], self.device), np.empty(frames.shape, frames.dtype.newbyteorder("="))
        if len(frames) > size and self.recipe.concurrent:
            began, runs = time.perf_counter(), [slice(i, i + size) for i in range(0, len(frames), size)]
            parts = in_threads(lambda run: self._correct(frames[run], out[run]), runs)
            self.last = Corrected.joined(out, parts, time.perf_counter() - began)
        else:
            with one_thread() if self.recipe.concurrent and size > 1 else nullcontext():
                self.last = self._correct(frames, out)
        for name, seconds in self.last.seconds.items():
            self.seconds[name] += seconds
        return self.last

    def push(self, frame: np.ndarray) -> np.ndarray:
        """One frame, corrected. `last` then tells its motion and whether it was bad."""
        return self.correct(np.asarray(frame)[None]).frames[0]
