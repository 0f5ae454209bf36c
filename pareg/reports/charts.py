"""Graphs, laid out in percent so that a page can draw them as SVG at any width with text of one size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

COLUMNS = 500
"""A graph's resolution along x. Of more points, each column keeps its extremes, so no spike is lost."""
MARKED_POINTS = 40
"""A series of at most this many points shows each as a dot."""


def round_step(least: float) -> float:
    """The first of 1, 2, 5, 10, 20... times a power of ten that reaches `least`."""
    power = 10.0 ** np.floor(np.log10(least))
    return float(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * (1 - 1e-9)))


def runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The first and the last index of each stretch of true values."""
    edges = np.flatnonzero(np.diff(flags.astype(np.int8), prepend=0, append=0))
    return list(zip(edges[::2].tolist(), (edges[1::2] - 1).tolist(), strict=True))


class Tick(NamedTuple):
    percent: float
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, tuple[str, ...]]]

    @classmethod
    def over(cls, title: str, values: ArrayLike, *, whole: bool = False, seconds: float | None = None) -> "Axis":
        """Round ticks over the finite `values`. With the `seconds` that one unit lasts, ticks give those too."""
        finite = np.asarray(values, float)
        finite = finite[np.isfinite(finite)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
        margin = 0.04 * (high - low) if high - low > 1e-6 * abs(high) else 0.1 * abs(high) or 1
        low, high = low - margin, high + margin
        step = max(round_step((high - low) / 6), whole)
        places = step * np.arange(np.ceil(low / step), np.floor(high / step) + 1) + 0.0
        ticks = [(x, (f"{x:.7g}", *([f"{x * seconds:.5g} s"] if seconds else []))) for x in places.tolist()]
        return cls(title, float(low), float(high), ticks)

    @classmethod
    def named(cls, title: str, names: Sequence[str]) -> "Axis":
        """Places 0, 1, 2... with names, of which at most six are written."""
        ticks = [(float(place), (name,)) for place, name in enumerate(names)]
        return cls(title, -0.5, len(names) - 0.5, ticks[:: -(-len(names) // 6)])

    def percent(self, values: ArrayLike) -> np.ndarray:
        return 100 * (np.asarray(values, float) - self.low) / (self.high - self.low)

    @property
    def marks(self) -> list[Tick]:
        return [Tick(round(float(self.percent(place)), 2), lines) for place, lines in self.ticks]


class Series(NamedTuple):
    """A gap in `y` is NaN or None. `low` and `high` are the ends of error bars."""

    name: str
    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None


class Line(NamedTuple):
    """A series as SVG paths in a box of 100 by 100."""

    name: str
    path: str
    dots: str
    bars: str


class Band(NamedTuple):
    kind: str
    left: float
    width: float


class Chart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    lines: list[Line]
    bands: Sequence[Band] = ()


def _extremes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The indices of each column's least and greatest value, in order; a column without any keeps its gap."""
    if len(x) <= 2 * COLUMNS:
        return np.arange(len(x))
    kept = [
        part[[np.where(np.isnan(y[part]), np.inf, sign * y[part]).argmin() for sign in (1, -1)]]
        for part in np.array_split(np.arange(len(x)), COLUMNS)
    ]
    return np.unique(kept)


def _line(series: Series, across: Axis, up: Axis) -> Line:
    x, y = across.percent(series.x), 100 - up.percent(series.y)
    kept = _extremes(x, y)
    points = np.array([f"{a:.2f} {b:.2f}" for a, b in zip(x[kept], y[kept], strict=True)])
    stretches = [points[first : last + 1] for first, last in runs(np.isfinite(y[kept]))]
    dots = [point for some in stretches for point in some if len(x) <= MARKED_POINTS or len(some) == 1]
    bars = []
    if series.low is not None and series.high is not None:
        ends = np.stack([x, 100 - up.percent(series.low), 100 - up.percent(series.high)], 1)
        bars = [f"M{place:.2f} {low:.2f}V{high:.2f}" for place, low, high in ends[np.isfinite(ends).all(1)]]
    path = "".join("M" + "L".join(some) for some in stretches)
    return Line(series.name, path, "".join(f"M{point}h0" for point in dots), "".join(bars))


def chart(
    title: str,
    x: Axis,
    y_title: str,
    series: Sequence[Series],
    *,
    including: Sequence[float] = (),
    bands: Sequence[Band] = (),
) -> Chart:
    """The y axis covers the series, their error bars and the values in `including`."""
    parts = [part for one in series for part in (one.y, one.low, one.high) if part is not None]
    y = Axis.over(y_title, np.concatenate([np.asarray(part, float) for part in (*parts, including)]))
    return Chart(title, x, y, [_line(one, x, y) for one in series], bands)


def bands(kind: str, flags: np.ndarray, axis: Axis) -> list[Band]:
    """Where along an axis of indices `flags` is true. A single index among very many still takes one column."""
    columns = np.zeros(COLUMNS, bool)
    for first, last in runs(flags):
        left, right = (axis.percent([first - 0.5, last + 0.5]) * COLUMNS / 100).clip(0, COLUMNS)
        columns[int(left) : int(np.ceil(right))] = True
    return [Band(kind, 100 * first / COLUMNS, 100 * (last + 1 - first) / COLUMNS) for first, last in runs(columns)]
