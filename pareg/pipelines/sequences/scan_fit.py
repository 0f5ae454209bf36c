"""One frame's motion against a view of the reference: strips, Gauss-Newton from coarse to fine, then jitter."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from pareg.core.compiled import brief
from pareg.core.spline_warp import warp_image
from pareg.core.splines import refinement
from pareg.pipelines.sequences import scan_tiles
from pareg.pipelines.sequences.atlas import View
from pareg.pipelines.sequences.features import Features
from pareg.pipelines.sequences.scan_descent import Images, Steps, descend
from pareg.pipelines.sequences.scan_model import BEND, GROUPS, SCAN_ACROSS, SCAN_ALONG, TURN, ZOOM, ScanModel
from pareg.pipelines.sequences.strips import flattened, strip_shifts, whole_shift

STEPS = (Steps(1, 4, 0.25), Steps(1, 4, 0.25), Steps(2, 8, 0.2))
"""At each level."""
MOST_STRAIN, ONE_WAY, ONLY_ONE_WAY = 0.04, 0.5, 0.85
"""A fit is made again, strictly, if its evidence points only one way, or mostly so and strains the tissue."""
FIRST_VARIANCES = {SCAN_ACROSS: 0.05, SCAN_ALONG: 0.05, TURN: 0.05, ZOOM: 0.05, BEND: 1.0}
"""In squared grains, until a movie's own are known."""
LOOSENING = 4.0
"""A frame starts with the movie's variances times this."""
TESTED_LINES, TESTED_RUN = 192, 16
"""Jitter is sought on about this many lines, in runs of the second number."""
JITTER_EVIDENCE, LEAST_JITTER, JITTER_STEPS = 5.0, 0.06, 4
"""Lines jitter if their two halves agree on it by this many errors, and on more than this many pixels."""
WIDE_JITTER, JITTER_REACH = 0.6, 8
"""Beyond this many pixels Gauss-Newton loses lines, so each is also tried at every whole pixel up to the reach."""
_NONE, _NOTHING_ASKED = np.zeros(0), np.zeros((0, 0, 2), np.float32)


@brief
def _jitter_variance(lines: np.ndarray, across: bool) -> float:
    """From the agreement of the halves in `line_sums`, which share their jitter but neither noise nor tissue."""
    lines = lines[:, 7 * across :]
    both = squares = shared = 0.0
    weight = 1e-12
    for i in range(len(lines)):
        product = np.float64(lines[i, 0]) * lines[i, 2]
        both, squares, weight = both + product, squares + product**2, weight + np.float64(lines[i, 1]) * lines[i, 3]
        if (
            i >= 2
        ):  # motion that the splines miss makes halves agree too, but is shared by the next lines of a direction
            shared += (np.float64(lines[i, 0]) * lines[i - 2, 2] + np.float64(lines[i - 2, 0]) * lines[i, 2]) / 2
    own = both - max(shared, 0.0)
    return own / weight if own > JITTER_EVIDENCE * np.sqrt(squares) and own / weight > LEAST_JITTER**2 else 0.0


def first_variances(grain: int) -> np.ndarray:
    return np.array([FIRST_VARIANCES[group] for group in GROUPS]) * grain**2


@lru_cache(8)
def _tested_lines(count: int) -> np.ndarray:
    return np.arange(count) // TESTED_RUN % max(count // TESTED_LINES, 1) == 0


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

    stumble: float = 0.0
    """The spread of single lines across the lines, in pixels, which no resampling can undo."""
    lines: np.ndarray = field(init=False)
    """The `line_sums` that were taken last."""

    def start(self, whole: bool = False) -> None:
        """Set the unknowns `x` from the strips' shifts, or from that of the `whole` frame on a finer level."""
        level = max(len(self.model.scales) - 1 - whole, 0)
        pixel, features = self.model.scales[level].pixel, self.frame.levels[level]
        margin = self.view.margin // pixel
        if whole:
            lines, shifts = np.zeros(1), whole_shift(features, self.view.levels[level], margin)[None]
        else:
            lines, shifts = strip_shifts(flattened(features), self.view.flat, np.full(2, margin))
        self.x = self.model.shifted((lines + 0.5) * pixel - 0.5, shifts * pixel)
        self._usual, self.variances = self.variances, self.variances * LOOSENING
        bends = np.square(np.diff(self.x[self.model.unknowns.scanner], 2)).mean(1)
        self.variances[[SCAN_ACROSS, SCAN_ALONG]] += bends
        self.freedom = 2.0

    def _descend(self, level: int, steps: Steps, asked: np.ndarray = _NOTHING_ASKED, least: np.ndarray = _NONE) -> None:
        model, self.level, self.x, jitter = self.model, level, self.x.copy(), _NONE if level else self.jitter
        frame, view, structure = self.frame.levels[level], self.view.levels[level], float(self.frame.structure)
        images = Images(frame, view, self.view.margin, jitter, model.grain, structure, self.strict)
        state = self.x, self.variances, least, float(self.stiffness)
        self.sums, self.terms, freedom = descend(
            images, model.scales[level], model.unknowns, model.prior, steps, *state, asked
        )
        self.freedom = freedom if steps.most else self.freedom

    def compare(self, level: int) -> None:
        """Set the tiles' `sums` and `terms` for the present unknowns."""
        self._descend(level, Steps(0, 0))

    def step(self, level: int, asked: np.ndarray = _NOTHING_ASKED) -> None:
        """`asked` is a displacement for each tile, (rows, columns, 2) in pixels, in place of what its slopes ask."""
        self._descend(level, Steps(1, 1), np.ascontiguousarray(asked, np.float32))

    def in_frame(self, image: np.ndarray) -> np.ndarray:
        """An image on the view's finest pixels, at those of the frame."""
        motion, grain = self.model.scan_map(self.x, np.eye(2, 3)), self.model.grain
        finer = refinement(motion.tissue.shape[1], motion.scanner.shape[1], motion.shape[0]).numpy()
        field = (finer @ motion.tissue + motion.scanner[..., None] + self.view.margin) / grain
        return warp_image(image, field, self.frame.levels[0].shape, fill=np.nan)

    def settle(self, level: int) -> None:
        steps = STEPS[level]
        if level == len(self.model.scales) - 1:
            steps = steps._replace(least=STEPS[-1].least, most=STEPS[-1].most)
        # The third level is too coarse to show that a frame moves less than the movie usually does.
        self._descend(level, steps, least=self._usual if level > 1 else _NONE)

    def compare_lines(self, jitter: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
        """`line_sums` under this jitter, once the finest level has been compared."""
        frame, scale = self.frame.levels[0], self.model.scales[0]
        at = scan_tiles.places(self.x, self.model.unknowns, scale, self.view.margin, jitter)
        chosen = np.ones(len(frame), bool) if chosen is None else chosen
        return scan_tiles.line_sums(frame, self.view.levels[0], at, scale.tile, self.terms, chosen)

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
            self.lines = self.compare_lines(self.jitter, _tested_lines(self.model.shape[0]))
            if variance := _jitter_variance(self.lines, False):
                self._follow_jitter(variance)
            self.stumble = _jitter_variance(self.lines, True) ** 0.5


def _may_have_followed_walls(fit: ScanFit) -> bool:
    yy, yx, xx = scan_tiles.trusted_curvature(fit.terms)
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
