"""A result in sentences: whether it worked, how far off it is, where not to trust it, and what to try."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pareg.core.grid import Grid
from pareg.io.file_names import shown_name, without_folders
from pareg.io.inputs import Input
from pareg.io.movie_result import MovieResult
from pareg.io.result import Result
from pareg.reports.charts import runs
from pareg.reports.quantities import length, number

HEADLINES = {
    "ok": "The {} worked",
    "doubtful": "Check this {} before you use it",
    "failed": "The {} failed: do not measure on it",
}
WIDTH_LIMIT = 0.05
"""A warp that changes vessel widths by more hides the small dilations that studies look for."""
LANDMARK_VOXELS, ESTIMATE_FACTOR = 3.0, 2.5
"""Landmarks contradict the estimate if they are further off than clicking explains, and by more than its scatter."""
LISTED_RUNS = 6
NAMED_FRAMES = re.compile(r" \(frames [^)]*\)$")
"""The end of a movie's reason. The page lists these frames once, with their times."""


class Summary(NamedTuple):
    subject: str
    """What was aligned."""
    method: str
    verdict: str
    headline: str
    errors: list[str]
    cautions: list[str]
    advice: list[str]
    notes: list[str]


def sentence(text: str) -> str:
    """A reason as a sentence. One that begins with a file's name or an option keeps its spelling."""
    text = without_folders(text).strip()
    first = text.partition(" ")[0]
    return (first.capitalize() if first.isalpha() and first.islower() else first) + text[len(first) :].rstrip(".") + "."


def input_name(source: Input) -> str:
    if source.path is None:
        return "an array"
    return shown_name(source.path) + (f":{source.variable}" if source.variable else "")


def subject(result: Result) -> str:
    if isinstance(result, MovieResult):
        return f"Stabilization of {input_name(result.input('stack'))}"
    return f"Registration of {input_name(result.input('moving'))} to {input_name(result.input('fixed'))}"


def frame_list(numbers: Sequence[int], interval_s: float | None) -> str:
    """Stretches of frames with their times; only the first few, if there are many."""
    flags = np.zeros(max(numbers) + 1, bool)
    flags[list(numbers)] = True
    stretches, parts = runs(flags), []
    for first, last in stretches[:LISTED_RUNS]:
        ends = sorted({first, last})
        seconds = f" ({'–'.join(f'{end * interval_s:.5g}' for end in ends)} s)" if interval_s else ""
        parts.append("–".join(map(str, ends)) + seconds)
    unlisted = sum(last + 1 - first for first, last in stretches[LISTED_RUNS:])
    return ", ".join(parts) + (f" and {unlisted:,} more" if unlisted else "")


def flagged_frames(result: MovieResult) -> dict[str, list[int]]:
    """The frames not to be trusted, from the worst kind to the mildest. Each is listed once."""
    bad = set(result.bad_frames)
    weak = set(result.weak_frames) - bad
    damaged = set(result.damaged_frames) - bad - weak
    return {"bad": sorted(bad), "weak": sorted(weak), "damaged": sorted(damaged)}


FRAME_FAULTS = {
    "bad": "Blank, broken or not found, and so not corrected",
    "weak": "Weak, with an estimated error above one pixel",
    "damaged": "With dropped or torn lines",
}


def _frame_cautions(result: MovieResult, interval_s: float | None) -> list[str]:
    return [
        f"{FRAME_FAULTS[kind]}: {'frames' if numbers[1:] else 'frame'} {frame_list(numbers, interval_s)}."
        for kind, numbers in flagged_frames(result).items()
        if numbers
    ]


def _voxel(result: Result, grid: Grid | None) -> float | None:
    """In the result's unit: the side of a cube with a voxel's volume."""
    if result.unit != "mm":
        return 1.0
    return None if grid is None else grid.spacing_for(grid.size)


def _error(value: float, result: Result, grid: Grid | None) -> str:
    """A length in the result's unit, and against the voxel size or in physical units where these are known."""
    text = length(value, result.unit)
    if grid is None or grid.unit != "mm":
        return text
    voxel = grid.spacing_for(grid.size)
    if result.unit != "mm":
        return f"{text} ({number(1000 * value * voxel, 2)} µm)"
    mean = "" if np.ptp(grid.spacing) < 0.01 * voxel else "mean "
    ratio = f"{value / voxel:.{1 if value > 0.95 * voxel else 2}f}"
    return f"{text}, or {ratio} times the {mean}{cell_name(grid)} size of {length(voxel, 'mm')}"


def cell_name(grid: Grid) -> str:
    return "voxel" if grid.ndim == 3 else "pixel"


def _errors(result: Result, grid: Grid | None) -> list[str]:
    sentences, before, after = [], result.before.get("tre"), result.after.get("tre")
    if result.estimated_error is not None:
        size = _error(result.estimated_error, result, grid)
        where = " in the frames that were corrected" if isinstance(result, MovieResult) and result.bad_frames else ""
        doubt = "; after a failure it may be far more" if result.verdict == "failed" else ""
        sentences.append(f"Estimated without landmarks, the error that is left{where} is about {size}{doubt}.")
    if before is not None and after is not None:
        start, size = length(before, result.unit), _error(after, result, grid)
        sentences.append(f"Your landmarks were {start} off on average, and are now off by {size}.")
    return sentences or ["The error that is left could not be estimated; landmarks would measure it."]


def _contradicted(result: Result, grid: Grid | None) -> bool:
    voxel, measured = _voxel(result, grid), result.after.get("tre")
    if voxel is None or measured is None or result.verdict != "ok":
        return False
    return measured > max(LANDMARK_VOXELS * voxel, ESTIMATE_FACTOR * (result.estimated_error or 0))


def changes_widths(change: float | None) -> bool:
    return abs(change or 0) > WIDTH_LIMIT


def _cautions(result: Result, grid: Grid | None, interval_s: float | None) -> list[str]:
    cautions = [sentence(NAMED_FRAMES.sub("", reason)) for reason in result.reasons]
    if _contradicted(result, grid):
        cautions.append(
            "The landmarks are further off than the verdict, which does not use them, suggests. Check both."
        )
    if changes_widths(change := result.after.get("width_change")):
        cautions.append(f"The warp changed vessel widths by {abs(change or 0):.0%}, which can erase a real change.")
    return cautions + (_frame_cautions(result, interval_s) if isinstance(result, MovieResult) else [])


def _method(result: Result, grid: Grid | None, interval_s: float | None) -> str:
    text = f"Method {without_folders(result.method)}"
    if grid is None:
        return text
    size = f"{' × '.join(map(str, grid.shape[::-1]))} {cell_name(grid)}s"
    if grid.unit == "mm":
        steps = [number(step) for step in grid.spacing[::-1]]
        size += f" of {' × '.join(steps if len(set(steps)) > 1 else steps[:1])} mm"
    if isinstance(result, MovieResult):
        lasting = f" ({result.frames * interval_s:.5g} s)" if interval_s else ""
        size = f"{result.frames:,} frames{lasting} of {size}"
    return f"{text}, on {size}"


def summarise(result: Result, grid: Grid | None = None, interval_s: float | None = None) -> Summary:
    """`grid` is the fixed scan's or a frame's."""
    job = "stabilization" if isinstance(result, MovieResult) else "registration"
    return Summary(
        subject(result),
        _method(result, grid, interval_s),
        result.verdict,
        HEADLINES[result.verdict].format(job),
        _errors(result, grid),
        _cautions(result, grid, interval_s),
        list(map(sentence, result.advice)),
        list(map(sentence, result.notes)),
    )
