"""A-lines, their envelopes and the depth of their peaks; a background's offset, and how weak a signal may be."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from pareg.core.errors import InputError

SIGNALS = ("auto", "rf", "amplitude")
FEWEST_SAMPLES = 12
"""A shorter depth axis holds slices: it has no room for a pulse and a baseline."""
SAMPLED_LINES = 20_000
CLEAR = 4.0
"""A value that lies this many deviations of the noise from another differs from it."""
LEAST_OPPOSED, MOST_NET = 0.15, 0.3
"""A transducer's pulse has this share of its energy on its weaker side, and its two sides cancel to this share."""
DIGITIZER_BITS, FEWEST_CLIPPED = (8, 10, 12, 14), 20
"""What a digitizer may fill of a longer word from the top, and how often a value occurs if it ends the range."""
GATE = 2.5
"""An echo's energy is summed over this many times the usual length at half its height."""
NOISE_LEVEL, NOISE_PEAKS, FAINTEST = 8.0, 5.0, 0.01
"""In its own deviations, the highest mean of rectified noise and its highest peaks above that; and the share of the
brightest vessels below which nothing counts, even without noise."""
LEAST_OFFSET, EVEN = 0.001, 0.05
"""An offset below this share of the brightest vessels does no harm. Lit tissue varies by more than the second one."""


def deviation(values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """The standard deviation of Gaussian values around zero, whatever a minority of others does."""
    return 1.4826 * np.median(np.abs(values), axis)


@dataclass(frozen=True, eq=False)
class ALines:
    """What runs along the depth of (frames, depth, channels, ...) values."""

    bipolar: bool
    """Whether these are pulses as a transducer gives them, and no amplitudes yet."""
    offsets: np.ndarray
    """For each channel, what the digitizer reads without a signal."""

    @classmethod
    def of(cls, sample: np.ndarray, signal: str = "auto") -> "ALines":
        if signal not in SIGNALS:
            raise InputError(f"signal must be auto, rf or amplitude, not {signal!r}")
        depth, channels = sample.shape[1:3]
        if signal == "rf" and depth < FEWEST_SAMPLES:
            raise InputError(f"--signal rf needs A-lines of {FEWEST_SAMPLES} samples or more along Z, not {depth}")
        if signal == "amplitude" or depth < FEWEST_SAMPLES:
            return cls(False, np.zeros(channels, np.float32))
        lines = sample.reshape(len(sample), depth, channels, -1)
        lines = np.nan_to_num(lines[..., :: len(sample) * lines.shape[3] // SAMPLED_LINES | 1].astype(np.float32))
        offsets = np.median(lines, (0, 1, 3))
        lines -= offsets[:, None]
        noise = deviation(lines, (0, 1, 3))
        strong = lines * (np.abs(lines) > CLEAR * noise[:, None])
        energies = [np.square(side, dtype=float).sum() for side in (strong.clip(0), strong.clip(None, 0))]
        pulsed = strong.any(1)
        net, gross = (np.abs(sums[pulsed]).sum(dtype=float) for sums in (lines.sum(1), np.abs(lines).sum(1)))
        bipolar = signal == "rf" or (min(energies) > LEAST_OPPOSED * sum(energies) and net < MOST_NET * gross)
        # The median of an envelope's noise is no offset: it lies within that noise of zero.
        return cls(bool(bipolar), np.where(np.abs(offsets) > CLEAR * noise, offsets, 0))

    def envelope(self, values: np.ndarray) -> np.ndarray:
        """The amplitude at every sample, in float32: for pulses, the magnitude of the analytic signal."""
        lines = np.array(values, np.float32, order="C")
        if not self.bipolar:
            lines -= self.offsets.reshape(-1, *[1] * (values.ndim - 3))
            return np.abs(lines, out=lines) if values.shape[1] > 1 else lines
        for frame in torch.from_numpy(lines):
            frame -= frame.mean(0)  # each A-line's own, since offsets drift
            torch.hypot(frame, torch.fft.irfft(torch.fft.rfft(frame, dim=0).mul_(-1j), len(frame), 0), out=frame)
        return lines


def rails(sample: np.ndarray, bipolar: bool) -> list[int]:
    """The ends of a digitizer's range that these values reach: a power of two or just below one, and for pulses 0."""
    if sample.dtype.kind not in "iu" or not sample.size:
        return []
    low, high = int(sample.min()), int(sample.max())
    full = 1 << high.bit_length()
    ends = [high] * (full >= 128 and full - high in {1, *(full >> bits for bits in DIGITIZER_BITS)})
    ends += [low] * (bipolar and (low == 0 or (low <= -128 and (-low).bit_count() == 1)))
    return [end for end in ends if np.count_nonzero(sample == end) >= FEWEST_CLIPPED]


def spectral_projection(envelope: np.ndarray) -> np.ndarray:
    """Maximum projections of one frame's (depth, wavelengths, ...), in ratios that noise does not bias.

    Noise lifts every maximum alike, which draws ratios toward 1. So the sum of the maxima is shared out by the root of
    each wavelength's energy in a gate around its strongest echo, less the energy of noise in such a gate.
    """
    peaks, depth = envelope.max(0), len(envelope)
    if depth < FEWEST_SAMPLES or not np.isfinite(peaks).all():
        return peaks
    lines, heights = envelope.reshape(depth, peaks.shape[0], -1), peaks.reshape(len(peaks), -1)
    strongest = np.argpartition(heights.sum(0), -(count := heights.shape[1] // 20 + 1))[-count:]
    length = np.median((lines[..., strongest] > heights[:, strongest] / 2).sum(0))
    gate = min(2 * round(GATE * length / 2) + 1, depth * 2 // 3)
    first = (lines.argmax(0) - gate // 2).clip(0, depth - gate)
    energy = np.square(np.take_along_axis(lines, first + np.arange(gate)[:, None, None], 0)).sum(0)
    # Read beside strong echoes: elsewhere the gate has gone to the strongest noise.
    beside = np.median(np.square(lines[..., strongest]).sum(0) - energy[:, strongest], 1)
    shares = np.sqrt((energy - beside[:, None] * gate / (depth - gate)).clip(0)).reshape(peaks.shape)
    return np.divide(shares * peaks.sum(0), shares.sum(0), out=peaks, where=shares.any(0))


def peak_depths(envelope: np.ndarray) -> np.ndarray:
    """Of (frames, depth, ...): where each A-line is highest, between samples by a parabola through three."""
    peak = envelope.argmax(1, keepdims=True)
    before, at, after = (
        np.take_along_axis(envelope, (peak + step).clip(0, envelope.shape[1] - 1), 1) for step in (-1, 0, 1)
    )
    bend = 2 * at - before - after
    inner = (peak > 0) & (peak < envelope.shape[1] - 1) & (bend > 0)
    return (peak + np.divide(after - before, 2 * bend, out=np.zeros_like(bend), where=inner))[:, 0].astype(np.float32)


class _Background(NamedTuple):
    """Of the darkest quarter of an image's blocks of 4 by 4 pixels; blocks without data, or of zeros, aside."""

    level: float = 0.0
    noise: float = 0.0
    texture: float = 0.0
    """The deviation from block to block."""
    peak: float = 0.0
    """Of the whole image."""
    blanks: bool = False
    """Whether many blocks are of zeros."""


def _background(amplitudes: np.ndarray) -> _Background:
    rows, columns = (size // 4 for size in amplitudes.shape[-2:])
    if not rows * columns:
        return _Background()
    blocks = amplitudes[..., : 4 * rows, : 4 * columns].reshape(-1, rows, 4, columns, 4).swapaxes(2, 3)
    blocks = blocks.reshape(-1, 4, 4)[:: blocks.size // 2_000_000 | 1].astype(np.float32)
    blocks = blocks[np.isfinite(blocks).all((1, 2))]
    filled = blocks[blocks.any((1, 2))]
    if not len(filled):
        return _Background()
    # Chosen by other rows than are read, or the choice would favour quiet noise.
    brightness, peak = np.abs(filled[:, ::2]).sum((1, 2)), float(np.percentile(filled, 99.9))
    dark = filled[brightness <= np.percentile(brightness, 25), 1::2]
    level, noise = float(np.median(dark)), float(deviation(dark[..., 2:] - dark[..., :2]) / np.sqrt(2))
    texture = float(deviation(np.median(dark, (1, 2)) - level))
    return _Background(level, noise, texture, peak, len(filled) < 0.9 * len(blocks))


def weakest_signal(amplitudes: np.ndarray) -> float:
    """The least amplitude that noise does not explain, in (..., rows, columns) images."""
    level, noise, _, peak, blanks = _background(amplitudes)
    weakest = min(level, NOISE_LEVEL * noise) + NOISE_PEAKS * noise
    cleared = blanks and weakest > peak / 2  # the background has been set to zero already
    return max(0 if cleared else weakest, FAINTEST * peak)


def background_offsets(channels: np.ndarray) -> np.ndarray:
    """What a digitizer has added to each of (wavelengths, ..., rows, columns) amplitudes, which would bias their ratio.

    An offset is a floor clear of the noise, even, and alike at all wavelengths. Bright tissue has texture.
    """
    level, noise, texture, peak, blanks = np.transpose([_background(channel) for channel in channels])
    raised = level > np.maximum(NOISE_LEVEL * noise, LEAST_OFFSET * peak)
    even = texture <= np.maximum(noise, EVEN * level)
    if (raised & even & (peak - level > CLEAR * noise)).all():
        if np.ptp(level) <= np.max([noise, texture]):
            return np.full(len(channels), level.min(), np.float32)
        if not blanks.any():
            raise InputError(
                f"the background lies evenly at {', '.join(f'{value:.4g}' for value in level)}. If that is an offset, "
                "it would bias sO2, so subtract it; if it is signal, give --signal amplitude"
            )
    return np.zeros(len(channels), np.float32)
