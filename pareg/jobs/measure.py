"""`pareg measure`: from a registered result to tables and plots."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from pareg.core.errors import InputError
from pareg.core.runtime import choose_device, library_call
from pareg.io.staging import staged_folder
from pareg.jobs.load import load
from pareg.jobs.measure_movie import measure_movie
from pareg.jobs.measure_pair import measure_pair
from pareg.jobs.stabilization import Stabilization


@dataclass(frozen=True)
class Measurements:
    folder: Path
    summary: list[dict[str, Any]]
    """A row for each place and quantity of a movie, or for each region and layer of a pair."""


def measure(
    result: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    rois: str | PathLike[str] | None = None,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    threads: int | None = None,
) -> Measurements:
    """Measure the result of `register` or `stabilize`, into `out`, by default `result`/measurements."""
    folder, chosen, regions = Path(result), choose_device(device), None if rois is None else Path(rois)
    saved, target = load(folder), folder / "measurements" if out is None else Path(out)
    if saved.result.verdict == "failed":
        raise InputError(f"the verdict on {folder} is failed, so any change would be false: {saved.result.reasons[0]}")
    if target.resolve() == folder.resolve():
        raise InputError("measurements need a folder of their own")
    with library_call(threads), staged_folder(target, [], [regions, *saved.protected], overwrite) as staging:
        if isinstance(saved, Stabilization):
            return Measurements(target, measure_movie(saved, regions, staging))
        return Measurements(target, measure_pair(saved, regions, staging, chosen))
