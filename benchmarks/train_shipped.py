"""The recipe of the shipped weights: python benchmarks/train_shipped.py {frames,lines} MODEL.pt

It trains on pareg's ear phantom alone. Seeds from 1000 up are used for nothing else.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

from pareg.bundles.train import RECIPES, run_training
from pareg.evaluation.phantoms import Ear

SCHEDULES = {
    "frames": {"epochs": 10, "steps": 400, "batch_size": 6, "crop": [96, 96], "learning_rate": 0.001},
    "lines": {"epochs": 5, "steps": 400, "batch_size": 2, "crop": [128, 128], "last_rate_share": 0.02},
}


def write_movies(folder: Path, count: int) -> list[str]:
    rng = np.random.default_rng(1000)
    for number in range(count):
        ear = Ear(1000 + number, (256, 448), density=rng.uniform(0.5, 4), angle_degrees=rng.uniform(0, 180))
        movie = ear.movie(
            8,
            lag=rng.choice([-1, 1]) * rng.uniform(1, 5),
            motion=rng.uniform(0.1, 1.2),
            constriction=rng.uniform(0.6, 1.2),
            artery_width=rng.uniform(8, 20),
            noise=rng.uniform(0.5, 1.8),
        )
        np.save(folder / f"{number}.npy", movie.frames)
    return [str(folder / f"{number}.npy") for number in range(count)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=list(SCHEDULES))
    parser.add_argument("model", type=Path)
    parser.add_argument("--start", type=Path, help="weights to go on from")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stacks = write_movies(Path(scratch), 40 if arguments.role == "frames" else 16)
        configs = RECIPES["unet" if arguments.role == "frames" else "unet-paper"][arguments.role]
        fixed = {"stacks": stacks, "lines": "columns", "model": arguments.start, "track": False, "output_dir": scratch}
        losses = run_training(configs, **fixed, **SCHEDULES[arguments.role]).checkpoints.losses
        print("validation loss by epoch:", np.round(losses, 5))
        shutil.copy(Path(scratch) / "model.pt", arguments.model)
