"""Still pictures and graphs of a registered pair."""

from collections.abc import Iterator
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from pareg.core.grid import Grid
from pareg.reports.charts import Axis, Chart, Series, chart
from pareg.reports.pictures import Panel, green_magenta
from pareg.reports.quantities import LENGTH_UNITS

if TYPE_CHECKING:
    from pareg.evaluation.pair_review import PairReview

STAGES = ("before", "after")


def directions(grid: Grid) -> list[int]:
    """For each array axis, the coordinate (0 for x) that it mostly runs along; no two get the same."""
    along = np.abs(grid.linear) / grid.spacing
    return list(max(permutations(range(grid.ndim)), key=lambda order: along[order, range(grid.ndim)].sum()))


def views(grid: Grid) -> Iterator[tuple[int | None, str, np.ndarray]]:
    """Each projection's array axis, its name and its size."""
    if grid.ndim == 2:
        yield None, "", grid.extent
    for axis, direction in enumerate(directions(grid)) if grid.ndim == 3 else ():
        yield axis, f", along {'xyz'[direction]}", np.delete(grid.extent, axis)


def project(values: Tensor, axis: int | None) -> np.ndarray:
    return (values if axis is None else values.amax(axis)).cpu().numpy()


def overlays(review: "PairReview") -> list[list[Panel]]:
    """Projections of the fixed (green) and moving (magenta) image, before and after."""
    grid = review.fixed.work.grid
    return [
        [
            Panel(
                stage.capitalize() + name,
                green_magenta(project(image, axis) for image in overlay.vessel_images),
                size,
                grid.unit,
            )
            for stage, overlay in zip(STAGES, (review.before, review.after), strict=True)
        ]
        for axis, name, size in views(grid)
    ]


def charts(review: "PairReview", losses: list[float]) -> list[Chart]:
    """Landmark errors and the loss, as far as there are any."""
    found, unit = [], review.fixed.image.grid.unit
    if review.landmarks:
        errors = [overlay.distances(review.landmarks) for overlay in (review.before, review.after)]
        rank = np.arange(1, len(errors[1]) + 1)
        x, y = (
            Axis.over("landmarks, from best to worst", rank, whole=True),
            f"error ({LENGTH_UNITS.get(unit, unit)})",
        )
        both = [Series(stage, rank, np.sort(some)) for stage, some in zip(STAGES, errors, strict=True)]
        found.append(chart("Landmark errors", x, y, both[::-1], including=[0]))
        found.append(chart("Landmark errors after, enlarged", x, y, both[1:], including=[0]))
    if losses:
        progress = np.linspace(0, 100, len(losses))
        x = Axis.over("progress of the fit (%)", progress)
        found.append(chart("Loss; each level has its own scale", x, "loss", [Series("loss", progress, losses)]))
    return found
