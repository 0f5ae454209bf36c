"""The one image of a frame's channels or depths on which its motion is estimated."""

import numpy as np

from pareg.core.errors import InputError

SAMPLED, MOST_CHANNELS = 20_000, 4
"""About this many values give the baseline. More planes than the second number share one."""


def amplitudes(values: np.ndarray, bipolar: bool) -> np.ndarray:
    """How far float32 values lie from their baseline, whatever that is. If they may be `bipolar`, to either side."""
    few = values.ravel()[:: max(values.size // SAMPLED, 1) | 1]
    few = few[np.isfinite(few)]
    least, low, middle, high, most = np.percentile(few, [0.1, 5, 50, 95, 99.9]).tolist() if len(few) else [0.0] * 5
    if bipolar and 0.3 < (middle - least) / (most - middle + 1e-30) < 3:
        return np.abs(values - middle)
    return high - values if middle - least > 3 * (most - middle) else values - low


def structural_image(frame: np.ndarray, channel: int | None = None, volume: bool = False) -> np.ndarray:
    """Of ([planes...,] rows, columns): the plane `channel`, or else the greatest amplitude over all. NaN stays."""
    planes = frame.reshape(-1, *frame.shape[-2:])
    if channel is not None and not 0 <= channel < len(planes):
        raise InputError(f"there is no channel {channel}: frames have {len(planes)}, counted from 0")
    if len(planes) == 1 or channel is not None:
        return planes[channel or 0]
    if frame.ndim > 3:  # each channel's A-lines have a baseline of their own
        return np.fmax.reduce([structural_image(one, None, True) for one in np.moveaxis(frame, 1, 0)])
    if volume or len(planes) > MOST_CHANNELS:
        return np.fmax.reduce(amplitudes(planes.astype(np.float32), True))
    return np.fmax.reduce([amplitudes(plane.astype(np.float32), False) for plane in planes])
