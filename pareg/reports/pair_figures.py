"""Pictures of a registered pair."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

from pareg.core.filters import resize
from pareg.core.grid import Grid
from pareg.evaluation.pair_review import PairReview
from pareg.evaluation.tissue import Tissue
from pareg.reports.figures import COLOURS, colour_bar, green_magenta, label, panels, plots, show


def views(grid: Grid) -> Iterator[tuple[int | None, str, np.ndarray]]:
    """Each projection's array axis, its name and its size."""
    if grid.ndim == 2:
        yield None, "", grid.extent
    for axis in range(3) if grid.ndim == 3 else ():
        yield axis, f", along {'xyz'[np.abs(grid.linear[:, axis]).argmax()]}", np.delete(grid.extent, axis)


def project(values: Tensor, axis: int | None) -> np.ndarray:
    return (values if axis is None else values.amax(axis)).cpu().numpy()


def overlays(review: PairReview) -> Figure:
    """Projections of the fixed (green) and moving (magenta) image, before and after."""
    grid = review.fixed.work.grid
    planes = list(views(grid))
    figure, axes = panels(len(planes), 2, 0.4 + sum(min(5.3 * size[0] / size[1], 6) + 0.3 for *_, size in planes))
    axes[0, 0].get_gridspec().set_height_ratios([size[0] / size[1] for *_, size in planes])
    figure.subplots_adjust()
    for column, stage in enumerate(("before", "after")):
        images = getattr(review, stage).vessel_images
        for row, (axis, name, size) in enumerate(planes):
            show(
                axes[row, column],
                green_magenta(project(image, axis) for image in images),
                size,
                grid.unit,
                stage + name,
            )
    return figure


def depth_layers(review: PairReview) -> Figure:
    """The registered overlay along the first axis, of what lies below each of three depths."""
    tissue, grid = Tissue(review.fixed), review.fixed.work.grid
    coarse = grid.coarsened(5 * review.fixed.step)
    depth = torch.from_numpy(tissue.depth(coarse.points().reshape(-1, 3)).reshape(coarse.shape)).float()
    depth, images, layers = (
        resize(depth.to(review.fixed.device), grid.shape),
        review.after.vessel_images,
        tissue.layers(),
    )
    axis, _, size = next(views(grid))
    figure, axes = panels(1, 3, 0.4 + min(3.5 * size[0] / size[1], 6))
    for panel in axes[0, len(layers) :]:
        panel.set_axis_off()
    floor = 0.1 * float(np.percentile(project(images[0], axis), 99.7))  # or an empty layer would show its noise
    for panel, start in zip(axes[0], layers, strict=False):
        below = (depth >= start).float()
        image = green_magenta((project(image * below, axis) for image in images), floor=floor)
        show(panel, image, size, grid.unit, f"deeper than {start:g} {grid.unit}")
    return figure


def maps(review: PairReview) -> Figure:
    """Displacement, Jacobian and confidence, averaged along the first axis over the vessels."""
    confidence, deformation = review.matches.confidence, review.after.deformation
    grid = review.fixed.work.grid.coarsened(
        review.fixed.work.grid.extent.max() / (48 if confidence.grid.ndim == 3 else 96)
    )
    weight = (
        resize(review.fixed.vessel_mask.float(), grid.shape, 1.5 * grid.spacing / review.fixed.work.grid.spacing)
        .cpu()
        .numpy()
    )
    shown = weight > 0.05 * weight.max()
    points, (axis, _, size) = grid.points()[shown], next(views(grid))
    layers: tuple[tuple[np.ndarray, str, str, dict[str, Any]], ...] = (
        (
            np.linalg.norm(deformation.to_moving(points) - points, axis=1),
            "displacement",
            grid.unit,
            {"cmap": "viridis"},
        ),
        (
            deformation.determinant(points),
            "Jacobian",
            "moving volume per fixed volume",
            {"cmap": "coolwarm", "vmin": 0.5, "vmax": 1.5},
        ),
        (confidence.at(points), "confidence", "share of vessels matched", {"cmap": "cividis", "vmin": 0, "vmax": 1}),
    )
    height = 1.25 + min(3.5 * size[0] / size[1], 6)
    figure, axes = panels(1, 3, height)
    figure.subplots_adjust(bottom=0.95 / height)
    for panel, (values, title, unit, style) in zip(axes[0], layers, strict=True):
        sums = np.zeros((2, *grid.shape))
        sums[:, shown] = values * weight[shown], weight[shown]
        total, count = sums if axis is None else sums.sum(1 + axis)
        style["cmap"] = colormaps[str(style["cmap"])].with_extremes(bad="0.25")
        colour_bar(show(panel, total / np.where(count > 0, count, np.nan), size, grid.unit, title, **style), unit)
    return figure


def curves(review: PairReview, losses: list[float]) -> Figure | None:
    """Landmark errors and the loss, as far as there are any."""
    count = bool(review.landmarks) + bool(losses)
    if not count:
        return None
    figure, axes = plots(count)
    if review.landmarks:
        for stage, colour in COLOURS.items():
            errors = np.sort(getattr(review, stage).distances(review.landmarks))
            axes[0].plot(errors, np.linspace(0, 100, len(errors)), ".-", color=colour, label=stage)
        axes[0].set_xscale("symlog", linthresh=review.fixed.image.grid.spacing.min())
        axes[0].xaxis.set_major_formatter("{x:g}")
        label(axes[0], f"landmark error ({review.fixed.image.grid.unit})", "landmarks within it (%)")
    if losses:
        axes[-1].plot(np.linspace(0, 100, len(losses)), losses, color=COLOURS["after"])
        label(axes[-1], "progress of the fit (%); each level has its own scale", "loss")
    return figure
