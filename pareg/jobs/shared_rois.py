"""A subject's places, carried from its first movie to that of another day."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch

from pareg.core.deformation import Deformation, node_grid
from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.core.resample import resample
from pareg.core.rois import Region, Section
from pareg.pipelines.pairs.scan import prepare_pair
from pareg.pipelines.registry import DEFAULTS, make_method
from pareg.pipelines.sequences.scan_fit import fit_fully
from pareg.pipelines.sequences.scan_model import KNOT_SPACING, scan_model
from pareg.pipelines.sequences.scan_tracker import ScanTracker
from pareg.pipelines.sequences.scanner import examine

Rois = Sequence[Section | Region]
COARSE_PIXELS, NODES = 40_000, 2000
"""As scans, the two mean images are registered at this size; each place is then matched at full size."""
SURROUNDINGS, LEEWAY = 32, 4
"""In pixels: how much around a place is matched with it. In coarse pixels: how far the match may move it."""
ALIKE = 0.5
"""The least correlation of the detail of two days, as a whole and around each place. Other tissue stays below 0.3."""


def _filled(image: Image) -> Image:
    return Image(np.nan_to_num(image.values, nan=np.nanmedian(image.values)).astype(np.float32), image.grid)


def _coarse_spacing(grid: Grid) -> float:
    return max(grid.spacing_for(COARSE_PIXELS), grid.spacing.min())


def _coarse(image: Image, spacing: float) -> Image:
    grid = image.grid.coarsened(spacing)
    return Image(cv2.resize(image.values, grid.shape[::-1], interpolation=cv2.INTER_AREA), grid)


def _detail(values: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), 1.5) - cv2.GaussianBlur(values, (0, 0), 12)


def _corners(roi: Section | Region) -> np.ndarray:
    return np.array([roi.start, roi.end]) if isinstance(roi, Section) else np.concatenate(roi.outlines)


def _match(first: np.ndarray, later: np.ndarray, corners: np.ndarray, leeway: int) -> tuple[np.ndarray, float]:
    """The shift (x, y) at which `later` is most like `first` around these corners, and that correlation."""
    size = np.array(first.shape[::-1])
    left, top = (corners.min(0) - SURROUNDINGS).clip(0, size - 2).astype(int)
    right, bottom = (corners.max(0) + SURROUNDINGS).clip(2, size).astype(int)
    around = np.pad(later, leeway)[top : bottom + 2 * leeway, left : right + 2 * leeway]
    scores = cv2.matchTemplate(around, first[top:bottom, left:right], cv2.TM_CCOEFF_NORMED)
    # Along a straight vessel every shift is as good, so the nearest of the good ones is taken.
    shifts = np.moveaxis(np.indices(scores.shape)[::-1], 0, -1) - leeway
    best = np.unravel_index((scores - 0.02 * np.square(shifts / leeway).sum(-1)).argmax(), scores.shape)
    return shifts[best], float(scores[best])


def _moved(roi: Section | Region, shift: np.ndarray, way: Deformation, grids: tuple[Grid, Grid]) -> Section | Region:
    def move(points: np.ndarray) -> np.ndarray:
        return grids[1].to_index(way.to_moving(grids[0].to_points((points + shift)[:, ::-1])))[:, ::-1]

    if isinstance(roi, Region):
        return Region(roi.name, tuple(map(move, roi.outlines)))
    start, end = map(tuple, move(_corners(roi)).tolist())
    return replace(
        roi, start=start, end=end, width=roi.width * float(grids[0].spacing.mean() / grids[1].spacing.mean())
    )


def _as_frames(first: Image, later: Image, device: torch.device) -> Deformation | None:
    """The way that `spline` finds, as from one frame to the next. It is thirty times as quick, but knows no zoom."""
    if first.grid.shape != later.grid.shape or not np.allclose(first.grid.spacing, later.grid.spacing):
        return None
    scanner = replace(examine([first.values], (), "none", None), axis=1)
    seed, frame = (scanner.prepare(image.values).features for image in (first, later))
    tracker = ScanTracker(scan_model(seed.shape, seed.grain, KNOT_SPACING), fit_fully)
    tracker.jitters = False
    tracker.begin_with(seed)
    if seed.blank or not (placement := tracker.place(frame)).judgement.sound:
        return None
    return Deformation.from_function(
        lambda points: later.grid.to_points(placement.motion.to_frame(first.grid.to_index(points))),
        node_grid(first.grid, NODES),
    )


def _as_scans(first: Image, later: Image, device: torch.device) -> Deformation:
    spacing = _coarse_spacing(first.grid)
    scans = prepare_pair(_coarse(first, spacing), _coarse(later, spacing), device, dark_vessels=False)
    recipe = make_method("pairs", DEFAULTS["pairs"], {}).recipe(scans[0].image.grid.shape, 0)
    recipe.load(device)
    return recipe.run(*scans, 0, [])


def carried(rois: Rois, first: Image, later: Image, device: torch.device) -> list[Section | Region]:
    """The places in the pixels of the `later` mean image."""
    first, later = _filled(first), _filled(later)
    before, detail = _detail(first.values), Image(_detail(later.values), later.grid)
    for way in filter(None, (find(first, later, device) for find in (_as_frames, _as_scans))):
        after = resample(detail, way, first.grid, "linear", device).values
        seen = later.grid.contains(way.to_moving(first.grid.points()[::4, ::4]))
        if seen.mean() >= 0.2 and np.corrcoef(before[::4, ::4][seen], after[::4, ::4][seen])[0, 1] > ALIKE:
            break
    else:
        raise InputError("it does not show the vessels of its subject's first movie; give it rois of its own")
    leeway = round(LEEWAY * _coarse_spacing(first.grid) / first.grid.spacing.min())
    found = []
    for roi in rois:
        shift, likeness = _match(before, after, _corners(roi), leeway)
        # A vessel that has closed, or a bare bed, matches nowhere. The fit of the whole then places it.
        found.append(_moved(roi, shift * (likeness > ALIKE), way, (first.grid, later.grid)))
    return found
