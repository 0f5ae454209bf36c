"""What a movie's player shows: frames as JPEG pictures on one scale of grey, and what is wrong with each."""

from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from pareg.core.runtime import in_threads
from pareg.io.movie_result import MovieResult
from pareg.reports.charts import runs
from pareg.reports.pair_figures import STAGES
from pareg.reports.pictures import address, fitted, jpeg
from pareg.reports.summary import flagged_frames

if TYPE_CHECKING:
    from pareg.evaluation.movie_review import MovieReview

FEWEST_FRAMES, MOST_FRAMES, READ_PIXELS = 24, 200, 40_000_000
"""The film has as many frames as make up `READ_PIXELS`, since reading them is most of a report's time."""
FLAGGED_SHARE = 0.25
"""Of the film, kept for flagged frames that even spacing would miss."""
FILM_BYTES = 7_000_000
LONGEST_SIDE = 1400
QUALITY = 80


def _evenly(numbers: np.ndarray, count: int) -> np.ndarray:
    return numbers[np.linspace(0, len(numbers) - 1, min(count, len(numbers))).round().astype(int)]


def chosen_frames(count: int, flagged: dict[str, list[int]], room: int) -> np.ndarray:
    """All frames if there is room; else evenly spaced ones, and some of each kind that is flagged."""
    if count <= room:
        return np.arange(count)
    kinds = [np.array(numbers) for numbers in flagged.values() if numbers]
    marked = [_evenly(numbers, int(FLAGGED_SHARE * room) // len(kinds)) for numbers in kinds]
    stride = -(-count // (room - sum(map(len, marked))))
    return np.unique(np.concatenate([np.arange(0, count, stride), *marked]))


def _pictures(review: "MovieReview", numbers: np.ndarray) -> dict[str, list[str]]:
    """By stage, the frames' data URLs. They keep their pixels unless the page would grow too large."""
    samples = [review.frame["before"](number).numpy() for number in _evenly(review.shown, 3).tolist()]
    low, high = np.percentile(np.nan_to_num(np.stack(samples).ravel()[::7]), [5, 99.7]).tolist()
    gamma = np.rint(255 * np.linspace(0, 1, 256) ** 0.7).astype(np.uint8)

    def picture(frame: np.ndarray, scale: float) -> bytes:
        if scale < 1:
            frame = fitted(frame, *(round(scale * side) for side in frame.shape[::-1]))
        levels = cv2.convertScaleAbs(np.fmax(frame - low, 0), alpha=255 / (high - low or 1))
        return jpeg(cv2.LUT(levels, gamma), QUALITY)

    def pictures(some: np.ndarray, scale: float) -> list[list[bytes]]:
        def of_stage(stage: str) -> list[bytes]:
            return [picture(review.frame[stage](number).numpy(), scale) for number in some.tolist()]

        return in_threads(of_stage, STAGES)

    def excess(stages: list[list[bytes]]) -> float:
        return len(numbers) * float(sum(np.mean([len(one) for one in stage]) for stage in stages)) / FILM_BYTES

    scale = min(LONGEST_SIDE / max(review.grid.shape), 1)
    for some in (np.array([review.first]), numbers):  # one frame finds the size, and all of them confirm it
        while excess(made := pictures(some, scale)) > (1 if some is numbers else 0.9):
            scale *= 0.95 / np.sqrt(max(excess(made), 1))
    return {stage: list(map(address, some)) for stage, some in zip(STAGES, made, strict=True)}


def _strips(marks: np.ndarray | None) -> list[list[float]]:
    """Runs of marked lines as their distances from the frame's top, right, bottom and left, in percent."""
    if marks is None:
        return []
    rows, columns = (
        [(100 * first / len(lines), 100 - 100 * (last + 1) / len(lines)) for first, last in runs(lines)]
        for lines in (np.asarray(marks.all(axis)) for axis in (1, 0))
    )
    return [[top, 0, bottom, 0] for top, bottom in rows] + [[0, right, 0, left] for left, right in columns]


def player_data(review: "MovieReview", result: MovieResult) -> dict[str, Any]:
    flagged, damaged = flagged_frames(result), set(result.damaged_frames)
    room = int(np.clip(READ_PIXELS // review.grid.size, FEWEST_FRAMES, MOST_FRAMES))
    numbers = chosen_frames(result.frames, flagged, room)
    kinds = {number: kind for kind, some in flagged.items() for number in some}
    return {
        "film": _pictures(review, numbers),
        "numbers": numbers.tolist(),
        "faults": [kinds.get(number) for number in numbers.tolist()],
        "errors": [float(f"{error:.2g}") if np.isfinite(error) else None for error in review.figures.error[numbers]],
        "damage": [_strips(review.marks(number)) if number in damaged else [] for number in numbers.tolist()],
        "start": int(np.isin(numbers, list(kinds)).argmax()) if result.verdict == "failed" else 0,
        "frames": result.frames,
        "interval": review.interval_s,
    }
