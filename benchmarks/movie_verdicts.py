"""Verdicts on made movies, of which half are meant to be beyond repair. No setting was chosen on seeds from 100 on."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from common import print_table
from scipy import ndimage

import pareg
from pareg.evaluation.phantoms import Ear
from pareg.jobs.stabilization import Stabilization

SHAPE, FRAMES, MARGIN = (192, 384), 14, 250
GOOD, BEYOND = 0.5, 1.0
"""The true errors, in pixels, below which a movie is good and above which it must not be `ok`."""


@dataclass(frozen=True)
class Faults:
    """Sizes are in pixels. Pairs are the sigma over which a motion is smooth, and its size."""

    tremor: tuple[float, float] = (40, 1)
    strain: tuple[float, float] = (80, 0.5)
    twitch: float = 0
    jitter: tuple[float, float] = (0, 0)
    """Along the lines, and across them."""
    drift: float = 0
    turn: float = 0
    slide: float = 0
    """Of the lower half against the upper."""
    second_layer: bool = False
    noise: float = 0.025
    dropouts: bool = False


REPAIRABLE = {
    "plain": Faults(),
    "tremor": Faults(tremor=(30, 3)),
    "twitch": Faults(twitch=12),
    "jitter": Faults(jitter=(1.5, 0)),
    "strain": Faults(strain=(60, 1.5)),
    "noisy": Faults(tremor=(60, 2), noise=0.12),
    "drift": Faults(drift=9),
    "turning": Faults(turn=0.03),
    "dropouts": Faults(dropouts=True),
    "all of these": Faults((40, 2), (70, 1), 6, (0.6, 0), 4, 0.01, noise=0.05),
}
HOPELESS = {
    "fine strain": Faults(strain=(8, 2)),
    "finest strain": Faults(strain=(3, 1.2)),
    "large strain": Faults(strain=(25, 5)),
    "quick tremor": Faults(tremor=(3, 2)),
    "violent tremor": Faults(tremor=(20, 14)),
    "wild jitter": Faults(jitter=(9, 0)),
    "jitter across": Faults(jitter=(0, 2)),
    "sliding": Faults(slide=12),
    "two layers": Faults(second_layer=True),
    "dark": Faults(tremor=(15, 3), noise=0.7),
}


def smooth(rng: np.random.Generator, shape: tuple[int, ...], sigma: float, size: float) -> np.ndarray:
    """(2, *shape)."""
    values = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, *[sigma] * len(shape)), mode="wrap")
    return size * values * (2 * np.sqrt(np.pi) * sigma) ** (len(shape) / 2)


def movie(picture: np.ndarray, faults: Faults, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Frames whose lines are columns, and (frames, 3, ...): the (y, x) that each pixel saw, and its clean value."""
    pixel, frames, truth = np.indices(SHAPE, float), [], []
    corner = rng.uniform(MARGIN, np.array(picture.shape) - SHAPE - MARGIN)[:, None, None]
    down, across = pixel - np.array(SHAPE)[:, None, None] / 2

    def seen(places: np.ndarray) -> np.ndarray:
        return cv2.remap(picture, *(places + corner)[::-1].astype("f4"), cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)

    for number in range(FRAMES):
        places = pixel + rng.normal(0, 3, (2, 1, 1)) + smooth(rng, SHAPE, *faults.strain)
        places += smooth(rng, (3 * SHAPE[1],), *faults.tremor)[:, None, : SHAPE[1]]
        places += rng.normal(0, faults.twitch, (2, 1, 1)) * np.tanh((pixel[1] - rng.uniform(0, SHAPE[1])) / 20) / 2
        places += rng.normal(0, faults.jitter, (SHAPE[1], 2)).T[:, None]
        places += rng.normal(0, faults.turn) * np.array([across, -down])
        places[0] += 2 * (pixel[1] % 2)
        places[1] += faults.drift * number + rng.normal(0, faults.slide) * (down > 0)
        clean = seen(places)
        if faults.second_layer:
            shifted = places + rng.normal(0, 4, (2, 1, 1))
            other = seen(shifted + 200)
            places, clean = np.where(other > clean, shifted, places), clean + other
        frame = clean * rng.gamma(25, 1 / 25, SHAPE)
        frame[:, 100:160] *= not (faults.dropouts and number % 5 == 3)
        frames.append(frame + rng.normal(0, faults.noise, SHAPE))
        truth.append([*places, clean])
    return np.array(frames, "f4"), np.array(truth, "f4")


def true_error(result: Stabilization, truth: np.ndarray) -> float:
    """The mean distance, on vessels, between the tissue that a corrected pixel shows and what it usually shows."""
    moved = np.stack([result.apply(part, interpolation="linear") for part in truth.swapaxes(0, 1)], 1)
    moved = np.ma.masked_array(moved, (result.motion.coverage() == 0)[:, None].repeat(3, 1))[..., ::3, ::3]
    usual = np.ma.median(moved, 0)
    on_vessels = (usual[2] > 0.1).filled(False) & (moved.mask[:, 0].mean(0) <= 0.5)
    return float(np.ma.hypot(*(moved - usual)[:, :2].swapaxes(0, 1))[:, on_vessels].mean())


def main(seed: int, path: Path | None) -> None:
    if path:
        picture = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) / np.float32(255)
    else:
        picture = Ear(seed, (1000, 1200)).movie(1, lag=0, motion=0, noise=0).frames[0] / np.float32(30_000)
    rows = []
    for number, (name, faults) in enumerate(3 * [*(REPAIRABLE | HOPELESS).items()]):
        frames, truth = movie(picture, faults, np.random.default_rng([seed, number]))
        result = pareg.stabilize(frames)
        rows.append([name, true_error(result, truth), result.result.estimated_error, result.result.verdict])
    print_table("Movies", ["Kind", "Error, px", "Estimated", "Verdict"], sorted(rows, key=lambda row: row[1]))
    beyond, good = [row[3] for row in rows if row[1] > BEYOND], [row[3] for row in rows if row[1] < GOOD]
    print(f"\nOver {BEYOND} px: {len(beyond)}, of which {beyond.count('ok')} are ok.")
    print(f"Under {GOOD} px: {len(good)}, of which {len(good) - good.count('ok')} are flagged.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--picture", type=Path, help="a real image of at least 700 x 900 pixels, in place of the ear")
    arguments = parser.parse_args()
    main(arguments.seed, arguments.picture)
