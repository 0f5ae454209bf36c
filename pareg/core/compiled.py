"""Compilation of the per-pixel loops over frames, and the steps that these share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit

from pareg.core.lanes import LANES, Lanes, load, spread, store
from pareg.core.separable import Taps

# Without the GIL, frames run side by side in plain threads. Numba's own parallel mode stays off:
# it resets torch's thread count and kills forked data-loader workers.
_OPTIONS = {"nogil": True, "fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy"}


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    try:
        return njit(cache=True, **_OPTIONS | options)(function)
    except RuntimeError:  # no folder can be written, as in many containers: compile in each process
        return njit(**_OPTIONS | options)(function)


brief = partial(compiled, nogil=False)
"""For what takes a few microseconds. It keeps the GIL, since a thread may have to sleep longer to get that back."""
inner = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""For the parts of a compiled function. Python cannot call these, which saves a part of their compilation."""
inlined = njit(forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Likewise for the steps inside a loop, which cannot make arrays. They count no references to their arguments: these
atomic calls would take as long as the arithmetic."""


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


@brief
def knot_rows(coefficients: np.ndarray, taps: Taps) -> np.ndarray:
    """Each row of coefficients as a spline at the samples of `taps`, padded."""
    first, weight = taps.first, taps.weight
    rows = np.zeros((len(coefficients), padded_length(len(first))), np.float32)
    basis = np.zeros((coefficients.shape[1], rows.shape[1]), np.float32)
    for sample in range(len(first)):
        for k in range(4):
            basis[first[sample] + k, sample] = weight[sample, k]
    for start in range(0, len(first), LANES):
        low, high = np.uint32(first[start]), np.uint32(first[min(start + LANES, len(first)) - 1] + 4)
        for row in range(len(rows)):
            values = spread(0.0)
            for knot in range(low, high):
                values += coefficients[row, knot] * load(basis, knot * basis.shape[1] + start)
            store(rows, row * rows.shape[1] + start, values)
    return rows


@compiled
def solve_banded(band: np.ndarray, width: int, vector: np.ndarray) -> None:
    """Solve A x = `vector` in place, for a positive definite A with band[i, k] = A[i, i + k], k < `width`.

    `band` is zero beyond A, has `padded_length(width)` columns, and is overwritten by its LDL' factor. LAPACK is not
    used because it would start threads of its own inside ours.
    """
    count, stride = band.shape
    inverses, factors = np.empty(count, np.float32), np.zeros(width + 1, np.float32)
    for i in range(count):  # each row takes in those above it, so that it is written only once
        above, rest = min(i, width - 1), vector[i]
        for k in range(np.uint32(1), np.uint32(above + 1)):
            factors[k] = band[np.uint32(i - k), k] * inverses[np.uint32(i - k)]
            rest -= factors[k] * vector[np.uint32(i - k)]
        for j in range(0, width - 1, 2 * LANES):
            at, last = i * stride + j, min(above, width - 1 - j)
            near, far, next_near, next_far = load(band, at), load(band, at + LANES), spread(0.0), spread(0.0)
            for k in range(np.uint32(1), np.uint32(last), np.uint32(2)):
                one, other = at - k * (stride - 1), at - (k + 1) * (stride - 1)
                near, far = near - factors[k] * load(band, one), far - factors[k] * load(band, one + LANES)
                next_near += factors[k + 1] * load(band, other)
                next_far += factors[k + 1] * load(band, other + LANES)
            if last % 2:
                one = at - last * (stride - 1)
                near, far = near - factors[last] * load(band, one), far - factors[last] * load(band, one + LANES)
            store(band, at, near - next_near)
            store(band, at + LANES, far - next_far)
        vector[i], inverses[i] = rest, np.float32(1) / max(band[i, 0], np.float32(1e-20))
    for i in range(count - 1, -1, -1):
        rest, row, later = np.float32(0), band[i, 1:], vector[i + 1 :]
        for k in range(min(width - 1, len(later))):
            rest += row[k] * later[k]
        vector[i] = (vector[i] - rest) * inverses[i]
