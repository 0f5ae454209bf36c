"""One frame's motion against a view of the reference: strips, Gauss-Newton from coarse to fine, then jitter."""

from dataclasses import dataclass, field

import numpy as np

from pareg.core.spline_warp import warp_image
from pareg.core.splines import refinement
from pareg.pipelines.sequences import scan_step
from pareg.pipelines.sequences.atlas import View
from pareg.pipelines.sequences.features import Features
from pareg.pipelines.sequences.scan_model import BEND, GROUPS, SCAN_ACROSS, SCAN_ALONG, TURN, ZOOM, ScanModel
from pareg.pipelines.sequences.scan_step import FX, FY, HXX, HYX, HYY, TRUST
from pareg.pipelines.sequences.strips import flattened, strip_shifts

STEPS = ((1, 4), (1, 4), (2, 8))
"""The least and the most steps at each level."""
SETTLED = (0.25, 0.25, 0.2)
"""A level ends once the scanner's motion changes by less than this share of its pixel."""
SLACK, OUTLIER = 0.1, 6.0
"""See `tile_terms`; the slack is in each level's pixels."""
WALL_REACH, WALL_WEIGHT, WALL_BEND, WALL_NOISE, WALL_TRUST = 64, 300.0, 0.007, 0.08, 1e-5
"""See `distrust_walls`; lengths are in grains. With the trust that is left, walls alone can only shift a frame."""
MOST_STRAIN, ONE_WAY, ONLY_ONE_WAY = 0.04, 0.5, 0.85
STRICT_WALL_WEIGHT, STRICT_WALL_BEND = 3.0, 0.06
"""A fit is made again with these limits if its evidence points only one way, or mostly so and strains the tissue."""
FAINT = 0.3
"""With less structure, the direction of a frame's noise would pass for a wall's, and walls are too weak to harm."""
FAINT_SPREAD, FAINT_TILES = 0.1, 0.4
"""In a faint frame, more than the second share of the tiles has the first share of the best one's curvature."""
FIRST_VARIANCES = {SCAN_ACROSS: 0.05, SCAN_ALONG: 0.05, TURN: 0.05, ZOOM: 0.05, BEND: 1.0}
"""In squared grains, until a movie's own are known."""
LEARNING_STEPS, LEARNED = 3, 3.0
"""A step at the finest level is solved up to this often, until no variance changes by the second factor."""
LOOSENING = 4.0
"""A frame starts with the movie's variances times this."""
TESTED_LINES, TESTED_RUN = 192, 16
"""Jitter is sought on about this many lines, in runs of the second number."""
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
    strict: bool = False
    """Whether walls get the strict limits."""
    jitter: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """How much further along itself each line of the finest level looks, in pixels; empty if none does."""

    lines: np.ndarray = field(init=False)
    """The `line_sums` that were taken last."""

    def start(self) -> None:
        """Set the unknowns `x` from the strips' shifts."""
        pixel = self.model.scales[-1].pixel
        lines, shifts = strip_shifts(
            flattened(self.frame.levels[-1]), self.view.flat, np.full(2, self.view.margin // pixel)
        )
        self.x = self.model.shifted((lines + 0.5) * pixel - 0.5, shifts * pixel)
        self._usual, self.variances = self.variances, self.variances * LOOSENING
        bends = np.square(np.diff(self.x[self.model.unknowns.scanner], 2)).mean(1)
        self.variances[[SCAN_ACROSS, SCAN_ALONG]] += bends
        self.freedom = 2.0

    def _places(self, level: int, jitter: np.ndarray) -> np.ndarray:
        return scan_step.places(self.x, self.model.unknowns, self.model.scales[level], self.view.margin, jitter)

    def _is_faint(self) -> bool:
        """A lone vessel that runs nearly along the lines has little structure too, but all of it in a few tiles."""
        if self.frame.structure > FAINT:
            return False
        weights = self.terms[..., HYY] + self.terms[..., HXX]
        return bool(np.mean(weights > FAINT_SPREAD * weights.max()) > FAINT_TILES)

    def compare(self, level: int) -> None:
        """Set the tiles' `sums` and `terms` for the present unknowns."""
        scale, at = self.model.scales[level], self._places(level, self.jitter[: 0 if level else None])
        self.sums = scan_step.tile_sums(self.frame.levels[level], self.view.levels[level], at, scale.tile)
        self.terms = scan_step.tile_terms(self.sums, scale.pixel, SLACK * scale.pixel, OUTLIER)
        reach = tuple(-(-WALL_REACH * self.model.grain // (scale.pixel * n)) for n in scale.tile)
        scan_step.distrust_walls(
            self.terms,
            reach,
            (
                STRICT_WALL_WEIGHT if self.strict else WALL_WEIGHT,
                STRICT_WALL_BEND if self.strict else WALL_BEND,
                WALL_NOISE / self.model.grain**2,
                1.0 if self._is_faint() else WALL_TRUST,
            ),
        )
        self.level = level

    def step(self, level: int, asked: np.ndarray | None = None) -> float:
        """Returns the largest change of the scanner's motion where there is evidence, in the level's pixels.

        `asked` is a displacement for each tile, (rows, columns, 2) in pixels, in place of what its slopes ask for.
        """
        self.compare(level)
        model, scale, terms = self.model, self.model.scales[level], self.terms
        if asked is not None:
            terms[..., FY] = terms[..., HYY] * asked[..., 0] + terms[..., HYX] * asked[..., 1]
            terms[..., FX] = terms[..., HYX] * asked[..., 0] + terms[..., HXX] * asked[..., 1]
        band, force = scan_step.normal_equations(terms, scale.at_tiles, model.unknowns)
        start = self.x
        for _ in range(1 if level else LEARNING_STEPS):
            self.x, before = start.copy(), self.variances.copy()
            self.freedom, change = scan_step.step(
                self.x,
                band if level else band.copy(),
                force.copy(),
                model.unknowns,
                model.prior,
                self.variances,
                self.stiffness,
            )
            if np.abs(np.log(self.variances / before)).max() < np.log(LEARNED):
                break
        return change / scale.pixel

    def in_frame(self, image: np.ndarray) -> np.ndarray:
        """An image on the view's finest pixels, at those of the frame."""
        motion, grain = self.model.scan_map(self.x, np.eye(2, 3)), self.model.grain
        finer = refinement(motion.tissue.shape[1], motion.scanner.shape[1], motion.shape[0]).numpy()
        field = (finer @ motion.tissue + motion.scanner[..., None] + self.view.margin) / grain
        return warp_image(image, field, self.frame.levels[0].shape, fill=np.nan)

    def settle(self, level: int) -> None:
        least, most = STEPS[level] if level < len(self.model.scales) - 1 else STEPS[-1]
        for count in range(1, most + 1):
            change = self.step(level)
            if level > 1:  # too coarse to show that a frame moves less than the movie usually does
                self.variances = np.maximum(self.variances, self._usual)
            if change < SETTLED[level] and count >= least:
                break

    def compare_lines(self, jitter: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
        """`line_sums` under this jitter, once the finest level has been compared."""
        frame, at = self.frame.levels[0], self._places(0, jitter)
        chosen = np.ones(len(frame), bool) if chosen is None else chosen
        return scan_step.line_sums(frame, self.view.levels[0], at, self.model.scales[0].tile, self.terms, chosen)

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
            self.lines = self.compare_lines(self.jitter)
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

    def follow_jitter(self) -> None:
        """If the lines have any. Binned ones have lost it."""
        if self.model.grain == 1:
            count = self.model.shape[0]
            tested = np.arange(count) // TESTED_RUN % max(count // TESTED_LINES, 1) == 0
            self.lines = self.compare_lines(self.jitter, tested)
            if variance := self._jitter_variance():
                self._follow_jitter(variance)


def _may_have_followed_walls(fit: ScanFit) -> bool:
    yy, yx, xx = ((fit.terms[..., k] * fit.terms[..., TRUST]).sum() for k in (HYY, HYX, HXX))
    if (directed := np.hypot(yy - xx, 2 * yx) / (yy + xx + 1e-20)) < ONE_WAY:
        return False
    tissue, shape = fit.model.scan_map(fit.x, np.eye(2, 3)).tissue, fit.model.shape
    strains = [np.diff(tissue[axis], axis=axis) * (tissue.shape[1 + axis] - 3) / shape[axis] for axis in (0, 1)]
    return bool(directed > ONLY_ONE_WAY or max(np.square(strain).mean() for strain in strains) > MOST_STRAIN**2)


def fit_fully(fit: ScanFit) -> None:
    """Gauss-Newton from the coarsest level to the finest."""
    start, variances = fit.x.copy(), fit.variances.copy()
    for fit.strict in (False, True):
        fit.x, fit.variances = start.copy(), variances.copy()
        for level in range(len(fit.model.scales) - 1, -1, -1):
            fit.settle(level)
        if not _may_have_followed_walls(fit):
            break
