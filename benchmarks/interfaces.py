"""Every feature through the command, the Python call and the bundle, on inputs that nothing was tuned on."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
import tifffile
from common import print_hardware, print_table, write_pair

import pareg
from pareg.bundles import ROOT
from pareg.evaluation.phantoms import Breast, Ear, Visit
from pareg.io.motion_file import MotionFile
from pareg.jobs.record import read_metrics

PAIRS = {
    "0.8M voxels, NRRD": (partial(Breast, 700, 1.5), {}, "nrrd"),
    "anisotropic 0.5 × 0.5 × 1.5 mm, .nii.gz": (partial(Breast, 701, (0.5, 0.5, 1.5)), {}, "nii.gz"),
    "dense vessels, 13M voxels": (partial(Breast, 702, 0.6, trees=40), {}, "nii"),
    "low signal, 5M voxels, MHA": (partial(Breast, 703, 0.8), {"noise": 0.025}, "mha"),
    "20 µm mesoscopy, 11M voxels, TIFF": (partial(Breast, 704, 0.02, scale=0.05, extent=0.5), {}, "tif"),
}
MOVIES = {
    "200 frames of 128², .npy": (partial(Ear, 710, (128, 128), density=2), 200, 1.0, "npy"),
    "80 frames of 320 × 1024, TIFF": (partial(Ear, 711), 80, 1.0, "tif"),
    "the same, low signal, MATLAB": (partial(Ear, 712), 80, 3.0, "mat"),
    "12 frames of 2048², TIFF": (partial(Ear, 713, (2048, 2048)), 12, 1.0, "tif"),
}
SAVERS = {"npy": np.save, "tif": tifffile.imwrite, "mat": lambda path, frames: scipy.io.savemat(path, {"pa": frames})}


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def module(name: str, *arguments: object) -> float:
    command = [sys.executable, "-m", name, *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def timed(
    verb: str, inputs: dict[str, Path], bundle: str, out: Path, method: str, axes: str | None = None
) -> list[float]:
    """The estimate alone; the Python call, the command and the bundle; a report's cost; apply and measure."""
    options, flags = ({"axes": axes}, ["--axes", axes]) if axes else ({}, [])
    call = partial(getattr(pareg, verb), **inputs, out=out, overwrite=True, **options)
    keys = [text for role, path in inputs.items() for text in (f"--{role}", path)]
    keys += [
        "--method",
        method,
        "--output_dir",
        out,
        "--overwrite",
        True,
        "--report",
        False,
        "--track",
        False,
        "--options",
        options,
    ]
    command = partial(module, "pareg", verb, *inputs.values(), "-o", out, "--overwrite", *flags)
    python, plain = seconds(partial(call, report=False)), command("--no-report")
    estimate = read_metrics(out)["seconds"]["estimate"]
    bundled = module("monai.bundle", "run", "--config_file", ROOT / bundle / "configs" / "inference.yaml", *keys)
    report = command() - plain
    applied = module("pareg", "apply", out, list(inputs.values())[-1], "-o", out / "applied.tif", "--overwrite")
    return [estimate, python, plain, bundled, report, applied, module("pareg", "measure", out, "--overwrite")]


def main(folder: Path) -> None:
    rows = []
    pareg.stabilize(Ear(0, (64, 64)).movie(2).frames)  # so that the Python calls find everything loaded
    for name, (make, changes, suffix) in PAIRS.items():
        breast, visit, out = make(), Visit.repositioned(1, **changes), folder / name
        fixed, moving, _ = write_pair(folder, breast, visit, suffix, Visit(**changes))
        times = timed("register", {"fixed": fixed, "moving": moving}, "volume_registration", out, "muvinn")
        # A TIFF keeps no origin.
        points = [own - breast.grid.affine[:3, 3] * (suffix == "tif") for own in breast.landmarks(visit)]
        np.savetxt(folder / "points.csv", points[0], delimiter=",", header="x,y,z")
        error = np.linalg.norm(pareg.apply(out, folder / "points.csv", inverse=True) - points[1], axis=1).mean()
        rows.append([name, f"{error:.2g} mm", *times])
    for name, (make, count, noise, suffix) in MOVIES.items():
        movie, path, out = make().movie(count, noise=noise), folder / f"movie.{suffix}", folder / name
        SAVERS[suffix](path, movie.frames)
        times = timed("stabilize", {"stack": path}, "frame_registration", out, "spline", "TYX")
        with MotionFile(out / "motion.h5") as log:
            rows.append([name, f"{movie.error(log.read(0, count)):.2g} px", *times])
    print_hardware()
    print_table(
        "Seconds",
        ["Input", "Error", "Estimate", "Python", "Command", "Bundle", "Report adds", "apply", "measure"],
        rows,
    )
    print(f"\npareg --help: {module('pareg', '--help'):.2f} s; import monai: {module('monai.bundle', '--help'):.1f} s")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
