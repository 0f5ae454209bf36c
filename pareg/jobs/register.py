"""`pareg register`."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import torch

from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.core.resample import resample
from pareg.core.runtime import choose_device, library_call, meanwhile
from pareg.core.sampling import Interpolation, load_lookup
from pareg.evaluation.pair_review import PairReview
from pareg.io.formats import ImageLike, check_writable, path_of
from pareg.io.initial import InitialLike, initial_files
from pareg.io.layout import Layout
from pareg.io.pair_result import PairResult
from pareg.io.points import LandmarksLike, landmark_files
from pareg.io.transform_file import GRIDS, INVERSE, TRANSFORM
from pareg.jobs.outcome import delivery, timed
from pareg.jobs.pair_case import PairCase, listed
from pareg.jobs.pair_outputs import MAPS, Canvas, on_fixed_grid, pair_outputs, union_margins
from pareg.jobs.registration import Registration
from pareg.jobs.signal_maps import pair_map_names, pair_maps
from pareg.pipelines.pairs.base import PairMethod, PairRecipe
from pareg.pipelines.pairs.scan import prepare_pair
from pareg.pipelines.registry import DEFAULTS, make_method

CURVE_POINTS = 500
"""A longer loss curve is thinned."""


def register_case(
    case: PairCase,
    method: str | PairMethod | PairRecipe = DEFAULTS["pairs"],
    *,
    dark_vessels: bool | None = None,
    interpolation: Interpolation = "linear",
    canvas: Canvas = "fixed",
    format: str = "nii",
    device: str | torch.device = "auto",
    threads: int | None = None,
    seed: int = 0,
    **settings: Any,
) -> Registration:
    """Estimate, resample and judge, in memory. `format` is that in which the registered image will be saved."""
    if canvas not in get_args(Canvas):
        raise InputError(f"canvas must be fixed or union, not {canvas!r}")
    chosen, seconds, losses = choose_device(device), dict[str, float](), list[float]()
    fixed, moving = case.images["fixed"], case.images["moving"]
    with library_call(threads):
        recipe: PairRecipe = make_method("pairs", method, settings).recipe(fixed.grid.shape, seed)
        recipe.load(chosen)
        load_lookup(max(fixed.grid.size, moving.grid.size) * (fixed.grid.ndim == 3), chosen)
        with timed(seconds, "estimate"):
            scans = prepare_pair(**case.images, device=chosen, dark_vessels=dark_vessels)
            deformation = recipe.run(*scans, seed, losses, case.initial)
        with timed(seconds, "resample"):
            margins = union_margins(fixed.grid, moving.grid, deformation) if canvas == "union" else None
            grid = fixed.grid if margins is None else fixed.grid.padded(margins)
            deformation = deformation if margins is None else deformation.extended(grid)
            registered = Image(resample(moving, deformation, grid, interpolation, chosen).values, grid)
        with timed(seconds, "metrics"):
            review = PairReview(*scans, deformation, on_fixed_grid(registered, fixed.grid, margins), case.landmarks)
            judgement = review.metrics()
        images = list(pair_outputs(case, review, registered, margins, interpolation, format))
        images += pair_maps(case.images, registered, case.inputs[0].layout)
        run: dict[str, Any] = {
            "dark_vessels": dark_vessels,
            "interpolation": interpolation,
            "canvas": canvas,
            "device": str(chosen),
        }
        run |= {"seed": seed, "threads": torch.get_num_threads()}
    if judgement["reasons"] and recipe.settings.get("transform") in ("rigid", "affine"):
        judgement["advice"].insert(0, "use --transform deformable, unless the tissue cannot have deformed")
    result = PairResult(
        **judgement,
        seconds=seconds | {"total": sum(seconds.values())},
        settings={"method": recipe.name, **recipe.settings, **run},
        recipe=recipe.described(),
        inputs=case.inputs,
        notes=case.notes,
        margins=margins,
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
    initial: InitialLike | None = None,
    also: Sequence[ImageLike] = (),
    dark_vessels: bool | None = None,
    interpolation: Interpolation = "linear",
    canvas: Canvas = "fixed",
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
    and `axes`, and the method's settings. Landmarks score the result and never steer it; `initial` steers it.
    `also` are further images in the moving scan's space, which are moved alike.
    """
    layout = Layout.taken_from(options)
    solver, chosen = make_method("pairs", method, options), choose_device(device)
    check_writable(Path(f"registered.{format}"))
    maps = {"fixed_mask": fixed_mask, "moving_mask": moving_mask, "depth_map": depth_map}
    files = [
        *map(path_of, (fixed, moving, *maps.values(), *listed(also))),
        *landmark_files(landmarks),
        *initial_files(initial),
    ]
    names = [
        f"registered.{format}",
        TRANSFORM,
        INVERSE,
        GRIDS,
        *(f"{role}.nii.gz" for role in MAPS),
        *pair_map_names(layout),
    ]
    with library_call(threads), delivery(out, names, files, report=report, track=track, overwrite=overwrite) as to:
        case = PairCase.read(fixed, moving, landmarks=landmarks, initial=initial, also=also, layout=layout, **maps)
        to.outcome = registration = register_case(
            case,
            solver,
            dark_vessels=dark_vessels,
            interpolation=interpolation,
            canvas=canvas,
            format=format,
            device=chosen,
            seed=seed,
        )
        if to.folder is not None:
            to.resources.enter_context(meanwhile(partial(registration.write, to.folder)))  # beside the report
    return registration
