"""Whether a result can be trusted, from evidence that needs no landmarks."""

from typing import Literal, NamedTuple

Level = Literal["ok", "doubtful", "failed"]


class Check(NamedTuple):
    """A figure and the two limits that it must keep; they bound it from below if `doubtful` is the larger."""

    figure: str
    doubtful: float
    failed: float
    reason: str
    advice: str = ""
    """What to try if it is not kept."""


_START = "give a start with --initial: three or more matching points, or a transform"
PAIR_CHECKS = (
    Check(
        "mirrored",
        0.0,
        0.5,
        "the moving scan is a mirror image of the fixed one",
        "correct its orientation or --axes; or give four or more matching points with --initial, which may mirror",
    ),
    Check(
        "vessel_points",
        30,
        8,
        "only {:.0f} points on vessels lie where both scans have data",
        "check that both scans show vessels, and their --spacing and masks",
    ),
    Check(
        "matched",
        0.6,
        0.35,
        "only {:.0%} of the vessels are matched",
        "check that both scans show the same tissue, with the right --spacing and --axes",
    ),
    Check("by_chance", 0.0, 1.0, "a mirror image would fit as well, so the match may be chance", _START),
    Check(
        "relative_error",
        1.0,
        3.0,
        "the estimated error is {:.1f} times the tolerance of about a vessel's width",
        _START,
    ),
    Check(
        "wrong_regions",
        0.0,
        0.4,
        "{:.1%} of the vessels lie in regions that are wrong",
        "leave those regions out of measurements; or add points there to --initial, or mask what is no tissue",
    ),
    Check("overlap", 0.25, 0.1, "only {:.0%} of the vessels lie where both scans have data", _START),
    Check("folded", 0.0, 0.02, "the deformation folds {:.2%} of the tissue", "raise the method's stiffness"),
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


def advice(checks: tuple[Check, ...], evidence: dict[str, float]) -> list[str]:
    """What to try, for the checks that are not kept."""
    return list(dict.fromkeys(check.advice for check in checks if check.advice and verdict((check,), evidence)[1]))
