"""Every feature through the command, the Python call and the bundle, on inputs that nothing was tuned on."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import scipy.io
import tifffile
from common import print_hardware, print_table, write_pair

import pareg
from pareg.bundles import ROOT
from pareg.cli.main import FAILED
from pareg.evaluation.phantoms import Breast, Ear, Visit
from pareg.io.motion_file import MotionFile

PAIRS = {
    "0.8M voxels, NRRD": (partial(Breast, 700, 1.5), {}, "nrrd"),
    "0.5 × 0.5 × 1.5 mm voxels, .nii.gz": (partial(Breast, 701, (0.5, 0.5, 1.5)), {}, "nii.gz"),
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
COLUMNS = ["Input", "Error", "Estimate", "Python", "Command", "Bundle", "Report adds", "`apply`", "`measure`"]


def seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def module(name: str, *arguments: object) -> float:
    words, began = [sys.executable, "-m", name, *map(str, arguments)], time.perf_counter()
    ended = subprocess.run(words, capture_output=True)
    if ended.returncode != FAILED:  # a rigid fit of deformed tissue rightly gets that verdict
        ended.check_returncode()
    return time.perf_counter() - began


def command(verb: str, *inputs: Path, **options: object) -> float:
    words = [*inputs]
    for key, value in options.items():
        words += [f"--{key}"] if value is True else [f"--no-{key}"] if value is False else [f"--{key}", value]
    return module("pareg", verb, *words)


def bundle(config: str, **keys: object) -> float:
    words = [word for key, value in keys.items() for word in (f"--{key}", value)]
    return module("monai.bundle", "run", "--config_file", ROOT / config.replace("/", "/configs/"), *words)


def timed(verb: str, inputs: dict[str, Path], out: Path, rois: Path | None = None, **layout: str) -> list[float]:
    """The `COLUMNS` from the estimate on. `apply` and `measure` are Python calls."""
    config, method = ("volume_registration", "muvinn") if verb == "register" else ("frame_registration", "spline")
    shared = {"method": method, "overwrite": True, "report": False}
    typed = command(verb, *inputs.values(), out=out, **shared, **layout)
    bundled = bundle(f"{config}/inference.yaml", **inputs, output_dir=out, track=False, options=layout, **shared)
    call = partial(seconds, getattr(pareg, verb), **inputs, out=out, **shared, **layout)
    python, estimate = call(), pareg.load(out).metrics["seconds"]["estimate"]
    report = call(report=True) - python
    applied = seconds(pareg.apply, out, list(inputs.values())[-1], out / "applied.tif")
    return [estimate, python, typed, bundled, report, applied, seconds(pareg.measure, out, rois=rois)]


def pairs(folder: Path) -> Iterator[list]:
    for name, (make, changes, suffix) in PAIRS.items():
        breast, visit, out = make(), Visit.repositioned(1, **changes), folder / name
        fixed, moving, _ = write_pair(folder, breast, visit, suffix, Visit(**changes))
        times = timed("register", {"fixed": fixed, "moving": moving}, out)
        # A TIFF keeps no origin.
        points = [own - breast.grid.affine[:3, 3] * (suffix == "tif") for own in breast.landmarks(visit)]
        np.savetxt(folder / "points.csv", points[0], delimiter=",", header="x,y,z")
        error = np.linalg.norm(pareg.apply(out, folder / "points.csv", inverse=True) - points[1], axis=1).mean()
        yield [name, f"{error:.2g} mm", *times]


def movies(folder: Path) -> Iterator[list]:
    for name, (make, length, noise, suffix) in MOVIES.items():
        movie, path, out, rois = make().movie(length, noise=noise), folder / f"movie.{suffix}", folder / name, None
        SAVERS[suffix](path, movie.frames)
        if movie.frames.shape[1] <= 128:  # too small for `measure` to find a long, lone stretch of vessel
            rois = folder / "rois.json"
            rois.write_text(json.dumps([{"line": [[64, 24], [64, 59]]}]), "utf-8")
        times = timed("stabilize", {"stack": path}, out, rois, axes="TYX")
        with MotionFile(out / "motion.h5") as log:
            yield [name, f"{movie.error(log.read(0, length)):.2g} px", *times]


def others(folder: Path) -> Iterator[list]:
    """On 40 frames of 320 x 1024 and a pair of 5M voxels."""
    movie, still, pair, cases = (folder / name for name in ("movie.tif", "still", "pair", "cases.csv"))
    tifffile.imwrite(movie, Ear(720).movie(40).frames)
    *scans, landmarks = write_pair(folder, Breast(721, 0.8), Visit.repositioned(1))
    pareg.register(*scans, pair, report=False)
    pareg.stabilize(movie, still, report=False)
    cases.write_text("id,stack\n" + "".join(f"{n},movie.tif\n" for n in range(4)), "utf-8")
    outputs = (folder / f"out{number}" for number in count())

    def both(verb: str, *inputs: Path, suffix: str = "", **options: object) -> list[float]:
        python = seconds(getattr(pareg, verb), *inputs, f"{next(outputs)}{suffix}", **options)
        return [python, command(verb, *inputs, out=f"{next(outputs)}{suffix}", **options)]

    def bundled(config: str, **keys: object) -> float:
        return bundle(f"frame_registration/{config}.yaml", output_dir=next(outputs), **keys)

    unet, tracked = {"method": "unet", "report": False}, {"method": "spline", "track": True, "report": False}
    compared, steps = {"methods": "spline,dis", "report": False}, {"epochs": 2, "steps": 20}
    yield [
        "`stabilize`, `unet`",
        *both("stabilize", movie, **unet),
        bundled("inference", stack=movie, track=False, **unet),
    ]
    yield ["`stabilize --track`", *both("stabilize", movie, **tracked), bundled("inference", stack=movie, **tracked)]
    yield ["`stabilize --canvas union`", *both("stabilize", movie, canvas="union", report=False), None]
    yield ["`register --initial`", *both("register", *scans, initial=landmarks, report=False), None]
    yield ["`register --transform rigid`", *both("register", *scans, transform="rigid", report=False), None]
    yield ["`register --also`", *both("register", *scans, also=scans[1], report=False), None]
    composed = seconds(lambda: pareg.load(pair).inverse().then(pareg.load(pair)).registered)
    yield ["`load`, compose and resample", composed, None, None]
    yield ["`apply`, movie", *both("apply", still, movie, suffix=".tif"), None]
    yield ["`apply`, volume", *both("apply", pair, scans[1], suffix=".nii"), None]
    yield ["`export` as .nii.gz", *both("export", pair, suffix=".nii.gz"), None]
    yield ["`measure`, movie", *both("measure", still), None]
    listed = bundled("compare", stack=movie, methods=["spline", "dis"], options={"report": False})
    yield ["`compare`, two methods", *both("compare", movie, **compared), listed]
    yield ["`batch`, four movies", *both("batch", cases, report=False), None]
    pareg.batch(cases, cohort := next(outputs), report=False)
    yield ["`measure`, that cohort", *both("measure", cohort), None]
    yield ["`train`, 40 steps", *both("train", movie, **steps), bundled("train", stacks=movie, track=False, **steps)]
    yield ["`--help`", None, module("pareg", "--help"), module("monai.bundle", "--help")]


TABLES = {
    "pairs": (pairs, COLUMNS),
    "movies": (movies, COLUMNS),
    "others": (others, ["Feature", "Python", "Command", "Bundle"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    chosen = parser.parse_args().tables
    print_hardware()
    with tempfile.TemporaryDirectory() as scratch:
        # So that the Python calls find everything loaded.
        pareg.stabilize(Ear(0, (64, 64)).movie(2).frames, Path(scratch, "warm"))
        pareg.register(*[Breast(0, 4.0).scan()] * 2)
        for title in chosen:
            print_table(f"{title}, in seconds", TABLES[title][1], TABLES[title][0](Path(scratch)))
