"""Shared pieces of every picture: display scaling, two-colour overlays, scale bars."""

from collections.abc import Iterable, Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

COLOURS = {"before": "#b3541e", "after": "#1f6fb2"}


def displayed(values: np.ndarray, like: np.ndarray | None = None, floor: float = 0.0) -> np.ndarray:
    """In [0, 1] by the percentiles of `like`, with a gamma that shows faint vessels."""
    low, high = np.percentile((values if like is None else like).ravel()[::7], [5, 99.7])
    return ((np.nan_to_num(values) - low) / (max(high - low, floor) or 1)).clip(0, 1) ** 0.7


def green_magenta(pair: Iterable[np.ndarray], floor: float = 0.0) -> np.ndarray:
    """Two images as one, the first green and the second magenta; where they agree it is grey."""
    first, second = (displayed(image, floor=floor) for image in pair)
    return np.stack([second, first, second], -1)


def panels(rows: int, columns: int, height: float, widths: Sequence[float] | None = None) -> tuple[Figure, np.ndarray]:
    """A figure 11 inches wide with fixed margins, which draws several times faster than a computed layout."""
    figure = Figure((11, height))
    margins = {"left": 0.01, "right": 0.99, "bottom": 0.05 / height, "top": 1 - 0.3 / height}
    axes = figure.subplots(rows, columns, squeeze=False, width_ratios=widths, gridspec_kw=margins)
    figure.subplots_adjust(wspace=0.03, hspace=0.35 * rows / height)
    return figure, axes


def scale_bar(width: float, unit: str) -> tuple[float, str]:
    """A round length for a picture of this width, and its label."""
    length = float(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(0, width)[1])
    return length, f"{length:g} {'px' if unit == 'voxel' else unit}"


def show(axes: Axes, image: np.ndarray, size: np.ndarray, unit: str, title: str, **style: object) -> AxesImage:
    """An image that is `size` (height, width) in `unit`, with a title and a scale bar."""
    height, width = size
    drawn = axes.imshow(image, extent=(0, width, height, 0), interpolation="auto", **{"cmap": "gray", **style})  # type: ignore[arg-type]
    length, text = scale_bar(width, unit)
    x, y = 0.03 * width, height - 0.03 * min(width, 2 * height)
    axes.plot([x, x + length], [y, y], color="yellow", linewidth=2.5, solid_capstyle="butt", scalex=False, scaley=False)
    axes.annotate(text, (x, y), (0, 4), textcoords="offset points", color="yellow", fontsize=9)
    axes.set_title(title, fontsize=10, y=1, parse_math=False)
    axes.set_axis_off()
    return drawn


def png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=100, pil_kwargs={"compress_level": 2})
    return buffer.getvalue()


def colour_bar(drawn: AxesImage, unit: str) -> None:
    axes = drawn.axes
    bar = axes.figure.colorbar(drawn, axes.inset_axes((0.1, -0.07, 0.8, 0.035)), orientation="horizontal")
    bar.set_label(unit, fontsize=9)
    bar.ax.tick_params(labelsize=8)


def plots(columns: int, height: float = 3.0) -> tuple[Figure, np.ndarray]:
    """A row of graphs."""
    figure = Figure((11, height))
    margins = {"left": 0.07, "right": 0.98, "bottom": 0.55 / height, "top": 1 - 0.3 / height, "wspace": 0.15 * columns}
    return figure, figure.subplots(1, columns, squeeze=False, gridspec_kw=margins)[0]


def label(axes: Axes, x: str, y: str) -> None:
    """Axis labels and a legend, in which users' names stay plain text."""
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    named = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    if named:
        for text in axes.legend(
            handles=named, labels=[f" {line.get_label()}" for line in named], fontsize=8
        ).get_texts():
            text.set_parse_math(False)
