"""All that needs a GPU or many cores. Each step leaves its output in FOLDER, and a rerun goes on from there."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import torch
from common import print_hardware, print_table, write_pair

import pareg
from pareg.core.runtime import available_cores
from pareg.evaluation.phantoms import Breast, Ear, Visit
from pareg.pipelines.pairs.methods import muvinn_paper
from pareg.pipelines.pairs.patch_fit import PatchFit

HERE = Path(__file__).parent


def run(*arguments: object) -> None:
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=HERE.parent, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    done.check_returncode()


def speed(device: str) -> None:
    """The default methods on one core, on all cores and on the device, once everything is loaded."""
    breast, visit, movie = Breast(800, 0.4), Visit.repositioned(801, badly=True), Ear(800).movie(40)
    scans, landmarks, frames = (
        (breast.scan(), breast.scan(visit)),
        breast.landmarks(visit),
        np.tile(movie.frames, (16, 1, 1)),
    )
    pairs, movies = [], []
    for place, threads in (("cpu", 1), ("cpu", available_cores()), (device, available_cores())):
        where = {"device": place, "threads": threads}
        first, second = (pareg.register(*scans, landmarks=landmarks, **where).result for _ in range(2))
        pairs.append([place, threads, second.after["tre"], first.seconds["estimate"], second.seconds["estimate"]])
        for method in ("spline", "unet"):
            still = pareg.stabilize(frames, method=method, **where)
            rate = len(frames) / (still.result.seconds["estimate"] + still.result.seconds["resample"])
            movies.append([place, threads, method, movie.error(still.motion[: len(movie.frames)]), round(rate)])
    print_table("muvinn, 42M voxels", ["Device", "Cores", "TRE, mm", "First estimate, s", "Second, s"], pairs)
    print_table("640 frames of 320 × 1024", ["Device", "Cores", "Method", "Error, px", "Frames a second"], movies)


class ResumingFit:
    """The trainer of a `muvinn-paper` fit that saves its state after each level, and goes on from there."""

    def __init__(self, checkpoint: Path) -> None:
        self.checkpoint, self.earlier_seconds = checkpoint, 0.0

    def __call__(self, fit: PatchFit) -> list[float]:
        began, losses = time.perf_counter(), [fit.step()]  # the first step makes the optimizer
        if self.checkpoint.exists():
            state = torch.load(self.checkpoint, map_location="cpu")
            fit.network.load_state_dict(state["network"])
            fit.optimizer.adam.load_state_dict(state["adam"])
            fit.random.set_state(state["random"])
            fit.done, self.earlier_seconds = state["done"], state["seconds"]
        while fit.done < fit.total_steps:
            losses.append(fit.step())
            if fit.done in fit.ends:
                state = {"network": fit.network.state_dict(), "adam": fit.optimizer.adam.state_dict(), "done": fit.done}
                state |= {"random": fit.random.get_state()}
                torch.save(state | {"seconds": self.earlier_seconds + time.perf_counter() - began}, self.checkpoint)
        return torch.stack(losses).tolist()


def paper_fit(folder: Path, name: str, files: list[Path], device: str, settings: dict) -> None:
    trainer = ResumingFit(folder / f"{name}.pt")
    method = muvinn_paper.Method(**settings).with_parts(trainer=trainer)
    result = pareg.register(*files[:2], method=method, landmarks=files[2], device=device).result
    row = [name, result.before["tre"], result.after["tre"], trainer.earlier_seconds + result.seconds["estimate"]]
    print_table("muvinn-paper", ["Pair", "TRE before", "TRE after", "Estimate, s"], [row])


def paper_training(folder: Path, device: str) -> None:
    """Both networks by one `pareg train`, as a user would make them for a movie."""
    movie = Ear(300).movie(80)
    np.save(folder / "movie.npy", movie.frames)
    pareg.train(folder / "movie.npy", folder / "unet-paper.pt", method="unet-paper", device=device, overwrite=True)
    still = pareg.stabilize(movie.frames, method="unet-paper", model=folder / "unet-paper.pt", device=device)
    print_table("unet-paper", ["Error, px"], [[movie.error(still.motion)]])


def steps(folder: Path, pairs: list[list[Path]], device: str) -> dict[str, Callable[[], None]]:
    def phantom() -> list[Path]:
        return write_pair(folder, Breast(800, 0.4), Visit.repositioned(802))

    return {
        "tests": lambda: run("-m", "pytest", "-q", "-k", "cuda", "tests/jobs"),
        "speed": lambda: speed(device),
        "muvinn-paper": lambda: paper_fit(folder, "phantom", phantom(), device, {}),
        **{
            f"muvinn-paper-{number}": lambda n=number, files=files: paper_fit(folder, f"pair-{n}", files, device, {})
            for number, files in enumerate(pairs, 1)
        },
        "unet-paper": lambda: paper_training(folder, device),
        "hong": lambda: run(HERE / "hong.py", "--jobs", min(available_cores(), 11), "--keep", folder),
        "unet": lambda: run(HERE / "train_shipped.py", "frames", folder / "unet.pt"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--pair", nargs=3, type=Path, action="append", default=[], help="FIXED MOVING LANDMARKS")
    parser.add_argument("--only", nargs="+", help="these steps")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print_hardware()
    for name, step in steps(arguments.folder.absolute(), arguments.pair, "cuda").items():
        if (output := arguments.folder / f"{name}.md").exists() or name not in (arguments.only or [name]):
            continue
        try:
            with redirect_stdout(text := StringIO()):
                step()
        finally:
            print(text.getvalue(), flush=True)
        output.write_text(text.getvalue(), "utf-8")
