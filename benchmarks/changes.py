"""How well `measure` tells change from none, on breast phantoms that are really registered.

python benchmarks/changes.py [--subjects N] [--voxel MM] [--keep FOLDER]
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from common import print_hardware, print_table, write_pair
from scipy.spatial import KDTree

import pareg
from pareg.core.grid import Grid
from pareg.evaluation.phantoms import Breast, Visit
from pareg.evaluation.phantoms.anatomy import draw
from pareg.evaluation.phantoms.breast import LIT_DEPTH, SIGMAS
from pareg.io.layout import read_image
from pareg.jobs.registration import Registration

LOSSES = (0.1, 0.2, 0.3, 0.4, 0.5)
LAYERS = ((0, 10), (10, 20), (20, 30), (30, 50))
FWHM = 2.355
NEAR = 1.5
"""In mm: a removed vessel counts as found this near to a voxel that is marked as lost."""


@cache
def drawn_sigma(sigma: float, voxel: float) -> float:
    """The spread that a tube really has on these voxels, which cannot hold every Gaussian: a mean over its places."""
    grid, across = Grid.regular((21, 21, 21), voxel), voxel * np.arange(21)
    spreads = []
    for place in voxel * (10 + (np.arange(10) + 0.5) / 10):
        profile = draw(grid, np.full((1, 3), place), np.ones(1), sigma, 1).sum((0, 1))
        spreads.append(np.average((across - place) ** 2, weights=profile))
    return float(np.sqrt(np.mean(spreads)))


@dataclass
class Subject:
    name: str
    breast: Breast
    first: Visit
    later: Visit

    def lit(self, points: np.ndarray) -> np.ndarray:
        return np.maximum(points[:, 2], self.breast.moved(points, self.later)[:, 2]) < LIT_DEPTH - 6

    def volumes(self, visit: Visit) -> np.ndarray:
        """Of each vessel as it is drawn, where both visits have light, whether or not a scan can show it."""
        volumes = []
        for number, vessel in enumerate(self.breast.vessels):
            line = vessel.points[::4]
            steps = np.linalg.norm(np.diff(self.breast.moved(line, visit), axis=0), axis=1)
            sigma = SIGMAS[vessel.generation] * visit.widths.get(number, 1.0)
            width = FWHM * drawn_sigma(sigma, self.breast.grid.spacing[0]) if sigma else 0
            volumes.append(steps[self.lit(line)[1:]].sum() * np.pi / 4 * width**2)
        return np.array(volumes)

    def measured(self, root: Path) -> tuple[Registration, dict, float]:
        """The registration, the first row of volumes.csv, and the seconds that measuring took."""
        folder = root / self.name
        if not (folder / "out").exists():
            folder.mkdir(parents=True, exist_ok=True)
            pareg.register(
                *write_pair(folder, self.breast, self.later, first=self.first)[:2], folder / "out", report=False
            )
        began = time.perf_counter()
        row = pareg.measure(folder / "out", overwrite=True).summary[0]
        return pareg.load(folder / "out"), row, time.perf_counter() - began


def unchanged(seed: int, voxel: float) -> Subject:
    """Light differs at every visit. Every second subject's scans each miss a tenth of the branches."""
    rng = np.random.default_rng([seed, 9])
    missed, noises = 0.1 * (seed % 2), 0.006 * 3 ** rng.random(2)
    setting = {"wavelength": int(rng.choice([720, 870])), "cup": rng.uniform(0.92, 1.06), "noise": noises[1]}
    first = Visit(1000 + seed, noise=noises[0], missed=missed)
    return Subject(
        f"unchanged-{seed}", Breast(100 + seed, voxel), first, Visit.repositioned(2000 + seed, missed=missed, **setting)
    )


def with_loss(seed: int, loss: float, kind: str, voxel: float) -> Subject:
    """Random vessels are removed, or narrowed by 40%, until each calibre has lost this share of its volume.

    What twigs are too thin to make up falls to the trunks, and what those are too large for to the branches.
    """
    subject, factor = unchanged(seed, voxel), 0.0 if kind == "removed" else 0.6
    vessels, first = subject.breast.vessels, replace(subject.first, missed=0)
    before = subject.volumes(first)
    gone = before - subject.volumes(replace(first, widths=dict.fromkeys(range(len(vessels)), factor)))
    widths, left = {}, 0.0
    for generation in (2, 0, 1):
        numbers = [number for number, vessel in enumerate(vessels) if vessel.generation == generation]
        left += loss * before[numbers].sum()
        for number in np.random.default_rng(seed).permutation(numbers).tolist():
            if gone[number] <= left:
                widths[number], left = factor, left - gone[number]
    return Subject(f"{kind}-{seed}", subject.breast, first, replace(subject.later, missed=0, widths=widths))


def interval(row: dict) -> list[float]:
    return [row[f"volume_{part}_percent"] for part in ("change", "low", "high")]


def count_changes(saved: Registration) -> int:
    return len((saved.folder / "measurements/changes.csv").read_text().splitlines()) - 1


def repeatability(root: Path, subjects: int, voxel: float) -> Iterator[list[object]]:
    rows = []
    for seed in range(subjects):
        saved, row, seconds = unchanged(seed, voxel).measured(root)
        (change, low, high), time_share = interval(row), seconds / saved.result.seconds["total"]
        unstretched = row["unstretched_volume_change_percent"]
        rows.append(
            [low <= 0 <= high, change, unstretched, high - low, count_changes(saved), row["share_seen"], time_share]
        )
    for name, some in (("miss nothing", rows[::2]), ("each miss 10% of the branches", rows[1::2])):
        holds, change, unstretched, *rest = np.array(some, float).T
        spreads = [float(np.sqrt(np.mean(values**2))) for values in (change, unstretched)]
        yield [name, f"{holds.sum():.0f} of {len(some)}", *spreads, *(float(values.mean()) for values in rest)]


def losses(root: Path, found: list[np.ndarray], voxel: float) -> Iterator[list[object]]:
    """Adds to `found`, for points of removed vessels, their generation, their depth and whether they were marked."""
    for seed, (kind, loss) in enumerate(((kind, loss) for kind in ("removed", "narrowed") for loss in LOSSES), 50):
        subject = with_loss(seed, loss, kind, voxel)
        saved, row, _ = subject.measured(root)
        volumes = np.array([subject.volumes(subject.first), subject.volumes(subject.later)])
        resolved = [vessel.generation < 2 for vessel in subject.breast.vessels]
        truths = [float(100 * (later.sum() / first.sum() - 1)) for first, later in (volumes, volumes[:, resolved])]
        change, low, high = interval(row)
        yield [
            f"{loss:.0%} {kind}",
            *truths,
            change,
            f"{low:.0f} to {high:.0f}",
            row["share_seen"],
            saved.result.verdict,
        ]
        marks = read_image(saved.folder / "measurements/changes.nii.gz")
        lost = KDTree(marks.grid.to_points(np.argwhere(marks.values == 1)))
        for number in subject.later.widths if kind == "removed" else ():
            vessel = subject.breast.vessels[number]
            points = vessel.points[::4][subject.lit(vessel.points[::4])]
            marked = lost.query(points)[0] < NEAR
            found.append(np.c_[np.full(len(points), vessel.generation), subject.breast.depth(points), marked])


def sensitivity(found: np.ndarray) -> Iterator[list[object]]:
    generations, depths, marked = found.T
    for generation, sigma in enumerate(SIGMAS):
        cells = [marked[(generations == generation) & (depths >= low) & (depths < high)] for low, high in LAYERS]
        yield [f"{FWHM * sigma:.1f} mm", *(f"{cell.mean():.0%}" if len(cell) > 100 else None for cell in cells)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=20)
    parser.add_argument("--voxel", type=float, default=0.8, help="in mm")
    parser.add_argument("--keep", type=Path, help="a folder for the scans and registrations, which a rerun uses again")
    arguments, marks = parser.parse_args(), []
    print_hardware()
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.keep or Path(scratch)
        header = ["Scans that", "Interval holds 0", "RMS change (%)", "Unstretched (%)", "Interval's width (%)"]
        header += ["Vessels lost or gained", "Share seen", "Time over registration's"]
        if arguments.subjects:
            print_table("No change", header, repeatability(root, arguments.subjects, arguments.voxel))
        print_table(
            "Loss",
            ["Volume", "True (%)", "Without twigs (%)", "Measured (%)", "Interval", "Share seen", "Verdict"],
            losses(root, marks, arguments.voxel),
        )
    header = ["Calibre", *(f"{low} to {high} mm deep" for low, high in LAYERS)]
    print_table("Length of removed vessels that is marked as lost", header, sensitivity(np.concatenate(marks)))
