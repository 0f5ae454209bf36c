"""Whether a stabilized movie can be trusted, and which frames are the reason if not."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from pareg.evaluation.verdict import Check, verdict

WEAK_ERROR = 1.0
"""A frame is weak if its estimated error exceeds this many pixels."""
NAMED_RUNS = 8
"""A reason names at most this many runs of frames; the result lists them all."""

MOVIE_CHECKS = (
    Check("bad", 0.1, 0.5, "{:.0%} of the frames are blank or do not match the reference"),
    Check("lost", 0.01, 0.5, "{:.0%} of the frames show something that was not found in the reference"),
    Check("error", 0.6, 2.0, "an estimated {:.1f} px of motion is left"),
    Check("weak", 0.05, 1.0, "{:.0%} of the frames are an estimated pixel or more off"),
    Check("damaged", 0.1, 0.5, "{:.0%} of the lines are dark or torn"),
    Check("pinned", 0.35, 1.0, "{:.0%} of the view stays with the scanner while the rest moves, and was not followed"),
    Check("folded", 0.0005, 0.05, "the motion folds {:.2%} of the pixels"),
)
_OTHER_SIGNAL = "Estimate on the clearest plane with --channel, and name the B-scans with --lines."
_LEAVE_OUT = "Leave out what seen.tif marks with 1, as pareg measure does."
ADVICE = {
    "bad": "Choose a frame that shows the tissue with --reference; check --reversed and --axes.",
    "lost": "Choose a frame that shows the tissue with --reference; check --reversed and --axes.",
    "error": _OTHER_SIGNAL,
    "weak": _OTHER_SIGNAL,
    "damaged": _LEAVE_OUT,
    "pinned": "If that part is tissue and no dirt on the window, crop the movie to either part.",
    "folded": "Where the tissue outran the scan, or a dense method folded it, measure no sizes.",
}


def _named(numbers: list[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    names = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(names[:NAMED_RUNS] + ["..."] * (len(names) > NAMED_RUNS))


@dataclass(frozen=True)
class FrameFigures:
    """One entry for each frame."""

    quality: np.ndarray
    bad: np.ndarray
    error: np.ndarray
    """As in `Quality`."""
    damaged: np.ndarray
    """The share of its lines."""
    shifts: np.ndarray
    """(frames, 5): as `Motion.mean_shifts` gives them."""

    @cached_property
    def listed(self) -> dict[str, list[int]]:
        """The frames behind each check."""
        weak = ~self.bad & (self.error > WEAK_ERROR)
        # Dead lines, which nearly every frame has, single out no frame.
        damaged = ~self.bad & (self.damaged > np.percentile(self.damaged[~self.bad], 10) if not self.bad.all() else 0)
        marks = {"bad": self.bad, "lost": np.isinf(self.error), "weak": weak, "damaged": damaged}
        return {name: np.flatnonzero(marked).tolist() for name, marked in marks.items()}

    def judged(self, folded: float, unseen: float = 0.0, pinned: float = 0.0) -> dict[str, Any]:
        """The fields of a `MovieResult` that say how far it can be trusted. `unseen` is error that the fits missed."""
        good, known = ~self.bad, ~self.bad & np.isfinite(self.error)
        error = float(np.hypot(self.error[known].mean(), unseen)) if known.any() else None
        evidence = {name: len(self.listed[name]) / len(good) for name in ("bad", "lost", "weak")} | {
            "error": error or 0.0,
            "damaged": float(self.damaged[good].mean()) if good.any() else 0.0,
            "folded": folded,
            "pinned": pinned,
            "quality": float(np.median(self.quality[good])) if good.any() else 0.0,
        }
        reasons = [
            f"{reason} (frames {_named(self.listed[check.figure])})" if self.listed.get(check.figure) else reason
            for check in MOVIE_CHECKS
            for reason in verdict((check,), evidence)[1]
        ]
        return {
            "verdict": verdict(MOVIE_CHECKS, evidence)[0],
            "reasons": reasons,
            "advice": list(
                dict.fromkeys(ADVICE[check.figure] for check in MOVIE_CHECKS if verdict((check,), evidence)[1])
            ),
            "evidence": evidence,
            "estimated_error": error,
            **{f"{name}_frames": self.listed[name] for name in ("bad", "weak", "damaged")},
        }
