"""A study's cases in the order in which to look at them, and each subject's course."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pareg.reports.charts import Axis, Chart, Series, chart

Row = Mapping[str, Any]
URGENCY = ("failed", "doubtful", "ok")
MOST_SERIES = 6
"""In one graph: as many as there are line styles."""
LEAST_SPAN = 0.1
"""A graph reaches this share above and below its median, so that a flat course looks flat."""


def by_urgency(cases: Sequence[Row]) -> list[Row]:
    """Failed cases first, then doubtful ones; among equals, the largest estimated error."""
    return sorted(cases, key=lambda case: (URGENCY.index(case["verdict"]), -(case.get("estimated_error") or 0)))


def grouped(rows: Sequence[Row], *keys: str) -> dict[tuple, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row.get(key) or "" for key in keys)].append(row)
    return groups


def _visit(row: Row) -> str:
    return str(row.get("visit") or row["id"])


def column(rows: Sequence[Row], key: str) -> np.ndarray:
    return np.array([None if row.get(key) == "" else row.get(key) for row in rows], float)


def quantity_title(quantity: str) -> str:
    words = re.sub(r"_(mm|px)$", "", quantity).replace("hbt", "total haemoglobin").replace("_", " ")
    return re.sub(r"\b[sS]o2\b", "sO₂", words[:1].upper() + words[1:])


def _raised(unit: str) -> str:
    return unit[:-1] + {"2": "²", "3": "³"}.get(unit[-1:], unit[-1:])


def _course(rows: Sequence[Row]) -> list[Chart]:
    """Of one subject: a graph for each quantity, with a line for each region."""
    timed, visits = np.isfinite(column(rows, "time")).all(), list(dict.fromkeys(map(_visit, rows)))
    title = f"time ({rows[0]['time_unit']})" if rows[0].get("time_unit") else "time"
    x = Axis.over(title, column(rows, "time")) if timed else Axis.named("visit", visits)

    def series(region: str, some: list[Row]) -> Series:
        places = column(some, "time") if timed else np.array([visits.index(_visit(row)) for row in some])
        order = np.argsort(places, kind="stable")
        return Series(region, places[order], *(column(some, key)[order] for key in ("value", "low", "high")))

    charts = []
    for (quantity, unit), measured in grouped(rows, "quantity", "unit").items():
        lines = [series(region, some) for (region,), some in grouped(measured, "region").items()]
        lines = [line for line in lines if np.isfinite(line.y).any()]
        usual = float(np.nanmedian(column(measured, "value"))) if lines else 0.0
        span = [usual * (1 - LEAST_SPAN), usual * (1 + LEAST_SPAN)]
        charts += [
            chart(quantity_title(quantity), x, _raised(unit), lines[first : first + MOST_SERIES], including=span)
            for first in range(0, len(lines), MOST_SERIES)
        ]
    return charts


def by_subject(rows: Sequence[Row]) -> dict[str, list[Row]]:
    return {str(subject): some for (subject,), some in grouped(rows, "subject").items()}


def courses(rows: Sequence[Row]) -> dict[str, list[Chart]]:
    """By subject, from the rows of study.csv."""
    return {subject: _course(some) for subject, some in by_subject(rows).items()}
