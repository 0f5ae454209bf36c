"""Vessel diameters in a frame, and where to take them."""

import cv2
import numpy as np
from scipy import ndimage

from pareg.core.errors import InputError
from pareg.core.rois import Region, Section

STEP, STRIP = 0.25, 7
"""Pixels between a profile's samples, and the pixels of a vessel's length that one profile averages."""
MOST_SECTIONS = 6


def _crossings(profile: np.ndarray, peak: int, level: float) -> tuple[float, float]:
    """Where the profile first falls to `level` on either side of the peak; NaN if it does not."""
    found = []
    for side, sign in ((profile[peak::-1], -1), (profile[peak:], 1)):
        below = np.flatnonzero(side < level)
        if not len(below) or not below[0]:
            return np.nan, np.nan
        n = below[0]
        found.append(peak + sign * (n - (level - side[n]) / (side[n - 1] - side[n])))
    return found[0], found[1]


def full_width(profile: np.ndarray) -> float:
    """The full width at half maximum, in samples, of the highest peak above its surroundings."""
    if not np.isfinite(profile).all():
        return np.nan
    smooth, places = ndimage.gaussian_filter1d(profile, 1 / STEP, mode="nearest"), np.arange(len(profile))
    peak = int(smooth.argmax())
    left, right = _crossings(smooth, peak, (smooth[peak] + smooth.min()) / 2)
    if np.isnan(left):
        return np.nan
    # Speckle would lift a plain maximum and lower a plain minimum, so both levels come from many samples.
    offset = (places - (left + right) / 2) / (right - left)
    core, around = np.abs(offset) <= 0.27, np.abs(offset) > 0.9
    top = np.polyfit(offset[core], profile[core], 2)[-1] if core.sum() > 3 else smooth[peak]
    floor = np.percentile(profile[around], 30) if around.any() else smooth.min()
    left, right = _crossings(profile, round((left + right) / 2), (top + floor) / 2)
    return right - left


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
        widths = np.array([full_width(strip) for strip in values.reshape(-1, STRIP, values.shape[1]).mean(1)])
        if np.isfinite(widths).mean() < 0.5:
            return np.nan
        usual = np.nanmedian(widths)
        return float(
            self.unit * widths[np.abs(widths - usual) <= max(0.15 * usual, np.nanmin(np.abs(widths - usual)))].mean()
        )


def main_vessels(image: np.ndarray) -> list[Section | Region]:
    """Sections across the widest straight, lone stretches of vessel in a mean image, and a region inside each."""
    known = np.isfinite(image)
    smooth = ndimage.gaussian_filter(np.where(known, image, np.nanmin(image, initial=np.inf)), 1.0)
    if not known.any() or not np.ptp(smooth):
        return []
    grey = ((smooth - smooth.min()) * 255 / np.ptp(smooth)).astype(np.uint8)
    radius = ndimage.distance_transform_edt(cv2.threshold(grey, 0, 1, cv2.THRESH_OTSU)[1])
    dy, dx = np.gradient(smooth)
    yy, xx, xy = (ndimage.gaussian_filter(product, 8) for product in (dy * dy, dx * dx, dx * dy))
    straight, angle = np.hypot(xx - yy, 2 * xy) / (xx + yy + 1e-30), np.arctan2(2 * xy, xx - yy) / 2
    clear = (
        ndimage.distance_transform_edt(np.pad(known, 1))[1:-1, 1:-1] > np.hypot(2.2 * radius + 4, Section.width / 2) + 4
    )
    score = (
        radius
        * straight**8
        * ((radius >= ndimage.maximum_filter(radius, 3)) & (radius >= 2) & (straight > 0.8) & clear)
    )
    y, x = np.indices(image.shape)
    found: list[Section | Region] = []
    while len(found) < 2 * MOST_SECTIONS and score.max() > 0:
        at = np.unravel_index(score.argmax(), score.shape)
        centre, across = np.array(at[::-1], float), np.array([np.cos(angle[at]), np.sin(angle[at])])
        along, reach, name = across[::-1] * [1, -1], 2.2 * radius[at] + 4, f"vessel {len(found) // 2 + 1}"
        corners = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) * [max(0.35 * radius[at], 1), 8]
        found.append(Section(name, tuple(centre - reach * across), tuple(centre + reach * across)))
        found.append(Region(name, (centre + corners @ np.array([across, along]),)))
        # The rest of this vessel, as far as it runs roughly straight, is taken.
        aside, ahead = (np.abs((x - centre[0]) * axis[0] + (y - centre[1]) * axis[1]) for axis in (across, along))
        parallel = np.abs(np.cos(angle - angle[at])) > 0.95
        score[(np.hypot(aside, ahead) < 2 * reach) | (parallel & (aside < reach + 0.04 * ahead))] = 0
    return found
