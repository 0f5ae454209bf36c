"""Motion along the A-lines of volumes whose lateral motion has been corrected."""

import numpy as np
import torch

from pareg.core.alines import ALines
from pareg.core.fields import SplineField
from pareg.core.motion import Axial
from pareg.core.separable import spline_band
from pareg.core.splines import knot_count, tensor_roughness

MIN_DEPTHS = 8
CELL_LINES, SEGMENTS, SEGMENT_SAMPLES = 4, 4, 24
"""A shift is measured on cells of this many lines and this part of a line, from at most this many A-lines a line."""
KNOT_LINES = 12
DEPTH = 4
"""A place of the reference freezes once this many volumes have seen it."""
PENALTY = {(2, 0): 0.05, (1, 0): 0.005, (0, 1): 0.02, (0, 2): 0.3, (1, 1): 1.0}
"""By the order of differences across and along the lines, beside a typical cell's weight of 1: lines move as wholes."""
OUTLIER, ROUNDS = 1.0, 4
"""A cell's weight halves at this many depths from the spline, which is fitted this often."""


def _spectra(envelopes: np.ndarray) -> np.ndarray:
    """Of (lines, samples, depths) without their background, smoothed by one depth and padded against wrapping."""
    depths, peaks = envelopes.shape[2], (envelopes - np.median(envelopes, 2, keepdims=True)).clip(0)
    spectra = torch.fft.rfft(torch.from_numpy(peaks), 2 * depths).numpy()
    return spectra * np.exp(-0.5 * (np.pi * np.arange(depths + 1, dtype=np.float32) / depths) ** 2)


class AxialTracker:
    """For (depths, [channels,] rows, columns) volumes, in order, whose lines run along `axis`."""

    def __init__(self, axis: int) -> None:
        self.axis = axis
        self._reference: np.ndarray | None = None
        self._signal: ALines | None = None

    def _cell_shifts(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's shift against the reference, and its weight."""
        assert self._reference is not None
        cells = max(len(spectra) // CELL_LINES, 1)
        cross = spectra * (self._reference / self._counts.clip(1)[..., None]).conj()
        for axis, count in enumerate((cells, SEGMENTS)):
            cross = np.add.reduceat(cross, np.arange(count) * cross.shape[axis] // count, axis)
        scores = np.fft.fftshift(np.fft.irfft(cross), 2)
        peak = scores[..., 1:-1].argmax(2)[..., None] + 1
        before, height, after = (np.take_along_axis(scores, peak + k, 2)[..., 0] for k in (-1, 0, 1))
        sharpness = np.maximum(2 * height - before - after, 0)
        shifts = peak[..., 0] - scores.shape[2] // 2 + (after - before) / (2 * sharpness + 1e-30)
        return shifts.clip(-scores.shape[2], scores.shape[2]), sharpness / (sharpness + sharpness.mean() + 1e-30) * 2

    def _spline(self, shifts: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        knots = knot_count(shape[0], KNOT_LINES), 4
        basis = np.kron(*(spline_band(*size).dense() for size in zip(knots, shape, shifts.shape, strict=True)))
        penalty = tensor_roughness(knots, PENALTY).double().numpy() + 1e-9 * np.eye(basis.shape[1])
        shifts, weights = shifts.ravel(), weights.ravel()
        fitted = np.median(shifts.reshape(-1, SEGMENTS), 1).repeat(SEGMENTS)
        for _ in range(ROUNDS):
            weighted = basis.T * (weights / (1 + ((shifts - fitted) / OUTLIER) ** 2))
            coefficients = np.linalg.solve(weighted @ basis + penalty, weighted @ shifts)
            fitted = basis @ coefficients
        return coefficients.reshape(knots)

    def push(self, volume: np.ndarray, usable: np.ndarray) -> Axial:
        """`usable` marks the A-lines that hold data."""
        depths, canvas = len(volume), (volume.shape[-2], volume.shape[-1])
        volume = volume.reshape(1, depths, -1, *canvas)
        volume, usable = (volume, usable) if self.axis else (volume.swapaxes(3, 4), usable.T)
        shape, stride = usable.shape, max(usable.shape[1] // (SEGMENTS * SEGMENT_SAMPLES), 1)
        volume, usable = np.nan_to_num(volume[..., ::stride]), usable[:, ::stride]
        if usable.any():
            self._signal = self._signal or ALines.of(volume[..., usable])
        envelopes = (
            self._signal.envelope(volume)[0].sum(1) * usable if self._signal else np.zeros_like(volume[0, :, 0], "f4")
        )
        spectra = _spectra(np.moveaxis(envelopes, 0, 2))
        coefficients = np.zeros((knot_count(shape[0], KNOT_LINES), 4))
        if self._reference is None:
            self._reference, self._counts = np.zeros_like(spectra), np.zeros(usable.shape, np.float32)
        elif usable.any():
            coefficients = self._spline(*self._cell_shifts(spectra), shape)
        if (taken := usable & (self._counts < DEPTH)).any():
            bands = (spline_band(*size).dense() for size in zip(coefficients.shape, shape, usable.shape, strict=True))
            shifts = next(bands) @ coefficients @ next(bands).T
            self._reference[taken] += spectra[taken] * np.exp(
                1j * np.pi * shifts[taken, None] * np.arange(depths + 1) / depths
            )
            self._counts += taken
        values = torch.from_numpy(np.array(coefficients if self.axis else coefficients.T, np.float32, order="C"))
        return Axial(SplineField((values[None, None] * 256).round() / 256, canvas), depths)
