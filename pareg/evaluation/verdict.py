"""Whether a result can be trusted, from evidence that needs no landmarks."""

from typing import Literal, NamedTuple

Level = Literal["ok", "doubtful", "failed"]


class Check(NamedTuple):
    """A figure and the two limits that it must keep; they bound it from below if `doubtful` is the larger."""

    figure: str
    doubtful: float
    failed: float
    reason: str


PAIR_CHECKS = (
    Check("vessel_points", 30, 8, "only {:.0f} points on vessels lie where both scans have data"),
    Check("matched", 0.6, 0.35, "only {:.0%} of the vessels are matched"),
    Check("unmatched_regions", 0.15, 0.6, "{:.0%} of the vessels lie in regions where little matches"),
    Check("overlap", 0.25, 0.1, "only {:.0%} of the vessels lie where both scans have data"),
    Check("folded", 0.0, 0.02, "the deformation folds {:.2%} of the tissue"),
)
MOVIE_CHECKS = (
    Check("bad", 0.1, 0.5, "{:.0%} of the frames are blank or do not match the reference"),
    Check("quality", 0.6, 0.4, "frames typically correlate only {:.2f} with the reference"),
    Check("weak", 0.02, 0.5, "{:.0%} of the frames match the reference far less than the others"),
    Check("folded", 0.0005, 0.05, "the motion folds {:.2%} of the pixels"),
)


def verdict(checks: tuple[Check, ...], evidence: dict[str, float]) -> tuple[Level, list[str]]:
    """The worst outcome of the checks, and a reason for each that is not kept."""
    level: Level = "ok"
    reasons = []
    for check in checks:
        value, sign = evidence[check.figure], 1 if check.doubtful > check.failed else -1
        if not sign * value >= sign * check.doubtful:
            reasons.append(check.reason.format(value))
            level = "doubtful" if sign * value >= sign * check.failed and level != "failed" else "failed"
    return level, reasons
