"""Offsets of return lines along themselves, as a small spline, by Gauss-Newton.

The offsets o(line, s) = sum of c[a, k] A_a(line) B_k(s) minimise

    sum over cells of |return(s + o) - gain * forward(s)|^2 / variance  +  c' P c,

where `forward` is the mean of a return line's two neighbours, and each cell has its own gain and variance. With the
slope g of `forward`, a step solves (sum of g^2 AB (AB)' / variance + P) dc = -(sum of g r AB / variance + P c).
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pareg.core.compiled import compiled, padded_length, solve_banded, spline_value, weights_at
from pareg.core.fields import SplineField
from pareg.core.lanes import LANES, if_known, load, spread, total
from pareg.core.separable import Taps, taps_at
from pareg.core.spline_warp import as_rows
from pareg.core.splines import tensor_roughness
from pareg.pipelines.sequences.cleaning import clean
from pareg.pipelines.sequences.features import NOISE_AREA, line_features

ALONG_KNOTS, ACROSS_KNOTS = 7, 10
MAX_LAG = 0.125
"""The largest offset that is found, as a share of a line."""
SEARCHED_LINES, LAG_EVIDENCE = 64, 4.0
"""The whole-pixel lag is sought on this many return lines, and taken if it beats none by this many errors."""
CELL_LINES = 16
"""A cell has this many return lines, and `LANES` samples."""
STRIDES = (4, 4, 2, 1)
"""Each step uses every so many return lines of a cell."""
LEAST_MISFIT = 0.03
"""The share of a cell's power by which neighbouring lines differ even without noise."""
MIN_OFFSET, MIN_EVIDENCE = 0.1, 3.0
"""An offset is real if it exceeds this many pixels and this many standard errors."""


@compiled
def _lag_scores(rows: np.ndarray, stride: int, reach: int) -> tuple[np.ndarray, float]:
    """The products of return lines and their neighbours at each lag, and the variance of one under mere noise."""
    length, scores, variance = rows.shape[1], np.zeros(2 * reach + 1), 0.0
    target, line = np.zeros(length, np.float32), np.zeros(length + 2 * reach, np.float32)
    for i in range(1, len(rows) - 1, stride):
        for s in range(length):
            forward, back = rows[i - 1, s] + rows[i + 1, s], rows[i, s]
            target[s], line[reach + s] = 0 if np.isnan(forward) else forward, 0 if np.isnan(back) else back
        for lag in range(len(scores)):
            product, shifted = np.float32(0), line[lag:]
            for s in range(length):
                product += target[s] * shifted[s]
            scores[lag] += product
        targets = returns = np.float32(0)
        for s in range(length):
            targets, returns = targets + target[s] ** 2, returns + line[reach + s] ** 2
        variance += NOISE_AREA * targets * returns / length
    return scores, variance


@compiled
def _step(
    rows: np.ndarray, offsets: np.ndarray, across: Taps, along: Taps, penalty: np.ndarray, stride: int
) -> tuple[float, float]:
    """One step on every `stride`-th return line, in place. Returns the offsets' energy c' H c, and the sum of H."""
    (count, length), knots, width = rows.shape, offsets.shape[1], penalty.shape[1]
    band, force = np.zeros((offsets.size, padded_length(width)), np.float32), np.zeros(offsets.size, np.float32)
    energy = information = 0.0
    profile, pulls, curvature = np.empty(knots), np.empty(knots), np.empty((knots, knots))
    for cell in range(len(across.first)):
        top, down = across.first[cell], weights_at(across.weight, cell)
        for k in range(knots):
            profile[k], pulls[k] = spline_value(offsets[:, k], top, down), 0
            for m in range(knots):
                curvature[k, m] = 0
        for chunk in range(len(along.first)):
            s, left, right = 1 + chunk * LANES, along.first[chunk], weights_at(along.weight, chunk)
            offset = spline_value(profile, left, right)
            if not 0 <= s + offset < length - LANES:
                continue
            start = int(s + offset)
            t, gg = spread(s + offset - start), spread(0.0)
            gd = gr = gf = rr = rf = ff = n = gg
            for i in range(1 + 2 * CELL_LINES * cell, min(1 + 2 * CELL_LINES * (cell + 1), count - 1), 2 * stride):
                before, after, at = (i - 1) * length + s, (i + 1) * length + s, i * length + start
                f = load(rows, before) + load(rows, after)
                g = load(rows, before + 1) + load(rows, after + 1) - load(rows, before - 1) - load(rows, after - 1)
                d = load(rows, at + 1) - load(rows, at)
                r = load(rows, at) + t * d
                known = f + g + r
                f, g, r, d = if_known(known, f), if_known(known, g), if_known(known, r), if_known(known, d)
                gg, gd, gr, gf, rr, rf, ff = (
                    gg + g * g,
                    gd + g * d,
                    gr + g * r,
                    gf + g * f,
                    rr + r * r,
                    rf + r * f,
                    ff + f * f,
                )
                n += if_known(known, 1.0)
            if total(n) < 2 * LANES or total(rf) <= 0:
                continue
            gain = total(rf) / total(ff)
            variance = NOISE_AREA * (total(rr) - (1 - LEAST_MISFIT) * gain * total(rf)) / total(n) + 1e-9
            # The slope of the return line itself gives the curvature without the noise of its neighbours' slopes.
            weight = gain * max(total(gd) / 2, gain * total(gg) / 8) / variance
            pull = gain * (total(gr) - gain * total(gf)) / 2 / variance
            energy, information = energy + weight * offset * offset, information + weight
            for k in range(4):
                pulls[left + k] += right[k] * pull
                for m in range(4):
                    curvature[left + k, left + m] += right[k] * right[m] * weight
        for a in range(4):
            for k in range(knots):
                force[(top + a) * knots + k] += down[a] * pulls[k]
                for b in range(a, 4):
                    for m in range(k if a == b else 0, min(k + 4, knots)):
                        band[(top + a) * knots + k, (b - a) * knots + m - k] += down[a] * down[b] * curvature[k, m]
    flat = offsets.ravel()
    for i in range(len(flat)):
        for k in range(min(width, len(flat) - i)):
            band[i, k] += penalty[i, k]
            force[i] += penalty[i, k] * flat[i + k]
            force[i + k] += penalty[i, k] * flat[i] * (k > 0)
    solve_banded(band, width, force)
    for i in range(len(flat)):
        flat[i] -= force[i]
    return energy, information


@lru_cache(8)
def _model(lines: int, length: int) -> tuple[Taps, Taps, np.ndarray]:
    """The spline at the cells, and as a band the inverse covariance of plausible offsets."""
    knots = (min(ACROSS_KNOTS, 4 + lines // 100), min(ALONG_KNOTS, 4 + length // 75))
    across = taps_at(np.arange(0, lines - 2, 2 * CELL_LINES) + CELL_LINES, knots[0], lines)
    along = taps_at(np.arange(1, length - LANES, LANES) + (LANES - 1) / 2, knots[1], length)
    # A line's profile of offsets changes little from line to line.
    weights = {(0, 0): 1e-3, (1, 0): 0.1, (0, 1): 0.01, (2, 0): 1.0, (0, 2): 0.02, (1, 1): 8.0}
    dense = tensor_roughness(knots, weights).double().numpy()
    return across, along, np.stack([np.pad(dense.diagonal(k), (0, k)) for k in range(3 * knots[1] + 4)], 1)


@dataclass(frozen=True)
class Lag:
    """The offsets of one frame whose lines are rows."""

    coefficients: np.ndarray
    evidence: float
    """Their size in standard errors; 0 if they are too small to matter."""


def _lag_evidence(features: np.ndarray) -> np.ndarray:
    """How well return lines match their neighbours at each whole lag, in standard errors."""
    lines, length = features.shape
    scores, variance = _lag_scores(features, 2 * -(-(lines // 2) // SEARCHED_LINES), max(round(MAX_LAG * length), 1))
    return scores / np.sqrt(variance + 1e-30)


def neighbour_evidence(features: np.ndarray) -> float:
    return float(_lag_evidence(features).max())


def fit_lag(features: np.ndarray) -> Lag:
    (across, along, penalty), scores = _model(*features.shape), _lag_evidence(features)
    reach = len(scores) // 2
    lag = scores.argmax() - reach if scores.max() - scores[reach] > LAG_EVIDENCE else 0
    offsets = np.full((across.knots, along.knots), float(lag))
    for stride in STRIDES:
        energy, information = _step(features, offsets, across, along, penalty, stride)
    real = energy > MIN_OFFSET**2 * information
    return Lag(offsets.astype(np.float32), float(np.sqrt(energy / offsets.size)) if real else 0.0)


def offset_field(lags: list[Lag], axis: int, shape: tuple[int, int]) -> SplineField:
    """`Lines.offsets` for frames of `shape`."""
    coefficients = np.array([lag.coefficients.T if axis == 0 else lag.coefficients for lag in lags])
    return SplineField(torch.from_numpy(coefficients[:, None]), shape)


def _lags(frames: Tensor, axis: int) -> list[Lag]:
    return [fit_lag(line_features(clean(as_rows(frame, axis)))[0]) for frame in frames[:, 0].detach().cpu().numpy()]


def estimate_offsets(frames: Tensor, axis: int) -> SplineField:
    """`Lines.offsets` for (frames, 1, rows, columns) with lines along `axis`."""
    return offset_field(_lags(frames, axis), axis, (frames.shape[2], frames.shape[3])).to(frames.device)


def find_line_axis(frames: Tensor) -> int | None:
    """The axis along which alternate lines are offset in any of these frames, if there is one."""
    strongest = [max(lag.evidence for lag in _lags(frames, axis)) for axis in (0, 1)]
    return None if max(strongest) < MIN_EVIDENCE else int(np.argmax(strongest))
