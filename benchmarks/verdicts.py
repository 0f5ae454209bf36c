"""Whether verdicts tell good registrations from bad ones, on 48 phantom pairs of which half are made to fail."""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np
from common import print_hardware, print_table

import pareg
from pareg.evaluation.phantoms import Breast, Visit

GOOD = {
    "repositioned": {},
    "mispositioned": {"badly": True},
    "other wavelength and cup": {"wavelength": 870, "cup": 0.9},
    "noisy, a third of the branches missing": {"noise": 0.012, "missed": 0.3},
}
BAD = ("unrelated anatomy", "too little overlap", "noise", "motion beyond the search")


def outcome(kind: str, seed: int) -> tuple[float, dict]:
    """The true error in mm, infinite where there is no true match, and the metrics."""
    breast, visit = Breast(seed, 0.9), Visit.repositioned(seed + 1, **GOOD.get(kind, {}))
    if kind == "too little overlap":
        visit = replace(visit, shift_mm=(115.0 + 6 * (seed % 6), 0, 0))
    elif kind == "noise":
        visit = replace(visit, noise=0.15 * 2 ** (seed % 3))
    elif kind == "motion beyond the search":
        visit = replace(visit, turn_degrees=60.0, squeeze_mm=3.0) if seed % 2 else replace(visit, squeeze_mm=12.0)
    moving = (Breast(seed + 5000, 0.9) if kind == "unrelated anatomy" else breast).scan(visit)
    result, (fixed_points, moving_points) = pareg.register(breast.scan(Visit(seed)), moving), breast.landmarks(visit)
    if kind == "unrelated anatomy" or not len(fixed_points):
        return np.inf, result.metrics
    return float(
        np.linalg.norm(result.deformation.to_moving(fixed_points) - moving_points, axis=1).mean()
    ), result.metrics


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=400, help="the first of 48")
    first, rows, counts = parser.parse_args().seed, [], Counter()
    for number, kind in enumerate(6 * [*GOOD, *BAD]):
        error, metrics = outcome(kind, first + 6 * (number % 8) + number // 8)
        counts[error <= 2, metrics["verdict"]] += 1
        rows.append([kind, error, metrics["verdict"], *metrics["evidence"].values()])
    print_hardware()
    print_table("Every pair", ["Kind", "TRE, mm", "Verdict", *metrics["evidence"]], sorted(rows))
    levels = ("ok", "doubtful", "failed")
    totals = [
        [name, *(counts[good, level] for level in levels)]
        for name, good in (("at most 2 mm", True), ("above 2 mm", False))
    ]
    print_table("Verdicts by true error", ["TRE", *levels], totals)
