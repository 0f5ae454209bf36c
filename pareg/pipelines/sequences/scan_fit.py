"""One frame's motion against a view of the reference: strips, Gauss-Newton from coarse to fine, then jitter."""

from dataclasses import dataclass, field

import numpy as np

from pareg.pipelines.sequences import scan_step
from pareg.pipelines.sequences.atlas import View
from pareg.pipelines.sequences.features import Features
from pareg.pipelines.sequences.scan_model import BEND, GROUPS, SCAN_ACROSS, SCAN_ALONG, TURN, ZOOM, ScanModel
from pareg.pipelines.sequences.strips import flattened, strip_shifts

STEPS = ((1, 4), (1, 4), (2, 8))
"""The least and the most steps at each level."""
SETTLED = (0.15, 0.12, 0.1)
"""A level ends once the scanner's motion changes by less than this share of its pixel."""
SLACK, OUTLIER = 0.1, 6.0
"""See `tile_terms`; the slack is in each level's pixels."""
FIRST_VARIANCES = {SCAN_ACROSS: 0.05, SCAN_ALONG: 0.05, TURN: 0.05, ZOOM: 0.05, BEND: 1.0}
"""In squared grains, until a movie's own are known."""
LOOSENING, LEARNING_RATE = 4.0, 20.0
"""A frame starts with the movie's variances times the first. A step changes them by at most the second factor."""
LEAST_VARIANCE = 2e-5
"""Over the mean curvature of the scanner's knots: below it, float32 loses the frame's mean shift."""
JITTER_EVIDENCE, LEAST_JITTER, JITTER_STEPS = 5.0, 0.06, 4
"""Lines jitter if their two halves agree on it by this many errors, and on more than this many pixels."""
WIDE_JITTER, JITTER_REACH = 0.6, 8
"""Beyond this many pixels Gauss-Newton loses lines, so each is also tried at every whole pixel up to the reach."""


def first_variances(grain: int) -> np.ndarray:
    return np.array([FIRST_VARIANCES[group] for group in GROUPS]) * grain**2


@dataclass
class ScanFit:
    """A frame on its way to the reference. `stiffness` divides the variance of the tissue's bends."""

    model: ScanModel
    frame: Features
    view: View
    variances: np.ndarray
    stiffness: float = 1.0
    jitter: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """How much further along itself each line of the finest level looks, in pixels; empty if none does."""

    def start(self) -> None:
        """Set the unknowns `x` from the strips' shifts."""
        pixel = self.model.scales[-1].pixel
        lines, shifts = strip_shifts(
            flattened(self.frame.levels[-1]), self.view.flat, np.full(2, self.view.margin // pixel)
        )
        self.x = self.model.shifted((lines + 0.5) * pixel - 0.5, shifts * pixel)
        self.variances = self.variances * LOOSENING
        bends = np.square(np.diff(self.x[self.model.unknowns.scanner], 2)).mean(1)
        self.variances[[SCAN_ACROSS, SCAN_ALONG]] += bends / 4
        self.freedom = 2.0

    def _places(self, level: int, jitter: np.ndarray) -> np.ndarray:
        corner = np.full(2, float(self.view.margin))
        return scan_step.places(self.x, self.model.unknowns, self.model.scales[level], corner, jitter)

    def compare(self, level: int) -> None:
        """Set the tiles' `sums` and `terms` for the present unknowns."""
        scale, at = self.model.scales[level], self._places(level, self.jitter[: 0 if level else None])
        self.sums = scan_step.tile_sums(self.frame.levels[level], self.view.levels[level], at, scale.tile)
        self.terms = scan_step.tile_terms(self.sums, scale.pixel, SLACK * scale.pixel, OUTLIER)
        self.level = level

    def step(self, level: int) -> float:
        """Returns the largest change of the scanner's motion where there is evidence, in the level's pixels."""
        self.compare(level)
        model, scale, before = self.model, self.model.scales[level], self.x[self.model.unknowns.scanner]
        band, force = scan_step.normal_equations(self.terms, scale.at_tiles, model.unknowns)
        curvature = band[model.unknowns.scanner, 0]
        self.variances = np.maximum(self.variances, LEAST_VARIANCE / (curvature.mean() + 1e-2))
        used = self.variances.copy()
        used[BEND] /= self.stiffness
        energies, freedoms = scan_step.step(self.x, band, force, model.unknowns.bandwidth, model.prior, used)
        learned = energies / (freedoms + 1e-12)
        self.variances = learned.clip(self.variances / LEARNING_RATE, self.variances * LEARNING_RATE)
        self.freedom = 2 + freedoms.sum()
        change = np.abs(self.x[model.unknowns.scanner] - before) * (curvature > 0.05 * curvature.mean())
        return float(change[:, 1:-1].max()) / scale.pixel

    def settle(self, level: int) -> None:
        least, most = STEPS[level] if level < len(self.model.scales) - 1 else STEPS[-1]
        for count in range(1, most + 1):
            if self.step(level) < SETTLED[level] and count >= least:
                break

    def compare_lines(self, jitter: np.ndarray) -> np.ndarray:
        """`line_sums` under this jitter, once the finest level has been compared."""
        at = self._places(0, jitter)
        return scan_step.line_sums(self.frame.levels[0], self.view.levels[0], at, self.model.scales[0].tile, self.terms)

    def _jitter_variance(self) -> float:
        """From the agreement of the lines' halves, which share their jitter but neither noise nor tissue."""
        first, first_weight, second, second_weight = self.lines[:, :4].T.astype(float)
        both, weight = first * second, (first_weight * second_weight).sum() + 1e-12
        # Motion that the splines miss makes halves agree too, but is shared by the next lines of one direction.
        shared = max((first[2:] * second[:-2] + first[:-2] * second[2:]).sum() / 2, 0)
        variance = (both.sum() - shared) / weight
        real = both.sum() - shared > JITTER_EVIDENCE * np.sqrt(np.square(both).sum()) and variance > LEAST_JITTER**2
        return variance if real else 0.0

    def _search_jitter(self) -> None:
        tried = np.arange(-JITTER_REACH, JITTER_REACH + 1.0)
        products = np.array([self.compare_lines(np.full(len(self.jitter), shift))[:, 5] for shift in tried])
        now, errors = self.lines[:, 5], np.sqrt(self.lines[:, 4] * self.lines[:, 6] / self.model.shape[1])
        self.jitter = np.where(products.max(0) > now + 3 * errors, tried[products.argmax(0)], self.jitter)

    def _follow_jitter(self, variance: float) -> None:
        self.jitter = np.zeros(len(self.lines))
        for count in range(JITTER_STEPS):
            pull, curvature = self.lines[:, 0] + self.lines[:, 2], self.lines[:, 1] + self.lines[:, 3]
            self.jitter += ((pull - self.jitter / variance) / (curvature + 1 / variance)).clip(-1.5, 1.5)
            variance = max(variance, float(np.square(self.jitter).mean()))
            if count == 1 and variance > WIDE_JITTER**2:
                self.lines = self.compare_lines(self.jitter)
                # Lines that are still lost match far less than the rest.
                match = self.lines[:, 5] / np.sqrt(self.lines[:, 4] * self.lines[:, 6] + 1e-20)
                if (match < 0.5 * np.median(match))[match != 0].mean() > 0.002:
                    self._search_jitter()
            if count % 2:
                self.step(0)
            self.lines = self.compare_lines(self.jitter)

    def finish(self, jitters: bool) -> None:
        """Set the `lines`' sums, and follow their jitter if they have any."""
        self.lines = self.compare_lines(self.jitter)
        if jitters and self.model.grain == 1 and (variance := self._jitter_variance()):
            self._follow_jitter(variance)


def fit_fully(fit: ScanFit) -> None:
    """Gauss-Newton from the coarsest level to the finest."""
    for level in range(len(fit.model.scales) - 1, -1, -1):
        fit.settle(level)
