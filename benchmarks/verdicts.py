"""Whether verdicts tell good registrations from bad ones, on phantom pairs of which half are made to go wrong."""

import argparse
from collections import Counter
from collections.abc import Iterator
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
    "heavy speckle and rings": {"speckle": 0.6, "rings": 0.04},
}
BAD = ("a tree on its own", "unrelated anatomy", "too little overlap", "violent motion", "mirrored")
WRONG_MM = 2.0
"""A result is wrong if the landmarks of all trees, or of any one, are this far off on average."""


def outcome(kind: str, seed: int, voxel: float) -> tuple[float, float, dict]:
    """The true error in mm over all landmarks and in the worst tree, infinite without a true match; the metrics."""
    breast, visit = Breast(seed, voxel), Visit.repositioned(seed + 1, **GOOD.get(kind, {}))
    if kind == "a tree on its own":
        visit = replace(visit, trees_mm={5 + seed % 4: (14 * np.cos(seed), 14 * np.sin(seed), 0)})
    elif kind == "too little overlap":
        visit = replace(visit, shift_mm=(115.0 + 6 * (seed % 6), 0, 0))
    elif kind == "violent motion":
        visit = replace(visit, squeeze_mm=12.0)
    moving = (Breast(seed + 5000, voxel) if kind == "unrelated anatomy" else breast).scan(visit)
    moving = pareg.Image(moving.values[..., ::-1], moving.grid) if kind == "mirrored" else moving
    result, (points, targets) = pareg.register(breast.scan(Visit(seed)), moving), breast.landmarks(visit)
    if kind in ("unrelated anatomy", "mirrored") or not len(points):
        return np.inf, np.inf, result.metrics
    errors = np.linalg.norm(result.deformation.to_moving(points) - targets, axis=1)
    tree_at = {tuple(vessel.points[0]): vessel.tree for vessel in breast.vessels}
    trees = np.array([tree_at[tuple(point)] for point in points])
    return errors.mean(), max(errors[trees == tree].mean() for tree in np.unique(trees)), result.metrics


def rows(first: int, count: int, voxel: float, counts: Counter) -> Iterator[list]:
    kinds = [kind for pair in zip(GOOD, BAD, strict=True) for kind in pair]
    for number in range(count):
        kind = kinds[number % len(kinds)]
        error, worst, metrics = outcome(kind, first + number, voxel)
        counts[worst <= WRONG_MM, metrics["verdict"]] += 1
        yield [kind, error, worst, metrics["estimated_error"], metrics["verdict"], metrics["evidence"]["matched"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=400, help="of the first pair")
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--voxel", type=float, default=0.9, help="in mm")
    arguments, counts, levels = parser.parse_args(), Counter(), ("ok", "doubtful", "failed")
    print_hardware()
    header = ["Kind", "TRE, mm", "In the worst tree", "Estimated", "Verdict", "Matched"]
    print_table("Every pair", header, rows(arguments.seed, arguments.pairs, arguments.voxel, counts))
    totals = [[name, *(counts[good, level] for level in levels)] for name, good in (("good", True), ("wrong", False))]
    print_table(f"Verdicts; wrong is over {WRONG_MM:g} mm in any tree", ["Result", *levels], totals)
