"""Measuring a stabilized movie, beside the same figures of the raw one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.core.motion import Motion
from pareg.core.rois import Region, Section
from pareg.io.motion_file import MotionFile
from pareg.io.rois import read_rois
from pareg.jobs.movie_views import MAIN, Colours, MovieViews
from pareg.jobs.stabilization import Stabilization
from pareg.measurement import regions
from pareg.measurement.courses import Course, MovieCourses
from pareg.measurement.diameters import SHORTEST_SECTION, Caliper, distances
from pareg.measurement.maps import is_saturation
from pareg.measurement.profiles import PROJECTED, RECTIFIED, Reason
from pareg.measurement.regions import Reading
from pareg.measurement.sections import has_dark_vessels, main_vessels

MEAN_FRAMES, NOISE_FRAMES, RUN_VALUES = 16, 3, 8_000_000
"""How many frames the mean image takes, of how many the noise is read, and how many values are held at once."""
MOSTLY_SEEN = 0.8
"""Automatic sections lie where this share of the frames has data, or of as many as any place has."""
Rois = Path | Sequence[Section | Region] | None
Key = tuple[str, str, str, str]
"""A place, a quantity, a channel and a unit."""


class _Survey:
    """Means over frames from all through a movie."""

    def __init__(self, views: MovieViews, log: MotionFile) -> None:
        good, total, count, sample = np.flatnonzero(~log.bad), 0.0, 0, list[np.ndarray]()
        if not len(good):
            raise InputError("every frame of this movie is bad")
        # An odd step, since every second frame may be scanned backward.
        self.numbers = good[:: (len(good) - 1) // MEAN_FRAMES + 1 | 1].tolist()
        for number in self.numbers:
            planes, usable = views.layers[MAIN].registered(number, number + 1), log.usable(number, number + 1)[:, None]
            sample += [np.where(usable, planes, np.nan)] if len(sample) < NOISE_FRAMES else []
            planes = np.concatenate([views.combined(planes)[:, None], views.amplitudes(planes)], 1)
            known = usable & np.isfinite(planes[:, :1])
            total, count = total + np.where(known, planes, 0)[0], count + known[0, 0]
        means = (total / np.where(count, count, np.nan)).astype(np.float32)
        self.mean, self.channels, self.weakest = means[0], means[1:], views.weakest(np.concatenate(sample))
        self.mostly_seen = np.isfinite(self.mean) & (count >= MOSTLY_SEEN * np.max(count))

    def so2(self, views: MovieViews) -> np.ndarray | None:
        """For the figure: unmixed from the mean, or else the mean of a few frames of the first stack of sO2."""
        if views.unmixing is not None:
            return views.unmixing.maps(self.channels, self.weakest)["so2"]
        for name in filter(is_saturation, views.layers):
            numbers = self.numbers[:: len(self.numbers) // NOISE_FRAMES or 1]
            frames = np.array([views.layers[name].registered(n, n + 1)[0, 0] for n in numbers])
            mean = regions.mean(frames.reshape(len(frames), -1).T)[0].reshape(self.mean.shape)
            return np.where(self.channels.mean(0) > self.weakest, mean, np.nan)
        return None


def _true_lengths(walls: np.ndarray, motion: Motion, spacing: np.ndarray) -> np.ndarray:
    """(2, frames): the distance between walls in each raw frame, without the scanner's motion and with it."""
    places = torch.from_numpy(np.nan_to_num(walls).astype(np.float32)).flatten(1, 2).mT
    scanned = motion.frames.map(places)
    both = motion.without_scanner(scanned), scanned
    lengths = np.array([distances(found.mT.numpy().reshape(walls.shape), spacing) for found in both])
    return np.where(np.isfinite(walls).all((1, 2, 3)), lengths, np.nan)


def _without_bias(steady: np.ndarray, scanned: np.ndarray) -> np.ndarray:
    """The scanner's motion averages out over a movie, so what does not is a distortion of the reference."""
    ratios = np.sort((scanned / steady)[np.isfinite(steady) & (steady > 0)])
    return steady * ratios[len(ratios) // 8 : len(ratios) - len(ratios) // 8].mean() if len(ratios) else steady


class _Reader:
    """Reads every quantity at every place, in runs of frames."""

    def __init__(
        self, views: MovieViews, survey: _Survey, rois: Mapping[Section | Region, Caliper | None], sign: int
    ) -> None:
        """`rois` come with their calipers, where these have been laid already. The `sign` makes vessels bright."""
        grid = views.stack.grid
        self.views, self.survey, self.spacing, self.sign = views, survey, grid.spacing, sign
        self.unit = "mm" if grid.unit == "mm" else "px"
        sections, bright = [roi for roi in rois if isinstance(roi, Section)], sign * survey.mean
        self.calipers = {roi.name: rois[roi] or Caliper.laid(roi, bright, grid.spacing) for roi in sections}
        self.pixels = {roi.name: roi.covered(grid.shape) for roi in rois if isinstance(roi, Region)}
        self.laid = {name: caliper for name, caliper in self.calipers.items() if isinstance(caliper, Caliper)}
        self.gains = {name: caliper.gains(sign * survey.channels) for name, caliper in self.laid.items()}

    def _diameter(self, name: str, channel: int, frames: np.ndarray, motion: Motion | None) -> Reading:
        """Values are (2, frames) as `_true_lengths` gives them."""
        if isinstance(caliper := self.calipers[name], Reason):
            return np.full((2, len(frames)), np.nan), np.full(len(frames), caliper)
        noise_mean = PROJECTED if self.views.stack.depth > 1 else RECTIFIED
        walls, reasons = caliper.walls(list(frames), self.gains[name][channel], noise_mean)
        if motion is None:
            return np.tile(distances(walls, self.spacing), (2, 1)), reasons
        return _true_lengths(walls, motion, self.spacing), reasons

    def diameters(self, planes: np.ndarray, motion: Motion | None) -> Iterator[tuple[Key, Reading]]:
        """In each channel. For all stands the brightest: in their maximum, a shift between them would add width."""
        views, quantity = self.views, f"diameter_{self.unit}"
        channels = np.ascontiguousarray(self.sign * views.amplitudes(planes).swapaxes(0, 1))
        for name in self.calipers:
            readings = [self._diameter(name, number, frames, motion) for number, frames in enumerate(channels)]
            chosen = (
                np.argmax(self.gains.get(name, 0)) if views.channel is None or len(readings) == 1 else views.channel
            )
            for channel, reading in [("", readings[chosen]), *zip(views.layers[MAIN].channels, readings, strict=False)]:
                yield (name, quantity, channel, self.unit), reading

    def means(self, layers: dict[str, np.ndarray], so2: np.ndarray | None = None) -> Iterator[tuple[Key, Reading]]:
        for name, (rows, columns) in self.pixels.items():
            inside = {layer: planes[..., rows, columns] for layer, planes in layers.items()}
            seen = np.isfinite(inside[MAIN][:, 0]).sum(1)
            ever = np.isfinite(self.survey.mean[rows, columns]).sum()
            for key, reading in self._means_of(inside, None if so2 is None else so2[:, 0, rows, columns]):
                yield (name, *key), regions.unless(reading, seen < max(regions.LEAST_SEEN * ever, 1), Reason.NO_DATA)

    def _means_of(
        self, inside: dict[str, np.ndarray], so2: np.ndarray | None
    ) -> Iterator[tuple[tuple[str, str, str], Reading]]:
        views, amplitudes = self.views, self.views.amplitudes(inside[MAIN])
        strength = regions.signal_weights(amplitudes, self.survey.weakest)
        for quantity, planes in inside.items():
            layer = views.layers[quantity]
            weights = strength if layer.weighted else None
            channels = zip(layer.channels, planes.swapaxes(0, 1), strict=False)
            for channel, values in [("", views.combined(planes, quantity)), *channels]:
                reading = regions.mean(values, weights)
                if layer.decoded:
                    foreign = regions.mean(planes[:, 1], weights)[0] > regions.MOST_FOREIGN
                    reading = regions.unless(reading, foreign, Reason.OTHER_COLOURS)
                yield (quantity, channel, layer.unit), reading
        if views.unmixing is not None:
            counted = np.isfinite(amplitudes).all(1) & (strength > 0 if so2 is None else np.isfinite(so2))
            yield ("so2", "", ""), regions.unmixed_so2(amplitudes, counted, views.unmixing)
            yield ("hbt", "", ""), regions.mean(views.unmixing(amplitudes.swapaxes(0, 1))[1])


def _check_inside(rois: Sequence[Section | Region], shape: tuple[int, ...]) -> None:
    for roi in rois:
        if isinstance(roi, Region):
            roi.pixels(shape)
            continue
        ends = np.array([roi.start, roi.end])[:, ::-1]
        outside = (ends < -0.5).any() or (ends > np.array(shape) - 0.5).any()
        if outside or not np.linalg.norm(ends[1] - ends[0]) >= SHORTEST_SECTION:
            raise InputError(f"section {roi.name} must be at least 4 pixels long and lie inside the {shape} frames")


def _courses(reader: _Reader, log: MotionFile) -> list[Course]:
    views, parts, raw_parts = reader.views, defaultdict(list), defaultdict(list)
    wanted = {name: layer for name, layer in views.layers.items() if name == MAIN or reader.pixels}
    for run in views.stack.runs("measuring", RUN_VALUES // int(np.prod(views.stack.frame_shape)) or 1):
        usable = log.usable(*run)[:, None]
        layers = {name: np.where(usable, layer.registered(*run), np.nan) for name, layer in wanted.items()}
        so2 = views.so2(*run) if views.so2 and reader.pixels else None
        for key, reading in (*reader.diameters(layers[MAIN], log.read(*run)), *reader.means(layers, so2)):
            parts[key].append(reading)
        if wanted[MAIN].raw is not None:
            layers = {name: views.on_canvas(layer.raw(*run)) for name, layer in wanted.items() if layer.raw}
            for key, reading in (*reader.diameters(layers[MAIN], None), *reader.means(layers)):
                raw_parts[key].append(np.atleast_2d(reading[0])[0])
    courses, bad, texts = [], log.bad, [str(reason) for reason in Reason]
    for key, readings in parts.items():
        roi, quantity, channel, unit = key
        values, reasons = (np.concatenate(runs, -1) for runs in zip(*readings, strict=True))
        raw = np.concatenate(raw_parts[key]) if key in raw_parts else np.nan
        courses.append(
            Course(
                roi,
                f"{quantity}_{channel}" if channel else quantity,
                unit,
                channel,
                _without_bias(*values) if values.ndim > 1 else values,
                [texts[reason] for reason in np.where(bad, Reason.BAD_FRAME, reasons).tolist()],
                np.where(bad, np.nan, raw),
            )
        )
    order = list(dict.fromkeys(course.quantity for course in courses))
    return sorted(courses, key=lambda course: order.index(course.quantity))


def mean_image(saved: Stabilization, colours: Colours | None, names: Sequence[str]) -> Image:
    """The mean amplitude of the registered frames, with NaN where none has data."""
    with MotionFile(saved.motion_place) as log:
        views = MovieViews(saved, log, colours, names, unregistered=False)
        return Image(_Survey(views, log).mean, views.stack.grid)


def follow_movie(
    saved: Stabilization,
    rois: Rois = None,
    *,
    colours: Colours | None = None,
    unregistered: bool = True,
    names: Sequence[str] = (),
) -> MovieCourses:
    """Every quantity in every frame. Places from a file must lie inside the frames; others that do not are empty."""
    with MotionFile(saved.motion_place) as log:
        views = MovieViews(saved, log, colours, names, unregistered=unregistered)
        grid, survey = views.stack.grid, _Survey(views, log)
        if isinstance(rois, Path):
            _check_inside(rois := read_rois(rois, notes=views.notes), grid.shape)
        dark = has_dark_vessels(survey.mean, [roi for roi in rois or () if isinstance(roi, Section)])
        views.notes += ["the vessels are darker than their background, and are measured as such"] * dark
        sign = -1 if dark else 1
        places = (
            main_vessels(sign * survey.mean, grid.spacing, survey.mostly_seen) if rois is None else dict.fromkeys(rois)
        )
        if not places:
            raise InputError("no stretch of vessel was found to measure; give --rois")
        reader = _Reader(views, survey, places, sign)
        courses, so2 = _courses(reader, log), survey.so2(views)
    laid = {name: caliper.outline()[:, ::-1] for name, caliper in reader.laid.items()}
    times = np.arange(len(views.stack)) * (views.stack.interval_s or np.nan)
    return MovieCourses(list(places), times, courses, Image(survey.mean, grid), so2, laid, views.notes)
