"""The rows of study.csv, for scans and for movies."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pareg.measurement.courses import Course, Level, MovieCourses
from pareg.measurement.maps import unit_of
from pareg.measurement.volumes import Place

Row = dict[str, Any]
COLUMNS = (
    *("subject", "id", "region", "quantity", "value", "unit", "low", "high"),
    *("percent_change", "percent_low", "percent_high", "baseline", "visit", "time", "time_unit", "group", "verdict"),
    "reason",
)
PERCENTS = COLUMNS[8:11]
BETWEEN_DAYS = 0.015
"""The relative standard error that no number of frames removes: a place never lies quite the same on another day."""


def is_overall(row: Row) -> bool:
    """Whether a row is of all depths and all frames."""
    return not row.get("layer") and row.get("frame") is None


def scan_rows(places: Sequence[Place], visit: int) -> Iterator[Row]:
    for place in places:
        depths = dict(zip(("layer", "depth_from", "depth_to"), (place.layer, *place.depths), strict=True))
        for reading in place.readings:
            first, value = reading.values[[0, visit]].tolist()
            row = {"region": place.region, "quantity": reading.quantity, "value": value, "unit": reading.unit}
            row |= {"baseline": first, "reason": reading.reason if np.isnan(value) else ""}
            if visit and reading.quantity != "share_seen":
                row |= {"low": first + reading.lows[visit], "high": first + reading.highs[visit]}
                row |= dict(zip(PERCENTS, reading.percents[visit].tolist(), strict=True))
            yield row | {"quantity": f"{reading.quantity}_layer_{place.layer}"} | depths if place.layer else row


def _mean_row(course: Course, first: Level | None) -> Row:
    """A movie's mean and, given that of the baseline movie, its change."""
    level = course.level()
    row = {"value": level.mean, "baseline": (first or level).mean, "reason": ""}
    if np.isnan(level.mean):
        return row | {"reason": Counter(course.reasons).most_common(1)[0][0]}
    if first is not None:
        between = BETWEEN_DAYS * abs(level.mean)
        error = float(np.hypot(level.error, between))
        # By Satterthwaite's rule, since the added part is not estimated from the frames.
        level = Level(level.mean, error, level.freedom * min(error / (level.error or 1e-30), 10) ** 4)
        _, low, high = level.change_from(first)
        row |= {"low": first.mean + low, "high": first.mean + high}
        row |= dict(zip(PERCENTS, level.percent_from(first), strict=True))
    return row


def movie_rows(found: MovieCourses, baseline: slice, firsts: Mapping[tuple[str, str], Level] | None) -> Iterator[Row]:
    """Each course's mean, and then each of its frames against the `baseline` frames of the same movie.

    `firsts` are the means of the subject's first movie, unless this is it.
    """
    missing = Level(np.nan, np.nan, 1)
    labels = [
        {
            "region": course.roi,
            "quantity": course.quantity,
            "unit": course.unit or unit_of(course.quantity, course.values),
        }
        for course in found.courses
    ]
    for course, label in zip(found.courses, labels, strict=True):
        first = None if firsts is None else firsts.get((course.roi, course.quantity), missing)
        yield label | {"quantity": f"mean_{course.quantity}"} | _mean_row(course, first)
    for course, label in zip(found.courses, labels, strict=True):
        (percents, margin), base = course.percent_of(baseline), course.level(baseline).mean
        columns = course.values.tolist(), (percents - 100).tolist(), found.times.tolist(), course.reasons
        for frame, (value, percent, time, reason) in enumerate(zip(*columns, strict=True)):
            row = {"value": value, "low": value - margin * base / 100, "high": value + margin * base / 100}
            row |= dict(zip(PERCENTS, (percent, percent - margin, percent + margin), strict=True))
            yield label | row | {"baseline": base, "reason": reason, "frame": frame, "time_s": time}
