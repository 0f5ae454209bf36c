"""A pattern that stays with the scanner while the tissue moves under it: dust, a window's scratches, uneven gain.

It shows as a likeness of frames at exactly no shift, beyond what their tissue explains. In Fourier terms frame t is
P + T e_t, where e_t is the phase ramp of its shift, and least squares separates the pattern P from the tissue T.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

TESTED, CROP, LEAST_FRAMES = 8, 192, 6
"""The test takes this many frames, and a square of this side from their middle."""
MOVED, MOVING_EVIDENCE = 1.5, 8.0
"""Two frames differ in place if, without their mean, they match this many pixels away by this many errors."""
PATTERN_SHARE = 0.06
"""A pattern is taken out if it holds this share of the features' power."""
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


def has_pattern(features: Sequence[np.ndarray]) -> bool:
    """Of the features of a movie's first frames."""
    if len(features) < LEAST_FRAMES:
        return False
    middle = tuple(slice(max((n - CROP) // 2, 0), (n + CROP) // 2) for n in features[0].shape)
    crops = [image[middle] for image in features[:: max(len(features) // TESTED, 1)][:TESTED]]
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
    return len(shares) >= 2 and min(shares) > PATTERN_SHARE


def fixed_pattern(count: int, features: Callable[[int], np.ndarray]) -> np.ndarray:
    """From the features of `count` frames, as they are stored."""
    shape = features(0).shape
    spectra = torch.cat([_spectra([features(number)]) for number in range(count)])
    mean = spectra.mean(0)
    moving, tissue, pattern = spectra - mean, spectra[0] - mean, mean
    for _ in range(3):
        ramps = torch.stack([_ramp(_peak((frame - pattern) * tissue.conj(), shape)[0], shape) for frame in spectra])
        apart = ramps - ramps.mean(0)
        tissue = (apart.conj() * moving).mean(0) / (apart.abs().square().mean(0) + DAMPING)
        pattern = mean - tissue * ramps.mean(0)
    return torch.fft.irfft2(pattern, shape).numpy()
