"""A subject's vessels summed by region and layer, at every visit, each with the interval of its change."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pareg.measurement.intervals import (
    COMMON_ERROR,
    Z,
    margin,
    relative_errors,
    scatter_apart,
    stretch_means,
    stretches,
)
from pareg.measurement.lumen import NoiseFloor
from pareg.measurement.maps import unit_of
from pareg.measurement.vasculature import Vasculature

Selector = Callable[[np.ndarray], np.ndarray]
"""Which of (n, d) points of the baseline belong to a region."""
TISSUE_POINTS = 100_000
"""The tissue between the vessels is read at about this many places in the scan."""
SKIN_STEPS = 3
"""In working voxels: down to here, a signal is the skin's."""
FLANKS = 6
"""In sigmas: as far as this from a vessel's axis, a signal may be the vessel's."""
LIT = ("signal", "hbt")
"""What is in proportion to the light."""
QUANTITIES = (
    "vessel_volume",
    "vessel_area",
    "vessel_length",
    "calibre",
    "signal",
    "unstretched_vessel_volume",
    "unstretched_vessel_area",
    "diffuse_signal",
    "share_seen",
)
"""All but the maps."""


@dataclass(frozen=True, eq=False)
class Reading:
    """One quantity in one place. Arrays have a value for each visit, NaN where there is none."""

    quantity: str
    unit: str
    values: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    """The ends of the 95% interval of the change since the baseline."""
    reason: str = ""
    """Why a value is NaN."""
    least: float = 0.0
    """A baseline below this cannot be told from zero, and so has no percents."""

    @property
    def percents(self) -> np.ndarray:
        """(visits, 3): the change and its interval, in percent of the baseline."""
        changes = np.transpose([self.values - self.values[0], self.lows, self.highs])
        return 100 * changes / (self.values[0] if self.values[0] > self.least else np.nan)


@dataclass(frozen=True)
class Place:
    region: str
    layer: int
    """From 1; 0 is all depths."""
    depths: tuple[float, float]
    readings: list[Reading]


def _reading(quantity: str, unit: str, values: np.ndarray, margins: list[float], reason: str = "") -> Reading:
    changes, halves = values - values[0], np.array([np.nan, *margins])
    return Reading(quantity, unit, values, changes - halves, changes + halves, reason)


def _widened(reading: Reading, below: np.ndarray, above: np.ndarray) -> Reading:
    return replace(reading, lows=(reading.lows + below).clip(-reading.values[0]), highs=reading.highs + above)


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the last axis, without NaN."""
    weights = weights * np.isfinite(values)
    return (np.nan_to_num(values) * weights).sum(-1) / np.where(weights.any(-1), weights.sum(-1), np.nan)


class Volumes:
    """Arrays are (visits, pieces), as in `Vasculature`."""

    def __init__(self, vessels: Vasculature) -> None:
        self.vessels, self.groups = vessels, stretches(vessels.pieces)
        self.lengths, self.later = vessels.lengths * (vessels.calibres > 0), range(1, len(vessels.visits))
        self.kept = (self.lengths > 0) & (self.lengths[0] > 0)
        """Shown both by the visit and by the baseline."""
        ratios = [np.log(row[kept] / self.lengths[0, kept]) for row, kept in zip(self.lengths, self.kept, strict=True)]
        self.stretch = np.exp([row.clip(*np.percentile(row, [15, 85])).mean() if len(row) else 0.0 for row in ratios])
        """For each visit, the factor by which posture or the cup has lengthened the vessels of the whole scan."""
        self.unit, self.ndim = vessels.grid.unit, vessels.grid.ndim

    def _errors(self, sizes: np.ndarray, power: int) -> dict[int, np.ndarray]:
        """By visit, for a size that goes with this power of the radius."""
        variances = power**2 * (self.vessels.variances + self.vessels.variances[0])
        return {visit: relative_errors(sizes[[0, visit]], variances[visit], self.groups) for visit in self.later}

    def _total(self, quantity: str, power: int, inside: np.ndarray) -> Reading:
        """A sum of lengths times the radius to this `power`."""
        sizes = self.vessels.sizes(power)
        undecided = sizes * (inside & self.vessels.undecided)
        undecided = np.where((undecided > 0) & (undecided[0] > 0), 0, undecided - undecided[0])
        sizes = sizes * self.vessels.compared
        errors, sizes, margins = self._errors(sizes, power), sizes * inside, []
        for visit in self.later:
            kept, (first, now) = self.kept[visit], sizes[[0, visit]]
            parts = kept * (first + now) / 2, errors[visit], ~kept * (now - first)
            margins.append(margin(*parts, self.groups, COMMON_ERROR if power else COMMON_ERROR / 2))
        reading = _reading(quantity, f"{self.unit}{power + 1 if power else ''}", sizes.sum(1), margins)
        return _widened(reading, undecided.clip(max=0).sum(1), undecided.clip(0).sum(1))

    def _despite_stretch(self, total: Reading) -> Reading:
        """With an interval that holds the change without the whole scan's stretch too."""
        undone = total.values / self.stretch - total.values
        return _widened(total, undone.clip(max=0), undone.clip(0))

    def _unstretched(self, total: Reading) -> Reading:
        undone = total.values / self.stretch - total.values
        moved = _widened(total, undone, undone)
        return replace(moved, quantity=f"unstretched_{total.quantity}", values=total.values + undone)

    def _composition(self, values: np.ndarray, shares: np.ndarray, visit: int) -> np.ndarray:
        """What each lost or gained piece does to a mean."""
        beyond = np.nan_to_num(values - _mean(values, shares)[:, None]) * shares
        return ~self.kept[visit] * (beyond[visit] - beyond[0])

    def _calibre(self, inside: np.ndarray) -> Reading:
        calibres, weights = self.vessels.calibres, self.lengths * inside
        shares, errors, margins = weights / weights.sum(1, keepdims=True).clip(1e-30), self._errors(calibres, 1), []
        for visit in self.later:
            parts = (
                self.kept[visit] * calibres[0] * shares[0],
                errors[visit],
                self._composition(calibres, shares, visit),
            )
            margins.append(margin(*parts, self.groups, COMMON_ERROR / (self.ndim - 1)))
        return _reading("calibre", self.unit, _mean(calibres, weights), margins, "no vessel")

    def _variation(self, values: np.ndarray, visit: int, region: np.ndarray) -> float:
        """How much a change differs from vessel to vessel. Light varies over a whole scan, so it never averages out."""
        known = self.kept[visit] & np.isfinite(values[[0, visit]]).all(0)
        changes, within = (stretch_means(row, 1.0 * known, self.groups) for row in (values[visit] - values[0], region))
        return scatter_apart(changes[np.isfinite(changes)], within[np.isfinite(changes)] > 0.5)

    def _relit(self, reading: Reading, region: np.ndarray) -> Reading:
        """A signal's interval, widened by the factor by which the light may differ."""
        signal = self.vessels.means["signal"]
        logs = np.log(np.where(signal > 0, signal, np.nan))
        factors = np.exp([np.nan, *(Z * self._variation(logs, visit, region) for visit in self.later)])
        less, more = np.abs(reading.values) * np.array([1 - 1 / factors, factors - 1])
        changes = reading.values - reading.values[0]
        lows, highs = (
            changes - np.hypot(changes - reading.lows, less),
            changes + np.hypot(reading.highs - changes, more),
        )
        return replace(reading, lows=lows, highs=highs)

    def _inside_vessels(self, name: str, inside: np.ndarray, region: np.ndarray) -> Reading:
        """The signal's mean by volume, or a map's by volume and signal."""
        values, weights, margins = self.vessels.means[name], self.vessels.volumes * inside, []
        if name != "signal" and not self.vessels.visits[0].scan.dark_vessels:
            weights = weights * np.nan_to_num(self.vessels.means["signal"]).clip(0)
        means, shares = _mean(values, weights), weights / weights.sum(1, keepdims=True).clip(1e-30)
        for visit in self.later:
            changed = np.bincount(self.groups, self._composition(values, shares, visit))
            spread = 0.0 if name in LIT else self._variation(values, visit, region)
            margins.append(Z * float(np.linalg.norm([spread, *changed])))
        reason = "no vessel" if name == "signal" else f"no vessel has a value of {name} at this visit"
        reading = _reading(name, unit_of(name, means), means, margins, reason)
        return self._relit(reading, region) if name in LIT else reading

    @cached_property
    def _tissue(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Points of the baseline, their depths, whether all visits saw them, and each one's diffuse signal there."""
        vessels, grid = self.vessels, self.vessels.grid
        points = grid.coarsened(grid.spacing_for(TISSUE_POINTS)).points().reshape(-1, grid.ndim)
        depths = vessels.visits[0].tissue.depth(points)
        points, depths = points[depths >= 0], depths[depths >= 0]
        seen, signals = np.ones(len(points), bool), np.empty((len(vessels.visits), len(points)))
        for visit, row in zip(vessels.visits, signals, strict=True):
            there, voxels = visit.from_baseline(points), visit.scan.image.grid
            seen[seen] = visit.covers(there[seen])
            index = np.rint(voxels.to_index(there)).astype(int).clip(0, np.array(voxels.shape) - 1)
            row[:] = visit.signal[tuple(index.T)]
        diffuse = seen & (depths >= SKIN_STEPS * vessels.step * (grid.ndim == 3))
        for sigma in np.unique(vessels.pieces.sigmas):
            distances = vessels.pieces[vessels.pieces.sigmas == sigma].nearest(points[diffuse], FLANKS * sigma)[0]
            diffuse[diffuse] = np.isinf(distances)
        return points, depths, seen, np.where(diffuse, signals, np.nan)

    @cached_property
    def _floors(self) -> list[float]:
        return [NoiseFloor.of(visit.signal).level for visit in self.vessels.visits]

    def _diffuse(self, signals: np.ndarray, region: np.ndarray) -> Reading:
        """Above the mean of rectified noise. A bright place has less of that, so the interval spans its change."""
        means, margins = _mean(signals, np.ones(signals.shape)) - self._floors, []
        for visit in self.later:
            changes = signals[visit] - signals[0]
            changes = changes[np.isfinite(changes)]
            noise = changes.std() / np.sqrt(len(changes)) if len(changes) > 1 else np.nan
            margins.append(Z * noise + abs(self._floors[visit] - self._floors[0]))
        reading = _reading("diffuse_signal", "a.u.", means, margins, "no tissue between vessels was seen")
        return replace(self._relit(reading, region), least=max([self._floors[0] / 2, *margins]))

    def _why_unseen(self, inside: np.ndarray) -> str:
        vessels = self.vessels
        causes = {
            "a visit did not see or light this place": ~vessels.covered.all(0),
            "the registration is too uncertain here": ~vessels.located.all(0),
            "a visit could not have shown the vessels here": ~vessels.detectable.all(0),
            "the vessels here are neither clearly kept nor clearly changed": ~vessels.compared / 2,
        }
        return max(causes, key=lambda cause: causes[cause][inside].sum())

    def _readings(self, inside: np.ndarray, among: np.ndarray, region: np.ndarray) -> list[Reading]:
        """Of the pieces `inside` one layer of a `region`, and `among` the points of `_tissue`."""
        vessels, (_, _, seen, signals), count = self.vessels, self._tissue, len(self.lengths)
        volume = self._total("vessel_volume" if self.ndim == 3 else "vessel_area", self.ndim - 1, inside)
        totals = volume, self._total("vessel_length", 0, inside)
        readings = [*map(self._despite_stretch, totals), self._calibre(inside)]
        readings += [*(self._inside_vessels(name, inside, region) for name in vessels.means), self._unstretched(volume)]
        if inside.any():
            share = float(np.average(vessels.compared[inside], weights=vessels.pieces.lengths[inside]))
        else:
            share = float(seen[among].mean()) if among.any() else 0.0
        if not share:
            none, reason = np.full(count, np.nan), self._why_unseen(inside) if (inside.any() or among.any()) else ""
            reason = reason or "the scan has no tissue here"
            readings = [Reading(reading.quantity, reading.unit, none, none, none, reason) for reading in readings]
        share_seen = _reading("share_seen", "fraction", np.full(count, share), [np.nan] * (count - 1))
        return [*readings, self._diffuse(signals[:, among], region), share_seen]

    def places(self, regions: Mapping[str, Selector]) -> Iterator[Place]:
        """Each region at all depths, and then by layer."""
        vessels, (points, depths, _, _) = self.vessels, self._tissue
        starts = vessels.visits[0].tissue.layers(vessels.pieces.centres)
        layers = dict.fromkeys([(0.0, np.inf), *zip(starts, [*starts[1:], np.inf], strict=True)])
        for region, select in regions.items():
            inside, among = select(vessels.pieces.centres), select(points)
            for number, (low, high) in enumerate(layers):
                within = [(low <= depth) & (depth < high) for depth in (vessels.depths, depths)]
                yield Place(region, number, (low, high), self._readings(inside & within[0], among & within[1], inside))
