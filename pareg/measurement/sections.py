"""Where to measure vessels, if the user names no places."""

import cv2
import numpy as np

from pareg.core.rois import Region, Section
from pareg.pipelines.sequences.frames import blur

MOST_SECTIONS = 6


def _depth_in(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance from the nearest one outside the mask."""
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def _candidates(smooth: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (x, y), radius and angle of the normal of centreline pixels, the widest and straightest first."""
    grey = ((smooth - smooth.min()) * 255 / np.ptp(smooth)).astype(np.uint8)
    depth = _depth_in(cv2.threshold(grey, 0, 1, cv2.THRESH_OTSU)[1])
    at = ((depth >= cv2.dilate(depth, np.ones((3, 3), np.uint8))) & (depth >= 2)).nonzero()
    dy, dx = np.gradient(smooth / np.ptp(smooth))
    yy, xx, xy = (blur(product, 8, 8)[at] for product in (dy * dy, dx * dx, dx * dy))
    radius, straight = depth[at], np.hypot(xx - yy, 2 * xy) / (xx + yy + 1e-30)
    clear = _depth_in(np.pad(known, 1))[1:-1, 1:-1][at] > np.hypot(2.2 * radius + 4, Section.width / 2) + 4
    order = np.argsort(-radius * straight**8, kind="stable")
    order = order[((straight > 0.8) & clear)[order]]
    return np.transpose(at[::-1])[order].astype(float), radius[order], np.arctan2(2 * xy, xx - yy)[order] / 2


def main_vessels(image: np.ndarray) -> list[Section | Region]:
    """Sections across the widest straight, lone stretches of vessel in a mean image, and a region inside each."""
    known = np.isfinite(image)
    smooth = blur(np.where(known, image, np.nanmin(image, initial=np.inf)).astype(np.float32), 1.0, 1.0)
    if not known.any() or not np.ptp(smooth):
        return []
    points, radii, angles = _candidates(smooth, known)
    free = np.ones(len(points), bool)
    found: list[Section | Region] = []
    while len(found) < 2 * MOST_SECTIONS and free.any():
        best = free.argmax()
        centre, radius, across = points[best], radii[best], np.array([np.cos(angles[best]), np.sin(angles[best])])
        axes, reach = np.array([across, across[::-1] * [1, -1]]), 2.2 * radius + 4
        name = f"vessel {len(found) // 2 + 1}"
        corners = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) * [max(0.35 * radius, 1), 8]
        found.append(Section(name, tuple(centre - reach * across), tuple(centre + reach * across)))
        found.append(Region(name, (centre + corners @ axes,)))
        # The rest of this vessel, as far as it runs roughly straight, is taken.
        aside, ahead = np.abs(axes @ (points - centre).T)
        parallel = np.abs(np.cos(angles - angles[best])) > 0.95
        free &= (np.hypot(aside, ahead) >= 2 * reach) & ~(parallel & (aside < reach + 0.04 * ahead))
    return found
