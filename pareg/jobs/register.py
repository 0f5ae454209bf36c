"""`pareg register`."""

import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareg.core.deformation import Deformation
from pareg.core.image import Image
from pareg.core.resample import resample
from pareg.core.runtime import choose_device, use_threads
from pareg.core.sampling import Interpolation
from pareg.evaluation.pair_review import PairReview
from pareg.io.formats import ImageLike, check_writable, path_of, write_image
from pareg.io.layout import Layout, read_image
from pareg.io.points import LandmarksLike, landmark_files, read_landmarks
from pareg.io.staging import staged_folder
from pareg.io.transform_file import GRIDS, INVERSE, TRANSFORM, PairResult
from pareg.jobs.inputs import described_inputs
from pareg.jobs.record import METRICS, track_result, versions, write_metrics, write_report
from pareg.pipelines.pairs.base import PairMethod
from pareg.pipelines.pairs.scan import prepare_pair
from pareg.pipelines.registry import make_method

CONFIDENCE, OVERLAP = "confidence.nii.gz", "overlap.nii.gz"


@dataclass(frozen=True)
class Registration:
    """What `register` returns."""

    registered: Image
    """The moving image on the fixed grid."""
    deformation: Deformation
    """From fixed to moving points."""
    metrics: dict[str, Any]
    """As in metrics.json."""
    review: PairReview

    @cached_property
    def transforms(self) -> PairResult:
        fixed, moving = self.review.fixed.image.grid, self.review.moving.image.grid
        return PairResult(self.deformation, self.deformation.inverse(moving), fixed, moving)

    @property
    def confidence(self) -> Image:
        """The local share of matched vessels, on a coarse grid in the fixed image's space."""
        return Image(self.review.matches.confidence.values.numpy(), self.review.matches.confidence.grid)

    @property
    def overlap(self) -> Image:
        """On the fixed grid: 1 where both scans have data."""
        return Image(self.review.after.shared.cpu().numpy().view(np.uint8), self.registered.grid)


def register(
    fixed: ImageLike,
    moving: ImageLike,
    out: str | PathLike[str] | None = None,
    *,
    method: str | PairMethod = "muvinn",
    landmarks: LandmarksLike | None = None,
    fixed_mask: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    depth_map: ImageLike | None = None,
    dark_vessels: bool = False,
    interpolation: Interpolation = "linear",
    format: str = "nii",
    report: bool = True,
    track: bool = False,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    threads: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Registration:
    """Align `moving` with `fixed`, 2D or 3D, and write the result to the folder `out` if one is given.

    Images are paths, ([z,] y, x) arrays or MetaTensors. `options` are the fields of `Layout`, such as `spacing`
    and `axes`, and the method's settings. Landmarks score the result and never steer it.
    """
    began, layout = time.perf_counter(), Layout.taken_from(options)
    solver: PairMethod = make_method("pairs", method, options)
    chosen, name = choose_device(device), f"registered.{format}"
    use_threads(threads)
    check_writable(Path(name))
    inputs = {"fixed": fixed, "moving": moving, "fixed_mask": fixed_mask, "moving_mask": moving_mask}
    inputs["depth_map"] = depth_map
    files = [*map(path_of, inputs.values()), *landmark_files(landmarks)]
    names = [name, TRANSFORM, INVERSE, GRIDS, CONFIDENCE, OVERLAP, METRICS]

    with nullcontext() if out is None else staged_folder(Path(out), names, files, overwrite) as folder:
        images = {role: read_image(data, layout) for role, data in inputs.items() if data is not None}
        scans = prepare_pair(**images, device=chosen, dark_vessels=dark_vessels)
        grids = images["fixed"].grid, images["moving"].grid
        points = None if landmarks is None else read_landmarks(landmarks, *grids)
        recipe = solver.recipe(grids[0].shape, seed)
        recipe.load(chosen)

        losses: list[float] = []
        ready = time.perf_counter()
        deformation = recipe.run(*scans, seed, losses)
        estimated = time.perf_counter()
        registered = resample(images["moving"], deformation, grids[0], interpolation, chosen)
        resampled = time.perf_counter()
        review = PairReview(*scans, deformation, registered, points)
        metrics = review.metrics()
        seconds = {
            "estimate": estimated - ready,
            "resample": resampled - estimated,
            "metrics": time.perf_counter() - resampled,
        }
        run = {"dark_vessels": dark_vessels, "interpolation": interpolation, "device": str(chosen), "seed": seed}
        metrics |= {
            "seconds": seconds,
            "settings": {"method": recipe.name, **recipe.settings} | run | {"threads": torch.get_num_threads()},
            **described_inputs({role: inputs[role] for role in images}),
            "layout": asdict(layout),
            "outputs": {"registered": name},
            "versions": versions(),
            "losses": losses[:: len(losses) // 500 + 1],
        }
        result = Registration(registered, deformation, metrics, review)
        if folder is not None:
            result.transforms.save(folder)
            for file, image in ((name, registered), (CONFIDENCE, result.confidence), (OVERLAP, result.overlap)):
                write_image(folder / file, image)
            if report:
                from pareg.reports.pages import pair_page

                write_report(folder, *pair_page(review, metrics))
        seconds["total"] = time.perf_counter() - began
        if folder is not None:
            write_metrics(folder, metrics)
    if track and out is not None:
        track_result(Path(out))
    return result
