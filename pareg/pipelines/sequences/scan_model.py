"""The motion that a frame can have, and how much of it is plausible. Here lines are rows.

A scanner records a line in an instant, so quick motion shifts whole lines: the *scanner's* share is a spline over the
lines with close knots. The *tissue's* share varies along a line too, and has knots too far apart to squeeze a vessel:

    d(i, s) = sum_k B_k(i) scanner_k  +  sum_j sum_m C_j(i) mode_m(s) tissue_mj.

The modes have mean 0 and mean square 1 along a line; the first is linear, and holds turns and zooms. Unknowns are
ordered by the line at which they sit, so that the normal matrix is banded.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pareg.core.lanes import LANES
from pareg.core.scan_map import ScanMap
from pareg.core.separable import Taps, taps_at
from pareg.core.splines import knot_count
from pareg.pipelines.sequences.features import level_count

KNOT_SPACING = 64.0
"""Pixels between the tissue's knots by default: more than the widest vessels measure."""
SCAN_SPACING = 14
"""Lines between the scanner's knots, in grains."""
TILE_SHAPES = ((8, 16), (4, 8), (4, 8))
"""At each level, the lines and samples of a tile, which has one gain, one noise and one weight."""
SCAN_ACROSS, SCAN_ALONG, TURN, ZOOM, BEND = GROUPS = range(5)
"""The unknowns of a group share one variance, which is learned from each frame."""
LEVELLING = 0.03
"""The weight of slope beside that of curvature: without evidence, the scanner's motion levels off within six knots."""
FREQUENCIES = np.pi * np.geomspace(1 / 256, 1, 17)
"""The edges of the bands, in radians a knot, over which degrees of freedom are summed."""


class Sampling(NamedTuple):
    """The model's functions at some lines and samples."""

    scanner: Taps
    tissue: Taps
    modes: np.ndarray
    """(modes, samples), padded."""


class Scale(NamedTuple):
    """One level of the features."""

    pixel: int
    """The size of its pixels in the frame's."""
    tile: tuple[int, int]
    at_chunks: Sampling
    """At each line, and at the middle of each run of `LANES` samples."""
    at_tiles: Sampling


class Prior(NamedTuple):
    """The quadratic form Q of each group, as the entries of its upper triangle and as a spectrum."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    groups: np.ndarray
    """Of each unknown."""
    spectra: np.ndarray
    """(unknowns, bands): the eigenvalue of Q in each band of `FREQUENCIES`."""
    data_spectrum: np.ndarray
    """Likewise of the normal matrix under even weights, over its diagonal."""
    shares: np.ndarray
    """(unknowns, bands): the share of the spectrum in each band."""


class Unknowns(NamedTuple):
    """Where each coefficient lies in the vector of unknowns."""

    scanner: np.ndarray
    """(2, knots)."""
    tissue: np.ndarray
    """(2, modes, knots)."""
    bandwidth: int


def dense(taps: Taps) -> np.ndarray:
    """(samples, knots)."""
    matrix = np.zeros((len(taps.first), taps.knots))
    np.put_along_axis(matrix, taps.first[:, None] + np.arange(4), taps.weight, 1)
    return matrix


def knot_places(knots: int, length: int) -> np.ndarray:
    return (np.arange(knots) - 1) * (length - 1) / (knots - 3)


def _modes(knots: int, length: int) -> np.ndarray:
    """(knots, knots - 1): the spline coefficients of the linear mode, and of the others by rising curvature."""
    basis = dense(taps_at(np.arange(length), knots, length))
    bends = np.diff(np.eye(knots), 2, 0)
    whiten = np.linalg.inv(np.linalg.cholesky(basis.T @ basis / length)).T
    curved = whiten @ np.linalg.eigh(whiten.T @ bends.T @ bends @ whiten)[1][:, 2:]
    return np.c_[(knot_places(knots, length) - (length - 1) / 2) / np.arange(length).std(), curved]


class ScanModel:
    """For frames of `shape` whose finest features have pixels of `grain`."""

    def __init__(self, shape: tuple[int, int], grain: int, knot_spacing: float) -> None:
        self.shape, self.grain = shape, grain
        lines, samples = shape
        self.knots = knot_count(lines, SCAN_SPACING * grain), knot_count(lines, knot_spacing)
        self.mode_splines = _modes(knot_count(samples, knot_spacing), samples)
        self.unknowns = self._ordered(self.mode_splines.shape[1])
        self.size = self.unknowns.scanner.size + self.unknowns.tissue.size
        self.prior = self._prior()
        self.scales = [self._scale(level) for level in range(level_count((lines // grain, samples // grain)))]
        self.scanner_lines, self.tissue_lines = (knot_places(knots, lines) for knots in self.knots)

    def _ordered(self, modes: int) -> Unknowns:
        places = [knot_places(knots, self.shape[0]) for knots in self.knots]
        order = np.argsort(np.argsort(np.r_[places[0].repeat(2), places[1].repeat(2 * modes)], kind="stable"))
        scanner, tissue = order[: 2 * len(places[0])].reshape(-1, 2), order[2 * len(places[0]) :].reshape(-1, 2, modes)
        first, second = (taps_at(np.arange(self.shape[0]), knots, self.shape[0]).first for knots in self.knots)
        reach = np.maximum(scanner[first + 3, 1], tissue[second + 3, 1, -1])
        reach -= np.minimum(scanner[first, 0], tissue[second, 0, 0])
        return Unknowns(scanner.T.copy(), tissue.transpose(1, 2, 0).copy(), int(reach.max()) + 1)

    def _prior(self) -> Prior:
        """Each Q is a polynomial in the matrix L of squared first differences along a chain of knots."""
        chains = [(self.unknowns.scanner[axis], SCAN_ACROSS + axis, [0, LEVELLING, 1]) for axis in (0, 1)]
        for axis, mode in np.ndindex(self.unknowns.tissue.shape[:2]):
            # Bends have the isotropic spectrum (1 + k^2)^-3, in radians a knot.
            along = 1 + (np.pi * (mode + 0.5) / (len(self.mode_splines) - 3)) ** 2
            group, weights = (BEND, [along**3, 3 * along**2, 3 * along, 1]) if mode else (TURN + axis, [0.002, 0.25, 1])
            chains.append((self.unknowns.tissue[axis, mode], group, weights))
        middles = np.sqrt(FREQUENCIES[1:] * FREQUENCIES[:-1])
        groups, entries = np.empty(self.size, np.uint32), []
        spectra, shares = np.empty((2, self.size, len(middles)))
        for index, group, weights in chains:
            differences = [np.diff(np.eye(len(index)), order, 0) for order in range(len(weights))]
            form = np.sum([weight * steps.T @ steps for weight, steps in zip(weights, differences, strict=True)], 0)
            i, j = np.triu(form).nonzero()
            entries.append((index[i], index[j], form[i, j]))
            groups[index], spectra[index] = group, np.polyval(weights[::-1], 2 - 2 * np.cos(middles))
            # Without a weight on size, a chain's mean is free, and no degree of freedom of its group.
            shares[index] = np.diff(np.maximum(FREQUENCIES / np.pi, 0 if weights[0] else 0.5 / len(index)))
        data = np.array([2416, 2382, 240, 2]) @ np.cos(np.arange(4)[:, None] * middles) / 2416  # a B-spline's Gram
        rows, columns, values = (np.concatenate(part) for part in zip(*entries, strict=True))
        return Prior(
            rows.astype(np.uint32),
            columns.astype(np.uint32),
            values,
            groups,
            *(part.astype(np.float32) for part in (spectra, data, shares)),
        )

    def sampling(self, lines: np.ndarray, samples: np.ndarray) -> Sampling:
        modes = dense(taps_at(samples, len(self.mode_splines), self.shape[1])) @ self.mode_splines
        scanner, tissue = (taps_at(lines, knots, self.shape[0]) for knots in self.knots)
        return Sampling(scanner, tissue, np.ascontiguousarray(np.pad(modes.T, ((0, 0), (0, 2 * LANES))), np.float32))

    def _scale(self, level: int) -> Scale:
        pixel, tile = self.grain << level, TILE_SHAPES[level]
        lines, samples = (n // pixel for n in self.shape)

        def middles(count: int, size: int) -> np.ndarray:
            starts = np.arange(0, count, size)
            return (starts + np.minimum(starts + size, count)) * pixel / 2 - 0.5

        at_tiles = self.sampling(middles(lines, tile[0]), middles(samples, tile[1]))
        return Scale(pixel, tile, self.sampling(middles(lines, 1), middles(samples, LANES)), at_tiles)

    def tiles(self, level: int) -> tuple[int, int]:
        """How many there are across the lines and along them."""
        at = self.scales[level].at_tiles
        return len(at.scanner.first), at.modes.shape[1] - 2 * LANES

    def shifted(self, lines: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """The unknowns of about these (n, 2) shifts at these lines."""
        unknowns = np.zeros(self.size)
        # Shifts come in whole pixels, whose steps are no motion.
        around = self.scanner_lines + (self.scanner_lines[1] - self.scanner_lines[0]) * np.array([[-1], [0], [1]])
        unknowns[self.unknowns.scanner] = [[0.25, 0.5, 0.25] @ np.interp(around, lines, values) for values in shifts.T]
        return unknowns

    def scan_map(self, unknowns: np.ndarray, pose: np.ndarray) -> ScanMap:
        """The unknowns, followed by a (2, 3) pose. A turn shifts lines along themselves, but is not the scanner's."""
        scanner, modes = unknowns[self.unknowns.scanner], unknowns[self.unknowns.tissue]
        tissue, turn, middle = modes.transpose(0, 2, 1) @ self.mode_splines.T, self.turn(unknowns), self.shape[0] / 2
        scanner[1] += turn * (self.scanner_lines - middle)
        tissue[1] -= turn * (self.tissue_lines - middle)[:, None]
        return ScanMap(scanner.astype(np.float32), tissue.astype(np.float32), pose, self.shape)

    def turn(self, unknowns: np.ndarray) -> float:
        """The mean slope of the motion across the lines, along them."""
        return float(unknowns[self.unknowns.tissue[0, 0, 1:-1]].mean()) / np.sqrt((self.shape[1] ** 2 - 1) / 12)


scan_model = lru_cache(8)(ScanModel)
