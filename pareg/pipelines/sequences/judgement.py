"""How well one frame fits the reference, by place, from the sums that its fit leaves. Here lines are rows."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pareg.pipelines.sequences.features import MIN_EVIDENCE, NOISE_AREA, Features
from pareg.pipelines.sequences.scan_fit import ScanFit
from pareg.pipelines.sequences.scan_step import COUNT, FF, FX, FY, GAIN, HXX, HYX, HYY, RF, RR, TRUST

MIN_MATCH = 0.35
"""A frame is bad below this share of the correlation that its own noise allows."""
LEAST_SEEN = 0.1
"""And if less than this share of it lies on the reference."""
SOUND_ERROR = 0.7
"""A frame with a larger estimated error, in grains, stays out of the reference."""
TESTABLE, LOST = 3.0, 0.3
"""A place is testable if its match should exceed this many errors, and lost below this share of that match."""
TORN_ROWS, TORN_SHARE = 3, 0.6
"""A strip is torn if in this many rows of tiles, this share of the testable ones is lost."""
LOST_ERROR = 6.0
"""In grains. Features stop matching beyond about three, and nothing says how far beyond a lost place lies."""


@dataclass(frozen=True)
class Judgement:
    match: float
    """The correlation of the frame's features with the reference's."""
    evidence: float
    """That in standard errors."""
    bad: bool
    error: float
    """The estimated mean error in pixels."""
    sound: bool
    """Whether the frame may enter the reference."""
    damaged: np.ndarray
    """For each line of the finest level, whether it is dark or torn."""
    local: np.ndarray
    """The correlation in cells of four tiles; NaN where the reference shows nothing."""
    parts: tuple = ()

    @classmethod
    def perfect(cls, frame: Features) -> "Judgement":
        return cls(1.0, np.inf, False, 0.0, True, np.zeros(len(frame.levels[0]), bool), np.zeros((0, 0), np.float32))


def match_of(fit: ScanFit) -> Judgement:
    """The figures of the frame as a whole, at whatever level was compared last."""
    count, ff, rf, rr = fit.sums[..., [COUNT, FF, RF, RR]].reshape(-1, 4).sum(0, float)
    match = float(rf / np.sqrt(ff * rr)) if ff * rr > 1e-12 else 0.0
    evidence = match * np.sqrt(count / NOISE_AREA)
    # Each unknown that is fitted to noise gains about one squared error, and so does each that a search could try.
    chance = np.sqrt(MIN_EVIDENCE**2 + 2 * fit.freedom)
    allowed = np.sqrt(max(fit.frame.structure, 0))
    bad = bool(
        evidence < chance or match < MIN_MATCH * allowed or count < LEAST_SEEN * fit.frame.levels[fit.level].size
    )
    return replace(Judgement.perfect(fit.frame), match=match, evidence=evidence, bad=bad, error=np.nan, sound=not bad)


def _around(values: np.ndarray) -> np.ndarray:
    """The sums over each tile and its eight neighbours."""
    return cv2.boxFilter(values.astype(np.float32), -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)


def _cells(values: np.ndarray) -> np.ndarray:
    """Sums over two by two tiles."""
    return np.add.reduceat(np.add.reduceat(values, np.arange(0, len(values), 2)), np.arange(0, values.shape[1], 2), 1)


def _runs(marked: np.ndarray, least: int, grown: int) -> np.ndarray:
    """The runs of at least so many marks, grown at each end."""
    kept = cv2.morphologyEx(marked.view(np.uint8)[None], cv2.MORPH_OPEN, np.ones((1, least), np.uint8), borderValue=0)
    return cv2.dilate(kept, np.ones((1, 2 * grown + 1), np.uint8))[0].astype(bool)


def _dark_lines(fit: ScanFit, gain: float, noise: float) -> np.ndarray:
    """Lines that show nothing where the reference shows much. Those that a widening vessel covers are bright."""
    ff, rf, rr = cv2.blur(fit.lines[:, 4:].copy(), (1, 3)).T
    testable = gain * np.sqrt(3 * rr / (NOISE_AREA * noise)) > 2 * TESTABLE
    dim = fit.frame.brightness < np.median(fit.frame.brightness)
    dark = testable & dim & (rf < LOST / 2 * gain * rr) & (ff < noise * fit.frame.levels[0].shape[1] * 2)
    bridged = ~_runs(~(_runs(dark, 1, 0) | (~testable & dim)), 1, 0)
    labels = np.cumsum(~bridged)
    dark = bridged & (np.bincount(labels, dark)[labels] >= 2)
    return _runs(dark, 1, 2) | np.isnan(fit.frame.levels[0][:, ::8]).all(1)


def _leftover(terms: np.ndarray, weights: np.ndarray, pixel: int) -> float:
    """The root mean square of the shifts that cells of tiles still ask for, less what noise explains."""
    yy, yx, xx, fy, fx = np.moveaxis(_cells(terms[..., [HYY, HYX, HXX, FY, FX]] * weights[..., None]), -1, 0)
    prior = 1 / pixel**2
    area = (yy + prior) * (xx + prior) - yx**2
    squares = (((xx + prior) * fy - yx * fx) ** 2 + ((yy + prior) * fx - yx * fy) ** 2) / area**2
    return squares, ((yy * xx - yx**2) / area), (yy + xx + 2 * prior) / area


def judge(fit: ScanFit) -> Judgement:
    """Of a finished fit."""
    whole, sums, terms, grain = match_of(fit), fit.sums, fit.terms, fit.model.grain
    count, ff, rf, rr = (sums[..., k] for k in (COUNT, FF, RF, RR))
    cells = _cells(sums[..., : RR + 1])
    local = cells[..., RF] / np.sqrt(cells[..., FF] * cells[..., RR] + 1e-20)
    if whole.bad:
        return replace(whole, error=np.nan if fit.frame.blank else np.inf, local=np.full_like(local, np.nan))
    seen = count >= 0.5 * count.max()
    gain = float((terms[..., GAIN] * rr).sum() / rr.sum())
    noise = float(np.median((ff - rf.clip(0) ** 2 / (rr + 1e-20))[seen] / count[seen])) + 2e-3 * ff.sum() / count.sum()
    testable = seen & (gain * np.sqrt(rr / (NOISE_AREA * noise)) > TESTABLE)
    lost = testable & (rf < LOST * gain * rr)
    # A vessel that has emptied is lost too, but one that lies elsewhere leaves the frame its contrast.
    contradicted = lost & (ff - noise * count > LOST * gain**2 * rr)
    tested = testable.sum(1)
    torn = (lost.sum(1) > TORN_SHARE * tested) & (2 * contradicted.sum(1) > lost.sum(1)) & (4 * tested >= len(lost.T))
    torn = _runs(torn, TORN_ROWS, 1).repeat(fit.model.scales[0].tile[0])[: len(fit.lines)]
    astray = contradicted & (_around(lost) > 0.75 * _around(testable)) & (_around(testable) >= 4)
    information = (terms[..., TRUST] * (terms[..., HYY] + terms[..., HXX])).sum() / 2 + 1e-9
    squares, known, var = _leftover(terms, np.ones_like(rr), grain)
    parts = (
        np.sqrt(fit.freedom / information),
        np.sqrt(2 * len(rr) / 8 / information),
        float((known**2 * np.sqrt(squares)).sum() / (known**2).sum()),
        float((known**2 * np.sqrt(var)).sum() / (known**2).sum()),
        astray.sum() / max(testable.sum(), 1),
        contradicted.sum() / max(testable.sum(), 1),
        testable.mean(),
        whole.match / np.sqrt(max(fit.frame.structure, 1e-3)),
    )
    error = parts[0] + LOST_ERROR * grain * parts[4]
    local[_cells(testable.astype(np.int8)) == 0] = np.nan
    damaged = torn | _dark_lines(fit, gain, noise)
    return replace(whole, error=error, sound=error < SOUND_ERROR * grain, damaged=damaged, local=local, parts=parts)
