"""Measuring a stabilized movie, beside the same figures of the raw one."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.motion import Lines, Motion
from pareg.core.rois import Region, Section
from pareg.io.motion_file import MotionFile
from pareg.io.rois import read_rois
from pareg.io.stack import Stack
from pareg.io.tables import write_table
from pareg.jobs.stabilization import Stabilization
from pareg.measurement.diameters import Caliper
from pareg.measurement.sections import main_vessels
from pareg.pipelines.sequences.frames import projection
from pareg.reports import figures, measure_figures

MEAN_FRAMES = 32


class _Movie:
    """The structural stack and its companions, by the name of the quantity that each holds."""

    def __init__(self, stacks: dict[str, Stack], channel: int | None, log: MotionFile | None) -> None:
        self.stacks, self.channel, self.log = stacks, channel, log

    def stretches(self, sections: Sequence[Section], numbers: np.ndarray) -> np.ndarray:
        """Each section's mean length in these raw frames over its length here: the reference is distorted too."""
        if self.log is None or not sections:
            return np.ones(len(sections))
        ends = np.array([[own.start, own.end] for own in sections], float).reshape(-1, 2)[:, ::-1]
        shifts = (Motion(Lines(), self.log.read(number, number + 1).frames) for number in numbers.tolist())
        places = np.array([ends, *(own.move_points(ends, self.log.shape, to_raw=True) for own in shifts)])
        lengths = np.linalg.norm(places[:, 1::2] - places[:, ::2], axis=2)
        return lengths[1:].mean(0) / lengths[0]

    def frames(self, number: int) -> dict[str, np.ndarray]:
        """NaN where a corrected frame has no data."""
        images = {}
        for name, stack in self.stacks.items():
            planes = torch.from_numpy(stack.read(number, number + 1).astype(np.float32)).view(1, -1, *stack.shape)
            images[name] = projection(planes, self.channel if name == "intensity" else None)[0, 0].numpy()
        if self.log is not None:
            unseen = self.log.read(number, number + 1).seen(self.log.shape)[0, 0].numpy() == 0
            for image in images.values():
                image[unseen] = np.nan
        return images


def _open(saved: Stabilization, log: MotionFile) -> tuple[_Movie, _Movie | None]:
    """The registered movie, and the raw one if its files are still there, unchanged."""
    outputs, channel = saved.result.outputs_as("registered", "also"), saved.result.settings["channel"]
    names = ["intensity", *(Path(output.name).stem.removeprefix("registered_") for output in outputs[1:])]
    stacks, source, raw = [saved.stack(output) for output in outputs], saved.result.input("stack"), None
    with suppress(InputError):
        main = Stack(source.located(), source.layout)
        others = [
            Stack.beside(file, other.layout.fitted_to(file), log.shape, len(log), log.interleaved)
            for other in saved.result.inputs_as("also")
            for file in [other.located()]
        ]
        raw = _Movie(dict(zip(names, [main, *others], strict=True)), channel, None)
    return _Movie(dict(zip(names, stacks, strict=True)), channel, log), raw


def _courses(
    movie: _Movie, rois: Sequence[Section | Region], bad: np.ndarray, unit: str
) -> dict[str, dict[str, np.ndarray]]:
    """By quantity and place, a value for each frame; NaN in bad frames."""
    main = movie.stacks["intensity"]
    sections = [roi for roi in rois if isinstance(roi, Section)]
    calipers = {section.name: Caliper(section, main.shape, main.grid.spacing) for section in sections}
    good = np.flatnonzero(~bad)
    sampled = good[:: -(-len(good) // MEAN_FRAMES) | 1]  # an odd step, since every second frame may be scanned backward
    stretches = dict(zip(calipers, movie.stretches(sections, sampled), strict=True))
    pixels = {roi.name: roi.pixels(main.shape) for roi in rois if isinstance(roi, Region)}
    series: dict[str, dict[str, np.ndarray]] = defaultdict(lambda: defaultdict(lambda: np.full(len(main), np.nan)))
    for number, _ in main.runs("measuring", 1):
        if bad[number]:
            continue
        images = movie.frames(number)
        for name, caliper in calipers.items():
            series[f"diameter_{unit}"][name][number] = stretches[name] * caliper(images["intensity"])
        for quantity, image in images.items():
            for name, own in pixels.items():
                known = image[own][np.isfinite(image[own])]
                series[quantity][name][number] = known.mean() if len(known) else np.nan
    return series


def measure_movie(saved: Stabilization, rois: Path | None, out: Path) -> list[dict[str, Any]]:
    with MotionFile(saved.motion_place) as log:
        (movie, raw), bad = _open(saved, log), log.bad
        main, good = movie.stacks["intensity"], np.flatnonzero(~bad)
        sampled = good[:: -(-len(good) // MEAN_FRAMES)].tolist()
        mean = reduce(np.add, (movie.frames(number)["intensity"] for number in sampled)) / len(sampled)
        places = main_vessels(mean) if rois is None else read_rois(rois)
        if not places:
            raise InputError("no straight stretch of vessel was found to measure; give --rois")
        unit = "mm" if main.grid.unit == "mm" else "px"
        series, unregistered = _courses(movie, places, bad, unit), _courses(raw, places, bad, unit) if raw else None
    times = np.arange(len(main)) * (main.interval_s or np.nan)
    header = ["frame", "time_s", "roi", "quantity", "value", "unregistered"]
    rows = (
        [n, times[n], name, quantity, values[n], unregistered and unregistered[quantity][name][n]]
        for quantity, own in series.items()
        for name, values in own.items()
        for n in range(len(main))
    )
    write_table(out / "measurements.csv", header, rows)
    places_in_time, time_name = (times, "time (s)") if main.interval_s else (np.arange(len(main)), "frame")
    (out / "measurements.png").write_bytes(figures.png(measure_figures.courses(places_in_time, time_name, series)))
    (out / "rois.png").write_bytes(figures.png(measure_figures.places(mean, main.grid, places)))
    return [
        {"roi": name, "quantity": quantity, "first": float(values[good[0]]), "last": float(values[good[-1]])}
        for quantity, own in series.items()
        for name, values in own.items()
    ]
