"""From one frame's geometry to the movie's mean one, so that no frame's distortion is passed on to all the others."""

import cv2
import numpy as np

from pareg.core.scan_map import ScanMap
from pareg.core.separable import spline_band
from pareg.pipelines.sequences.scan_model import knot_places

EVENT_KNOTS = 2.0
"""A twitch or a gasp is discounted as a whole, over a Gaussian of this many of the scanner's knots."""
OUTLYING = 6.0
"""A frame counts half where the power of its slopes' deviation is this many times the median frame's."""
NEARBY = 48.0
"""Frames within this many pixels of the first share their tissue's bends with it knot by knot."""


def _robust_mean(slopes: np.ndarray, seen: np.ndarray, sigma: float) -> np.ndarray:
    """Of (frames, 2, places) over the frames that have `seen` each place. A plain mean keeps part of every twitch."""
    ranked = np.sort(np.where(seen[:, None], slopes, np.inf), 0)
    middle = (seen.sum(0).clip(1) - 1) // 2
    median = np.where(seen.any(0), np.take_along_axis(ranked, np.broadcast_to(middle, (1, 2, len(middle))), 0), 0)
    power = cv2.GaussianBlur(np.square(slopes - median).sum(1) * seen, (0, 1), sigma, borderType=cv2.BORDER_REPLICATE)
    weight = seen / (1 + (power / (OUTLYING * np.median(power[seen]) + 1e-12)) ** 2)
    return (weight[:, None] * slopes).sum(0) / (weight.sum(0) + 1e-12)


def _bends(tissue: np.ndarray) -> np.ndarray:
    """What is left of (2, a, b) coefficients without their affine part."""
    places = np.c_[np.indices(tissue.shape[1:]).reshape(2, -1).T, np.ones(tissue[0].size)]
    flat = tissue.reshape(2, -1).T
    return (flat - places @ np.linalg.lstsq(places, flat)[0]).T.reshape(tissue.shape)


def in_mean_geometry(motions: list[ScanMap]) -> list[ScanMap]:
    """The same frames' motions into a reference that lies where the first does, and has their mean geometry.

    For each line of tissue, the slopes of the scanner's motion are averaged over the frames, and then integrated.
    """
    (lines, samples), knots = motions[0].shape, motions[0].scanner.shape[1]
    at_knots, basis = knot_places(knots, lines), spline_band(knots, lines).dense()
    every = np.arange(lines, dtype=float)
    middles = np.c_[every, np.full(lines, samples / 2)]
    reached = [np.maximum.accumulate(motion.to_reference(middles)[:, 0]) for motion in motions]
    # Against the reference's lines: the frame's line that shows each, and its shift along itself.
    courses = [
        [np.interp(every, across, every), np.interp(every, across, -basis @ motion.scanner[1])]
        for across, motion in zip(reached, motions, strict=True)
    ]
    seen = np.array([(every[:-1] >= across[0]) & (every[1:] <= across[-1]) for across in reached])
    mean = _robust_mean(np.diff(courses) - [[1], [0]], seen, EVENT_KNOTS * (at_knots[1] - at_knots[0]))
    change = np.pad(mean.cumsum(1), ((0, 0), (1, 0)))
    change -= change.mean(1, keepdims=True)
    nearby = [
        motion.tissue for across, motion in zip(reached, motions, strict=True) if abs(across - every).mean() < NEARBY
    ]
    bends, nearest = _bends(np.mean(nearby, 0)), np.linalg.solve(basis.T @ basis + 1e-9 * np.eye(knots), basis.T)
    return [
        motion._replace(
            scanner=motion.scanner + np.array([np.interp(across, every, part) for part in change]) @ nearest.T,
            tissue=motion.tissue - bends,
        )
        for across, motion in zip(reached, motions, strict=True)
    ]
