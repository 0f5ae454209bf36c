"""Everything that is known about how well a movie was stabilized, from a bounded sample of its frames."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pareg.core.filters import normalise
from pareg.core.grid import Grid
from pareg.core.motion import SOUND, Lines, Motion
from pareg.core.quality import Quality
from pareg.core.runtime import Result, in_threads
from pareg.core.spline_warp import as_rows
from pareg.core.vesselness import VESSEL_LEVEL, frangi
from pareg.evaluation import movie_metrics
from pareg.evaluation.line_jitter import jitter_left
from pareg.evaluation.metrics import dice, jacobian_spread, similarity, target_errors
from pareg.evaluation.motion_left import motion_left
from pareg.evaluation.movie_verdict import FrameFigures
from pareg.pipelines.sequences.fixed_pattern import pinned_share
from pareg.pipelines.sequences.frames import rescaled
from pareg.pipelines.sequences.line_offsets import estimate_offsets, find_line_axis
from pareg.pipelines.sequences.scanner import Scanner

SHOWN_FRAMES, SCORED_FRAMES = 64, 5
JITTER_FRAMES, SEARCHED_FRAMES = 3, 9
THUMBNAIL_PIXELS = 90_000
STAGES = ("before", "after")


def _evenly(numbers: np.ndarray, count: int) -> np.ndarray:
    return numbers[np.unique(np.rint(np.linspace(0, len(numbers) - 1, count)).astype(int))] if len(numbers) else numbers


def _by_stage(work: Callable[[str], Result]) -> dict[str, Result]:
    return dict(zip(STAGES, in_threads(work, STAGES), strict=True))


@dataclass(eq=False)
class MovieReview:
    """`frame[stage](n)` gives frame n's structural image, `motions` and `qualities` those of a run."""

    frame: dict[str, Callable[[int], Tensor]]
    motions: Callable[[int, int], Motion]
    qualities: Callable[[int, int], Quality]
    figures: FrameFigures
    reference: int | None
    """The frame with which the others are compared; by default the first good one."""
    line_axis: int | None
    grid: Grid
    interval_s: float | None = None
    landmarks: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    """(x, y) pixels in the reference frame, the same in raw frames, and the numbers of these frames."""
    scanner: Scanner | None = None

    def __post_init__(self) -> None:
        self.quality, self.bad, self.shifts = self.figures.quality, self.figures.bad, self.figures.shifts
        good = np.flatnonzero(~self.bad) if not self.bad.all() else np.arange(len(self.bad))
        self.first = int(good[0]) if self.reference is None else self.reference
        self._motions: dict[int, Motion] = {}
        self.shown = good[:: -(-len(good) // SHOWN_FRAMES)]
        self.scored = _evenly(good[good != self.first], SCORED_FRAMES)
        factor = np.ceil(np.sqrt(self.grid.size / THUMBNAIL_PIXELS))
        self.small = tuple(max(round(n / factor), 2) for n in self.grid.shape)

    def motion(self, number: int) -> Motion:
        if number not in self._motions:
            self._motions[number] = self.motions(number, number + 1)
        return self._motions[number]

    def marks(self, number: int) -> np.ndarray | None:
        """Which pixels of a line-corrected frame are dark or torn, if any are."""
        quality = self.qualities(number, number + 1)
        shape = (self.grid.shape[0], self.grid.shape[1])
        return quality.sound(shape)[0, 0].numpy() == 0 if quality.damaged.any() else None

    def _thumbnail(self, frame: Tensor) -> Tensor:
        return torch.from_numpy(rescaled(frame.numpy(), self.small))

    @cached_property
    def thumbnails(self) -> dict[str, Tensor]:
        """The `shown` frames, (n, rows, columns), on fewer pixels."""
        numbers = self.shown.tolist()
        return _by_stage(lambda stage: torch.stack([self._thumbnail(self.frame[stage](n)) for n in numbers]))

    def _vessels(self, frame: Tensor) -> Tensor:
        return frangi(normalise(self._thumbnail(frame), 1, 99.9), (1, 1), (1.5,)) > VESSEL_LEVEL

    def _scores(self, stage: str) -> dict[str, float | None]:
        reference = self.frame[stage](self.first)
        vessels, rows = self._vessels(reference), []
        known = self.motion(self.first).seen()[0, 0] if stage == "after" else torch.ones(self.grid.shape)
        for number in self.scored.tolist():
            frame = self.frame[stage](number)
            seen = self.motion(number).seen()[0, 0] * known if stage == "after" else known
            overlap = dice(vessels, self._vessels(frame), self._thumbnail(seen) > 0.99)
            rows.append(similarity(reference, frame, seen > 0) | {"dsc": overlap})
        scores = {name: movie_metrics.mean_of([row[name] for row in rows]) for name in (rows[0] if rows else ())}
        return scores | (target_errors(self.distances(stage)) if self.landmarks else {})

    def distances(self, stage: str) -> np.ndarray:
        """Each landmark's error in pixels."""
        assert self.landmarks is not None
        fixed, moving, numbers = self.landmarks
        found = moving.copy()
        if stage == "after" and self.reference is not None:  # they were set on that frame, whose distortion has gone
            unmoved = Motion(Lines(), self.motion(self.reference).frames)
            fixed = unmoved.move_points(fixed[:, ::-1], self.grid.shape, to_raw=False)[:, ::-1]
        for number in np.unique(numbers).tolist() if stage == "after" else ():
            own = numbers == number
            found[own] = self.motion(number).move_points(moving[own, ::-1], self.grid.shape, to_raw=False)[:, ::-1]
        return np.linalg.norm(found - fixed, axis=1)

    def line_pair(self, number: int) -> tuple[Tensor, Tensor]:
        """A frame, raw and with only its lines corrected."""
        raw = self.frame["before"](number)
        return raw, replace(self.motion(number).lines, flips=None).correct(raw[None, None])[0, 0]

    def _jitter_left(self) -> float:
        """Along either axis, since heavy jitter also hides which way the lines run."""
        found = []
        for number in _evenly(self.shown, JITTER_FRAMES).tolist():
            lined = self.motion(number).lines.correct(self.frame["before"](number)[None, None])[0, 0].numpy()
            found.append(max(jitter_left(lined, axis) for axis in (0, 1)))
            if self.line_axis is None and find_line_axis(frame := torch.from_numpy(lined)[None, None]) is not None:
                zigzags = (estimate_offsets(frame, axis).dense((8, 8)).abs().mean() for axis in (0, 1))
                found[-1] = np.hypot(found[-1], float(max(zigzags)) / 2)
        return float(np.mean(found))

    def _tissue(self, scanner: Scanner, number: int) -> np.ndarray:
        """A corrected frame without stripes and interference, which would match wherever they went; NaN in gaps."""
        cleaned, motion = scanner.cleaned(self.frame["before"](number).numpy()), self.motion(number)
        rows = cleaned.values if cleaned.void is None else np.where(cleaned.void, np.nan, cleaned.values)
        stored = as_rows(as_rows(rows, 1, scanner.reversed_lines), scanner.axis)
        quality = self.qualities(number, number + 1) if self.figures.damaged[number] else None
        moved = motion.correct(torch.from_numpy(stored)[None, None])[0, 0].numpy()
        return np.where(motion.coverage(quality)[0] == SOUND, moved, np.nan)

    def _motion_left(self) -> float:
        """A fixed pattern is known in the features only, and would pass for a second layer."""
        numbers = _evenly(self.shown[np.isfinite(self.figures.error[self.shown])], SEARCHED_FRAMES).tolist()
        if not numbers or self.scanner is None or self.scanner.pattern is not None:
            return 0.0
        return motion_left([self._tissue(self.scanner, number) for number in numbers], self.scanner.grain)

    def _pinned(self) -> float:
        if self.scanner is None or self.scanner.pattern is None:
            return 0.0
        rest = self.scanner.stored_features(self.frame["before"](self.first).numpy())[0]
        return pinned_share(self.scanner.pattern, rest)

    def _line_scores(self) -> dict[str, dict[str, float | None]]:
        if self.line_axis is None:
            return {stage: {} for stage in STAGES}
        rows: dict[str, list[dict[str, float | None]]] = {stage: [] for stage in STAGES}
        for number in _evenly(self.shown, 2).tolist():
            raw, lined = self.line_pair(number)
            kept = {
                "h": movie_metrics.high_frequency_retention(raw, lined),
                "is": movie_metrics.hue_intersection(raw, lined),
            }
            rows["before"].append(movie_metrics.line_similarity(raw, self.line_axis))
            rows["after"].append(movie_metrics.line_similarity(lined, self.line_axis) | kept)
        return {
            stage: {name: movie_metrics.mean_of([row[name] for row in own]) for name in own[0]}
            for stage, own in rows.items()
        }

    def _determinants(self) -> np.ndarray:
        found = []
        for number in _evenly(self.shown, SCORED_FRAMES).tolist():
            steps = (np.array(self.grid.shape) / self.small).tolist()
            y, x = self.motion(number).frames.dense(self.small)[0]
            (yy, yx), (xy, xx) = torch.gradient(y, spacing=steps), torch.gradient(x, spacing=steps)
            found.append((1 + yy) * (1 + xx) - yx * xy)
        return torch.stack(found).numpy()

    @cached_property
    def information(self) -> dict[str, np.ndarray]:
        thumbnails = self.thumbnails
        return _by_stage(lambda stage: movie_metrics.information_matrix(thumbnails[stage]))

    @cached_property
    def ssim_by_interval(self) -> dict[str, dict[int, float | None]]:
        thumbnails = self.thumbnails
        return _by_stage(lambda stage: movie_metrics.ssim_by_interval(thumbnails[stage], self.shown))

    def metrics(self) -> dict[str, Any]:
        parts: list[Callable[[], Any]] = [partial(self._scores, stage) for stage in STAGES]
        parts += [self._motion_left, self._line_scores, self._jitter_left, self._determinants]
        *whole, left, lines, jitter, determinants = in_threads(lambda part: part(), parts)
        scores = {stage: own | lines[stage] for stage, own in zip(STAGES, whole, strict=True)}
        spread = jacobian_spread(determinants)
        for stage in STAGES if len(self.shown) > 1 else ():
            scores[stage]["mi"] = float(self.information[stage][np.triu_indices(len(self.shown), 1)].mean())
        return {
            **self.figures.judged(spread["folded"], float(np.hypot(jitter, left)), self._pinned()),
            "unit": "pixel",
            "before": scores["before"],
            "after": scores["after"] | spread,
            "frames": len(self.bad),
            "reference_frame": self.reference,
            "lines": {0: "columns", 1: "rows", None: "none"}[self.line_axis],
            "ssim_by_interval": self.ssim_by_interval,
            "mutual_information": {"frames": self.shown.tolist()}
            | {stage: matrix.astype(float).round(3).tolist() for stage, matrix in self.information.items()},
        }
