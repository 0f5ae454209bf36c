"""Pictures of a registered pair."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from pareg.core.grid import Grid
from pareg.core.resample import resample_volume
from pareg.evaluation.figures import green_magenta, panels, show
from pareg.evaluation.pair_review import Overlay, PairReview


def views(grid: Grid) -> Iterator[tuple[int | None, str, np.ndarray]]:
    """Each projection's array axis, its name and its size."""
    if grid.ndim == 2:
        yield None, "", grid.extent
    for axis in range(3) if grid.ndim == 3 else ():
        yield axis, f", along {'xyz'[np.abs(grid.linear[:, axis]).argmax()]}", np.delete(grid.extent, axis)


def project(values: Tensor, axis: int | None) -> np.ndarray:
    return (values if axis is None else values.amax(axis)).cpu().numpy()


def vessel_images(overlay: Overlay) -> tuple[Tensor, Tensor]:
    """The fixed and moving intensity on the working grid; in 3D only on vessels, which skin would hide."""
    fixed = overlay.fixed.work
    moving = resample_volume(overlay.moving.work, overlay.deformation, fixed.grid).values
    if fixed.grid.ndim == 2:
        return fixed.values, moving
    return fixed.values * overlay.fixed.vessels.values, moving * overlay.vessels.values


def overlays(review: PairReview) -> Figure:
    """Projections of the fixed (green) and moving (magenta) image, before and after."""
    grid = review.fixed.work.grid
    planes = list(views(grid))
    figure, axes = panels(len(planes), 2, 0.4 + sum(min(5.3 * size[0] / size[1], 6) + 0.3 for *_, size in planes))
    axes[0, 0].get_gridspec().set_height_ratios([size[0] / size[1] for *_, size in planes])
    figure.subplots_adjust()
    for column, stage in enumerate(("before", "after")):
        images = vessel_images(getattr(review, stage))
        for row, (axis, name, size) in enumerate(planes):
            show(
                axes[row, column],
                green_magenta(*(project(image, axis) for image in images)),
                size,
                grid.unit,
                stage + name,
            )
    return figure
