"""Still pictures and graphs of a registered pair."""

from collections.abc import Iterator
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from pareg.core.grid import Grid
from pareg.reports.charts import Axis, Chart, Series, chart
from pareg.reports.pictures import Panel, green_magenta
from pareg.reports.quantities import LENGTH_UNITS

if TYPE_CHECKING:
    from pareg.evaluation.pair_review import PairReview

STAGES = ("before", "after")
LEAST_SIGNAL = 0.1
"""Of a scan's peak. Fainter vessels are drawn as bright as this, also those in tissue that is darker than the rest."""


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


def needs_vesselness(review: "PairReview") -> bool:
    """Whether skin in a projection, or the bright tissue around dark vessels, would hide the vessels in an overlay."""
    return review.fixed.image.grid.ndim == 3 or review.fixed.dark_vessels or review.moving.dark_vessels


def vessel_pictures(review: "PairReview") -> dict[str, Tensor]:
    """The `fixed` scan's vesselness, and the moving one's `before` and `after`, on the working grid.

    A volume's is weighted by the root of its signal: deep vessels stay visible, and crossing ones apart.
    """
    vessels = {"fixed": review.fixed.vessels, "before": review.before.vessels, "after": review.after.vessels}
    if review.fixed.image.grid.ndim == 2:
        return {name: volume.values for name, volume in vessels.items()}
    weighted = (*review.before.vessel_images, review.after.vessel_images[1])
    return {
        name: torch.from_numpy(np.sqrt((signal.maximum(LEAST_SIGNAL * volume.values) * volume.values).cpu().numpy()))
        for (name, volume), signal in zip(vessels.items(), weighted, strict=True)
    }


def overlays(review: "PairReview", vessels: dict[str, Tensor]) -> list[list[Panel]]:
    """Projections of the fixed (green) and moving (magenta) image, before and after."""
    grid, filtered = review.fixed.work.grid, needs_vesselness(review)
    images = {
        stage: (vessels["fixed"], vessels[stage]) if filtered else overlay.vessel_images
        for stage, overlay in zip(STAGES, (review.before, review.after), strict=True)
    }
    return [
        [
            Panel(stage.capitalize() + name, green_magenta(project(image, axis) for image in both), size, grid.unit)
            for stage, both in images.items()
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
