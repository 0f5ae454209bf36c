"""Still pictures and graphs of a stabilized movie."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from pareg.evaluation.movie_verdict import WEAK_ERROR
from pareg.io.movie_result import MovieResult
from pareg.reports.charts import Axis, Band, Chart, Series, bands, chart
from pareg.reports.pair_figures import STAGES
from pareg.reports.pictures import Panel, as_bytes, displayed, green_magenta

if TYPE_CHECKING:
    from pareg.evaluation.movie_review import MovieReview

SHIFTS = ("down", "right", "line offset", "line jitter", "depth (samples)")
"""The columns of `MovieReview.shifts`."""
ZOOMED = (48, 96)
"""The part of a frame in which single scan lines are shown."""


def _panel(review: "MovieReview", title: str, picture: np.ndarray) -> Panel:
    return Panel(title, picture, review.grid.spacing * picture.shape[:2], review.grid.unit)


def _moment(number: int, interval_s: float | None) -> str:
    return f"{number} ({number * interval_s:.5g} s)" if interval_s else str(number)


def overlays(review: "MovieReview") -> list[list[Panel]]:
    """The reference frame (green) and a later one (magenta), before and after."""
    numbers = review.first, int(review.scored[-1]) if len(review.scored) else review.first
    which = " and ".join(_moment(number, review.interval_s) for number in numbers)
    pictures = {stage: green_magenta(review.frame[stage](number).numpy() for number in numbers) for stage in STAGES}
    return [[_panel(review, f"{stage.capitalize()}: frames {which}", pictures[stage]) for stage in STAGES]]


def means(review: "MovieReview") -> list[Panel]:
    """On one scale of grey."""
    mean = {stage: review.thumbnails[stage].mean(0).numpy() for stage in STAGES}
    return [
        Panel(
            f"{stage.capitalize()}: the mean of {len(review.shown)} frames",
            as_bytes(displayed(mean[stage], mean["before"])),
            review.grid.extent,
            review.grid.unit,
        )
        for stage in STAGES
    ]


def line_zoom(review: "MovieReview") -> list[Panel]:
    """The place where the line correction changes most."""
    if review.line_axis is None:
        return []
    raw, lined = (frame.numpy() for frame in review.line_pair(review.first))
    height, width = np.minimum(raw.shape, ZOOMED).tolist()
    change = cv2.blur(np.nan_to_num(np.abs(raw - lined)), (width, height), anchor=(0, 0))
    change = change[: len(raw) - height + 1, : raw.shape[1] - width + 1]
    top, left = np.unravel_index(change.argmax(), change.shape)
    parts = [frame[top : top + height, left : left + width] for frame in (raw, lined)]
    titles = ("Raw lines", "Corrected lines")
    return [
        _panel(review, title, as_bytes(displayed(part, parts[0]))) for title, part in zip(titles, parts, strict=True)
    ]


def frame_axis(review: "MovieReview") -> Axis:
    title = "frame, and time" if review.interval_s else "frame"
    return Axis.over(title, [0, len(review.bad) - 1], whole=True, seconds=review.interval_s)


def flag_bands(flagged: dict[str, list[int]], count: int, axis: Axis) -> list[Band]:
    """The worst kind comes last, and so lies on top."""
    return [band for kind in reversed(flagged) for band in bands(kind, np.isin(np.arange(count), flagged[kind]), axis)]


def traces(review: "MovieReview", flagged: dict[str, list[int]]) -> list[Chart]:
    """Each frame's estimated error, its match with the reference, and its motion."""
    numbers, x = np.arange(len(review.bad)), frame_axis(review)
    marked = flag_bands(flagged, len(numbers), x)

    def trace(title: str, unit: str, curves: dict[str, np.ndarray], *including: float) -> Chart:
        series = [Series(name, numbers, np.where(np.isfinite(curve), curve, np.nan)) for name, curve in curves.items()]
        return chart(title, x, unit, series, including=including, bands=marked)

    shifts = dict(zip(SHIFTS, np.where(review.bad[:, None], np.nan, review.shifts).T, strict=True))
    moved = {name: curve for name, curve in shifts.items() if name in SHIFTS[:2] or np.nan_to_num(curve).any()}
    errors = [trace("Estimated error; lower is better", "error (px)", {"error": review.figures.error}, 0, WEAK_ERROR)]
    return [
        *(errors if np.isfinite(review.figures.error).any() else []),
        trace("Match with the reference; higher is better", "correlation", {"match": review.quality}, 0, 1),
        trace("Motion that was removed", "mean shift (px)", moved),
    ]


def steadiness(review: "MovieReview", result: MovieResult) -> list[Chart]:
    """SSIM against the interval between frames (Hong 2024)."""
    curves = [
        Series(stage, list(curve), np.array(list(curve.values()), float))
        for stage in STAGES[::-1]
        if (curve := result.ssim_by_interval.get(stage))
    ]
    if not curves:
        return []
    x = Axis.over("frames apart", curves[0].x, whole=True, seconds=review.interval_s)
    return [chart("Similarity of two frames; higher is better", x, "SSIM", curves)]


def information(result: MovieResult) -> tuple[dict[str, np.ndarray], float]:
    """The mutual-information matrices as pictures, and the nats that white stands for."""
    count = len(result.mutual_information["frames"])
    if count < 2:
        return {}, 0.0
    matrices = {stage: np.array(result.mutual_information[stage], float) for stage in STAGES}
    top = max(float(matrix[~np.eye(count, dtype=bool)].max()) for matrix in matrices.values()) or 1.0
    return {stage: as_bytes((matrix / top).clip(0, 1)) for stage, matrix in matrices.items()}, top
