"""How far the vessels of both scans lie from each other under a deformation, without landmarks.

A probe that matches says how far it is off. One that does not is ambiguous: its vessel may be lost, or lie elsewhere.
It is taken to lie elsewhere if the other scan has unmatched vessels too, either all around it or in the same shape.
"""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary, ref

import numpy as np
from scipy.spatial import KDTree

from pareg.core.deformation import Deformation
from pareg.pipelines.pairs.scan import Scan

MATCH = 0.6
"""The correlation from which a probe counts as matched. A thin vessel falls to it when it is two voxels off."""
FAINT = 0.25
"""Of the contrast that a quarter of the probes exceed, which clutter does not lower: this much counts half."""
MISMATCH_SHIFT = 4.0
"""The error, in widths of the probe, for each unit of correlation that it lacks: what blurs a match hides a shift."""
NEIGHBOURS = 48
"""Probes that make a neighbourhood: about 150 working voxels of vessel, twice what a lost branch has."""
SUSPECT, LOST_TRACK = 0.4, 0.75
"""If both scans leave these shares of a neighbourhood unmatched, it begins to be, and surely is, misplaced."""
GROSS = 8.0
"""The error in working voxels that is assumed there: just beyond what the fit could have captured."""
PIECE, LEAST_PIECE, PIECE_REACH = 28, 19, 28.0
"""So many unmatched probes within this many working voxels have a shape that chance does not repeat."""
STRAY_REACH, STRAY_TOLERANCE, STRAY_SUPPORT = 40.0, 2.2, 0.7
"""A piece is sought this far away. It is found where this share of it lands so near to unmatched probes."""
CLEAR = 0.4
"""The weight from which a probe takes part in that search. Skin and speckle have less."""
MOST_PIECES, MOST_CANDIDATES = 60, 96


@dataclass(frozen=True)
class Sighting:
    """The probes of one scan that lie where both have data. Lengths are in working voxels."""

    points: np.ndarray
    """(n, d), in the fixed scan's space and unit."""
    weights: np.ndarray
    match: np.ndarray
    shifts: np.ndarray
    """How far each is from where it would fit best, as far as its slopes can tell."""
    widths: np.ndarray
    overlap: float
    """The share of the scan's probes that these are."""

    @classmethod
    def of(cls, scan: Scan, other: Scan, places: np.ndarray, jacobians: np.ndarray, points: np.ndarray) -> "Sighting":
        probes = scan.probes
        found = probes.compare(other.smooth, places, jacobians)
        seen = found.seen.cpu().numpy() & other.allows(places)
        weights = probes.weights(float(probes.contrast.quantile(0.75)) if len(seen) else 0.0, FAINT)
        weights *= probes.tubeness
        unit = probes.pitch / scan.step
        figures = (weights, found.match, unit * probes.shifts(found).norm(dim=1), unit * probes.widths)
        overlap = float(seen.mean()) if len(seen) else 0.0
        return cls(points[seen], *(part.cpu().numpy()[seen] for part in figures), overlap=overlap)  # type: ignore[misc]

    @property
    def matched(self) -> np.ndarray:
        return self.match > MATCH

    @property
    def share(self) -> float:
        """Of the vessels, by weight, that are matched."""
        return float(self.weights @ self.matched / max(self.weights.sum(), 1e-9))

    def unmatched_around(self, points: np.ndarray) -> np.ndarray:
        """The share, by weight, of the probes nearest to each point that is unmatched."""
        nearest = KDTree(self.points).query(points, NEIGHBOURS)[1]
        weights = np.append(self.weights, 0)[nearest]
        return (weights * ~np.append(self.matched, True)[nearest]).sum(1) / weights.sum(1).clip(NEIGHBOURS / 2)


def _strays(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of these unmatched points, how far away its piece shows among the `others`; 0 if it does not."""
    distances = np.zeros(len(points))
    if min(len(points), len(others)) < LEAST_PIECE:
        return distances
    here, there, tried = KDTree(points), KDTree(others), np.zeros(len(points), int)
    gaps, pieces = here.query(points, PIECE, distance_upper_bound=PIECE_REACH)
    for seed in np.argsort(gaps[:, LEAST_PIECE - 1], kind="stable"):
        if np.isinf(gaps[seed, LEAST_PIECE - 1]) or tried.sum() > MOST_PIECES * PIECE // 4:
            break
        if tried[seed]:
            continue
        piece = pieces[seed][pieces[seed] < len(points)]
        tried[piece[: PIECE // 4]] = 1
        candidates = there.query(points[seed], MOST_CANDIDATES, distance_upper_bound=STRAY_REACH)[1]
        shifts = others[candidates[candidates < len(others)]] - points[seed]
        if not len(shifts):
            continue
        landed = np.isfinite(there.query(points[piece] + shifts[:, None], distance_upper_bound=STRAY_TOLERANCE)[0])
        best = landed.sum(1).argmax()
        chance = np.median(landed.mean(1))  # high where the others are a crowd, in which any shape fits
        if landed[best].sum() >= max(STRAY_SUPPORT * len(piece), LEAST_PIECE) and chance < STRAY_SUPPORT / 2:
            distances[piece[landed[best]]] = np.linalg.norm(shifts[best])
    return distances


class Misfit:
    """The probes of both scans, in one list: the fixed scan's first."""

    def __init__(self, fixed: Scan, moving: Scan, deformation: Deformation) -> None:
        self.step = fixed.step
        ahead, back = fixed.probes.points, deformation.to_fixed(moving.probes.points)
        self.sides = (
            Sighting.of(fixed, moving, deformation.to_moving(ahead), deformation.jacobian(ahead), ahead),
            Sighting.of(moving, fixed, back, np.linalg.pinv(deformation.jacobian(back)), back),
        )
        self.points, self.weights, self.match, self.matched, self.shifts, self.widths = (
            np.concatenate([getattr(side, name) for side in self.sides])
            for name in ("points", "weights", "match", "matched", "shifts", "widths")
        )

    @property
    def share(self) -> float:
        """Of the vessels that are matched, for the scan that fares better, since the other may show more."""
        return max(side.share for side in self.sides)

    @cached_property
    def strays(self) -> np.ndarray:
        """For each probe: how many voxels away the shape of its unmatched piece shows in the other scan, or 0."""
        first, second = (side.points[~side.matched & (side.weights > CLEAR)] / self.step for side in self.sides)
        distances = np.zeros(len(self.points))
        distances[~self.matched & (self.weights > CLEAR)] = np.r_[_strays(first, second), _strays(second, first)]
        return distances

    @cached_property
    def misplaced(self) -> tuple[np.ndarray, np.ndarray]:
        """For each probe: how sure it is, from 0 to 1, that its vessel lies elsewhere, and how many voxels away."""
        sure, lost = np.zeros(len(self.points)), ~self.matched
        if lost.any():
            around = np.minimum(*(side.unmatched_around(self.points[lost]) for side in self.sides))
            sure[lost] = np.interp(around, [SUSPECT, LOST_TRACK], [0, 1])
        return np.where(self.strays > 0, 1, sure), np.where(self.strays > 0, self.strays, GROSS)

    @cached_property
    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each probe's error in working voxels, and its weight. That of a vessel which may be lost is 0."""
        sure, distances = self.misplaced
        fine = np.hypot(self.shifts, MISMATCH_SHIFT * (1 - self.match) * self.widths)
        return np.where(self.matched, fine, distances), self.weights * np.where(self.matched, 1, sure)


_KNOWN: WeakKeyDictionary[Deformation, dict[tuple[ref[Scan], ref[Scan]], Misfit]] = WeakKeyDictionary()


def misfit_of(fixed: Scan, moving: Scan, deformation: Deformation) -> Misfit:
    """Kept as long as the deformation, since the rescue, the refinement and the review all ask."""
    known, pair = _KNOWN.setdefault(deformation, {}), (ref(fixed), ref(moving))
    if pair not in known:
        known[pair] = Misfit(fixed, moving, deformation)
    return known[pair]
