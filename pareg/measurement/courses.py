"""Quantities over a movie's frames, and their changes with 95% intervals."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from pareg.core.image import Image
from pareg.core.rois import Region, Section

CONFIDENCE = 0.95
BASELINE_SHARE, FEWEST_BASELINE = 0.15, 5
"""Unless the user names it, the baseline is this share of the frames, and at least so many."""


@dataclass(frozen=True)
class Level:
    """A mean, its standard error, and that error's degrees of freedom."""

    mean: float
    error: float
    freedom: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Level":
        """Of consecutive values. Where each resembles the last, as under vasomotion, they count as fewer."""
        values = values[np.isfinite(values)]
        count = len(values)
        if count < 2:
            return cls(float(values[0]) if count else np.nan, np.nan, 1)
        rest = values - values.mean()
        likeness = rest[1:] @ rest[:-1] / (rest @ rest or 1)
        likeness = np.clip(likeness + (1 + 3 * likeness) / count, 0, 1)  # a short series understates it by this much
        independent = max(count * (1 - likeness) / (1 + likeness), 2)
        # Between both counts: the smaller alone would allow twice for a likeness that is itself uncertain.
        freedom = float(np.sqrt((independent - 1) * (count - 1)))
        return cls(float(values.mean()), float(np.sqrt(rest @ rest / count / (independent - 1))), freedom)

    def _margin(self, earlier: "Level", weight: float = 1.0) -> float:
        """Half of Welch's interval for this mean less `weight` times the earlier one."""
        variances = np.square([self.error, weight * earlier.error])
        if not variances.sum() > 0:
            return float(variances.sum())
        freedom = 1 / (np.square(variances / variances.sum()) / [self.freedom, earlier.freedom]).sum()
        return float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variances.sum()))

    def change_from(self, earlier: "Level") -> tuple[float, float, float]:
        """The difference, and the ends of its interval."""
        change, margin = self.mean - earlier.mean, self._margin(earlier)
        return change, change - margin, change + margin

    def percent_from(self, earlier: "Level") -> tuple[float, float, float]:
        """The same in percent of the earlier mean, if that is positive."""
        base = earlier.mean if earlier.mean > 0 else np.nan
        change, margin = 100 * (self.mean / base - 1), 100 * self._margin(earlier, self.mean / base) / base
        return change, change - margin, change + margin


@dataclass(frozen=True, eq=False)
class Course:
    """One quantity at one place, in every frame."""

    roi: str
    quantity: str
    """Such as `diameter_mm`, or for one channel `diameter_mm_532nm`."""
    unit: str
    channel: str
    """Such as `532nm` or `ch1`; empty for all channels together."""
    values: np.ndarray
    reasons: list[str]
    """For each frame, why its value is NaN."""
    unregistered: np.ndarray

    def level(self, frames: slice = slice(None)) -> Level:
        return Level.of(self.values[frames])

    def percent_of(self, baseline: slice) -> tuple[np.ndarray, float]:
        """Each frame in percent of the baseline, and how far from 100 chance takes a single frame that is unchanged."""
        level, known = self.level(baseline), self.values[baseline][np.isfinite(self.values[baseline])]
        base = level.mean if level.mean > 0 else np.nan
        single = Level(base, known.std(ddof=1) if len(known) > 1 else np.nan, max(len(known) - 1, 1))
        return 100 * self.values / base, single.percent_from(level)[2]


@dataclass(frozen=True, eq=False)
class MovieCourses:
    """All that was measured in a movie."""

    rois: list[Section | Region]
    times: np.ndarray
    """In seconds; NaN without a frame interval."""
    courses: list[Course]
    mean: Image
    """The mean of the registered frames; NaN where there is no data."""
    so2: np.ndarray | None = None
    """The same of sO2, if the movie has it."""
    outlines: dict[str, np.ndarray] = field(default_factory=dict)
    """By section: (n, 2) pixels (x, y) around the piece of vessel that it measures."""
    notes: list[str] = field(default_factory=list)

    def windows(self, baseline: range | None = None) -> tuple[slice, slice]:
        """The frames of the baseline, and as many at the end, but none of the same."""
        count = len(self.times)
        if baseline is None:
            baseline = range(max(min(max(round(BASELINE_SHARE * count), FEWEST_BASELINE), count // 2), 1))
        return slice(baseline.start, baseline.stop), slice(max(count - len(baseline), baseline.stop), count)
