"""Pictures of measurements."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from pareg.core.grid import Grid
from pareg.core.rois import Region, Section
from pareg.measurement.volumes import GAINED, LOST, PairChange
from pareg.reports.figures import displayed, label, panels, plots, show
from pareg.reports.pair_figures import project, views


def places(image: np.ndarray, grid: Grid, rois: Sequence[Section | Region]) -> Figure:
    """The mean image with its sections and regions."""
    figure, axes = panels(1, 1, 0.4 + min(10.8 * grid.extent[0] / grid.extent[1], 11))
    panel = axes[0, 0]
    show(panel, displayed(np.nan_to_num(image)), grid.extent, grid.unit, "where the movie was measured")
    for roi in rois:
        section = isinstance(roi, Section)
        lines = (
            [np.array([roi.start, roi.end])]
            if isinstance(roi, Section)
            else [np.r_[own, own[:1]] for own in roi.outlines]
        )
        for line in lines:
            panel.plot(*((line + 0.5) * grid.spacing[::-1]).T, color="cyan" if section else "red", linewidth=1.2)
        if section or not any(isinstance(other, Section) and other.name == roi.name for other in rois):
            panel.text(*(lines[0][0] + 0.5) * grid.spacing[::-1], f" {roi.name}", color="cyan", parse_math=False)
    return figure


def courses(times: np.ndarray, time_name: str, series: dict[str, dict[str, np.ndarray]]) -> Figure:
    """For each quantity, a graph of its course in each place (Hong 2024, Fig. 7 i and j)."""
    figure, axes = plots(len(series), 3.6)
    for panel, (quantity, own) in zip(axes, series.items(), strict=True):
        for name, values in own.items():
            panel.plot(times, values, label=name, linewidth=1.2)
        label(panel, time_name, quantity)
    return figure


def gains_and_losses(change: PairChange) -> Figure:
    grid = change.changes.grid
    planes = list(views(grid))
    figure, axes = panels(1, len(planes), 4.2 if grid.ndim == 3 else 8)
    for panel, (axis, name, size) in zip(axes[0], planes, strict=True):
        image = np.repeat(0.55 * displayed(project(change.fixed.vessels.values, axis))[..., None], 3, -1)
        for code, colour in ((LOST, (0, 1, 0)), (GAINED, (1, 0, 1))):
            changed = change.changes.values == code
            image[changed if axis is None else changed.any(axis)] = colour
        show(panel, image, size, grid.unit, f"lost green, gained magenta{name}")
    return figure
