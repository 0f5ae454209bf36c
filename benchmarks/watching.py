"""Time and memory of `--watch` on a short and a long acquisition of PNG frames."""

import argparse
import tempfile
from pathlib import Path

import cv2
from common import print_hardware, print_table

import pareg
from pareg.evaluation.phantoms import Ear
from pareg.jobs.isolated import run_isolated


def measured(count: int, files: list[bytes]) -> list:
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch, "frames")).mkdir()
        for number in range(count):
            (source / f"frame{number}.png").write_bytes(files[number % len(files)])
        arguments = {"stack": source, "out": Path(scratch, "out"), "idle_seconds": 0.1, "report": False}
        ending = run_isolated("watch", arguments)
        if ending.error:
            raise RuntimeError(ending.error)
        return [count, 1000 * pareg.load(Path(scratch, "out")).result.seconds["total"] / count, ending.peak_memory_mb]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--size", type=int, nargs=2, default=[128, 256], help="rows and columns of a frame")
    arguments = parser.parse_args()
    frames = Ear(700, tuple(arguments.size), density=1.5).movie(40).frames
    files = [cv2.imencode(".png", frame)[1].tobytes() for frame in frames]
    print_hardware()
    rows = (measured(count, files) for count in arguments.frames)
    print_table("From the first file to the whole result", ["Frames", "ms a frame", "Peak memory, MB"], rows)
