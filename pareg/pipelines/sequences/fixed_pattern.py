"""A pattern that stays with the scanner while the tissue moves under it: dust, a window's scratches, uneven gain.

It shows as a likeness of frames at exactly no shift, beyond what their tissue explains. In Fourier terms frame t is
P + T e_t, where e_t is the phase ramp of its shift, and least squares separates the pattern P from the tissue T.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product

import cv2
import numpy as np
import torch

from pareg.core.runtime import in_threads

TESTED, LEAST_FRAMES = 8, 6
"""The test takes this many frames, and tells nothing with fewer than the second number."""
CROP, MOST_CROPS = 192, 3
"""It looks at squares of this side, at most so many along each axis."""
MOVED, MOVING_EVIDENCE = 1.5, 8.0
"""Two frames differ in place if, without their mean, they match this many pixels away by this many errors."""
PATTERN_SHARE = 0.06
"""A pattern is tried if it seems to hold this share of the features' power."""
PINNED_CELL, ALONE = 24, 0.1
"""In a cell of this side, what has less than this share of the other's power does not count."""
DAMPING = 0.05
"""Where the shifts' phases hardly differ, tissue and pattern cannot be told apart, and all goes to the pattern."""


def _spectra(images: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.fft.rfft2(torch.from_numpy(np.nan_to_num(np.array(images))))


def _peak(cross: torch.Tensor, shape: Sequence[int]) -> tuple[np.ndarray, float]:
    """The shift at which a cross-spectrum's correlation peaks, between pixels, and its height in standard errors."""
    scores, sizes = torch.fft.irfft2(cross, tuple(shape)).numpy(), np.array(shape)
    peak = np.array(np.unravel_index(scores.argmax(), shape))
    before, after = (scores[*((peak + step * np.eye(2, dtype=int)) % sizes).T] for step in (-1, 1))
    between = (after - before) / (2 * (2 * scores.max() - before - after) + 1e-20)
    return (peak + sizes // 2) % sizes - sizes // 2 + between, float(scores.max() / (scores.std() + 1e-20))


def _ramp(shift: np.ndarray, shape: Sequence[int]) -> torch.Tensor:
    down, across = np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])
    ramps = [np.exp(-2j * np.pi * f * s).astype(np.complex64) for f, s in zip((down, across), shift, strict=True)]
    return torch.from_numpy(ramps[0] * ramps[1])


def _pattern_share(crops: Sequence[np.ndarray]) -> float:
    spectra, shape, shares = _spectra(crops), crops[0].shape, []
    moving = spectra - spectra.mean(0)
    for a, b in zip(range(len(crops) // 2), range(len(crops) // 2, len(crops)), strict=False):
        shift, evidence = _peak(moving[a] * moving[b].conj(), shape)
        if evidence > MOVING_EVIDENCE and np.hypot(*shift) > MOVED:
            # With two correlations, at no shift and at the tissue's, frequency by frequency: P and T are their weights.
            cross, ramp = spectra[a] * spectra[b].conj(), _ramp(shift, shape)
            turned = ramp.imag.square() / (ramp.imag.square() + 0.1)
            tissue = cross.imag * ramp.imag / (ramp.imag.square() + 0.1)
            shares.append(float((turned * cross.real - tissue * ramp.real).sum() / (turned * cross.abs()).sum()))
    return min(shares) if len(shares) >= 2 else 0.0


def suspect_part(features: Sequence[np.ndarray]) -> tuple[slice, ...] | None:
    """The square of a movie's first frames that is likeliest to hold a pattern. Long vessels can pass for one."""
    if len(features) < LEAST_FRAMES:
        return None
    tested, shape = features[:: max(len(features) // TESTED, 1)][:TESTED], features[0].shape
    starts = [np.linspace(0, max(n - CROP, 0), 2 * min(n // CROP, MOST_CROPS) + 1)[1::2].astype(int) for n in shape]
    parts = [(slice(y, y + CROP), slice(x, x + CROP)) for y, x in product(*(some.tolist() or [0] for some in starts))]
    shares = in_threads(lambda part: _pattern_share([image[part] for image in tested]), parts)
    return parts[int(np.argmax(shares))] if max(shares) > PATTERN_SHARE else None


def pinned_share(pattern: np.ndarray, rest: np.ndarray) -> float:
    """The share of a frame that shows the pattern and nothing else, given the `rest` of its features. That may as well
    be tissue which stands still beside tissue that moves."""
    size = [max(n // PINNED_CELL, 1) for n in pattern.shape[::-1]]
    still, moving = (
        cv2.resize(np.nan_to_num(part[1:] * part[:-1]), size, interpolation=cv2.INTER_AREA) for part in (pattern, rest)
    )
    return float(np.mean((moving < ALONE * still) & (still > ALONE * np.percentile(still + moving, 90))))


def fixed_pattern(features: Sequence[np.ndarray]) -> np.ndarray:
    """From the features of frames, as they are stored."""
    shape, spectra = features[0].shape, in_threads(lambda image: _spectra([image])[0], features)
    mean = pattern = reduce(torch.add, spectra) / len(spectra)
    tissue = spectra[0] - mean

    def shift_of(spectrum: torch.Tensor) -> np.ndarray:
        return _peak((spectrum - pattern) * tissue.conj(), shape)[0]

    for _ in range(3):
        usual, aligned = torch.zeros_like(mean), torch.zeros_like(mean)
        for spectrum, shift in zip(spectra, in_threads(shift_of, spectra), strict=True):
            ramp = _ramp(shift, shape)
            usual.add_(ramp, alpha=1 / len(spectra))
            aligned.addcmul_(ramp.conj(), spectrum - mean, value=1 / len(spectra))
        tissue = aligned / (1 - (usual * usual.conj()).real + DAMPING)  # each ramp has the size 1
        pattern = mean - tissue * usual
    return torch.fft.irfft2(pattern, shape).numpy()
