"""Where to measure vessels, if the user names no places: once on each main stretch of the vessel tree."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from scipy import ndimage

from pareg.core.rois import Region, Section
from pareg.core.vesselness import polarity
from pareg.measurement.diameters import STRIP, Caliper

MOST_SECTIONS, MOST_TRIED, TRIES = 12, 30, 3
"""Of the sections that are kept, of the stretches that are tried, and of the places on each."""
LEAST_RADIUS, LEAST_ELONGATION = 1.9, 3.0
"""A stretch is this many pixels from its middle to the background, and this many of those radii long."""
SIDE_BRANCH = 0.65
"""A branch of less than this share of a vessel's calibre does not end that vessel's stretch."""
DIRECTIONS, TUBE_CONTRAST = 24, 0.45
"""In so many directions a place is looked at; a vessel's sides are darker than its course by this share of it."""
CORE_SHARE, CORE_STRIPS = 0.4, 3
"""A region covers this share of its vessel's width, so that it stays inside if the vessel narrows by half."""
POLARITY_SIGMAS, SURELY_DARK = (1.5, 4.0), -0.15
"""In pixels, and the skew of tubes below which they are dark. That of real OR-PAM images is 0.4 to 0.8."""
_AROUND = np.ones((3, 3), np.uint8)


def has_dark_vessels(image: np.ndarray, sections: Sequence[Section]) -> bool:
    """Whether a mean image is mostly bright, with dark tubes in it, and darker in the middle of any `sections`.

    The gaps between wide vessels that fill the view are such tubes too, and only a drawn section tells them apart.
    """
    if not np.isfinite(image).any():
        return False
    low, usual, high = np.nanpercentile(image, [2, 50, 98])
    if high - usual >= usual - low:
        return False
    filled = np.where(np.isfinite(image), image, usual).astype(np.float32)
    fine, wide = (polarity(torch.from_numpy(filled), np.full(2, sigma)) for sigma in POLARITY_SIGMAS)
    lines = [np.linspace(section.start, section.end, 30).T[::-1] for section in sections]
    profiles = [ndimage.map_coordinates(filled, line, order=1, mode="nearest") for line in lines]
    crossing_bright = sum(profile[10:20].mean() - profile.mean() for profile in profiles) > 0
    return max(fine, (fine + wide) / 2) < SURELY_DARK and not crossing_bright


def _depth_in(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance from the nearest one outside the mask."""
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def _vessel_mask(heights: np.ndarray, known: np.ndarray) -> np.ndarray:
    """By Otsu's threshold on the root, which keeps dim vessels and dark centres, and by the brightness nearby."""
    roots = np.sqrt(heights / (heights.max() or 1)) * 255
    level = cv2.threshold(roots[known].astype(np.uint8), 0, 1, cv2.THRESH_OTSU)[0]
    return (roots > level + 1) & (heights > 0.3 * cv2.dilate(heights, np.ones((7, 7), np.uint8)))


def _tube_like(heights: np.ndarray, line: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which places of a centreline are bright ahead and behind, and dark to both sides; and their normals."""
    angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    directions = np.c_[np.sin(angles), np.cos(angles)]

    def ring(distances: np.ndarray) -> np.ndarray:
        places = line[:, None] + distances[:, None, None] * directions
        return ndimage.map_coordinates(heights, np.moveaxis(places, -1, 0), order=0).reshape(len(line), 2, -1)

    inside = ring(0.6 * radii).mean((1, 2))[:, None]
    ahead, aside = ring(2 * radii + 2).min(1), np.roll(ring(1.15 * radii + 1.5).max(1), DIRECTIONS // 4, 1)
    contrast = np.minimum(ahead, inside) - aside
    return (contrast > TUBE_CONTRAST * inside).any(1), directions[contrast.argmax(1) + DIRECTIONS // 4]


def _stretches(radii: np.ndarray) -> list[np.ndarray]:
    """The (y, x) of the centreline of each vessel between two branchings of like calibre."""
    from skimage.morphology import skeletonize

    skeleton = skeletonize(radii > 0, method="lee").astype(np.uint8)
    neighbours = (cv2.filter2D(skeleton, -1, _AROUND, borderType=cv2.BORDER_CONSTANT) - 1) * skeleton
    junctions = neighbours > 2
    branches, count = ndimage.label(skeleton & ~junctions, _AROUND)
    pixels = {label: np.transpose(index) for label, index in ndimage.value_indices(branches, ignore_value=0).items()}
    calibres = {label: np.quantile(radii[*line.T], 0.4, method="lower") for label, line in pixels.items()}
    knots = ndimage.label(junctions, _AROUND)[0]
    owners = list(range(count + 1))

    def owner(label: int) -> int:
        while owners[label] != label:
            owners[label] = label = owners[owners[label]]
        return label

    ends = neighbours == 1
    spurs = {
        label for label in branches[ends & (branches > 0)] if len(pixels[label]) < 3 * radii[*pixels[label].T].max()
    }
    for box in ndimage.find_objects(knots):
        near = branches[tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)]
        arms = sorted(set(near[near > 0].tolist()), key=lambda label: (label in spurs, -calibres[label]))
        sizes = [calibres[label] * (label not in spurs) for label in arms]
        if len(arms) > 1 and max(sizes[2:], default=0) < SIDE_BRANCH * sizes[1] and sizes[1] > SIDE_BRANCH * sizes[0]:
            owners[owner(arms[1])] = owner(arms[0])
    joined: dict[int, list[np.ndarray]] = {}
    for label, line in pixels.items():
        joined.setdefault(owner(label), []).append(line)
    return [np.concatenate(lines) for lines in joined.values()]


def _runs(line: np.ndarray, tubular: np.ndarray) -> list[np.ndarray]:
    """The numbers of a centreline's tube-like places, in groups that no long stretch of other places parts."""
    places, drawn = line - line.min(0) + 1, np.zeros(np.ptp(line, 0) + 3, np.uint8)
    drawn[*places[tubular].T] = 1
    near = _depth_in(drawn == 0)[*places.T] < STRIP
    drawn[*places[near].T] = 1
    groups = ndimage.label(cv2.dilate(drawn, _AROUND), _AROUND)[0][*places.T] * tubular
    return [np.flatnonzero(groups == group) for group in np.unique(groups[tubular])]


def _sections_on(line: np.ndarray, normals: np.ndarray, radius: float, room: np.ndarray) -> list[Section]:
    """Across the tube-like places of a stretch, first where these run longest and have room, and near its middle."""
    some = slice(None, None, len(line) // 200 + 1)
    reaches = np.minimum(2.2 * radius + 4, room[*line[some].T] - 1)
    distances = np.linalg.norm(line[some, None] - line, axis=2)
    runs = np.exp(-((distances / (Section.width / 2)) ** 4)).sum(1)
    scores = runs * reaches * (reaches > 1.3 * radius + 2) * (1 - 0.1 * distances.mean(1) / distances.max())
    sections: list[Section] = []
    while scores.max() > 0 and len(sections) < TRIES:
        best = scores.argmax()
        strips = np.clip(2 * round((runs[best] / STRIP - 1) / 2) + 1, 3, Section.width / STRIP)
        start, end = np.round(line[some][best] + np.outer([-1, 1], normals[some][best]) * reaches[best], 1)[
            :, ::-1
        ].tolist()
        sections.append(Section("", tuple(start), tuple(end), float(STRIP * strips)))
        scores[distances[best, some] < 2 * STRIP] = 0
    return sections


def _is_tube(caliper: Caliper, section: Section) -> bool:
    """Whether most of the section's strips show one vessel, for longer than that is wide."""
    needed = 0.75 * max(section.width, min(2 * caliper.diameter / caliper.spacing.min(), Section.width))
    return caliper.length >= needed and caliper.smooth


def _size(line: np.ndarray, radius: float) -> float:
    """Calibre counts far more than length, which every branching cuts short."""
    return radius**2 * len(line) ** 0.5


def _largest_tubes(image: np.ndarray, known: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """The tube-like places of each, their normals, and its radius."""
    heights = np.where(known, image - np.percentile(image[known], 5), 0).clip(0).astype(np.float32)
    heights = cv2.GaussianBlur(heights, (5, 5), 0.8)
    radii = _depth_in(_vessel_mask(heights, known))
    tubes: list[tuple[np.ndarray, np.ndarray, float]] = []
    stretches = [(line, float(np.median(radii[*line.T]))) for line in _stretches(radii) if len(line) >= 2 * STRIP]
    for line, radius in sorted(stretches, key=lambda stretch: -_size(*stretch)):
        if radius >= LEAST_RADIUS and len(line) >= LEAST_ELONGATION * radius and len(tubes) < MOST_TRIED:
            tubular, normals = _tube_like(heights, line, radii[*line.T])
            for run in _runs(line, tubular):
                if len(run) >= max(LEAST_ELONGATION * radius, 2 * STRIP):
                    tubes.append((line[run], normals[run], float(np.median(radii[*line[run].T]))))
    return sorted(tubes, key=lambda tube: -_size(tube[0], tube[2]))


def main_vessels(image: np.ndarray, spacing: np.ndarray, known: np.ndarray) -> dict[Section | Region, Caliper]:
    """Sections across the largest vessels in the `known` part of a mean image, and a region inside each."""
    if not known.any():
        return {}
    room = _depth_in(np.pad(known, 1))[1:-1, 1:-1]
    found: list[tuple[Section, Caliper]] = []
    for tube in _largest_tubes(image, known):
        for section in _sections_on(*tube, room) if len(found) < MOST_SECTIONS else ():
            caliper = Caliper.laid(section, image, spacing)
            if isinstance(caliper, Caliper) and _is_tube(caliper, section):
                found += [] if any(caliper.continues(other) for _, other in found) else [(section, caliper)]
                break
    rois: dict[Section | Region, Caliper] = {}
    for number, (section, caliper) in enumerate(found, 1):
        rois[replace(section, name=f"vessel {number}")] = caliper
        core = np.round(8 * caliper.outline(CORE_SHARE, CORE_STRIPS)[:, ::-1]) / 8  # which every file holds exactly
        rois[Region(f"vessel {number}", (core,))] = caliper
    return rois
