"""`pareg register`."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareg.core.image import Image
from pareg.core.resample import resample
from pareg.core.runtime import choose_device, library_call
from pareg.core.sampling import Interpolation
from pareg.evaluation.pair_review import PairReview
from pareg.io.formats import ImageLike, check_writable, format_for, path_of
from pareg.io.layout import Layout
from pareg.io.pair_result import PairResult
from pareg.io.points import LandmarksLike, landmark_files
from pareg.io.result import Output
from pareg.io.transform_file import GRIDS, INVERSE, TRANSFORM
from pareg.jobs.outcome import delivery, timed
from pareg.jobs.pair_case import PairCase
from pareg.jobs.registration import Registration
from pareg.jobs.signal_maps import pair_map_names, pair_maps
from pareg.pipelines.pairs.base import PairMethod, PairRecipe
from pareg.pipelines.pairs.scan import prepare_pair
from pareg.pipelines.registry import DEFAULTS, make_method

MAPS = ("error", "confidence", "overlap")
CURVE_POINTS = 500
"""A longer loss curve is thinned."""


def _registered(format: str, image: Image) -> Output:
    axes = "C" * (image.values.ndim > image.grid.ndim) + "ZYX"[-image.grid.ndim :]
    stated = Layout(axes if format in ("npy", "mat", "h5") else None)
    return Output(role="registered", name=f"registered.{format_for(format, image.grid)}", layout=stated)


def register_case(
    case: PairCase,
    method: str | PairMethod | PairRecipe = DEFAULTS["pairs"],
    *,
    dark_vessels: bool | None = None,
    interpolation: Interpolation = "linear",
    format: str = "nii",
    device: str | torch.device = "auto",
    threads: int | None = None,
    seed: int = 0,
    **settings: Any,
) -> Registration:
    """Estimate, resample and judge, in memory. `format` is that in which the registered image will be saved."""
    chosen, seconds, fixed, moving = (
        choose_device(device),
        dict[str, float](),
        case.images["fixed"],
        case.images["moving"],
    )
    with library_call(threads):
        recipe: PairRecipe = make_method("pairs", method, settings).recipe(fixed.grid.shape, seed)
        recipe.load(chosen)
        with timed(seconds, "estimate"):
            scans, losses = prepare_pair(**case.images, device=chosen, dark_vessels=dark_vessels), list[float]()
            deformation = recipe.run(*scans, seed, losses)
        with timed(seconds, "resample"):
            registered = resample(moving, deformation, fixed.grid, interpolation, chosen)
        with timed(seconds, "metrics"):
            review = PairReview(*scans, deformation, registered, case.landmarks)
            judgement = review.metrics()
            maps = [Image(volume.values.numpy(), volume.grid) for volume in (review.error, review.confidence)]
        run = {"dark_vessels": dark_vessels, "interpolation": interpolation, "device": str(chosen), "seed": seed}
        run["threads"] = torch.get_num_threads()
    maps.append(Image(review.after.shared.cpu().numpy().view(np.uint8), fixed.grid))
    images = [(_registered(format, registered), registered)]
    for role, image in zip(MAPS, maps, strict=True):
        images.append((Output(role=role, name=f"{role}.{format_for('nii.gz', image.grid)}"), image))
    images += pair_maps(case.images, registered, case.inputs[0].layout)
    result = PairResult(
        **judgement,
        seconds=seconds | {"total": sum(seconds.values())},
        settings={"method": recipe.name, **recipe.settings, **run},
        recipe=recipe.described(),
        inputs=case.inputs,
        notes=case.notes,
        found_dark_vessels=(scans[0].dark_vessels, scans[1].dark_vessels),
        outputs=[output for output, _ in images],
        losses=losses[:: len(losses) // CURVE_POINTS + 1],
    )
    registration = Registration(result, deformation, (fixed.grid, moving.grid))
    registration.review, registration.images = review, {output.name: image for output, image in images}
    return registration


def register(
    fixed: ImageLike,
    moving: ImageLike,
    out: str | PathLike[str] | None = None,
    *,
    method: str | PairMethod | PairRecipe = DEFAULTS["pairs"],
    landmarks: LandmarksLike | None = None,
    fixed_mask: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    depth_map: ImageLike | None = None,
    dark_vessels: bool | None = None,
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
    layout = Layout.taken_from(options)
    solver, chosen = make_method("pairs", method, options), choose_device(device)
    check_writable(Path(f"registered.{format}"))
    maps = {"fixed_mask": fixed_mask, "moving_mask": moving_mask, "depth_map": depth_map}
    files = [*map(path_of, (fixed, moving, *maps.values())), *landmark_files(landmarks)]
    names = [
        f"registered.{format}",
        TRANSFORM,
        INVERSE,
        GRIDS,
        *(f"{role}.nii.gz" for role in MAPS),
        *pair_map_names(layout),
    ]
    with library_call(threads), delivery(out, names, files, report=report, track=track, overwrite=overwrite) as to:
        case = PairCase.read(fixed, moving, landmarks=landmarks, layout=layout, **maps)
        to.outcome = registration = register_case(
            case,
            solver,
            dark_vessels=dark_vessels,
            interpolation=interpolation,
            format=format,
            device=chosen,
            seed=seed,
        )
        if to.folder is not None:
            registration.write(to.folder)
    return registration
