"""What users wait for: whole commands, in units of `python -c "import torch"`, and two cores against one."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import tifffile
from common import print_hardware, print_table, write_pair

from pareg.evaluation.phantoms import Breast, Ear, Visit

LONG_FRAMES = 4000


def seconds(arguments: list, runs: int, cores: int | None = None) -> float:
    """The median time of a Python process, on all cores or on that many."""
    process, times = psutil.Process(), []
    allowed = process.cpu_affinity()
    process.cpu_affinity(allowed[:cores])
    for _ in range(runs):
        os.sync()  # or a run would share the machine with the writing of the last one's files
        began = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True)
        times.append(time.perf_counter() - began)
    process.cpu_affinity(allowed)
    return median(times)


def main(folder: Path, runs: int) -> None:
    scans, frames = write_pair(folder, Breast(730, 0.4), Visit.repositioned(731))[:2], Ear(730).movie(80).frames
    tifffile.imwrite(folder / "short.tif", frames)
    np.save(folder / "long.npy", np.tile(frames, (LONG_FRAMES // len(frames), 1, 1)))

    def command(verb: str, *words: object) -> list:
        return ["-m", "pareg", verb, *words, "-o", folder / verb, "--overwrite"]

    unit = seconds(["-c", "import torch"], 2 * runs + 1)
    jobs = {
        "A breast pair of 42M voxels, with its report": command("register", *scans),
        "80 frames of 320 × 1024, with the report": command("stabilize", folder / "short.tif"),
    }
    times = {name: seconds(arguments, runs) for name, arguments in jobs.items()}
    rows = [[name, spent, spent / unit] for name, spent in times.items()]
    print_table(f"Whole commands; importing torch takes {unit:.2f} s", ["Job", "Seconds", "In torch imports"], rows)
    one, two = (seconds(command("stabilize", folder / "long.npy", "--no-report"), 1, cores) for cores in (1, 2))
    header = ["One core, s", "Two cores, s", "Ratio", "Frames a second on two"]
    print_table(f"{LONG_FRAMES} frames from file to file", header, [[one, two, one / two, LONG_FRAMES / two]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print_hardware()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), arguments.runs)
