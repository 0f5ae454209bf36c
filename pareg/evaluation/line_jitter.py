"""The jitter that is left between a frame's lines, read from its own pixels.

A fit on binned features cannot see it. Each line is matched with the next of its direction. Slanted vessels give
those lags a smooth course and jitter a rough one, so their change from line to line is the jitter's second difference.
Noise is rough too, but only jitter is the same in both halves of a line.
"""

import cv2
import numpy as np
from numpy import fft

MOST_LINES, FEWEST_LINES, SHORTEST_LINE = 128, 24, 64
DETAIL_PIXELS = 5.0
"""Lines are compared on what a Gaussian of this sigma leaves."""
AGREEING = 0.5
"""Where this share of the lines has halves that agree to a third of the usual lag, the lags are not noise."""
MEDIAN_TO_MEAN = 1.183
"""The mean over the median of a normal deviate's size."""


def _lags(lines: np.ndarray) -> np.ndarray:
    """From each line to the next, to a fraction of a pixel."""
    length = lines.shape[1]
    spectra = fft.rfft(lines, 2 * length)
    scores = fft.fftshift(fft.irfft(spectra[1:] * spectra[:-1].conj()), 1)[
        :, length - length // 3 : length + length // 3
    ]
    peak = scores[:, 1:-1].argmax(1) + 1
    before, top, after = np.take_along_axis(scores, peak[:, None] + [-1, 0, 1], 1).T
    return peak + ((after - before) / (2 * (2 * top - before - after).clip(1e-20))).clip(-0.5, 0.5)


def jitter_left(frame: np.ndarray, axis: int) -> float:
    """The mean offset in pixels of lines along `axis`; 0 where the frame gives no evidence of any."""
    lines = (frame.T if axis == 0 else frame)[::2]
    lines = lines[max(len(lines) - MOST_LINES, 0) // 2 :][:MOST_LINES]
    if len(lines) < FEWEST_LINES or lines.shape[1] < SHORTEST_LINE:
        return 0.0
    lines = np.sqrt(np.nan_to_num(np.ascontiguousarray(lines - np.nanmin(lines), np.float32)))
    detail = cv2.GaussianBlur(lines, (7, 1), 1.0) - cv2.GaussianBlur(lines, (31, 1), DETAIL_PIXELS)
    first, second = (np.diff(_lags(half)) for half in np.array_split(detail, 2, 1))
    usual = np.median(np.abs(first + second)) / 2
    if (np.abs(first - second) < usual / 3).mean() < AGREEING:
        return 0.0
    return float(MEDIAN_TO_MEAN * usual / np.sqrt(6))
