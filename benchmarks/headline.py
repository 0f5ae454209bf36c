"""The default methods against their best peers, each pair in one run of `pareg.compare`, on fresh phantoms."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from common import artery_ratio, print_hardware, print_table, write_pair

import pareg
from pareg.evaluation.phantoms import Breast, Ear, Visit
from pareg.io.motion_file import MotionFile


def volumes(folder: Path, seed: int) -> list[list]:
    *scans, landmarks = write_pair(folder, Breast(seed, 0.4), Visit.repositioned(seed + 1, badly=bool(seed % 2)))
    rows = pareg.compare(
        scans, folder / "out", methods="muvinn,elastix,demons", landmarks=landmarks, report=False, overwrite=True
    ).rows
    return [
        [seed, row["method"], row["tre"], row["seconds_estimate"], row["peak_memory_mb"] / 1000] for row in rows[:-1]
    ]


def movies(folder: Path, seed: int) -> list[list]:
    movie, table = Ear(seed).movie(240), []
    np.save(folder / "movie.npy", movie.frames)
    os.sync()  # or the first method would share the machine with the writing of this file
    for row in pareg.compare(
        folder / "movie.npy", folder / "out", methods="spline,unet,dis", report=False, overwrite=True
    ).rows[:-1]:
        with MotionFile(folder / "out" / row["method"] / "motion.h5") as log:
            motion = log.read(0, len(log))
        artery = artery_ratio(movie, tifffile.imread(folder / "out" / row["method"] / "registered.tif"), motion)
        rate = len(motion) / (row["seconds_estimate"] + row["seconds_resample"])
        table.append(
            [seed, row["method"], movie.error(motion), artery, 1000 * row["seconds_estimate"] / len(motion), rate]
        )
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("volumes", "movies"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[500, 501])
    arguments = parser.parse_args()
    run, header = {
        "volumes": (volumes, ["TRE, mm", "Estimate, s", "Peak memory, GB"]),
        "movies": (
            movies,
            ["Error, px", "Artery (truth 0.70)", "Estimate, ms a frame", "Frames a second, with resampling"],
        ),
    }[arguments.job]
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for seed in arguments.seeds for row in run(Path(scratch), seed)]
    print_hardware()
    print_table(arguments.job, ["Seed", "Method", *header], rows)
