"""Compilation of the per-pixel loops over frames, and the steps that these share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from pareg.core.lanes import LANES, Lanes, load, store
from pareg.core.separable import Taps

# Without the GIL, frames run side by side in plain threads. Numba's own parallel mode stays off:
# it resets torch's thread count and kills forked data-loader workers.
_OPTIONS = {"nogil": True, "fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy"}


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder can be written, as in many containers: compile in each process
        return njit(**_OPTIONS)(function)


inlined = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""For the steps inside a compiled loop. Python cannot call these."""


@inlined
def padded_length(length: int) -> int:
    """Room for a row that is read or written in whole `Lanes`, from any place in it."""
    return length + 2 * LANES


@inlined
def mixed(rows: np.ndarray, start: int, weights: tuple) -> Lanes:
    """The weighted sum of four consecutive rows, at the flat index `start` in the first."""
    stride = rows.shape[-1]
    near = weights[0] * load(rows, start) + weights[1] * load(rows, start + stride)
    return near + weights[2] * load(rows, start + 2 * stride) + weights[3] * load(rows, start + 3 * stride)


@inlined
def weights_at(weight: np.ndarray, sample: int) -> tuple:
    """One row of `Taps.weight`."""
    return weight[sample, 0], weight[sample, 1], weight[sample, 2], weight[sample, 3]


@inlined
def spline_value(coefficients: np.ndarray, first: int, weights: tuple) -> np.float32:
    near = weights[0] * coefficients[first] + weights[1] * coefficients[first + 1]
    return near + weights[2] * coefficients[first + 2] + weights[3] * coefficients[first + 3]


@compiled
def knot_rows(coefficients: np.ndarray, taps: Taps) -> np.ndarray:
    """Each row of coefficients as a spline at the samples of `taps`, padded."""
    first, weight = taps.first, taps.weight
    rows = np.zeros((len(coefficients), padded_length(len(first))), np.float32)
    for knot in range(len(rows)):
        row = coefficients[knot]
        for sample in range(len(first)):
            rows[knot, sample] = spline_value(row, np.uint32(first[sample]), weights_at(weight, sample))
    return rows


@compiled
def solve_banded(band: np.ndarray, width: int, vector: np.ndarray) -> None:
    """Solve A x = `vector` in place, for a positive definite A with band[i, k] = A[i, i + k], k < `width`.

    `band` is zero beyond A, has `padded_length(width)` columns, and is overwritten by its LDL' factor. LAPACK is not
    used because it would start threads of its own inside ours.
    """
    count, stride = band.shape
    for i in range(count):
        inverse = np.float32(1) / max(band[i, 0], np.float32(1e-20))
        for k in range(1, min(width, count - i)):
            factor = band[i, k] * inverse
            if factor != 0:
                vector[i + k] -= factor * vector[i]
                source, target = i * stride + k, (i + k) * stride
                for j in range(0, width - k, LANES):
                    store(band, target + j, load(band, target + j) - factor * load(band, source + j))
    for i in range(count - 1, -1, -1):
        rest, row, later = np.float32(0), band[i, 1:], vector[i + 1 :]
        for k in range(min(width - 1, len(later))):
            rest += row[k] * later[k]
        vector[i] = (vector[i] - rest) / max(band[i, 0], np.float32(1e-20))
