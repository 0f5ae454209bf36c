"""Vessel diameters in a frame."""

import cv2
import numpy as np
from scipy import ndimage

from pareg.core.errors import InputError
from pareg.core.rois import Section

STEP, STRIP = 0.25, 7
"""Pixels between a profile's samples, and the pixels of a vessel's length that one profile averages."""


def _crossings(profiles: np.ndarray, peaks: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each profile first falls to its level on either side of its peak; NaN where it does not."""
    rows, places = np.arange(len(profiles)), np.arange(profiles.shape[1])
    below = profiles < levels[:, None]
    left = np.where(below & (places < peaks[:, None]), places, -1).max(1)
    right = np.where(below & (places > peaks[:, None]), places, len(places)).min(1)
    found = (left >= 0) & (right < len(places)) & ~below[rows, peaks]

    def refined(outer: np.ndarray, inward: int) -> np.ndarray:
        low, high = (profiles[rows, np.where(found, outer + step, 0)] for step in (0, inward))
        return outer + inward * (levels - low) / np.where(found, high - low, np.nan)

    return refined(left, 1), refined(right, -1)


def full_widths(profiles: np.ndarray) -> np.ndarray:
    """For each row, the full width at half maximum, in samples, of the highest peak above its surroundings.

    NaN for a row with a gap or without such a peak.
    """
    profiles = np.where(np.isfinite(profiles).all(1, keepdims=True), profiles, 0).astype(float)
    smooth = ndimage.gaussian_filter1d(profiles, 1 / STEP, mode="nearest")
    highest, lowest = smooth.max(1), smooth.min(1)
    left, right = _crossings(smooth, smooth.argmax(1), (highest + lowest) / 2)
    found, middle = np.isfinite(left), np.nan_to_num((left + right) / 2)
    offset = (np.arange(profiles.shape[1]) - middle[:, None]) / np.where(found, right - left, 1)[:, None]

    # Speckle would lift a plain maximum and lower a plain minimum, so both levels come from many samples:
    # the top from a parabola through the core, the floor from the 30th percentile of the surroundings.
    core, around = np.abs(offset) <= 0.27, np.abs(offset) > 0.9
    powers = np.stack([core, core * offset, core * offset**2], 1)
    parabolas = np.linalg.solve(powers @ powers.mT + 1e-12 * np.eye(3), powers @ profiles[..., None])
    top = np.where(core.sum(1) > 3, parabolas[:, 0, 0], highest)
    ranked = np.sort(np.where(around, profiles, profiles.max(1, keepdims=True)), 1)
    rank, share = np.divmod(0.3 * (around.sum(1) - 1).clip(0), 1)
    under, over = np.take_along_axis(ranked, rank.astype(int)[:, None] + [0, 1], 1).T
    floor = np.where(around.any(1), under + share * (over - under), lowest)
    left, right = _crossings(profiles, np.rint(middle).astype(int), (top + floor) / 2)
    return np.where(found, right - left, np.nan)


class Caliper:
    """Measures one section in frame after frame, in units of `spacing` (y, x)."""

    def __init__(self, section: Section, shape: tuple[int, ...], spacing: np.ndarray) -> None:
        start, end = np.array(section.start)[::-1], np.array(section.end)[::-1]
        length = np.linalg.norm(end - start)
        if (
            not length >= 4
            or (np.array([start, end]) < -0.5).any()
            or (np.array([start, end]) > np.array(shape) - 0.5).any()
        ):
            raise InputError(f"section {section.name} must be at least 4 pixels long and lie inside the {shape} frames")
        across = (end - start) / length
        along = (across * spacing)[::-1] * [1, -1] / spacing
        # Each strip is measured on its own, so that a vessel's bend does not widen it.
        strips = max(round(min(section.width, max(shape)) / STRIP), 1)
        sideways = np.linspace(-0.5, 0.5, strips * STRIP) * max(section.width - 1, 0)
        places = (
            start
            + np.arange(0, length, STEP)[:, None] * across
            + sideways[:, None, None] * along / np.linalg.norm(along)
        )
        self.y, self.x = np.ascontiguousarray(np.moveaxis(places, -1, 0), np.float32)
        self.unit = STEP * float(np.linalg.norm(across * spacing))

    def __call__(self, frame: np.ndarray) -> float:
        """NaN if fewer than half of the strips have data and show a vessel."""
        values = cv2.remap(frame, self.x, self.y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=np.nan)
        widths = full_widths(values.reshape(-1, STRIP, values.shape[1]).mean(1))
        if np.isfinite(widths).mean() < 0.5:
            return np.nan
        usual = np.nanmedian(widths)
        return float(
            self.unit * widths[np.abs(widths - usual) <= max(0.15 * usual, np.nanmin(np.abs(widths - usual)))].mean()
        )
