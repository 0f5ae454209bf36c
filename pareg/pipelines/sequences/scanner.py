"""What the first frames tell of the scanner, and each frame's preparation under that knowledge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import cv2
import numpy as np
import torch

from pareg.core.lines import Lines
from pareg.core.spline_warp import as_rows
from pareg.pipelines.sequences.cleaning import MOST_EDGES, Cleaned, clean, has_interference
from pareg.pipelines.sequences.features import NOISE_AREA, Features, line_features
from pareg.pipelines.sequences.line_offsets import MIN_EVIDENCE, fit_lag, neighbour_evidence, offset_field
from pareg.pipelines.sequences.strips import flattened

Reversal = Literal["auto", "none", "lines", "frames", "both"]
Flips = tuple[bool, bool]
FORWARD = (False, False)
WORK_PIXELS, LEAST_SIDE, GRAINS = 1_200_000, 32, (1, 2, 4, 8)
"""Features are binned until they have at most so many pixels, and further in faint movies while they keep this side."""
CLEAR = 0.3
"""A grain is coarse enough once tissue has this share of the features' power."""
COARSER = 1.25
"""Short of that, a coarser grain must multiply the evidence by this much, since it blurs."""
SURE = 8.0
"""Evidence, in standard errors, after which no further frame is looked at."""
ALIKE, DECISIVE = 6.0, 1.6
"""Two images are alike if their best shift has this evidence; a reversal must multiply it by the second number."""
LEAST_COMPARED = 4000
"""Fewer pixels of features cannot give that evidence."""
FEW_FRAMES = 3
WIDE = 2.0
"""Without other evidence, lines are rows, except in frames that are this many times as wide as high."""


@dataclass(frozen=True)
class Prepared:
    image: np.ndarray
    """As it was stored."""
    lines: Lines
    features: Features
    """Of the line-corrected image."""


@dataclass(frozen=True)
class Scanner:
    axis: int
    """The image axis along which a line runs. Time runs along the other."""
    lagging: bool = False
    """Whether return lines are offset."""
    sweep: float | None = None
    reversed_lines: bool = False
    backward: Flips = FORWARD
    """Along which of y and x every second frame is stored backwards."""
    grain: int = 1
    interference: bool = False
    constant: np.ndarray | None = None
    """The values of pixels that never change, such as a mask or a burnt-in label, and NaN elsewhere."""
    may_lag: bool = False
    """Whether too few frames were seen to say that return lines are not offset. Each frame then says so itself."""
    pattern: np.ndarray | None = None
    """The part of the features that stays with the scanner."""

    def findings(self) -> dict[str, Any]:
        """As fields of a `MovieResult`."""
        kinds: tuple[tuple[Reversal, Reversal], ...] = (("none", "frames"), ("lines", "both"))
        reversal = kinds[self.reversed_lines][self.backward != FORWARD]
        return {"scan_lines": "rows" if self.axis else "columns", "reversed": reversal}

    def rows_of(self, image: np.ndarray) -> np.ndarray:
        return as_rows(image, self.axis, self.reversed_lines)

    def cleaned(self, image: np.ndarray) -> Cleaned:
        hidden = None if self.constant is None else self.rows_of(image == self.constant) > 0
        return clean(self.rows_of(image), self.interference, hidden)

    def stored_features(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`line_features` before any line is shifted."""
        features, brightness = line_features(self.cleaned(image), self.grain)
        return features if self.pattern is None else features - self.pattern, brightness

    def prepare(self, image: np.ndarray, flips: Flips = FORWARD) -> Prepared:
        features, brightness = self.stored_features(image)
        offsets = None
        if self.lagging or self.may_lag:
            lag = fit_lag(features)
            lag.coefficients[:] *= self.lagging or lag.evidence > MIN_EVIDENCE
            offsets = offset_field([lag], self.axis, image.shape)
        lines = Lines(self.axis, offsets, self.sweep, None, self.reversed_lines, torch.tensor([flips]))
        brightness = brightness[::-1] if flips[1 - self.axis] else brightness
        return Prepared(image, lines, Features(lines.put_right(features, 0), brightness, self.grain))

    def lag_evidence(self, image: np.ndarray) -> float:
        return fit_lag(self.stored_features(image)[0]).evidence

    def neighbour_evidence(self, image: np.ndarray) -> float:
        return neighbour_evidence(self.stored_features(image)[0])


def likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The evidence, in standard errors, that two images of features show the same under some shift."""
    spectra = [cv2.dft(flattened(np.ascontiguousarray(image))) for image in (first, second)]
    scores = cv2.idft(cv2.mulSpectrums(spectra[0], spectra[1], 0, conjB=True), flags=cv2.DFT_SCALE)
    # The scores at other shifts are a sample of chance, which holds for streaks and patterns too.
    chance = max(1.48 * float(np.median(np.abs(scores[::3, ::3]))), 0.1 * np.sqrt(NOISE_AREA * scores.size))
    return float(scores.max()) / chance


def _telling(frame: Features) -> np.ndarray:
    """Coarse features with their spectrum evened out: a few straight vessels would match under any flip and shift."""
    level = next((level for level in frame.levels[::-1] if level.size >= LEAST_COMPARED), frame.levels[0])
    spectrum = np.fft.rfft2(np.nan_to_num(level))
    sizes = np.abs(spectrum)
    limit = np.percentile(sizes, 90) or 1
    return np.fft.irfft2(spectrum * (limit / np.maximum(sizes, limit)), level.shape).astype(np.float32)


def backward_flips(axis: int, pairs: Sequence[tuple[Features, Features]], known: bool) -> Flips:
    """The flips that make the second frames of these pairs like the first. If not `known`, there may be none."""

    def evidence(flips: Flips) -> float:
        axes = tuple(np.flatnonzero(flips[:: 1 if axis else -1]).tolist())
        return float(np.median([likeness(_telling(a), np.flip(_telling(b), axes)) for a, b in pairs])) if pairs else 0

    across = (axis == 1, axis == 0)
    plain = 0.0 if known else evidence(FORWARD)
    if plain > 2 * ALIKE:
        return FORWARD
    scores = {flips: evidence(flips) for flips in (across, (True, True), across[::-1])}
    best = max(scores, key=lambda flips: scores[flips])
    return best if scores[best] > max(ALIKE, DECISIVE * plain) else across if known else FORWARD


def _constant(images: Sequence[np.ndarray]) -> np.ndarray | None:
    same = np.logical_and.reduce([image == images[0] for image in images[1:]])
    if len(images) < 3 or not same.any():
        return None
    same = cv2.morphologyEx(same.view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8), anchor=(0, 0)).view(bool)
    same = np.roll(same, (1, 1), (0, 1))
    # With many edges it is the clipped background between vessels, whose outline is evidence.
    edges = max(np.count_nonzero(np.diff(same, axis=axis)) / same.shape[1 - axis] for axis in (0, 1))
    if not 0 < same.mean() < 0.8 or edges > MOST_EDGES:
        return None
    return np.where(same, images[0], np.nan)


def _with_lines(scanner: Scanner, images: Sequence[np.ndarray], axes: Sequence[int], reversal: Reversal) -> Scanner:
    """With the line axis among `axes`, if reversed or lagging return lines show one."""
    if reversal in ("auto", "lines", "both"):
        for image in images:
            gains = {}
            for axis in axes:
                plain, turned = (
                    replace(scanner, axis=axis, reversed_lines=reverse).neighbour_evidence(image)
                    for reverse in (False, True)
                )
                gains[axis] = turned / max(plain, ALIKE / DECISIVE), max(plain, turned)
            best = max(axes, key=lambda axis: gains[axis][0])
            if gains[best][0] > DECISIVE:
                return replace(scanner, axis=best, reversed_lines=True, lagging=True)
            if gains[best][1] > SURE:
                break
        if reversal != "auto":
            return replace(scanner, axis=best, reversed_lines=True, lagging=True)
    if len(axes) == 1:
        return replace(scanner, axis=axes[0], lagging=True)
    strongest = np.zeros(2)
    for image in images:
        strongest = np.maximum(strongest, [replace(scanner, axis=axis).lag_evidence(image) for axis in axes])
        if strongest.max() > SURE:
            break
    return replace(scanner, axis=int(strongest.argmax()), lagging=True) if strongest.max() > MIN_EVIDENCE else scanner


def _with_grain(scanner: Scanner, images: Sequence[np.ndarray]) -> Scanner:
    """With the finest grain at which a frame is clear, or else with that at which tissue is surest."""
    shape, best, surest = images[0].shape, scanner, -np.inf
    grains = [grain for grain in GRAINS if grain == 1 or min(shape) >= LEAST_SIDE * grain]
    for grain in [grain for grain in grains[:-1] if np.prod(shape) <= WORK_PIXELS * grain**2] + grains[-1:]:
        tried, frames = replace(scanner, grain=grain), []
        for image in images:
            frames.append(tried.prepare(image).features)
            if surest == -np.inf and frames[-1].structure > CLEAR and not frames[-1].blank:
                return tried
        evidence = np.mean([frame.evidence for frame in frames])
        if surest > SURE and evidence <= COARSER * surest:
            break
        if evidence > COARSER * surest or surest <= 0:
            best, surest = tried, max(float(evidence), 0.0)
    return best


def examine(images: Sequence[np.ndarray], axes: Sequence[int], reversal: Reversal, sweep: float | None) -> Scanner:
    """From a few frames, with lines along one of `axes`; with none, return lines are not looked at."""
    rows, columns = images[0].shape
    scanner = Scanner(int(columns < WIDE * rows), sweep=sweep, constant=_constant(images))
    scanner = replace(scanner, interference=any(has_interference(as_rows(image, 1)) for image in images[:2]))
    scanner = _with_grain(_with_lines(scanner, images, axes, reversal) if axes else scanner, images)
    return replace(scanner, may_lag=bool(axes) and len(images) <= FEW_FRAMES)
