"""Still pictures and graphs of a stabilized movie."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from pareg.core.fields import DenseField
from pareg.core.motion import Motion
from pareg.io.movie_result import MovieResult
from pareg.reports.charts import Axis, Band, Chart, Series, bands, chart
from pareg.reports.pair_figures import STAGES
from pareg.reports.pictures import Panel, as_bytes, displayed, green_magenta

if TYPE_CHECKING:
    from pareg.evaluation.movie_review import MovieReview

ZOOMED = (48, 96)
"""The part of a frame in which single scan lines are shown."""


def _panel(review: "MovieReview", title: str, picture: np.ndarray) -> Panel:
    return Panel(title, picture, review.grid.spacing * picture.shape[:2], review.grid.unit)


def moment(number: int, interval_s: float | None) -> str:
    return f"{number} ({number * interval_s:.5g} s)" if interval_s else str(number)


def overlays(review: "MovieReview") -> list[list[Panel]]:
    """The reference frame (green) and a later one (magenta), before and after."""
    numbers = review.first, int(review.scored[-1]) if len(review.scored) else review.first
    which = " and ".join(moment(number, review.interval_s) for number in numbers)
    pictures = {stage: green_magenta(review.frame[stage](number).numpy() for number in numbers) for stage in STAGES}
    return [[_panel(review, f"{stage.capitalize()}: frames {which}", pictures[stage]) for stage in STAGES]]


def means(review: "MovieReview") -> list[Panel]:
    return [
        Panel(
            f"{stage.capitalize()}: the mean of {len(review.shown)} frames",
            as_bytes(displayed(review.thumbnails[stage].mean(0).numpy())),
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


def _mean_shifts(motion: Motion) -> np.ndarray:
    shifts, lines = np.zeros((len(motion), 3)), motion.lines
    shifts[:, :2] = motion.frames.dense((8, 8)).mean((2, 3))
    if lines.offsets is not None:
        shifts[:, 2] = lines.offsets.dense((8, 8)).mean((1, 2, 3))
    return shifts


def traces(review: "MovieReview", flagged: dict[str, list[int]]) -> list[Chart]:
    """Each frame's mean shift and line offset, and its match with the reference."""
    count, dense = len(review.bad), isinstance(review.motion(0).frames, DenseField)
    runs = [(n, n + 1) for n in review.shown.tolist()] if dense else [(n, n + 256) for n in range(0, count, 256)]
    shifts = np.concatenate([_mean_shifts(review.motions(*run)) for run in runs])
    numbers = review.shown if dense else np.arange(count)
    shifts[review.bad[numbers]] = np.nan
    x = frame_axis(review)
    marked = flag_bands(flagged, count, x)
    names = ["down", "right", *["line offset"] * (review.line_axis is not None)]
    moved = [Series(name, numbers, values) for name, values in zip(names, shifts.T, strict=False)]
    match = [Series("correlation", np.arange(count), review.quality)]
    return [
        chart("Motion that was removed", x, "mean shift (px)", moved, bands=marked),
        chart("Match with the reference; higher is better", x, "correlation", match, including=[0, 1], bands=marked),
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
