"""Compilation of the per-pixel loops over frames, and the steps that these share."""

import numpy as np
from numba import njit

from pareg.core.separable import Taps

# Without the GIL, frames run side by side in plain threads. Numba's own parallel mode stays off:
# it resets torch's thread count and kills forked data-loader workers.
compiled = njit(nogil=True, cache=True, fastmath={"contract", "reassoc", "nsz", "arcp"}, error_model="numpy")


@compiled
def add_scaled(target: np.ndarray, source: np.ndarray, factor: float) -> None:
    single = np.float32(factor)
    for i in range(len(target)):
        target[i] += single * source[i]


@compiled
def dot(first: np.ndarray, second: np.ndarray) -> np.float32:
    """Written out because BLAS would start threads of its own inside ours."""
    total = np.float32(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compiled
def interpolate(line: np.ndarray, place: np.float32) -> np.float32:
    """Linearly, at a place that the caller has checked. Unsigned indices spare the test for negative ones."""
    low = np.uint32(place)
    return line[low] + (place - np.float32(low)) * (line[low + np.uint32(1)] - line[low])


@compiled
def add_spline(values: np.ndarray, taps: Taps, coefficients: np.ndarray) -> None:
    first, weight = taps.first, taps.weight
    for i in range(len(values)):
        total = values[i]
        for k in range(4):
            total += weight[i, k] * coefficients[np.uint32(first[i] + k)]
        values[i] = total


@compiled
def mix_rows(target: np.ndarray, rows: np.ndarray, taps: Taps, sample: int) -> None:
    """Fill `target` with one sample of the spline whose coefficients are whole `rows`."""
    first, (a, b, c, d) = np.uint32(taps.first[sample]), taps.weight[sample]
    for i in range(rows.shape[1]):
        target[i] = a * rows[first, i] + b * rows[first + 1, i] + c * rows[first + 2, i] + d * rows[first + 3, i]
