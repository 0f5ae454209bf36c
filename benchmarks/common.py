"""What the benchmarks share."""

import platform
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch

import pareg
from pareg.core.motion import Motion
from pareg.core.runtime import available_cores
from pareg.evaluation.phantoms import Breast, EarMovie, Visit
from pareg.io.formats import write_image
from pareg.io.points import write_pairs
from pareg.measurement.diameters import full_widths


def print_hardware() -> None:
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    print(f"pareg {pareg.__version__}, torch {torch.__version__}, {available_cores()} {platform.machine()} cores{gpu}")


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, each row as soon as it comes."""
    print(f"\n{title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        cells = [f"{value:.3g}" if isinstance(value, float) else "" if value is None else str(value) for value in row]
        print("| " + " | ".join(cells) + " |", flush=True)


def write_pair(
    folder: Path, breast: Breast, visit: Visit, suffix: str = "nii", first: Visit | None = None
) -> list[Path]:
    """The fixed scan, the moving scan and the landmarks."""
    files = [folder / f"fixed.{suffix}", folder / f"moving.{suffix}", folder / "landmarks.csv"]
    write_image(files[0], breast.scan(first))
    write_image(files[1], breast.scan(visit))
    write_pairs(files[2], *breast.landmarks(visit))
    return files


def artery_ratio(movie: EarMovie, frames: np.ndarray, motion: Motion) -> float:
    """The artery's width in the last eighth of the corrected frames over that in the first eighth."""
    distance = movie.ear.across(movie.corrected_tissue(motion).nanmedian(0).values)[0].numpy()[:, 60:-60]
    near, few = np.abs(distance) < 15, max(len(frames) // 8, 1)
    bins = (4 * (distance[near] + 15)).astype(int)
    means = (part.mean(0)[:, 60:-60][near] for part in (frames[:few], frames[-few:]))
    first, last = full_widths(np.array([np.bincount(bins, mean) / np.bincount(bins) for mean in means]))
    return float(last / first)
