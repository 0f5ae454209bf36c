"""Vessel diameters: a caliper is laid along a vessel once, in the mean image, and then read in frame after frame.

Its geometry is counted in the finer side of a pixel, so that right angles are true ones; places are (y, x).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from pareg.core.rois import Section
from pareg.measurement.profiles import FAINT, RECTIFIED, Edges, Reason, Span, bridged, find_edges, meant_vessel

STEP, STRIP = 0.5, 7
"""Pixels between a profile's samples, and the pixels of a vessel's length that one profile averages."""
SHORTEST_SECTION = 4.0
MOST_TAPER = 1.3
"""Strips whose width differs from the usual one by more than this factor lie on a branching or another vessel."""
BEND_PIXELS = 12.0
"""A vessel of up to this width may turn in every strip; a wider one takes longer, or side branches would turn it."""
MOST_TURN = 0.36
"""In radians, from strip to strip of a thin vessel."""
LEAST_CROSSING = 0.4
"""The sine of the flattest angle at which a section can be taken to cross a vessel."""


def full_widths(profiles: np.ndarray) -> np.ndarray:
    """For each row, the full width at half maximum, in samples, of the vessel nearest to its middle.

    NaN for a row with a gap or without a vessel.
    """
    widths = np.full(len(profiles), np.nan)
    for row in np.flatnonzero(np.isfinite(profiles).all(1)):
        profile = profiles[row].astype(float)
        if not isinstance(rough := meant_vessel(profile, len(profile) / 100), Reason):
            edges = find_edges(profile[None], Span.of(profile, *rough))
            widths[row] = edges.right[0] - edges.left[0]
    return widths


def _turned(directions: np.ndarray) -> np.ndarray:
    return directions[..., ::-1] * [1, -1]


def _middle_mean(values: np.ndarray) -> np.ndarray:
    """Along axis 1, the mean of the middle half of the finite values; NaN if fewer than half of all are finite."""
    count, ranks = np.isfinite(values).sum(1, keepdims=True), np.arange(values.shape[1])[:, None]
    kept = (ranks >= count // 4) & (ranks < count - count // 4)
    total = np.where(kept, np.sort(values, 1), 0).sum(1)
    return total / np.where(2 * count[:, 0] >= values.shape[1], kept.sum(1), np.nan)


class _Strips:
    """Rectangles across a vessel, each around a centre and `reach` to either side along its normal."""

    def __init__(self, centres: np.ndarray, normals: np.ndarray, reach: float, pixel: np.ndarray, rows: int) -> None:
        self.centres, self.normals, self.pixel, self.rows = centres, normals, pixel, rows
        self.middle = int(np.ceil(reach / STEP))
        across = self.places(np.arange(2 * self.middle + 1))[:, None]
        aside = (np.arange(rows) - (rows - 1) / 2)[:, None, None] * (_turned(normals) / pixel)[:, None, None]
        self._y, self._x = np.ascontiguousarray(np.moveaxis(across + aside, -1, 0), np.float32)

    def places(self, samples: np.ndarray) -> np.ndarray:
        """(strips, samples, 2): the pixel indices of places in the profiles."""
        return (self.centres[:, None] + STEP * (samples - self.middle)[:, None] * self.normals[:, None]) / self.pixel

    def profiles(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Twice (strips, samples): the mean along the vessel, and the deviation of its pixels."""
        y, x = (index.reshape(-1, index.shape[2]) for index in (self._y, self._x))
        values = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=np.nan)
        values = values.reshape(self._y.shape)
        # Two rows apart, since resampling ties neighbours together and return lines have a gain of their own.
        steps = np.abs(values[:, 2:] - values[:, :-2]).sum(1)
        return values.sum(1) / self.rows, steps * np.float32(np.sqrt(np.pi) / 2 / max(self.rows - 2, 1))

    def each(self, image: np.ndarray, span: Span) -> Edges:
        profiles, grain = self.profiles(image)
        return find_edges(profiles, span, grain, self.rows)

    def pooled(self, images: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For each image, the `profiles` of all strips as one, without what crosses a few of them."""
        profiles, grain = np.array([self.profiles(image) for image in images]).swapaxes(0, 1)
        return _middle_mean(profiles), _middle_mean(grain)


def _normal_at(image: np.ndarray, centre: np.ndarray, radius: float, pixel: np.ndarray) -> np.ndarray:
    """The direction in which an image changes most around a place."""
    low = np.floor((centre - 2 * radius) / pixel).astype(int).clip(0)
    high = np.ceil((centre + 2 * radius) / pixel).astype(int) + 1
    patch = cv2.GaussianBlur(image[low[0] : high[0], low[1] : high[1]], (5, 5), 1).astype(float)
    offsets = (np.moveaxis(np.indices(patch.shape), 0, -1) + low) * pixel - centre
    slopes = np.nan_to_num(np.gradient(patch, *pixel)) * np.exp(-np.square(offsets).sum(-1) / (2 * radius**2))
    return np.linalg.eigh(np.einsum("iyx,jyx->ij", slopes, slopes))[1][:, 1]


def _normals_of(tangents: np.ndarray) -> np.ndarray:
    return -_turned(tangents) / np.linalg.norm(tangents, axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Caliper:
    """Strips that follow one vessel around a section."""

    strips: _Strips
    span: Span
    spacing: np.ndarray
    contrast: float = 0.0
    """The vessel's usual height above its background."""

    @classmethod
    def laid(cls, section: Section, image: np.ndarray, spacing: np.ndarray) -> "Caliper | Reason":
        """On the vessel that a section crosses in a mean image, at a right angle to it whatever the section's angle."""
        pixel = spacing / spacing.min()
        start, end = np.array([section.start, section.end], float)[:, ::-1] * pixel
        length = float(np.linalg.norm(end - start))
        centre, drawn = (start + end) / 2, (end - start) / length
        line = _Strips(centre[None], drawn[None], length / 2, pixel, 3)
        profile = line.profiles(image)[0]
        if np.isfinite(profile).mean() < 0.6:
            return Reason.NO_DATA
        if isinstance(rough := meant_vessel(bridged(profile)[0], max(0.7 / STEP, length / STEP / 60)), Reason):
            return rough

        shift, chord = STEP * (sum(rough) / 2 - line.middle), STEP * (rough[1] - rough[0])
        centre = centre + shift * drawn
        normal = _normal_at(image, centre, chord / 2 + 3, pixel)
        normal = normal * np.sign(normal @ drawn) if abs(normal @ drawn) > LEAST_CROSSING else drawn
        width = chord * (normal @ drawn)
        reach = max((length / 2 + abs(shift)) * (normal @ drawn), 1.2 * width + 3)
        along = min(section.width, float(np.hypot(*image.shape * pixel)))
        count = 2 * max(round((along / STRIP - 1) / 2), 0) + 1
        strips = _Strips(centre[None], normal[None], reach, pixel, max(round(along / count), 3))
        half = width / STEP / 2
        span = Span.of(bridged(strips.profiles(image)[0])[0], strips.middle - half, strips.middle + half)
        caliper = cls(strips, span, spacing)._centred(image)
        return caliper if isinstance(caliper, Reason) else caliper._extended(image, count // 2)._centred(image)

    def _on(self, centres: np.ndarray, normals: np.ndarray) -> _Strips:
        return _Strips(centres, normals, self.strips.middle * STEP, self.strips.pixel, self.strips.rows)

    def _shifts(self, edges: Edges) -> np.ndarray:
        return STEP * ((edges.left + edges.right) / 2 - self.strips.middle)

    def _centred(self, image: np.ndarray) -> "Caliper | Reason":
        """With those strips only that show the vessel alone, each centred on it."""
        edges = self.strips.each(image, self.span)
        widths = edges.right - edges.left
        if not np.isfinite(widths).any():
            return Reason(edges.reasons[len(widths) // 2])
        usual = np.nanquantile(widths, 0.5, method="lower")
        kept = np.abs(widths - usual) <= (MOST_TAPER - 1) * np.minimum(widths, usual) + 1
        centres = self.strips.centres + self._shifts(edges)[:, None] * self.strips.normals
        strips = self._on(centres[kept], self.strips.normals[kept])
        profile, grain = strips.pooled([image])
        span = Span.of(bridged(profile)[0], strips.middle - usual / 2, strips.middle + usual / 2)
        whole = find_edges(profile, span, grain, strips.rows * kept.sum())
        return Reason(whole.reasons[0]) or replace(self, strips=strips, span=span, contrast=whole.contrast[0])

    def _extended(self, image: np.ndarray, count: int) -> "Caliper":
        """With so many more strips either way, each found from the last, so that they follow the vessel's bends."""
        if not count:
            return self
        stiffness = self.span.width * STEP / BEND_PIXELS
        centres = np.repeat(self.strips.centres[None], 2, 1).repeat(count + 1, 0)
        normals, ways = np.repeat(self.strips.normals, 2, 0), np.array([[-1], [1]]) * self.strips.rows
        for step in range(1, count + 1):
            centres[step] = centres[step - 1] + ways * _turned(normals)
            edges = self._on(centres[step], normals).each(image, self.span)
            shifts, ratios = self._shifts(edges), (edges.right - edges.left) / self.span.width
            same = (np.abs(np.log(ratios)) < 1.5 * np.log(MOST_TAPER)) & (edges.contrast > FAINT * self.contrast)
            shifts = np.where(same & (np.abs(shifts) < self.strips.rows / 2), shifts, 0)
            centres[step] += shifts[:, None] * normals
            normals = _normals_of(_turned(normals) + shifts[:, None] * normals / ways / max(stiffness, 1))
        line = np.r_[centres[:0:-1, 0], centres[:, 1]]
        tangents = ndimage.gaussian_filter1d(np.gradient(line, axis=0), stiffness / 2, 0, mode="nearest")
        return replace(self, strips=self._on(line, _normals_of(tangents)))

    @property
    def diameter(self) -> float:
        """In the mean image, in the unit of the spacing."""
        return float(self.span.width * STEP * self.spacing.min())

    @property
    def length(self) -> int:
        """How many pixels of the vessel it averages."""
        return self.strips.rows * len(self.strips.centres)

    @property
    def smooth(self) -> bool:
        """Whether it bends no more sharply than side branches explain, and so has not strayed into a tangle."""
        steps = np.diff(self.strips.centres, axis=0)
        turns = np.abs(np.diff(np.unwrap(np.arctan2(*steps.T))))
        return bool((turns < MOST_TURN * (1 + self.span.width * STEP / BEND_PIXELS / 2)).all())

    def continues(self, other: "Caliper") -> bool:
        """Whether both lie on the same piece of vessel."""
        gaps = np.linalg.norm(self.strips.centres[:, None] - other.strips.centres, axis=2)
        return bool((gaps.min(1) < STEP * other.span.width / 2 + STRIP / 2).mean() > 0.25)

    def outline(self, share: float = 1.0, strips: int = 1000) -> np.ndarray:
        """(n, 2) pixel indices around this share of the vessel's width, over a few strips in its middle."""
        first = max(len(self.strips.centres) - strips, 0) // 2
        chosen = slice(first, first + strips)
        sides = self.strips.places(self.strips.middle + np.array([-0.5, 0.5]) * max(share * self.span.width, 2 / STEP))
        ahead = _turned(self.strips.normals[chosen, None]) * self.strips.rows / 2 / self.strips.pixel
        sides = np.r_[sides[chosen][:1] - ahead[:1], sides[chosen], sides[chosen][-1:] + ahead[-1:]]
        return np.r_[sides[:, 0], sides[::-1, 1]]

    def gains(self, images: np.ndarray) -> np.ndarray:
        """How many times higher the vessel stands in each of these mean images than in the one that it was laid on."""
        return find_edges(self.strips.pooled(list(images))[0], self.span).contrast / self.contrast

    def walls(
        self, frames: Sequence[np.ndarray], gain: float = 1.0, noise_mean: float = RECTIFIED
    ) -> tuple[np.ndarray, np.ndarray]:
        """(frames, strips, 2, 2): the pixel indices of both edges in each strip; and for each frame its `Reason`.

        Frames are float32 with NaN where there is no data, and about `gain` times as bright as the mean image.
        """
        profiles, grain = self.strips.pooled(frames)
        edges = find_edges(profiles, self.span, grain, self.length, noise_mean)
        gone = (edges.contrast < FAINT * gain * self.contrast) & (edges.reasons != Reason.NO_DATA)
        places = self.strips.places(np.where(gone, np.nan, [edges.left, edges.right]).T.ravel())
        walls = places.reshape(len(places), len(frames), 2, 2).swapaxes(0, 1)
        return walls, np.where(gone, Reason.NO_VESSEL, edges.reasons).astype(np.uint8)


def distances(walls: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """For each frame, the mean distance between its `Caliper.walls`."""
    return np.linalg.norm((walls[:, :, 1] - walls[:, :, 0]) * spacing, axis=-1).mean(1)
