import pytest

from pareg.evaluation.verdict import PAIR_CHECKS, verdict

GOOD = {
    "mirrored": 0,
    "by_chance": 0,
    "vessel_points": 900,
    "matched": 0.9,
    "relative_error": 0.2,
    "wrong_regions": 0.0,
    "overlap": 1.0,
    "folded": 0.0,
}


@pytest.mark.parametrize(
    ("changes", "level", "reasons"),
    [
        ({}, "ok", 0),
        ({"folded": 0.001}, "doubtful", 1),
        ({"matched": 0.1, "overlap": 0.2}, "failed", 2),
        ({"matched": float("nan")}, "failed", 1),
    ],
)
def test_the_worst_check_decides(changes, level, reasons):
    found = verdict(PAIR_CHECKS, GOOD | changes)
    assert (found[0], len(found[1])) == (level, reasons)
