"""The reference: a map of all that the frames have seen, which only grows. Here lines are rows.

Each place is the mean of the first frames that saw it, and then freezes. A reference that kept updating would drift,
and would take up the very changes that are to be measured.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from pareg.core.compiled import brief, compiled
from pareg.core.scan_map import ScanMap
from pareg.core.spline_warp import warp_image
from pareg.pipelines.sequences.features import NOISE_AREA, level_count, pyramid, structure
from pareg.pipelines.sequences.strips import REACH, flattened

SPARE = 64
"""The map grows by this many pixels more than it must, so that it is seldom copied."""
ACROSS = np.array([0.2, 0.6, 0.2], np.float32)
"""Smooths a view across the lines, as its features are along them, so that its slopes hold little noise."""
LEAST_OVERLAP = 0.25
"""A lost frame is sought wherever this share of it would lie within the map's bounds on each axis."""


def rigid(angle: float, centre: np.ndarray, place: np.ndarray) -> np.ndarray:
    """The (2, 3) pose that turns a frame about its `centre`, and puts that at `place`."""
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.c_[turn, place - turn @ centre]


@dataclass(frozen=True)
class View:
    """The map around one pose of a frame, on that frame's axes. NaN marks what no frame has seen."""

    angle: float
    place: np.ndarray
    """Of the frame's centre."""
    pose: np.ndarray
    margin: int
    """How far it reaches beyond the frame, in the frame's pixels."""
    levels: list[np.ndarray]
    flat: np.ndarray
    """The coarsest level, `flattened`."""
    pictures: list[np.ndarray]
    structure: float
    """As of a frame: the tissue's share of the finest level's power."""


@compiled
def _average_in(mean: np.ndarray, counts: np.ndarray, values: np.ndarray, top: int, left: int, depth: int) -> None:
    for i in range(len(values)):
        old, count, new = mean[top + i, left:], counts[top + i, left:], values[i]
        for s in range(len(new)):
            taken, seen = (count[s] < depth) & (not np.isnan(new[s])), count[s] + np.float32(1)
            before = old[s] if count[s] > 0 else np.float32(0)
            old[s], count[s] = before + (new[s] - before) / seen if taken else old[s], seen if taken else count[s]


@brief
def _values_at(image: np.ndarray, places: np.ndarray, pixel: int, top: int, left: int) -> np.ndarray:
    """0 outside the image."""
    values = np.zeros(len(places), np.float32)
    for n in range(len(places)):
        y, x = places[n, 0] / pixel - top + 0.5, places[n, 1] / pixel - left + 0.5
        if 0 <= y < image.shape[0] and 0 <= x < image.shape[1]:
            values[n] = image[int(y), int(x)]
    return values


class Atlas:
    """For frames of `shape`, on pixels of `grain`. A place freezes once `depth` frames have seen it."""

    def __init__(self, shape: tuple[int, int], grain: int, depth: int) -> None:
        self.shape, self.grain, self.depth = shape, grain, depth
        self.centre, self._size = (np.array(shape) - 1) / 2, np.array(shape) // grain
        self._corner = np.zeros(2, int)
        """Of the arrays, in their pixels."""
        self._means: list[np.ndarray] = []
        self._counts: list[np.ndarray] = []
        probes = np.meshgrid(*(np.linspace(0.02, 0.98, 25) * n for n in shape), indexing="ij")
        self._probes = np.stack(probes, -1).reshape(-1, 2)

    def _cover(self, low: np.ndarray, high: np.ndarray, planes: int) -> None:
        if not self._means:
            self._corner = low - SPARE
            self._means = [np.full(high - low + 2 * SPARE, np.nan, np.float32) for _ in range(planes)]
            self._counts = [np.zeros_like(mean) for mean in self._means]
        lacking = np.stack([self._corner - low, high - self._corner - self._means[0].shape], 1)
        if (lacking > 0).any():
            more = np.where(lacking > 0, lacking + SPARE, 0)
            self._means = [np.pad(mean, more, constant_values=np.nan) for mean in self._means]
            self._counts, self._corner = [np.pad(count, more) for count in self._counts], self._corner - more[:, 0]

    def placed(self, images: list[np.ndarray], motion: ScanMap) -> tuple[np.ndarray, list[np.ndarray]]:
        """A frame's images on the map's pixels, and the corner at which they begin. Changes nothing."""
        outline = motion.outline() / self.grain
        low, high = np.floor(outline.min(0)).astype(int), np.ceil(outline.max(0)).astype(int) + 1
        shape = (int(high[0] - low[0]), int(high[1] - low[1]))
        field = motion.inverse_spline(shape, low.tolist(), self.grain)
        return low, [warp_image(image, field, shape, fill=np.nan) for image in images]

    def add(self, corner: np.ndarray, images: list[np.ndarray]) -> None:
        """Average in what was `placed`."""
        self._cover(corner, corner + images[0].shape, len(images))
        for mean, counts, image in zip(self._means, self._counts, images, strict=True):
            _average_in(mean, counts, image, *(corner - self._corner).tolist(), self.depth)

    def counts_under(self, motion: ScanMap) -> np.ndarray:
        """How many frames the map holds at evenly spread places of a frame."""
        return _values_at(self._counts[0], motion.to_reference(self._probes), self.grain, *self._corner.tolist())

    def _cut(self, image: np.ndarray, pose: np.ndarray, margin: int) -> np.ndarray:
        half = np.full(2, (self.grain - 1) / 2)
        start = (pose[:, :2] @ (half - margin * self.grain) + pose[:, 2] - half) / self.grain - self._corner
        size = self._size + 2 * margin
        if pose[0, 1] == 0:  # views that are not turned lie on the map's own pixels
            start, cut = np.rint(start).astype(int), np.full(size, np.nan, np.float32)
            low, high = start.clip(0, image.shape), (start + size).clip(0, image.shape)
            if (high > low).all():
                cut[*map(slice, low - start, high - start)] = image[*map(slice, low, high)]
            return cut
        matrix, flags = np.c_[pose[::-1, 1::-1], start[::-1]], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, matrix, size[::-1].tolist(), flags=flags, borderValue=(np.nan,))

    def view(self, angle: float, place: np.ndarray) -> View:
        """Around a frame that is turned by `angle`, with its centre near `place`."""
        place, count = self.centre + np.rint((place - self.centre) / self.grain) * self.grain, level_count(self._size)
        pose, margin = rigid(angle, self.centre, place), (REACH + 2) << (count - 1)
        features, *pictures = (self._cut(mean, pose, margin) for mean in self._means)
        levels = pyramid(features, count)
        levels[0] = cv2.sepFilter2D(features, -1, np.ones(1, np.float32), ACROSS)
        return View(
            angle, place, pose, margin * self.grain, levels, flattened(levels[-1]), pictures, structure(features)[0]
        )

    def search(self, coarsest: np.ndarray, angles: np.ndarray) -> tuple[float, np.ndarray]:
        """The angle and place at which a frame's coarsest features match the map best."""
        count = level_count(self._size)
        frame, pixel = flattened(coarsest), self.grain << (count - 1)
        whole, best = flattened(pyramid(self._means[0], count)[-1]), (-np.inf, 0.0, self.centre)
        for angle in angles.tolist():
            turn = rigid(angle, np.zeros(2), np.zeros(2))[:, :2]
            size = np.rint(np.abs(turn) @ frame.shape).astype(int)
            pose = rigid(angle, (np.array(frame.shape) - 1) / 2, (size - 1) / 2)
            turned = cv2.warpAffine(frame, np.c_[pose[::-1, 1::-1], pose[::-1, 2]], size[::-1].tolist())
            spare = np.maximum((1 - LEAST_OVERLAP) * size - SPARE * self.grain // pixel, size - whole.shape).clip(0)
            spare = spare.astype(int)
            padded = np.pad(whole, np.c_[spare, spare])
            sums, powers = (cv2.matchTemplate(padded**n, turned**n, cv2.TM_CCORR) for n in (1, 2))
            evidence = sums / np.sqrt(NOISE_AREA * (np.maximum(powers, 0) + 0.05 * powers.max()) + 1e-9)
            peak = np.array(np.unravel_index(evidence.argmax(), evidence.shape))
            if evidence.max() > best[0]:
                best = evidence.max(), angle, (peak - spare + size / 2) * pixel + self._corner * self.grain - 0.5
        return best[1:]
