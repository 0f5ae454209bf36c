"""`pareg apply`: a saved result on further images, stacks, label maps and points."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.core.resample import move_frames, resample, run_length
from pareg.core.runtime import choose_device, use_threads
from pareg.core.sampling import Interpolation, is_label_map
from pareg.io.formats import ImageLike, check_writable, path_of, write_image
from pareg.io.layout import Layout, read_image
from pareg.io.motion_file import MOTION, MotionFile
from pareg.io.points import POINT_SUFFIXES, frame_numbers, read_points
from pareg.io.stack import Stack
from pareg.io.stack_writer import stack_writer
from pareg.io.staging import staged_file
from pareg.io.transform_file import PairResult
from pareg.jobs.inputs import input_files, input_name
from pareg.jobs.record import read_metrics


def _pair_points(result: PairResult, path: Path, target: Path | None, inverse: bool) -> np.ndarray:
    points = read_points(path, result.fixed if inverse else result.moving)
    moved = (result.forward.to_moving if inverse else result.forward.to_fixed)(points.coordinates)
    if target is not None:
        points.write(target, moved)
    return moved


def _pair_image(
    result: PairResult,
    data: ImageLike,
    layout: Layout,
    interpolation: Interpolation | None,
    inverse: bool,
    device: torch.device,
) -> Image:
    own, target = (result.fixed, result.moving) if inverse else (result.moving, result.fixed)
    image, side = read_image(data, layout).placed_like(own), "fixed" if inverse else "moving"
    if (image.grid.ndim, image.grid.unit) != (own.ndim, own.unit):
        raise InputError(
            f"the input is {image.grid.shape} in {image.grid.unit}, but the {side} image was {own.shape} in {own.unit}"
        )
    if not own.contains(image.grid.resized([8] * own.ndim).points()).any() and not image.grid.contains(own.centre):
        raise InputError(f"the input lies wholly outside the {side} image; check its origin and spacing")
    interpolation = interpolation or ("nearest" if is_label_map(image.values) else "linear")
    return resample(image, result.backward if inverse else result.forward, target, interpolation, device)


def _movie_points(log: MotionFile, path: Path, target: Path | None, inverse: bool) -> np.ndarray:
    points = read_points(path, Grid.regular(log.shape))
    frames, moved = frame_numbers(path, points.table.numbers(["frame"]), len(log)), np.empty_like(points.coordinates)
    for number in np.unique(frames).tolist():
        index = points.coordinates[frames == number, ::-1]
        moved[frames == number] = log.read(number, number + 1).move_points(index, log.shape, to_raw=inverse)[:, ::-1]
    if target is not None:
        points.write(target, moved)
    return moved


def _movie(
    log: MotionFile,
    stack: Stack,
    target: Path | None,
    interpolation: Interpolation,
    inverse: bool,
    device: torch.device,
) -> np.ndarray | None:
    parts = (
        move_frames(stack.read(*run), log.read(*run), interpolation, device, inverse=inverse)
        for run in stack.runs("applying", run_length(stack.frame_shape, device))
    )
    if target is None:
        return stack.as_given(np.concatenate(list(parts)))[0]
    with stack_writer(target, stack) as write:
        for part in parts:
            write(part)
    return None


def apply(
    result: str | PathLike[str],
    data: ImageLike,
    out: str | PathLike[str] | None = None,
    *,
    interpolation: Interpolation | None = None,
    inverse: bool = False,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    threads: int | None = None,
    **layout: Any,
) -> Image | np.ndarray | None:
    """Move `data` as the moving image or the raw movie was moved, or back if `inverse`; write it to `out` if given.

    `result` is a folder from `register` or `stabilize`, and `data` an image, a stack or a file of points. Returns an
    `Image` for an image and an array for points or a stack, except that a stack with an `out` is only streamed there.
    """
    folder, path, chosen = Path(result), path_of(data), choose_device(device)
    metrics = read_metrics(folder)
    use_threads(threads)
    recorded, points = Layout(**metrics["layout"]), path is not None and path.suffix.lower() in POINT_SUFFIXES
    if not points:
        recorded = replace(recorded, **{name: value for name, value in layout.items() if name in ("shape", "dtype")})
        recorded = Layout(**asdict(recorded.fitted_to(data)) | layout)
    if path is not None and input_name(data) in (metrics["inputs"].get("moving"), metrics["inputs"].get("stack")):
        interpolation = interpolation or metrics["settings"].get("interpolation", "cubic")
    if out is not None:
        check_writable(Path(out), *([(".csv",)] if points else []))
    protected = [path, *input_files(metrics)]

    with nullcontext() if out is None else staged_file(Path(out), protected, overwrite) as target:
        if "stack" in metrics["inputs"]:
            with MotionFile(folder / MOTION) as log:
                if points and path is not None:
                    return _movie_points(log, path, target, inverse)
                stack = Stack.beside(data, recorded, log.shape, len(log), log.interleaved)
                return _movie(log, stack, target, interpolation or stack.interpolation, inverse, chosen)
        if points and path is not None:
            return _pair_points(PairResult.load(folder), path, target, inverse)
        image = _pair_image(PairResult.load(folder), data, recorded, interpolation, inverse, chosen)
        if target is not None:
            write_image(target, image)
        return image
