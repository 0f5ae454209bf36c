"""Time and memory on long movies and huge volumes, and the latency of live use. It writes about 12 GB."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_hardware, print_table, write_pair

import pareg
from pareg.evaluation.phantoms import Breast, Ear, Visit
from pareg.jobs.isolated import run_isolated


def measured(verb: str, out: Path, **arguments: object) -> list:
    began = time.perf_counter()
    ending = run_isolated(verb, {"out": out, "report": False, "overwrite": True, **arguments})
    if ending.error:
        raise RuntimeError(ending.error)
    return [time.perf_counter() - began, ending.peak_memory_mb / 1000, pareg.load(out).metrics["after"].get("tre")]


def movies(folder: Path) -> list[list]:
    frames, rows = Ear(600).movie(40).frames, []
    for count in (400, 4000):
        stack = np.lib.format.open_memmap(folder / "movie.npy", "w+", frames.dtype, (count, *frames.shape[1:]))
        stack.reshape(-1, *frames.shape)[:] = frames
        stack.flush()
        rows.append([f"{count} frames", *measured("stabilize", folder / "out", stack=folder / "movie.npy")])
    return rows


def volumes(folder: Path) -> list[list]:
    rows = []
    for voxel in (0.4, 0.4 / 10 ** (1 / 3)):
        breast = Breast(600, voxel)
        fixed, moving, landmarks = write_pair(folder, breast, Visit.repositioned(601))
        figures = measured("register", folder / "out", fixed=fixed, moving=moving, landmarks=landmarks)
        rows.append([f"{breast.grid.size / 1e6:.0f}M voxels", *figures])
    return rows


def live() -> list[float]:
    frames, stabilizer, times = Ear(600).movie(40).frames, pareg.Stabilizer(), []
    for number in range(1000):
        began = time.perf_counter()
        stabilizer.push(frames[number % len(frames)])
        times.append(1000 * (time.perf_counter() - began))
    return np.percentile(times, [50, 99, 100]).tolist()


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_hardware()
    print_table("Live: 1,000 frames of 320 × 1024, in ms", ["Median", "99th percentile", "Slowest"], [live()])
    for job in (movies, volumes):
        with tempfile.TemporaryDirectory() as scratch:
            print_table(job.__name__, ["Input", "Whole run, s", "Peak memory, GB", "TRE, mm"], job(Path(scratch)))
