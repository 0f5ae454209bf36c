"""The picture of the vessels that were lost, gained and compared."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from pareg.measurement.turnover import GAINED, LOST, turnover
from pareg.measurement.vasculature import Vasculature
from pareg.reports.figures import show
from pareg.reports.pair_figures import project, views
from pareg.reports.pictures import displayed

UNCOMPARED = -1
STYLES = {UNCOMPARED: ("#4d8fd1", 0.7), 0: ("white", 0.5), LOST: ("lime", 1.8), GAINED: ("magenta", 1.8)}


def turnover_figure(vessels: Vasculature, visit: int) -> Figure:
    """Centrelines over projections of the baseline."""
    work = vessels.visits[0].scan.work
    planes, codes = list(views(work.grid)), np.where(vessels.compared, turnover(vessels, visit), UNCOMPARED)
    lines = (work.grid.to_index(vessels.pieces.nodes) + 0.5) * work.grid.spacing
    figure = Figure((11, height := 4.2 if work.grid.ndim == 3 else 8))
    # Fixed margins draw several times faster than a computed layout.
    margins = {"left": 0.01, "right": 0.99, "bottom": 0.05 / height, "top": 1 - 0.3 / height, "wspace": 0.03}
    axes = figure.subplots(1, len(planes), squeeze=False, gridspec_kw=margins)
    for panel, (axis, name, size) in zip(axes[0], planes, strict=True):
        title = "lost green, gained magenta, not compared blue" if panel is axes[0, 0] else name.lstrip(", ")
        show(panel, 0.7 * displayed(project(work.values, axis)), size, work.grid.unit, title, vmin=0, vmax=1)
        flat = lines if axis is None else np.delete(lines, axis, -1)
        for code, (colour, width) in STYLES.items():
            panel.add_collection(LineCollection(flat[codes == code, :, ::-1], colors=colour, lw=width), autolim=False)
    return figure
