"""Means in a region, frame by frame. Values are (frames, pixels), with NaN where there are none."""

import numpy as np

from pareg.core.unmixing import Unmixing
from pareg.measurement.profiles import Reason

Reading = tuple[np.ndarray, np.ndarray]
"""For each frame, a value and the `Reason` why it is NaN."""
LEAST_SEEN = 0.8
"""With a smaller share of its pixels, a region is another piece of tissue, and its mean would show a false change."""
FEWEST_PIXELS = 3
"""Noise alone can lift fewer pixels above the weakest signal."""
MOST_FOREIGN = 0.2
"""With a larger share of other colours, the picture has another colour map, or is shaded by brightness."""
BLOOD = (-0.25, 1.25)
"""No noise takes a region's sO2 beyond these: a wavelength failed, or something else absorbs."""


def unless(reading: Reading, where: np.ndarray, reason: Reason) -> Reading:
    return np.where(where, np.nan, reading[0]), np.where(where, reason, reading[1]).astype(np.uint8)


def mean(values: np.ndarray, weights: np.ndarray | None = None) -> Reading:
    """Of the pixels that have a value and, if `weights` are given, a positive one."""
    fewest = 1 if weights is None else np.clip(values.shape[1], 1, FEWEST_PIXELS)
    weights = np.where(np.isfinite(values), 1.0 if weights is None else np.nan_to_num(weights), 0).astype(float)
    total = (np.where(weights > 0, values, 0) * weights).sum(1)
    few = (weights > 0).sum(1) < fewest
    return unless((total / np.where(few, 1, weights.sum(1)), np.zeros(len(values))), few, Reason.NO_SIGNAL)


def signal_weights(amplitudes: np.ndarray, weakest: float) -> np.ndarray:
    """Of (frames, channels, pixels): the mean over the channels, and 0 where that is too weak."""
    strength = amplitudes.mean(1)
    return np.where(strength > weakest, strength, 0)


def unmixed_so2(amplitudes: np.ndarray, counted: np.ndarray, unmixing: Unmixing) -> Reading:
    """sO2 of the summed amplitudes: the mean weighted by haemoglobin, free of the bias of clipping noisy pixels."""
    means = [mean(channel, counted) for channel in amplitudes.swapaxes(0, 1)]
    so2, reasons = unmixing(np.array([values for values, _ in means]))[0], means[0][1]
    return unless((so2, reasons), (reasons == 0) & ~((so2 > BLOOD[0]) & (so2 < BLOOD[1])), Reason.NOT_BLOOD)
