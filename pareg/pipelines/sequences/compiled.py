"""Compilation of the per-pixel loops of the movie estimators."""

import numpy as np
from numba import njit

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
