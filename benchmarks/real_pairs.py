"""Landmark errors on a folder of real pairs, and how well pareg estimates them. docs/real-pairs.md has the layout."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import print_hardware, print_table
from scipy.stats import spearmanr

import pareg
from pareg.io.points import read_landmarks

FACTOR = 2.5
"""An estimate within this factor of the true mean counts as right."""


def rows(cases: list[Path], method: str, pooled: list[np.ndarray], ratios: list[float]) -> Iterator[list]:
    """One for each file of landmarks. Adds the true and the estimated error at each to `pooled`."""
    for case in cases:
        scans = [min(case.glob(f"{role}.*")) for role in ("fixed", "moving")]
        result = pareg.register(*scans, method=method)
        estimate, seconds = result.result.estimated_error, result.result.seconds["estimate"]
        for file in sorted(case.glob("*.csv"), key=lambda file: file.stem != "truth"):
            points, targets = read_landmarks(file, result.fixed, result.moving)
            before, after = (
                np.linalg.norm(at - targets, axis=1) for at in (points, result.deformation.to_moving(points))
            )
            pooled.append(np.c_[after, result.review.error.at(points)])
            if file.stem == "truth":
                ratios.append(estimate / after.mean())
            yield [case.name, file.stem, before.mean(), after.mean(), estimate, result.verdict, seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with a folder for each pair: fixed.*, moving.* and truth.csv")
    parser.add_argument("--pairs", default="*", help="a pattern of their names")
    parser.add_argument("--method", default="muvinn")
    arguments = parser.parse_args()
    cases = [case for case in sorted(arguments.folder.glob(arguments.pairs)) if any(case.glob("fixed.*"))]
    if incomplete := [case for case in cases if not (any(case.glob("moving.*")) and (case / "truth.csv").exists())]:
        parser.error(f"{incomplete[0]} lacks moving.* or truth.csv")
    if not cases:
        parser.error(f"{arguments.folder} has no folder with a file fixed.*")
    pooled, ratios = [], []
    print_hardware()
    header = ["Pair", "Landmarks", "Before", "After", "Estimated", "Verdict", "Seconds"]
    print_table(
        f"{arguments.method}: mean errors in each pair's unit", header, rows(cases, arguments.method, pooled, ratios)
    )
    right = sum(1 / FACTOR <= ratio <= FACTOR for ratio in ratios)
    print(f"\nEstimates within a factor of {FACTOR}: {right} of {len(ratios)}")
    print(f"Rank correlation of the error map with the landmarks' errors: {spearmanr(np.concatenate(pooled))[0]:.2f}")
