"""Offsets of return lines along themselves, as a small spline, by Gauss-Newton."""

from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

from pareg.core.compiled import add_scaled, compiled, dot, interpolate
from pareg.core.fields import SplineField
from pareg.core.separable import Taps, spline_taps
from pareg.core.splines import basis, tensor_roughness
from pareg.pipelines.sequences.frames import blur, compress, rescaled

ALONG_KNOTS, ACROSS_KNOTS = 6, 10
MAX_LAG = 0.125
"""The largest offset that is found, as a share of a line."""
FINE_LINES, COARSE_LINES = 176, 44
"""How many return lines each level uses, at most."""
MIN_OFFSET, MIN_EVIDENCE = 0.1, 4.0
"""An offset is real if it exceeds this many pixels and this many standard errors."""


@compiled
def _best_lag(returns: np.ndarray, target: np.ndarray, reach: int) -> int:
    """The whole number of samples by which the slopes of return lines lag behind those of their neighbours."""
    best, best_score, count = 0, 0.0, target.shape[1]
    for lag in range(-reach, reach + 1):
        score = 0.0
        for line in range(len(target)):
            for i in range(max(0, -lag), min(count, count - lag) - 1):
                score += (target[line, i + 1] - target[line, i]) * (returns[line, i + lag + 1] - returns[line, i + lag])
        if score > best_score:
            best, best_score = lag, score
    return best


@compiled
def _linearise(
    returns: np.ndarray, target: np.ndarray, offsets: np.ndarray, across: Taps, along: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and curvature of the misfit by the (across, along) coefficients, over its variance.

    `returns` has more samples than `target`: interpolating coarse ones would draw offsets toward whole samples.
    """
    (knots, coarse), fine = along.shape, returns.shape[1]
    force, curvature = np.zeros(offsets.size), np.zeros((offsets.size, offsets.size))
    unmoved = ((np.arange(coarse) + 0.5) * fine / coarse - 0.5).astype(np.float32)
    places, pulls, weights = unmoved.copy(), unmoved.copy(), unmoved.copy()
    misfit, per_pixel = np.float32(0), np.float32(coarse / (2 * length))
    for line in range(len(target)):
        first, share, own, wanted = across.first[line], across.weight[line], returns[line], target[line]
        for i in range(coarse):  # numba fills slices far more slowly
            places[i], pulls[i], weights[i] = unmoved[i], 0, 0
        for k in range(knots):
            offset = 0.0
            for a in range(4):
                offset += share[a] * offsets[first + a, k]
            add_scaled(places, along[k], offset * fine / length)
        for i in range(1, coarse - 1):
            if 0 <= places[i] < fine - 1:
                residual = interpolate(own, places[i]) - wanted[i]
                slope = (wanted[i + 1] - wanted[i - 1]) * per_pixel
                misfit += residual * residual
                pulls[i], weights[i] = slope * residual, slope * slope
        for k in range(knots):
            pull = dot(pulls, along[k])
            for a in range(4):
                force[(first + a) * knots + k] += share[a] * pull
            for m in range(max(k - 3, 0), min(k + 4, knots)):
                weight = np.float32(0)
                for i in range(coarse):
                    weight += weights[i] * along[k, i] * along[m, i]
                for a in range(4):
                    for b in range(4):
                        curvature[(first + a) * knots + k, (first + b) * knots + m] += share[a] * share[b] * weight
    noise = misfit / target.size + 1e-6
    return force / noise, curvature / noise


@lru_cache(8)
def _penalty(knots: tuple[int, int]) -> np.ndarray:
    """The inverse covariance of plausible offsets: their profile along a line changes little from line to line."""
    weights = {(0, 0): 1e-3, (1, 0): 0.1, (0, 1): 0.1, (2, 0): 0.1, (0, 2): 0.1, (1, 1): 30.0}
    return tensor_roughness(knots, weights).double().numpy()


def _packed(rows: np.ndarray) -> np.ndarray:
    """A contiguous copy. numpy alone is several times slower at it where the rows are a frame's columns."""
    return cv2.transpose(rows.T.copy()) if rows.strides[1] > rows.strides[0] else rows.copy()


def _fit(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets' coefficients for a frame whose lines are rows, and their inverse covariance."""
    lines, length = rows.shape
    knots = (min(ACROSS_KNOTS, 4 + lines // 100), min(ALONG_KNOTS, 4 + length // 100))
    penalty = _penalty(knots)
    stride = 2 * -(-((lines - 1) // 2) // FINE_LINES)
    across = spline_taps(knots[0], lines).every(slice(1, lines - 1, stride))
    returns = compress(blur(_packed(rows[1 : lines - 1 : stride]), 0, 1.0))
    forward = blur(_packed(rows[: lines - 2 : stride] + rows[2::stride]), 0, 0.85)
    target = compress(rescaled(forward, (len(forward), length // 2)))

    few, sigma = slice(None, None, -(-len(target) // COARSE_LINES)), max(length / 160, 1.5)
    coarse_returns = blur(returns[few], 0, sigma)
    coarse_target = rescaled(blur(target[few], 0, sigma / 2), (len(coarse_returns), max(round(length / sigma / 2), 8)))
    samples = coarse_target.shape[1]
    lag = _best_lag(rescaled(coarse_returns, coarse_target.shape), coarse_target, max(round(MAX_LAG * samples), 1))

    offsets = np.full(knots, lag * length / samples)
    for level in 2 * [(coarse_returns, coarse_target, across.every(few))] + [(returns, target, across)]:
        along = basis(knots[1], length, level[1].shape[1]).numpy().T.copy()
        force, curvature = _linearise(level[0], level[1], offsets, level[2], along, length)
        offsets = offsets - np.linalg.solve(curvature + penalty, force + penalty @ offsets.ravel()).reshape(knots)
    return offsets, curvature


def estimate_offsets(frames: Tensor, axis: int) -> SplineField:
    """`Lines.offsets` for (frames, 1, rows, columns) with lines along `axis`."""
    found = [_fit(frame.T)[0].T if axis == 0 else _fit(frame)[0] for frame in frames[:, 0].cpu().numpy()]
    coefficients = torch.from_numpy(np.array(found, np.float32)[:, None])
    return SplineField(coefficients.to(frames.device), (frames.shape[2], frames.shape[3]))


def find_line_axis(frames: Tensor) -> int | None:
    """The axis along which alternate lines are offset in any of these frames, if there is one."""

    def evidence(rows: np.ndarray) -> float:
        offsets, curvature = _fit(rows)
        energy = offsets.ravel() @ curvature @ offsets.ravel()
        return float(np.sqrt(energy / offsets.size)) if energy > MIN_OFFSET**2 * curvature.sum() else 0.0

    strongest = np.max([[evidence(frame.T), evidence(frame)] for frame in frames[:, 0].cpu().numpy()], 0)
    return None if strongest.max() < MIN_EVIDENCE else int(strongest.argmax())
