"""A vessel's two edges in profiles across it. Places are in samples, counted from a profile's first."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from scipy import ndimage

SHALLOW, FAINT = 0.25, 0.15
"""A dip of this share of a peak's height parts nothing; a peak or dip of this share of a vessel's is not one."""
DARKEST_CENTRE = 0.05
"""Two walls between which a profile falls below this share of their height are two vessels."""
CENTRE_LEEWAY = 4.0
"""The brighter it is between two like walls, the further off their middle a section may be centred."""
SMOOTHING = 0.025
"""A Gaussian of this share of a vessel's width widens it by under 0.3%, whatever its profile."""
CORE, OUTSIDE = 0.27, 0.9
"""In widths from a vessel's centre: where its top is read, and from where on its background."""
SIGNIFICANT = 6.0
"""How many standard errors a vessel stands above its background."""
RECTIFIED, PROJECTED = 3.2, 14.0
"""The mean of pure noise in deviations of its resampled pixels: in an amplitude, and in a maximum over depth."""
MOST_RECTIFIED = 0.2
"""No more of the background than this share of a vessel's height is put down to noise."""


class Reason(IntEnum):
    """Why a value is missing."""

    NONE = 0
    BAD_FRAME = 1
    NO_DATA = 2
    NO_VESSEL = 3
    TWO_VESSELS = 4
    EDGE_HIDDEN = 5
    NO_SIGNAL = 6
    OTHER_COLOURS = 7
    NOT_BLOOD = 8

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ") if self else ""


@dataclass(frozen=True)
class Span:
    """Where a vessel usually lies."""

    left: float
    right: float
    valleys: tuple[int, int]
    """Its peaks are sought between these."""
    limits: tuple[int, int]
    """Its edges are sought between these, which lie on the flanks of its neighbours."""

    @classmethod
    def of(cls, profile: np.ndarray, left: float, right: float) -> "Span":
        """With the neighbours that this profile shows."""
        smooth, middle = ndimage.gaussian_filter1d(profile, 1, mode="nearest"), round((left + right) / 2)
        top = smooth[int(left) : int(right) + 2].max()
        floor, found = smooth.min(), []
        for edge, step in ((min(round(left) + 1, middle), -1), (max(round(right) - 1, middle), 1)):
            outward = smooth[edge::step]
            rising = (outward - np.minimum.accumulate(outward) > FAINT * (top - floor)) & (outward > (top + floor) / 2)
            limit = rising.argmax() if rising.any() else len(outward) - 1
            found.append([edge + step * int(n) for n in (outward[:limit].argmin() if rising.any() else limit, limit)])
        return cls(left, right, *zip(*found, strict=True))

    @property
    def width(self) -> float:
        return self.right - self.left


@dataclass(frozen=True)
class _Hump:
    first: int
    last: int
    height: float


def _humps(heights: np.ndarray) -> list[_Hump]:
    """The peaks of a profile whose lowest value is 0. Those that only a shallow dip parts are one."""
    peaks = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])) + 1
    humps: list[_Hump] = []
    for peak in peaks[heights[peaks] > FAINT * heights[peaks].max(initial=0)].tolist():
        hump = _Hump(peak, peak, heights[peak])
        while humps and heights[humps[-1].last : hump.first].min() > (1 - SHALLOW) * min(humps[-1].height, hump.height):
            before = humps.pop()
            higher = max(before, hump, key=lambda other: other.height)
            alike = min(before.height, hump.height) > higher.height / 2
            hump = replace(higher, first=before.first, last=hump.last) if alike else higher
        humps.append(hump)
    return humps


def meant_vessel(profile: np.ndarray, smoothing: float) -> tuple[float, float] | Reason:
    """The rough edges of the vessel on which a profile is centred.

    A dark centre and a gap between neighbours look alike. Two peaks are one vessel's walls if the profile is centred
    on the pair more than on either.
    """
    heights = ndimage.gaussian_filter1d(profile, smoothing, mode="nearest")
    heights -= heights.min()
    humps, middle = _humps(heights), (len(profile) - 1) / 2
    if not humps:
        return Reason.NO_VESSEL
    ends = [0, *(place for hump in humps for place in (hump.first, hump.last)), len(profile) - 1]
    valleys = [a + int(heights[a : b + 1].argmin()) for a, b in zip(ends[::2], ends[1::2], strict=True)]
    spans = np.array(
        [
            start + np.flatnonzero(heights[start : stop + 1] >= hump.height / 2)[[0, -1]]
            for hump, start, stop in zip(humps, valleys, valleys[1:], strict=False)
        ]
    ) + np.array([-0.5, 0.5])
    centres, tops = spans.mean(1), np.array([hump.height for hump in humps])
    second = int(np.searchsorted(centres, middle))
    if 0 < second < len(humps) and tops[pair := [second - 1, second]].min() > tops[pair].max() / 2:
        dip, widths = heights[valleys[second]] / tops[pair].min(), np.diff(spans[pair])
        leeway = 1 + CENTRE_LEEWAY * dip * (widths.min() > 2 / 3 * widths.max())
        left, right = spans[second - 1, 0], spans[second, 1]
        if abs((left + right) / 2 - middle) < leeway * np.abs(centres[pair] - middle).min():
            return (left, right) if dip > DARKEST_CENTRE else Reason.TWO_VESSELS
    aside = np.abs(spans.T.clip([[middle], [-np.inf]], [[np.inf], [middle]]) - middle).sum(0)
    best = aside.argmin() if aside.min() == 0 else (tops * np.exp(-((6 * aside / len(profile)) ** 2))).argmax()
    return spans[best, 0], spans[best, 1]


@dataclass(frozen=True)
class Edges:
    """For each profile; places are NaN where there is a reason."""

    left: np.ndarray
    right: np.ndarray
    contrast: np.ndarray
    reasons: np.ndarray


def bridged(profiles: np.ndarray) -> np.ndarray:
    """(n, samples) with straight lines in place of NaN."""
    filled, places = np.nan_to_num(profiles.astype(float)), np.arange(profiles.shape[1])
    known = np.isfinite(profiles)
    for row in np.flatnonzero(known.any(1) & ~known.all(1)):
        filled[row] = np.interp(places, places[known[row]], filled[row, known[row]])
    return filled


def _mean_where(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    return (values * where).sum(1) / where.sum(1).clip(1)


def _levels(profiles: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The top and the background. Speckle would lift a maximum and lower a minimum, so both come from many samples."""
    core, around = np.abs(offsets) <= CORE, np.abs(offsets) > OUTSIDE
    powers = np.stack([core, core * offsets, core * offsets**2], 1)
    parabolas = np.linalg.solve(powers @ powers.mT + 1e-12 * np.eye(3), powers @ profiles[..., None])
    ranked = np.sort(np.where(around, profiles, np.inf), 1)
    floor = np.take_along_axis(ranked, (0.3 * around.sum(1, keepdims=True)).astype(int), 1)[:, 0]
    return np.where(core.sum(1) > 3, parabolas[:, 0, 0], -np.inf), floor


def _crossing(profiles: np.ndarray, starts: np.ndarray, levels: np.ndarray, step: int) -> np.ndarray:
    """Where each profile first falls below its level, going from its start by `step`; NaN where it never does."""
    rows, places = np.arange(len(profiles)), np.arange(profiles.shape[1])
    below = (profiles < levels[:, None]) & (step * (places - starts[:, None]) > 0)
    found = below.any(1) & (profiles[rows, starts] >= levels)
    outer = np.where(found, below.argmax(1) if step > 0 else places[-1] - below[:, ::-1].argmax(1), starts)
    low, high = profiles[rows, outer], profiles[rows, outer - step * found]
    return outer - step * (levels - low) / np.where(found, high - low, np.nan)


def _edge(
    smooth: np.ndarray, limit: int, peak: np.ndarray, top: np.ndarray, floors: np.ndarray, step: int
) -> np.ndarray:
    """One side's edge, or NaN. `floors` are the background as it is, and without the share of noise."""
    places, contrast = np.arange(smooth.shape[1]), top - floors[0]
    beyond = step * (places - peak[:, None]) >= 0
    bottom = np.where(beyond & (step * (limit - places) >= 0), smooth, np.inf).argmin(1)
    valley = smooth[np.arange(len(smooth)), bottom]
    # A side's brighter background may add to the vessel or lie hidden behind it, so half of it is taken off.
    level = (top + floors[1] + (valley - floors[0]).clip(0) / 2) / 2
    # Against a neighbour that leaves no room to fall so far, the edge lies just above the valley.
    rise = np.where(step * (places - bottom[:, None]) >= 0, smooth, -np.inf).max(1) - valley
    touching = np.minimum(rise, top - valley) > FAINT * contrast
    level = np.where(touching, np.maximum(level, valley + (top - valley) / 4), level)
    return np.where(
        (valley < level) & (touching | (top - valley > contrast / 2)), _crossing(smooth, peak, level, step), np.nan
    )


def find_edges(
    profiles: np.ndarray,
    span: Span,
    grain: np.ndarray | float = 0.0,
    pixels: float = 1.0,
    noise_mean: float = RECTIFIED,
) -> Edges:
    """Where each of (n, samples) profiles is at half of the vessel's height above its background.

    `grain` is the noise of one pixel at each sample, and a sample is the mean of so many `pixels`. Each edge is sought
    outward from its side's peak, so a dark centre does not matter, and no further than the valley before a neighbour.
    """
    known, profiles = np.isfinite(profiles), bridged(profiles)
    grain, rows, places = np.nan_to_num(grain) + 0 * profiles, np.arange(len(profiles)), np.arange(profiles.shape[1])
    smooth = ndimage.gaussian_filter1d(profiles, SMOOTHING * span.width, mode="nearest")
    inner, lowest = (places >= span.valleys[0]) & (places <= span.valleys[1]), smooth.min(1)
    # The first round leaves room for a vessel that has widened, and gives the second its core and surroundings.
    left, right = (np.full(len(profiles), edge) for edge in (span.left - span.width / 6, span.right + span.width / 6))
    for refined in (False, True):
        offsets = (places - (left + right)[:, None] / 2) / (right - left).clip(2)[:, None]
        within = inner & (np.abs(offsets) <= 0.5)
        peaks = np.array([np.where(within & (step * offsets >= 0), smooth, -np.inf).argmax(1) for step in (-1, 1)])
        tops = smooth[rows, peaks]
        weak = tops - lowest < (tops.max(0) - lowest) / 2  # the vessel lies to one side
        peaks, tops = np.where(weak, peaks[::-1], peaks), np.where(weak, tops[::-1], tops)
        dark = known & (smooth <= (lowest + FAINT * (tops.max(0) - lowest))[:, None])
        noise, floor = _mean_where(grain, dark), lowest
        if refined:
            core, around = _levels(profiles, offsets)
            walls = tops - 2 * _mean_where(grain, within) / np.sqrt(pixels)
            tops = np.where(np.isfinite(core), np.maximum(core, walls), tops)
            floor = np.clip(around, lowest, lowest + np.where(np.isfinite(around), 2 * noise / np.sqrt(pixels), 0))
        contrast = tops.mean(0) - floor
        # In an amplitude, noise adds to the background and hardly to the vessel, so its share is not taken off.
        beneath = np.sqrt((floor**2 - (noise_mean * noise) ** 2).clip(0))
        floors = np.array([floor, np.clip(beneath, floor - MOST_RECTIFIED * contrast.clip(0), floor)])
        sides = zip(span.limits, peaks, tops, (-1, 1), strict=True)
        found = [_edge(smooth, limit, peak, top, floors, step) for limit, peak, top, step in sides]
        parted = np.isfinite(found).all(0)
        left, right = np.where(parted, found, [left, right])

    near = np.minimum(np.abs(places - left[:, None]), np.abs(places - right[:, None])) <= 2
    inside = (places > left[:, None] - 1) & (places < right[:, None] + 1)
    missing = (near & ~known).any(1) | (_mean_where(known, inside) < 0.6)
    faint = ~(contrast > SIGNIFICANT * noise / np.sqrt(pixels) + 1e-6 * np.abs(floor))
    cut = (left < 1) | (right > places[-1] - 1)
    reasons = np.select(
        [missing, faint, ~parted & ~known.all(1), ~parted | cut],
        [Reason.NO_DATA, Reason.NO_VESSEL, Reason.NO_DATA, Reason.EDGE_HIDDEN],
    )
    return Edges(np.where(reasons, np.nan, left), np.where(reasons, np.nan, right), contrast, reasons.astype(np.uint8))
