"""The start of a fit: a whole-pixel shift for each strip of lines, on the coarsest features."""

import cv2
import numpy as np

from pareg.core.compiled import compiled
from pareg.core.lanes import LANES, load, spread, store
from pareg.pipelines.sequences.features import NOISE_AREA

STRIP_LINES, REACH = 6, 12
"""In the coarsest pixels, which are usually four of the frame's."""
SPAN = 3 * LANES
"""Shifts from -REACH to REACH - 1 are tried on each axis."""
STEP_COST, STEP_SHARE = 2.0, 0.04
"""A pixel's difference between neighbouring strips costs this log-likelihood, plus this share of a strip's usual."""
STRAY_SHARE = 0.03
"""Each strip pays this share of that cost for a pixel of shift, so that none slides along a lone vessel."""


@compiled
def flattened(features: np.ndarray) -> np.ndarray:
    """Features with strong contrast cut back, so that one wide vessel cannot outvote many small ones; 0 for NaN."""
    out = np.empty_like(features)
    flat, target, power, count = features.ravel(), out.ravel(), np.float32(0), np.float32(1e-9)
    for i in range(len(flat)):
        target[i] = 0 if np.isnan(flat[i]) else flat[i]
        power, count = power + abs(target[i]), count + np.float32(target[i] != 0)
    for _ in range(3):  # from the mean size toward the most usual one
        limit, power = np.float32(2 * power / count), np.float32(0)
        for i in range(len(flat)):
            power += min(abs(target[i]), limit)
    knee = np.float32((power / count) ** 2 + 1e-20)
    for i in range(len(flat)):
        target[i] /= np.sqrt(target[i] * target[i] + knee)
    return out


@compiled
def _scores(frame: np.ndarray, view: np.ndarray, top: int, left: int) -> np.ndarray:
    """(strips, SPAN, SPAN): the log-likelihood of each shift over that of no match."""
    (count, length), stride = frame.shape, view.shape[1]
    scores = np.zeros((-(-count // STRIP_LINES), SPAN, SPAN), np.float32)
    for strip in range(len(scores)):
        begin, end = strip * STRIP_LINES, min((strip + 1) * STRIP_LINES, count)
        power = np.float32(1e-9)
        for value in frame[begin:end].ravel():
            power += value * value
        for dy in range(0, SPAN, 2):
            a = b = c = d = e = f = spread(0.0)
            for i in range(begin, end):
                row, start = frame[i], (top + i + dy) * stride + left
                for s in range(length):
                    value, at, below = row[s], start + s, start + s + stride
                    a, d = a + value * load(view, at), d + value * load(view, below)
                    b, e = b + value * load(view, at + LANES), e + value * load(view, below + LANES)
                    c, f = c + value * load(view, at + 2 * LANES), f + value * load(view, below + 2 * LANES)
            at = (strip * SPAN + dy) * SPAN
            for k, sums in enumerate((a, b, c, d, e, f)):
                store(scores, at + k * LANES, sums)
        # Under mere noise, a sum's variance is the strip's power times the view's mean square, which is about 0.45.
        scale, sums = np.float32(1 / (2 * 0.45 * NOISE_AREA * power)), scores[strip].ravel()
        for k in range(len(sums)):
            sums[k] = scale * max(sums[k], np.float32(0)) ** 2
    return scores


@compiled
def _best_path(scores: np.ndarray) -> np.ndarray:
    """Viterbi's path through the strips, at a cost for each pixel of city-block distance. Overwrites `scores`."""
    peaks = np.float32(0)
    for strip in range(len(scores)):
        peak = np.float32(0)
        for score in scores[strip].ravel():
            peak = max(peak, score)
        peaks += peak
    cost = np.float32(STEP_COST + STEP_SHARE * peaks / len(scores))
    for strip in range(len(scores)):
        for y in range(SPAN):
            for x in range(SPAN):
                scores[strip, y, x] -= np.float32(cost * STRAY_SHARE) * np.float32(abs(y - REACH) + abs(x - REACH))
    reached, turned = np.empty((SPAN, SPAN), np.float32), np.empty((SPAN, SPAN), np.float32)
    for strip in range(1, len(scores)):
        source = scores[strip - 1]
        for target in (turned, reached):
            for y in range(SPAN):
                for x in range(SPAN):
                    target[y, x] = source[x, y]
            for y in range(1, SPAN):
                for x in range(SPAN):
                    target[y, x] = max(target[y, x], target[y - 1, x] - cost)
            for y in range(SPAN - 2, -1, -1):
                for x in range(SPAN):
                    target[y, x] = max(target[y, x], target[y + 1, x] - cost)
            source = target
        for y in range(SPAN):
            for x in range(SPAN):
                scores[strip, y, x] += reached[y, x]
    path, last_y, last_x = np.empty((len(scores), 2)), REACH, REACH
    for strip in range(len(scores) - 1, -1, -1):
        best, best_y, best_x, price = -np.inf, last_y, last_x, cost if strip < len(scores) - 1 else np.float32(1e-3)
        for y in range(SPAN):
            for x in range(SPAN):
                value = scores[strip, y, x] - price * np.float32(abs(y - last_y) + abs(x - last_x))
                if value > best:
                    best, best_y, best_x = value, y, x
        path[strip, 0], path[strip, 1], last_y, last_x = best_y - REACH, best_x - REACH, best_y, best_x
    return path


def whole_shift(frame: np.ndarray, view: np.ndarray, margin: int) -> np.ndarray:
    """The one shift that suits a whole frame best, if that begins at this `margin` of the view."""
    scores = cv2.matchTemplate(flattened(view), flattened(frame), cv2.TM_CCORR)
    return np.array(cv2.minMaxLoc(scores)[3][::-1], float) - margin


def strip_shifts(frame: np.ndarray, view: np.ndarray, corner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle line of each strip, and its shift from where it lies if the frame begins at `corner` of the view.

    Both images are `flattened`, and the view reaches at least `REACH` beyond the frame.
    """
    assert (corner >= REACH).all() and (corner + frame.shape + REACH <= view.shape).all()
    scores = _scores(frame, view, *(corner - REACH).tolist())
    starts = np.arange(0, len(frame), STRIP_LINES)
    return (starts + np.minimum(starts + STRIP_LINES, len(frame)) - 1) / 2, _best_path(scores)
