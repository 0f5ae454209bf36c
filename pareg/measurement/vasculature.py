"""One subject's vessels at all of its visits: which are there, how wide, and which can be compared at all.

Registration only says where to look. Sizes and signals come from each scan's own voxels, since a warp changes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from pareg.core.deformation import Deformation
from pareg.core.image import Volume
from pareg.evaluation.tissue import Tissue
from pareg.measurement.lumen import NoiseFloor, fit_lumina
from pareg.measurement.pieces import Pieces
from pareg.measurement.ridges import DISTINCT, Ridges
from pareg.measurement.tracing import trace, united
from pareg.pipelines.pairs.scan import Scan

CLEAR = 1.4
"""A scan could have shown a piece that it should show this many times as strongly as `DISTINCT`."""
DIM, GONE = 0.45, 0.28
"""Shares of the expected strength: below the first a piece is in doubt, and a stretch below the second is absent.

Wavelength and direction change one vessel's brightness up to threefold against its neighbours'.
"""
SHORTEST_CHANGE = {2: 14.0, 3: 9.0}
"""In sigmas. A projection overlays all depths, so that short ridges come and go more readily in it."""
SEARCH = (1.5, 3.0)
"""In sigmas: the least and the most by which a vessel is taken to lie off its registered place."""
LOCATED = 4.0
"""In sigmas. Where the registration may be further off than this, one vessel could be taken for another."""
CROWDED = 4.0
"""In sigmas. This near to a fork or a crossing, a piece cannot be told from the other vessel, and goes with its own."""
PEAK_PER_STRENGTH = 4.0
"""The signal of a thin vessel's brighter voxels over its strength as a ridge."""
LIGHT_PIECES = 24
"""The light at a place is judged by this many pieces around it, enough to span several vessels."""
STRAYED = 7.0
"""In sigmas. A vessel is not gone if a parallel one that is otherwise unexplained runs this near: it has moved."""


@dataclass(eq=False)
class ScanVisit:
    """A scan, and the way to it from its subject's baseline."""

    scan: Scan
    deformation: Deformation | None = None
    """None at the baseline."""
    error: Volume | None = None
    """The registration's estimated error, in the baseline's space."""
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    """Further quantities on the scan's own voxels."""
    fixed: Scan | None = None
    """The baseline under the mask with which this visit was registered."""

    def from_baseline(self, points: np.ndarray) -> np.ndarray:
        return points if self.deformation is None else self.deformation.to_moving(points)

    def to_baseline(self, points: np.ndarray) -> np.ndarray:
        return points if self.deformation is None else self.deformation.to_fixed(points)

    def error_at(self, points: np.ndarray) -> np.ndarray:
        """At (n, d) points of the baseline; infinite where nothing was registered."""
        errors = np.zeros(len(points)) if self.error is None else np.nan_to_num(self.error.at(points), nan=np.inf)
        return errors if self.fixed is None else np.where(self.fixed.allows(points), errors, np.inf)

    @cached_property
    def signal(self) -> np.ndarray:
        channels = self.scan.image.channels
        return channels[0] if len(channels) == 1 else channels.mean(0, np.float32)

    @cached_property
    def tissue(self) -> Tissue:
        return Tissue(self.scan)

    def covers(self, points: np.ndarray) -> np.ndarray:
        """Which (n, d) points of the scan's own space lie in its view, its mask and its light."""
        covered = self.scan.allows(points)
        covered[covered] = self.tissue.lit(points[covered])
        return covered


def _found_in(visit: ScanVisit, ridges: Ridges) -> Pieces:
    """The vessels that one scan shows clearly."""
    pieces = trace(ridges.points())
    strength, clutter, _ = ridges.search(pieces, 0.5)
    clear = (strength > CLEAR * DISTINCT[ridges.ndim] * clutter) & visit.scan.allows(pieces.centres)
    return pieces[np.bincount(pieces.vessels, clear)[pieces.vessels] >= 2]


def _expected_strengths(centres: np.ndarray, strengths: np.ndarray, distinctness: np.ndarray) -> np.ndarray:
    """(visits, pieces): each piece's strength at its clearest visit, carried to the others by their local light."""
    logs, light = np.log(strengths.clip(1e-12)), np.zeros_like(strengths)
    lit = np.ones(strengths.shape, bool)
    for visit in range(1, len(strengths)):
        if len(both := np.flatnonzero((distinctness[[0, visit]] > 1).all(0))):
            nearest = KDTree(centres[both]).query(centres, range(1, min(LIGHT_PIECES, len(both)) + 1))[1]
            light[visit] = np.median((logs[visit] - logs[0])[both[nearest]], 1)
        else:
            lit[visit] = False  # without a vessel in common, nothing shows that it had any light
    return lit * np.exp(light + np.take_along_axis(logs - light, distinctness.argmax(0)[None], 0))


class Vasculature:
    """Arrays are (visits, pieces), and the first visit is the baseline."""

    def __init__(self, visits: Sequence[ScanVisit]) -> None:
        self.visits, self.step, self.grid = visits, visits[0].scan.step, visits[0].scan.image.grid
        ridges = [Ridges(visit.scan.work, self.step) for visit in visits]
        pieces, *others = traced = list(map(_found_in, visits, ridges))
        for visit, later in zip(visits[1:], others, strict=True):
            found = later.moved(visit.to_baseline)
            pieces = united(pieces, found, visit.error_at(found.centres).clip(self.step, SEARCH[1] * self.step))
        self.pieces = pieces
        errors = np.array([visit.error_at(pieces.centres) for visit in visits])
        placed = [pieces.moved(visit.from_baseline) for visit in visits]
        self.lengths = np.array([there.lengths for there in placed])
        reaches = (1 + errors / pieces.sigmas).clip(*SEARCH)
        searches = map(Ridges.search, ridges, placed, reaches, [there.unclaimed for there in placed])
        strengths, clutter, offsets = map(np.array, zip(*searches, strict=True))
        distinct = DISTINCT[self.grid.ndim] * clutter
        expected = _expected_strengths(pieces.centres, strengths, strengths / distinct)
        for visit, row in zip(visits, expected, strict=True):
            row *= NoiseFloor.of(visit.scan.full.values.cpu().numpy()).surviving(PEAK_PER_STRENGTH * row)

        self.covered = np.array(list(map(self._covered, visits, placed)))
        self.located = errors < LOCATED * pieces.sigmas
        self.detectable = pieces.smoothed(expected / distinct) > CLEAR
        """By the expected strength, not the found one, so that a lost vessel counts as readily as a kept one."""
        self.compared = (self.covered & self.located & self.detectable).all(0)
        """The same pieces at every visit, so that the baseline has one value."""
        placed = list(map(Pieces.shifted, placed, offsets))
        # A vessel that the scan shows by itself is there, unless that is the faint trace of a bright one.
        shown = np.array(list(map(Pieces.follows, placed, traced)))
        dim = strengths < np.where(shown, GONE / 2, DIM) * expected
        self.crowded = pieces.crowded(expected[0], CROWDED)
        dim |= dim[:, pieces.stand_ins(self.crowded)] & self.crowded
        self.present = pieces.smoothed(1.0 * dim) < 0.5
        doubts = map(self._in_doubt, ridges, placed, ~self.present, strengths, expected)
        self.compared &= ~np.any(list(doubts), 0)
        self._discard_strays()
        self.undecided = (self.covered & self.detectable).all(0) & ~self.compared & ~self.present.all(0)
        """Left out because a loss or a gain could not be confirmed. Intervals allow for both answers."""
        self._fit(placed)

    @staticmethod
    def _covered(visit: ScanVisit, pieces: Pieces) -> np.ndarray:
        """With a margin, since a vessel that the edge of the view cuts seems to narrow there."""
        margins = 2 * pieces.sigmas[pieces.neighbours(2)].max(1, initial=0)[:, None, None]
        around = margins * np.concatenate([pieces.across, pieces.along[:, None]], 1)
        points = np.concatenate([pieces.nodes, *(pieces.centres[:, None] + side * around for side in (-1, 1))], 1)
        return np.asarray(visit.covers(points.reshape(-1, points.shape[2])).reshape(points.shape[:2]).all(1))

    def _in_doubt(
        self, ridges: Ridges, pieces: Pieces, dim: np.ndarray, strengths: np.ndarray, expected: np.ndarray
    ) -> np.ndarray:
        """Which of one visit's dim pieces are not surely absent."""
        doubtful, nearby = dim.copy(), np.zeros(len(pieces))
        nearby[dim] = ridges.search(pieces[dim], STRAYED, pieces.unclaimed)[0]
        for run in pieces.runs(dim):
            judged = run[self.compared[run] & ~self.crowded[run]]
            if (pieces.lengths[judged] / pieces.sigmas[judged]).sum() >= SHORTEST_CHANGE[self.grid.ndim]:
                here, beside = np.median(np.array([strengths[judged], nearby[judged]]) / expected[judged], 1)
                doubtful[run] = here > GONE or beside > 2 * GONE
        return doubtful

    def _discard_strays(self) -> None:
        pieces, strayed = self.pieces, np.zeros(len(self.pieces), bool)
        for later in self.present[1:]:
            lost, gained = self.present[0] & ~later, later & ~self.present[0]
            for one, other in ((lost, gained), (gained, lost)):
                beside = pieces.follows(pieces[other], STRAYED)
                for run in pieces.runs(one):
                    strayed[run] |= beside[run].mean() >= 0.5
        self.compared &= ~strayed

    def _fit(self, placed: Sequence[Pieces]) -> None:
        self.radii, self.variances = np.full((2, *self.present.shape), np.nan)
        self.means: dict[str, np.ndarray] = {}
        """Inside the vessels: `signal`, and each of the visits' maps."""
        for number, (visit, pieces) in enumerate(zip(self.visits, placed, strict=True)):
            chosen, scan = (self.compared | self.undecided) & self.present[number], visit.scan
            fitted = fit_lumina(pieces[chosen], visit.signal, scan.image.grid, scan.dark_vessels, visit.maps)
            self.radii[number, chosen], self.variances[number, chosen] = fitted.radii, fitted.variances
            for name, means in fitted.means.items():
                self.means.setdefault(name, np.full(self.present.shape, np.nan))[number, chosen] = means
        failed = (np.isnan(self.radii) & self.present).any(0)
        stand_ins = self.pieces.stand_ins(self.crowded | failed)
        stand_ins = np.where((self.present[:, stand_ins] == self.present).all(0), stand_ins, np.arange(len(failed)))
        self.radii, self.variances = self.radii[:, stand_ins], self.variances[:, stand_ins]
        self.compared &= (np.isfinite(self.radii) | ~self.present).all(0) & self.present.any(0)
        self.radii[:, ~(self.compared | self.undecided)] = np.nan

    @cached_property
    def _widths(self) -> np.ndarray:
        """Full widths at half maximum, each the median of three; 0 where a piece is absent or was not fitted."""
        around = self.radii[:, self.pieces.neighbours(1)]
        return 2 * np.nan_to_num(np.median(np.where(np.isnan(around), self.radii[..., None], around), -1))

    @cached_property
    def calibres(self) -> np.ndarray:
        """0 where a piece is absent or not compared."""
        return self._widths * self.compared

    def sizes(self, power: int) -> np.ndarray:
        """Of the compared and the undecided pieces: lengths, areas or volumes, for a `power` of 0, 1 or 2."""
        return self.lengths * (self._widths > 0) * self._widths**power * (np.pi / 4 if power == 2 else 1)

    @cached_property
    def volumes(self) -> np.ndarray:
        """Of the compared pieces; areas, in a picture."""
        return self.sizes(self.grid.ndim - 1) * self.compared

    @cached_property
    def depths(self) -> np.ndarray:
        """(pieces,), at the baseline."""
        return self.visits[0].tissue.depth(self.pieces.centres).clip(0)
