"""What motion is estimated on: the logarithm of a frame, band-passed along each line alone.

The logarithm turns illumination into an offset and gives speckle one size. Whatever is constant along a line then
drops out: its gain, a stripe, and a vessel that runs along it, which motion across the lines could otherwise squeeze.
Here lines are rows, and NaN marks what shows no tissue.
"""

from copy import copy
from functools import lru_cache

import cv2
import numpy as np

from pareg.core.compiled import compiled, inlined, padded_length
from pareg.core.lanes import LANES, Lanes, bits_of, floor, if_less, load, spread, store
from pareg.pipelines.sequences.cleaning import Cleaned

SMOOTHING, HIGH_PASS = 0.9, 5.0
"""The sigmas of the band, in grains."""
COARSEST_SIDE, MOST_LEVELS = 32, 3
"""Strips of shorter lines hold too little, and slide along wide vessels."""
NOISE_AREA = 3.2
"""About this many neighbouring features share their noise."""
MIN_EVIDENCE = 4.0
"""A correlation is real if it exceeds this many standard errors."""


@inlined
def _log2(values: Lanes) -> Lanes:
    """Within 0.008, from the exponent and a parabola through the mantissa."""
    linear = bits_of(values) * 2.0**-23 - 127.0
    fraction = linear - floor(linear)
    return linear + 0.346 * fraction * (1.0 - fraction)


@compiled
def _band_pass(rows: np.ndarray, low: float, gain: float, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    (count, length), reach = rows.shape, len(kernel) - 1
    out, brightness = np.empty_like(rows), np.empty(count, np.float32)
    line = np.empty(padded_length(length + 2 * reach), np.float32)
    for i in range(count):
        for start in range(0, length, LANES):
            s = min(start, length - LANES)
            above = (load(rows, i * length + s) - low) * gain
            store(line, reach + s, _log2(if_less(0.0, above, above, 0.0) + 1.0))
        total = np.float32(0)
        for value in line[reach : reach + length]:
            total += value
        brightness[i] = total / length
        for k in range(reach):
            line[reach - 1 - k] = line[reach + min(k, length - 1)]
            line[reach + length + k] = line[reach + max(length - 1 - k, 0)]
        for start in range(0, length, 2 * LANES):  # two sums at once, so that neither waits for itself
            s = min(start, length - 2 * LANES) + reach
            near, far = spread(0.0), spread(0.0)
            for k in range(reach + 1):
                near += kernel[k] * (load(line, s - k) + load(line, s + k))
                far += kernel[k] * (load(line, s + LANES - k) + load(line, s + LANES + k))
            store(out, i * length + s - reach, near)
            store(out, i * length + s - reach + LANES, far)
    return out, brightness


@lru_cache(8)
def _kernel(grain: int) -> np.ndarray:
    """One half of the symmetric kernel, with half of its middle tap."""
    places = np.arange(int(2.4 * HIGH_PASS * grain) + 1) / grain
    fine, coarse = (np.exp(-0.5 * (places / sigma) ** 2) * np.where(places, 1, 0.5) for sigma in (SMOOTHING, HIGH_PASS))
    return (fine / fine.sum() / 2 - coarse / coarse.sum() / 2).astype(np.float32)


def line_features(frame: Cleaned, grain: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The features of a frame of 16 samples a line or more, and each line's mean logarithm.

    `grain` is the size in pixels of the finest detail that is used. Binning averages speckle, so that the logarithm
    can set in later, and bright cells in a faint frame keep their weight.
    """
    features, brightness = _band_pass(
        frame.values, frame.floor, 1 / (grain * frame.scale) if frame.scale else 0.0, _kernel(grain)
    )
    if frame.void is not None:
        features[frame.void] = np.nan
    return features, brightness + np.log2(1 + np.maximum(frame.lowered, 0) / (grain * frame.scale or 1))


def binned(features: np.ndarray, grain: int) -> np.ndarray:
    """The means of squares of `grain` pixels a side."""
    lines, samples = (n // grain for n in features.shape)
    whole = features[: lines * grain, : samples * grain]
    return features if grain == 1 else cv2.resize(whole, (samples, lines), interpolation=cv2.INTER_AREA)


@compiled
def halved(image: np.ndarray) -> np.ndarray:
    """Every second row and column, under the weights 1, 3, 3, 1."""
    count, length = image.shape
    out, line = np.empty((count // 2, length // 2), np.float32), np.empty(length + 2, np.float32)
    middle, three, share = line[1:], np.float32(3), np.float32(1 / 64)
    for i in range(len(out)):
        a, b, c, d = image[max(2 * i - 1, 0)], image[2 * i], image[2 * i + 1], image[min(2 * i + 2, count - 1)]
        for s in range(length):
            middle[s] = a[s] + d[s] + three * (b[s] + c[s])
        line[0], line[length + 1] = line[1], line[length]
        row = out[i]
        for s in range(len(row)):
            row[s] = share * (line[2 * s] + line[2 * s + 3] + three * (line[2 * s + 1] + line[2 * s + 2]))
    return out


def level_count(shape: tuple[int, ...]) -> int:
    """How many levels features of this shape have."""
    return int(np.clip(np.log2(min(shape) / COARSEST_SIDE) + 1, 1, MOST_LEVELS))


def pyramid(image: np.ndarray, count: int) -> list[np.ndarray]:
    """The finest level first."""
    levels = [image]
    while len(levels) < count:
        levels.append(halved(levels[-1]))
    return levels


@compiled
def _products(first: np.ndarray, second: np.ndarray) -> tuple[float, float, float, float]:
    both = firsts = seconds = count = np.float64(0)
    zero, one = np.float32(0), np.float32(1)
    for i in range(len(first)):
        row, other, sums = first[i], second[i], (zero, zero, zero, zero)
        for s in range(len(row)):
            known = not np.isnan(row[s] + other[s])
            a, b = row[s] if known else zero, other[s] if known else zero
            sums = sums[0] + a * b, sums[1] + a * a, sums[2] + b * b, sums[3] + (one if known else zero)
        both, firsts, seconds, count = both + sums[0], firsts + sums[1], seconds + sums[2], count + sums[3]
    return both, firsts, seconds, count


def agreement(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The correlation of two images of features where both are known, and by how many errors it exceeds 0."""
    both, firsts, seconds, count = _products(np.ascontiguousarray(first), np.ascontiguousarray(second))
    correlation = both / np.sqrt(firsts * seconds) if firsts * seconds > 1e-12 else 0.0
    return correlation, correlation * np.sqrt(count / NOISE_AREA)


def structure(features: np.ndarray) -> tuple[float, float]:
    """The `agreement` of neighbouring lines. They share tissue but no noise, so it is the tissue's share of all."""
    return agreement(features[1:], features[:-1])


class Features:
    """One line-corrected frame, as the trackers see it."""

    def __init__(self, features: np.ndarray, brightness: np.ndarray, grain: int) -> None:
        self.shape, self.grain = (features.shape[0], features.shape[1]), grain
        finest = binned(features, grain)
        self.levels = pyramid(finest, level_count(finest.shape))
        """The finest first; each has half the size of the last."""
        self.brightness = binned(brightness[:, None].repeat(grain, 1), grain)[:, 0]
        """Of each of the finest level's lines."""
        self.structure, self.evidence = structure(finest)
        self.blank = bool(self.evidence < MIN_EVIDENCE)
        """Whether nothing but noise can be seen in this frame alone."""
        self.pictures: list[np.ndarray] = []
        """Further images on the finest level's pixels, which the reference is to hold as well."""
        self.picture_shape: tuple[int, ...] = ()
        """The shape in which they were made."""

    def replaced(self, finest: np.ndarray, brightness: np.ndarray) -> "Features":
        """The same frame after it has been moved, at the finest level only."""
        moved = copy(self)
        moved.levels, moved.brightness = [finest], brightness
        return moved
