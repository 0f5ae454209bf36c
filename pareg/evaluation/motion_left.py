"""Motion that is left between corrected frames, sought patch by patch and with no model.

A fit sees only small misfits. Where a part of the tissue has slid away, or a second layer moves by itself, it finds a
poor match, as it does where vessels have changed. A patch that matches well somewhere else tells the two apart.
"""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from pareg.pipelines.sequences.features import agreement
from pareg.pipelines.sequences.frames import blur, compress

SIDE, REACH, MOST_PATCHES = 20, 22, 96
"""In grains: a patch's side, and how far it is sought."""
TWO_WAYS = 0.2
"""A patch's slopes in its weaker direction over those in its stronger. A vessel's wall has less, and may move."""
IN_PLACE = 0.9
"""A patch that correlates so well where it is is not sought."""
FOUND, BETTER = 0.7, 0.6
"""A patch lies elsewhere if it correlates so well there, and leaves less than this share of the misfit at its place."""
FOUND_SHARE = 0.5
"""Of the patches that have moved, about this share is found; the rest is torn, mixed or too far away."""


def _detail(frame: np.ndarray, grain: int) -> np.ndarray:
    """NaN marks what the frame did not see."""
    frame = cv2.resize(frame, None, fx=1 / grain, fy=1 / grain, interpolation=cv2.INTER_AREA)
    gaps = ~np.isfinite(frame)
    values = compress(np.where(gaps, np.float32(0), frame))
    return np.where(gaps, np.float32(np.nan), blur(values, 1, 1) - blur(values, 4, 4))


def _corners(detail: np.ndarray) -> list[tuple[int, int]]:
    """Of evenly spread patches that have at least the usual contrast, in more than one direction."""
    rows, columns = (n // SIDE for n in detail.shape)
    cells = detail[: rows * SIDE, : columns * SIDE].reshape(rows, SIDE, columns, SIDE)
    down, across = np.gradient(cells, axis=(1, 3))
    yy, yx, xx = (np.einsum("aibj,aibj->ab", *pair) for pair in ((down, down), (down, across), (across, across)))
    mean, spread = (yy + xx) / 2, np.hypot((yy - xx) / 2, yx)
    usable = mean - spread > TWO_WAYS * (mean + spread)
    found = np.argwhere(usable & (mean >= np.percentile(mean[usable], 30))) if usable.any() else np.zeros((0, 2))
    return [(y, x) for y, x in (SIDE * found[:: len(found) // MOST_PATCHES + 1]).tolist()]


def _best(source: np.ndarray, other: np.ndarray, y: int, x: int) -> tuple[float, tuple[int, int]]:
    """A patch's best correlation in the other frame, and its shift. Both frames are padded by twice the reach."""
    y, x = y + REACH, x + REACH
    patch = source[y + REACH : y + REACH + SIDE, x + REACH : x + REACH + SIDE]
    scores = cv2.matchTemplate(other[y : y + SIDE + 2 * REACH, x : x + SIDE + 2 * REACH], patch, cv2.TM_CCOEFF_NORMED)
    _, best, _, place = cv2.minMaxLoc(scores)
    return best, (place[1] - REACH, place[0] - REACH)


def _distances(first: np.ndarray, second: np.ndarray) -> list[float]:
    """For each patch of the first that both saw: how far away the second shows it, or 0."""
    (source, other), distances = (np.pad(np.nan_to_num(frame), 2 * REACH) for frame in (first, second)), []
    for y, x in _corners(first):
        if np.isnan(second[y : y + SIDE, x : x + SIDE]).any():
            continue
        here, distance = agreement(first[y : y + SIDE, x : x + SIDE], second[y : y + SIDE, x : x + SIDE])[0], 0.0
        if here < IN_PLACE:
            there, (down, across) = _best(source, other, y, x)
            if there > FOUND and 1 - there < BETTER * (1 - here):
                # What only resembles the patch has its own match in the first frame, in its own place.
                back = _best(other, source, y + down, x + across)[1]
                distance = float(np.hypot(down, across)) * (max(abs(back[0] + down), abs(back[1] + across)) <= 1)
        distances.append(distance)
    return distances


def motion_left(frames: Sequence[np.ndarray], grain: int) -> float:
    """The mean distance, in pixels, of a patch from its usual place in these frames."""
    if min(frames[0].shape) < 2 * SIDE * grain:
        return 0.0
    details = [_detail(frame, grain) for frame in frames]
    distances = [distance for pair in pairwise(details) for distance in _distances(*pair)]
    return grain * float(np.sum(distances)) / max(len(distances), MOST_PATCHES // 2) / 2**0.5 / FOUND_SHARE
