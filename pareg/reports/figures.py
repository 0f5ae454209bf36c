"""Shared pieces of the figures that matplotlib draws. Pages use none of them, since it is slow to import."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from pareg.reports.pictures import displayed, scale_bar

__all__ = ["displayed", "panels", "png", "show"]


def panels(rows: int, columns: int, height: float, widths: Sequence[float] | None = None) -> tuple[Figure, np.ndarray]:
    """A figure 11 inches wide with fixed margins, which draws several times faster than a computed layout."""
    figure = Figure((11, height))
    margins = {"left": 0.01, "right": 0.99, "bottom": 0.05 / height, "top": 1 - 0.3 / height}
    axes = figure.subplots(rows, columns, squeeze=False, width_ratios=widths, gridspec_kw=margins)
    figure.subplots_adjust(wspace=0.03, hspace=0.35 * rows / height)
    return figure, axes


def show(axes: Axes, image: np.ndarray, size: np.ndarray, unit: str, title: str, **style: object) -> AxesImage:
    """An image that is `size` (height, width) in `unit`, with a title and a scale bar."""
    height, width = size
    drawn = axes.imshow(image, extent=(0, width, height, 0), interpolation="auto", **{"cmap": "gray", **style})  # type: ignore[arg-type]
    share, text = scale_bar(width, unit)
    x, y = 0.03 * width, height - 0.03 * min(width, 2 * height)
    axes.plot(
        [x, x + share * width], [y, y], color="yellow", linewidth=2.5, solid_capstyle="butt", scalex=False, scaley=False
    )
    axes.annotate(text, (x, y), (0, 4), textcoords="offset points", color="yellow", fontsize=9)
    axes.set_title(title, fontsize=10, y=1, parse_math=False)
    axes.set_axis_off()
    return drawn


def png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=100, pil_kwargs={"compress_level": 2})
    return buffer.getvalue()
