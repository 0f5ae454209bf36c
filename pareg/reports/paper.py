"""Figures for a paper: as wide as a page's text, in colours that colour-blind readers tell apart, as PNG and SVG."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

WIDTH, DPI, FONT = 7.2, 300, 8
"""In inches, dots per inch and points."""
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES = ("-", "--", ":", "-.")
_SVG: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "pareg"}
"""Text that can be edited, and the same file for the same figure."""
_SETTINGS = threading.Lock()


def line_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": DASHES[number // len(COLOURS) % len(DASHES)]}


def placed(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Axes in inches from the top left, which draw several times faster than those of a computed layout."""
    across, down = figure.get_size_inches()
    return figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))


def label_graph(axes: Axes, x: str, y: str) -> None:
    """In which users' names stay plain text."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=FONT - 1, length=2.5, pad=2)
    for axis, text, place in ((axes.xaxis, x, (0.5, -0.19)), (axes.yaxis, y, (-0.15, 0.5))):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axis.set_label_text(text, fontsize=FONT, parse_math=False)
        axis.set_label_coords(*place)


def save(figure: Figure, stem: Path, *, formats: Sequence[str] = ("png", "svg"), dpi: int = DPI) -> None:
    for format in formats:
        options: Any = {"metadata": {"Date": None}} if format == "svg" else {"pil_kwargs": {"compress_level": 1}}
        with _SETTINGS, matplotlib.rc_context(_SVG):
            figure.savefig(f"{stem}.{format}", format=format, dpi=dpi, **options)
