"""The images that `register` writes, on the fixed grid or on a canvas that holds both scans."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from pareg.core.deformation import Deformation
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.core.resample import field_of_view, resample
from pareg.core.sampling import Interpolation
from pareg.evaluation.pair_review import PairReview
from pareg.io.formats import format_for, suffix
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.result import Output
from pareg.jobs.pair_case import PairCase

Canvas = Literal["fixed", "union"]
MAPS = ("error", "confidence", "overlap")
BARE_FORMATS = ("npy", "mat", "h5")
"""These cannot name their axes."""


def output_for(role: str, stem: str, format: str, image: Image) -> tuple[Output, Image]:
    axes = "C" * (image.values.ndim > image.grid.ndim) + "ZYX"[-image.grid.ndim :]
    stated = Layout(axes if format in BARE_FORMATS else None)
    return Output(role=role, name=f"{stem}.{format_for(format, image.grid)}", layout=stated), image


def also_stem(source: Input, taken: set[str], unnamed: str = "also") -> str:
    """A name for a further image's output, which is added to those `taken`. Some file systems ignore case."""
    name = source.variable or (source.path.name[: -len(suffix(source.path)) or None] if source.path else unnamed)
    name = "registered_" + name.strip("/").replace("/", "_")
    stem = next(stem for stem in (name, *(f"{name}{n + 2}" for n in range(len(taken)))) if stem.lower() not in taken)
    taken.add(stem.lower())
    return stem


def union_margins(fixed: Grid, moving: Grid, deformation: Deformation) -> list[tuple[int, int]]:
    """The voxels to add before and after each axis of the fixed grid, so that it holds the whole moving scan."""
    lattice = np.moveaxis(np.indices([17] * moving.ndim), 0, -1).reshape(-1, moving.ndim) / 16
    index = fixed.to_index(deformation.to_fixed(moving.to_points(lattice * (np.array(moving.shape) - 1))))
    beyond = np.c_[-index.min(0), index.max(0) - fixed.shape + 1]
    most = 2 * np.linalg.norm(moving.extent) / fixed.spacing  # which only a failed registration would exceed
    return [(int(low), int(high)) for low, high in np.rint(np.nan_to_num(beyond).clip(0, most[:, None]))]


def _padded(image: Image, margins: list[tuple[int, int]]) -> Image:
    channels = [(0, 0)] * (image.values.ndim - image.grid.ndim)
    return Image(np.pad(image.values, channels + margins), image.grid.padded(margins))


def _mosaic(fixed: Image, registered: Image, overlap: np.ndarray, by_fixed: np.ndarray) -> Image:
    """The mean where both scans have data; elsewhere whichever has."""
    first, second = (image.channels.astype(np.float32) for image in (fixed, registered))
    if len(first) != len(second):
        first, second = first.mean(0, keepdims=True), second.mean(0, keepdims=True)
    values = np.where(overlap, (first + second) / 2, np.where(by_fixed, first, second))
    return Image(values if len(values) > 1 else values[0], fixed.grid)


def pair_outputs(
    case: PairCase,
    review: PairReview,
    registered: Image,
    margins: list[tuple[int, int]] | None,
    interpolation: Interpolation,
    format: str,
) -> Iterator[tuple[Output, Image]]:
    """`registered` lies on the canvas, which is the fixed grid with these `margins`."""
    deformation, device, taken = review.after.deformation, review.fixed.device, set[str]()
    yield output_for("registered", "registered", format, registered)
    for image, source in zip(case.also, [source for source in case.inputs if source.role == "also"], strict=True):
        moved = resample(
            image, deformation, registered.grid, "nearest" if image.kind == "labels" else interpolation, device
        )
        yield output_for("also", also_stem(source, taken), format, Image(moved.values, moved.grid))
    overlap = Image(review.after.shared.cpu().numpy().view(np.uint8), review.fixed.image.grid)
    if margins is not None:
        fixed, overlap = _padded(review.fixed.image, margins), _padded(overlap, margins)
        view, shape = review.fixed.view, review.fixed.image.grid.shape
        by_fixed = np.pad(
            np.ones(shape, bool) if view is None else view.resized(shape).values.cpu().numpy() > 0.5, margins
        )
        by_fixed |= ~field_of_view(review.moving.image.grid, deformation, fixed.grid, device).cpu().numpy()
        yield output_for("fixed", "fixed_on_canvas", format, fixed)
        yield output_for("mosaic", "mosaic", format, _mosaic(fixed, registered, overlap.values > 0, by_fixed))
    maps = [Image(volume.values.numpy(), volume.grid) for volume in (review.error, review.confidence)]
    for role, image in zip(MAPS, [*maps, overlap], strict=True):
        yield output_for(role, role, "nii.gz", image)


def on_fixed_grid(image: Image, fixed: Grid, margins: list[tuple[int, int]] | None) -> Image:
    """The part of an image on the canvas that the fixed scan covers."""
    part = [slice(low, low + n) for (low, _), n in zip(margins or [(0, 0)] * fixed.ndim, fixed.shape, strict=True)]
    return replace(image, values=image.values[(*[slice(None)] * (image.values.ndim - fixed.ndim), *part)], grid=fixed)
