"""The tables, places and plots that `measure` writes for a movie."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pareg.core.errors import InputError
from pareg.io.roi_files import write_roi_set, write_rois
from pareg.io.tables import write_rows, write_table
from pareg.jobs.reference import named_frames
from pareg.measurement.courses import Course, MovieCourses

Baseline = str | range | None
"""Frames as a range, or as in `0:10` or `0-9`."""
COLUMNS = ("frame", "time_s", "roi", "quantity", "value", "unregistered", "reason", "channel")
PERCENTS = ("percent_of_baseline", "percent_low", "percent_high")
SHOWN = ("roi", "quantity", "first", "last", "change_percent", "change_percent_low", "change_percent_high")


def _frame_rows(found: MovieCourses, baseline: slice) -> Iterator[list[object]]:
    for course in found.courses:
        percents, margin = course.percent_of(baseline)
        columns = zip(found.times, course.values, course.unregistered, course.reasons, percents, strict=True)
        for frame, (time, value, raw, reason, percent) in enumerate(columns):
            said = [frame, time, course.roi, course.quantity, value, raw, reason, course.channel]
            yield [*said, percent, percent - margin, percent + margin]


def _summary(course: Course, baseline: slice, final: slice) -> dict[str, Any]:
    before, after = course.level(baseline), course.level(final)
    good = [
        value for value, reason in zip(course.values.tolist(), course.reasons, strict=True) if reason != "bad frame"
    ]
    row: dict[str, Any] = {"roi": course.roi, "quantity": course.quantity, "channel": course.channel}
    row |= {"unit": course.unit, "first": good[0], "last": good[-1], "baseline": before.mean, "final": after.mean}
    for name, figures in (("change", after.change_from(before)), ("change_percent", after.percent_from(before))):
        row |= dict(zip((name, f"{name}_low", f"{name}_high"), figures, strict=True))
    missing = Counter(course.reasons[baseline if np.isnan(before.mean) else final])
    reason = max(missing, key=missing.__getitem__, default="") if np.isnan(row["change"]) else ""
    windows = {"baseline_frames": baseline, "final_frames": final}
    row |= {name: f"{frames.start} to {frames.stop - 1}" for name, frames in windows.items()}
    return row | {"reason": reason or ("too few frames" if np.isnan(row["change_low"]) else "")}


def write_movie_measurements(
    found: MovieCourses, out: Path, *, baseline: Baseline = None, plots: bool = True
) -> list[dict[str, Any]]:
    """Returns the main columns of summary.csv."""
    frames = named_frames(baseline, len(found.times), "baseline")
    if baseline is not None and (frames is None or frames.step != 1):
        raise InputError(f"the baseline must be consecutive frames, such as 0:10, not {baseline!r}")
    first, final = found.windows(frames)
    summary = [_summary(course, first, final) for course in found.courses]
    write_table(out / "measurements.csv", [*COLUMNS, *PERCENTS], _frame_rows(found, first))
    write_rows(out / "summary.csv", summary)
    write_rois(out / "rois.json", found.rois)
    write_roi_set(out / "RoiSet.zip", found.rois)
    for note in found.notes:
        logging.getLogger("pareg").warning(note)
    if plots:
        from pareg.reports import course_figures, paper

        paper.save(course_figures.courses(found, first), out / "measurements")
        paper.save(course_figures.places(found), out / "rois", formats=("png",), dpi=150)
    return [{name: row[name] for name in SHOWN} for row in summary]
