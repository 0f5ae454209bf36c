"""A study's quantities over visits, and its movies' over time, from the rows of study.csv."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pareg.reports.paper import FONT, WIDTH, label_graph, line_style, placed
from pareg.reports.study import Row, column, grouped, quantity_title

Draw = Callable[[Axes, Sequence[Row], dict[str, Any]], None]
MOST_REGIONS, MOST_NAMES, MOST_QUANTITIES = 4, 12, 6
"""More regions share their graphs, more curves go without a legend, and further quantities are left to the table."""
COLUMNS, GRAPH, ROW, LEGEND_LINE = 3, (1.7, 1.25), 1.95, 0.16
"""In inches: a graph's size, the height of its row, and that of a line of the legend."""
MINOR = re.compile(r"share_seen|unstretched_.*|(mean_)?depth_.*|.*_([\d.]+nm|ch\d+)")


def _figure(rows: Sequence[Row], curve: str, draw: Draw, x: str, y: Callable[[Row], str]) -> Figure:
    """A graph for each region and quantity. Each value of `curve` has a line, in the colour of its group if any."""
    rows = [row for row in rows if row.get("quantity") and not MINOR.fullmatch(row["quantity"])]
    quantities = list(dict.fromkeys(row["quantity"] for row in rows))[:MOST_QUANTITIES]
    apart = len({row["region"] for row in rows}) <= MOST_REGIONS
    graphs = grouped([row for row in rows if row["quantity"] in quantities], "quantity", *["region"] * apart)
    key = "group" if any(row.get("group") for row in rows) else curve
    names = {name: number for number, name in enumerate(dict.fromkeys(row[key] for row in rows))}
    legend = 0.15 + LEGEND_LINE * -(-len(names) // 4) * (len(names) <= MOST_NAMES)
    figure = Figure((WIDTH, legend + ROW * max(-(-len(graphs) // COLUMNS), 1)))
    for number, ((quantity, *region), some) in enumerate(graphs.items()):
        axes = placed(
            figure, 0.58 + WIDTH / COLUMNS * (number % COLUMNS), legend + 0.2 + ROW * (number // COLUMNS), *GRAPH
        )
        label_graph(axes, x, y(some[0]))
        axes.yaxis.set_label_coords(-0.22, 0.5)
        axes.set_title(
            ", ".join([quantity_title(quantity.removeprefix("mean_")), *region]), fontsize=FONT, y=1, parse_math=False
        )
        for line in grouped(some, curve, "region").values():
            draw(axes, line, line_style(names[line[0][key]]))
    if 0 < len(names) <= MOST_NAMES:
        handles, texts = [Line2D([], [], **line_style(n)) for n in names.values()], [f" {name}" for name in names]
        for text in figure.legend(
            handles, texts, loc="upper center", ncols=4, fontsize=FONT, frameon=False
        ).get_texts():
            text.set_parse_math(False)
    return figure


def over_visits(rows: Sequence[Row]) -> Figure:
    """In percent of the baseline, with each 95% interval; or as they are, if no subject has two visits."""
    repeated = any(row.get("percent_change") is not None for row in rows)
    timed = all(row["time"] is not None for row in rows)
    key, unit = "visit" if repeated else "group" if any(row["group"] for row in rows) else "id", rows[0]["time_unit"]
    places = {name: number for number, name in enumerate(dict.fromkeys(row[key] for row in rows))}
    subjects = {name: number for number, name in enumerate(dict.fromkeys(row["subject"] for row in rows))}
    span = (float(np.ptp(column(rows, "time"))) if timed else len(places) - 1) or 1

    def draw(axes: Axes, line: Sequence[Row], style: dict[str, Any]) -> None:
        x = column(line, "time") if timed else np.array([places[row[key]] for row in line], float)
        y, order = column(line, "value"), np.argsort(x, kind="stable")
        if repeated:
            # Set slightly apart, so that the subjects' intervals do not hide each other.
            x += 0.05 * span * ((subjects[line[0]["subject"]] + 0.5) / len(subjects) - 0.5)
            base = column(line, "baseline")
            y = 100 * y / np.where(base > 0, base, np.nan)
            ends = 100 + np.array([column(line, "percent_low"), column(line, "percent_high"), np.nan * x])
            axes.plot(np.repeat(x, 3), ends.T.ravel(), color=style["color"], linewidth=0.6)
            if len(axes.lines) == 1:
                axes.axhline(100, color="0.5", linewidth=0.5, zorder=0)
        axes.plot(x[order], y[order], linewidth=1, marker="o", markersize=2.5, **style)
        if not timed and len(places) <= 6:
            axes.set_xticks(list(places.values()), list(places), parse_math=False)

    title = (f"Time ({unit})" if unit else "Time") if timed else {"id": "Movie"}.get(key, key.capitalize())
    shown = grouped(
        [row for row in rows if row.get("percent_change" if repeated else "value") is not None], "quantity", "region"
    )
    rows = [row for row in rows if (row.get("quantity"), row.get("region")) in shown]
    return _figure(rows, "subject", draw, title, lambda row: "% of baseline" if repeated else row["unit"])


def over_frames(rows: Sequence[Row]) -> Figure:
    """Each movie's courses in percent of its first frames, as in Fig. 7 of Hong et al. 2024."""
    timed = np.isfinite(column(rows, "time_s")).all()

    def draw(axes: Axes, line: Sequence[Row], style: dict[str, Any]) -> None:
        if not axes.lines:
            axes.axhline(100, color="0.5", linewidth=0.5, zorder=0)
        x = column(line, "time_s" if timed else "frame")
        axes.add_line(Line2D(x, 100 + column(line, "percent_change"), linewidth=0.7, **style))
        axes.autoscale()

    return _figure(rows, "id", draw, "Time (s)" if timed else "Frame", lambda row: "% of baseline")
