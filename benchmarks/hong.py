"""Hong 2024's Tables 1 to 5 on the ear phantom, with geometric error and artery width. It trains eleven networks."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from common import artery_ratio, print_hardware, print_table

import pareg
from pareg.bundles.train import RECIPES, run_training
from pareg.core.runtime import available_cores
from pareg.evaluation import movie_metrics
from pareg.evaluation.metrics import similarity
from pareg.evaluation.phantoms import Ear, EarMovie

LOSSES = {"MSE": "torch.nn.MSELoss", "SSIM": "pareg.core.similarity.SSIMLoss"}
SETTINGS = [(weight, 0.6) for weight in (10, 1, 0.1, 0.01, 0.001)] + [(10, sigma) for sigma in (0.1, 0.3, 0.9, 1.2)]
"""Lambda and sigma: the paper's choice, then each varied."""


def trained(folder: Path, name: str, role: str, overrides: dict) -> Path:
    model, movie = folder / name / "model.pt", str(folder / "movie.npy")
    if not model.exists():
        run_training(RECIPES["unet-paper"][role], stacks=movie, output_dir=str(model.parent), track=False, **overrides)
    return model


def line_row(movie: EarMovie, **options: object) -> list:
    result = pareg.stabilize(movie.frames, lines_only=True, **options)
    along = result.motion.lines.correct(torch.from_numpy(movie.tissue[:, :1]), "linear")[:, 0, 16:-16]
    zigzag = (along.diff(n=2).abs() / 2)[torch.from_numpy(movie.frames[:, 16:-16, 1:-1] > 3000)].mean()
    return [*(result.metrics["after"][name] for name in ("line_psnr", "line_ssim", "h", "is")), float(zigzag)]


def so2_scores(so2: np.ndarray) -> list:
    scores = [
        similarity(*torch.from_numpy(np.nan_to_num(so2[[0, number], 32:-32, 48:-48])))
        for number in (9, 19, len(so2) - 1)
    ]
    return [float(np.mean([own[name] for own in scores])) for name in ("psnr", "ncc", "ssim")]


def frame_row(movie: EarMovie, **options: object) -> dict:
    result = pareg.stabilize(movie.frames, also=[movie.so2], **options)
    raw, corrected = (
        torch.from_numpy(frames[-1, 32:-32, 48:-48].astype(np.float32)) for frames in (movie.frames, result.frames)
    )
    return {
        **result.metrics["after"],
        "before": result.metrics["before"],
        "h": movie_metrics.high_frequency_retention(raw, corrected),
        "is": movie_metrics.hue_intersection(raw, corrected),
        "so2": so2_scores(result.also[0]),
        "geometry": [movie.error(result.motion), artery_ratio(movie, result.frames, result.motion)],
    }


def main(steps: int, jobs: int, size: list[int], keep: Path | None) -> None:
    movie = Ear(300, (size[0], size[1]), density=1.5).movie(24)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).absolute() / f"{steps}-steps-{size[0]}x{size[1]}"
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "movie.npy", movie.frames)
        studies = {name: ("lines", {"loss::similarity::_target_": loss}) for name, loss in LOSSES.items()}
        for weight, sigma in SETTINGS:
            studies[f"{weight}-{sigma}"] = ("frames", {"loss::weight": weight, "loss::similarity::sigma": sigma})
        threads = (max(available_cores() // jobs, 1),)
        with ProcessPoolExecutor(jobs, get_context("spawn"), torch.set_num_threads, threads) as pool:
            schedule = {"epochs": 4, "steps": steps // 4}
            futures = {
                name: pool.submit(trained, folder, name, role, own | schedule) for name, (role, own) in studies.items()
            }
            models = {name: future.result() for name, future in futures.items()}
        lines = [
            [f"unet-paper, {name}", *line_row(movie, method="unet-paper", line_model=models[name])] for name in LOSSES
        ]
        papers = {
            name: frame_row(movie, method="unet-paper", model=models[name]) for name in models if name not in LOSSES
        }
    rows = {name: frame_row(movie, method=name) for name in ("sift", "demons", "dis", "unet", "spline")}
    rows["unet-paper"], before = papers["10-0.6"], rows["spline"]["before"]

    print_hardware()
    lines = [["raw", before["line_psnr"], before["line_ssim"], None, None, None], *lines, ["spline", *line_row(movie)]]
    print_table("Tables 1 and 2: lines", ["Method", "PSNR", "SSIM", "H", "IS", "Zigzag, px"], lines)
    geometry = ["Error, px", "Artery (truth 0.70)"]
    print_table(
        "Tables 3 and 4: frames",
        ["Method", "PSNR", "NCC", "sO2 PSNR", "sO2 NCC", "sO2 SSIM", *geometry],
        [["raw", before["psnr"], before["ncc"], *so2_scores(movie.so2), None, None]]
        + [[name, row["psnr"], row["ncc"], *row["so2"], *row["geometry"]] for name, row in rows.items()],
    )
    studied = [
        [*pair, *(row[name] for name in ("ssim", "is", "h")), *row["geometry"]]
        for pair in SETTINGS
        for row in [papers["{}-{}".format(*pair)]]
    ]
    print_table("Table 5: lambda and sigma", ["Lambda", "Sigma", "SSIM", "IS", "H", *geometry], studied)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6380, help="for each network")
    parser.add_argument("--jobs", type=int, default=1, help="networks trained at once")
    parser.add_argument("--size", type=int, nargs=2, default=[320, 1024], help="rows and columns of a frame")
    parser.add_argument("--keep", type=Path, help="a folder for the networks, from which a rerun resumes")
    main(**vars(parser.parse_args()))
