"""How well one frame fits the reference, by place, from the sums that its fit leaves. Here lines are rows.

The estimated error joins five terms in quadrature: the fit's own noise; the shifts that small cells still ask for;
the share of places that show something else than the reference; a poor match where there is little to hold on to; and
motion that is too quick for the scanner's knots.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pareg.pipelines.sequences import tile_checks
from pareg.pipelines.sequences.features import MIN_EVIDENCE, NOISE_AREA, Features, structure
from pareg.pipelines.sequences.scan_fit import ScanFit
from pareg.pipelines.sequences.scan_tiles import COUNT, FF, RF, RR, XX, YX, YY

MIN_MATCH = 0.35
"""A frame is bad below this share of the correlation that its own noise allows."""
CHANCE_MATCH = 0.15
"""A fit to other tissue reaches about this mean correlation of tiles."""
MANY_TILES = 200
"""Over this many, the mean correlation of tiles is steady."""
LEAST_SEEN = 0.1
"""And if less than this share of it lies on the reference."""
LONE_VESSEL, SAME_PLACES = 0.7, 0.6
"""Slopes that are this `_directed` are one vessel's, which is the same if the tiles' contrasts correlate this well."""
SOUND_ERROR = 0.9
"""A frame with a larger estimated error, in grains, stays out of the reference."""
ROUGH = 0.3
"""The reference shows only noise where the power of its slopes across the lines is more than this share of its own."""
TORN_ROWS, TORN_SHARE = 2, 0.55
"""A strip is torn if this many rows of tiles correlate less than this share of what the better rows do."""
BRIGHT_LINES = 4.0
"""Lines that are this many interquartile ranges brighter than usual run along a wide vessel, whose walls may move."""
NOISE_SHARE, MOST_NOISE = 0.7, 1.5
"""On phantoms, the mean error is this share of the posterior's spread. Beyond so many grains that says nothing."""
SATURATION = 1.5
"""A linear step sees less of a larger shift: a cell that asks for s grains is off by about s (1 + this * s)."""
LOST_ERROR = 6.0
"""In grains. Features stop matching beyond about three, and nothing says how far beyond a lost place lies."""
MOST_MISMATCH = 0.7
"""In pixels: a poor match alone may be true change, so it can make a result doubtful but not fail it."""
HELD_BEND, MISSED_SHARE = 0.7, 0.25
"""The scanner's knots hold motion that bends by so many pixels from one to the next. Of more, this share is missed."""
FULL_MATCH, MISMATCH_ERROR = 0.95, 12.0
"""Below this share of the possible match, the shortfall times this many errors of a strip of 64 lines counts too."""


@dataclass(frozen=True)
class Judgement:
    match: float
    """The correlation of the frame's features with the reference's."""
    evidence: float
    """That in standard errors."""
    bad: bool
    error: float
    """As in `Quality`."""
    sound: bool
    """Whether the frame may enter the reference."""
    damaged: np.ndarray
    """For each line of the finest level, whether it is dark or torn."""
    local: np.ndarray
    """The correlation in cells of four tiles; NaN where the reference shows nothing."""

    @classmethod
    def perfect(cls, frame: Features) -> "Judgement":
        return cls(1.0, np.inf, False, 0.0, True, np.zeros(len(frame.levels[0]), bool), np.zeros((0, 0), np.float32))


def _around(values: np.ndarray) -> np.ndarray:
    """The sums over each tile and its eight neighbours."""
    return cv2.boxFilter(values.astype(np.float32), -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)


def _directed(sums: np.ndarray) -> float:
    """From 0 if the reference's slopes in these tiles point every way, to 1 if they all point one way."""
    yy, yx, xx = (sums[..., k].sum() for k in (YY, YX, XX))
    return float(np.hypot(yy - xx, 2 * yx) / (yy + xx + 1e-20))


def _differs_at_walls(sums: np.ndarray) -> bool:
    """Whether what differs most between frame and reference lies along edges of one direction."""
    misfit = (sums[..., FF] - sums[..., RF].clip(0) ** 2 / (sums[..., RR] + 1e-20)).clip(0)
    return _directed(sums * (_around(misfit) ** 2)[..., None]) > LONE_VESSEL


def _matches_by_tiles(fit: ScanFit) -> bool:
    """The test of `MIN_MATCH` with every tile at one contrast: a wide vessel that has changed may hold most of all."""
    count, ff, rf, rr = (fit.sums[..., k] for k in (COUNT, FF, RF, RR))
    features, tile = np.nan_to_num(fit.frame.levels[fit.level]), fit.model.scales[fit.level].tile
    shared = features * np.roll(features, 1, 0)
    for axis, size in enumerate(tile):
        shared = np.add.reduceat(shared, np.arange(0, shared.shape[axis], size), axis)
    seen = count > count.max() / 2
    seen &= rr >= np.median(rr[seen])
    correlation, shared = (rf / np.sqrt(ff * rr + 1e-20))[seen].mean(), (shared / (ff + 1e-20))[seen].mean()
    return correlation >= max(MIN_MATCH * np.sqrt(max(shared, 0)), CHANCE_MATCH)


def _shows_the_same_vessel(fit: ScanFit) -> bool:
    """Whether a lone vessel lies where the reference's does. Once its width has changed, its walls match no longer."""
    seen = fit.sums[..., COUNT] > 0
    if fit.frame.blank or seen.mean() < 0.5 or not _differs_at_walls(fit.sums):
        return False
    pixels, *powers = (_around(_around(fit.sums[..., k])) for k in (COUNT, FF, RR))  # walls may move by over a tile
    frame, reference = (np.sqrt(power.clip(0) / pixels.clip(1))[seen] for power in powers)
    return bool(frame.std() * reference.std() > 0 and np.corrcoef(frame, reference)[0, 1] > SAME_PLACES)


def match_of(fit: ScanFit) -> Judgement:
    """The figures of the frame as a whole, at whatever level was compared last."""
    count, ff, rf, rr = tile_checks.totals(fit.sums)[[COUNT, FF, RF, RR]].tolist()
    match = rf / (ff * rr) ** 0.5 if ff * rr > 1e-12 else 0.0
    evidence = match * (count / NOISE_AREA) ** 0.5
    # Each unknown that is fitted to noise gains about one squared error, and the search as many again.
    chance = (MIN_EVIDENCE**2 + 2 * fit.freedom) ** 0.5
    bad = evidence < chance or match < MIN_MATCH * max(fit.frame.structure, 0) ** 0.5
    # Walls that have moved by half a wave can cancel the whole correlation. Only many tiles can overrule that.
    overruled = evidence >= chance or (fit.sums[..., COUNT] > 0).sum() >= MANY_TILES
    bad = count < LEAST_SEEN * fit.frame.levels[fit.level].size or (bad and not (overruled and _matches_by_tiles(fit)))
    bad = bool(bad and not _shows_the_same_vessel(fit))
    return replace(Judgement.perfect(fit.frame), match=match, evidence=evidence, bad=bad, error=np.nan, sound=not bad)


def _ranked(values: np.ndarray, share: float) -> float:
    """The value that this share of all lie below."""
    return float(np.partition(values, rank := int(share * len(values)))[rank])


def _runs(marked: np.ndarray, least: int = 1) -> list[tuple[int, int]]:
    """The start and end of each run of at least so many marks."""
    ends = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2).tolist() if marked.any() else []
    return [(start, stop) for start, stop in ends if stop - start >= least]


def _is_torn(fit: ScanFit, rows: slice) -> bool:
    """Whether these rows of tiles show other tissue, and not only the walls or the speckle of a vessel along them."""
    lines = fit.model.scales[0].tile[0]
    shown = structure(fit.frame.levels[0][rows.start * lines : rows.stop * lines])[0]
    low, usual, high = np.nanpercentile(fit.frame.brightness, [25, 50, 75])
    beside = fit.frame.brightness[max(rows.start - 1, 0) * lines : (rows.stop + 1) * lines]
    along_vessel = np.count_nonzero(beside > usual + BRIGHT_LINES * (high - low)) > 2
    return shown > fit.frame.structure / 2 and not along_vessel and not _differs_at_walls(fit.sums[rows])


def _dark_lines(fit: ScanFit, suspect: np.ndarray, gain: float, noise: float) -> np.ndarray:
    """Among these lines, those that show nothing where the reference shows much. A vessel's lines are not dim."""
    lines, samples = fit.compare_lines(fit.jitter, suspect), fit.frame.levels[0].shape[1]
    testable, empty = tile_checks.empty_lines(lines, suspect, gain, noise, samples)
    if not np.count_nonzero(empty):
        return empty
    dim = fit.frame.brightness <= _ranked(fit.frame.brightness, 0.6)
    dark, found = empty & dim, np.zeros_like(empty)
    for start, stop in _runs(dark | (dim & ~testable & suspect)):  # a dropout goes on where nothing can be tested
        found[max(start - 2, 0) : stop + 2] |= dark[start:stop].sum() >= 2
    return found


def _too_quick(fit: ScanFit) -> float:
    bends = np.hypot(*np.diff(fit.x[fit.model.unknowns.scanner], 2))
    return max(MISSED_SHARE * (bends.sum() / len(bends) - HELD_BEND), 0.8 * fit.stumble)


def judge(fit: ScanFit) -> Judgement:
    """Of a finished fit."""
    whole, grain, finest = match_of(fit), fit.model.grain, fit.frame.levels[0]
    if whole.bad:
        cells = [(n + 1) // 2 for n in fit.sums.shape[:2]]
        return replace(whole, error=np.nan if fit.frame.blank else np.inf, local=np.full(cells, np.nan, np.float32))
    count, ff, rr, yy = tile_checks.totals(fit.sums)[[COUNT, FF, RR, YY]].tolist()
    seen, gains, misfits = tile_checks.gains_and_misfits(fit.sums)
    gain, noise = max(_ranked(gains, 0.5), 1e-6), _ranked(misfits, 0.5) + 2e-3 * ff / count
    testable, astray, (tested, agreed, pooled) = tile_checks.tested_tiles(
        fit.sums, seen, gain, noise, max(ROUGH, 1.3 * yy / rr)
    )
    local, asked, information = tile_checks.by_cells(fit.sums, fit.terms, testable, grain)

    enough, lines = 4 * tested >= testable.shape[1], fit.model.scales[0].tile[0]
    usual, torn = _ranked(pooled, 0.85), np.zeros(len(finest), bool)
    damaged = tile_checks.void_lines(finest)
    if (poor := enough & (agreed < 0.8 * usual * tested)).any():
        damaged |= _dark_lines(fit, np.convolve(poor, [True] * 3)[1:-1].repeat(lines)[: len(finest)], gain, noise)
    dark = damaged.copy()
    for start, stop in _runs(enough & (pooled < TORN_SHARE * usual), TORN_ROWS):
        if whole.match < MIN_MATCH and _differs_at_walls(fit.sums):  # such walls sink whichever rows they dominate
            break
        if dark[start * lines : stop * lines].mean() < 0.3 and _is_torn(fit, slice(start, stop)):
            torn[start * lines : stop * lines] = damaged[max(start - 1, 0) * lines : (stop + 1) * lines] = True

    shortfall = FULL_MATCH - whole.match / max(fit.frame.structure * fit.view.structure, 1e-3) ** 0.5
    shortfall = 0 if shortfall < 0 or dark.any() or _differs_at_walls(fit.sums) else shortfall
    if astray.any() and _directed(fit.sums[astray]) > LONE_VESSEL:
        astray[:] = False
    error = np.linalg.norm(
        [
            min(NOISE_SHARE * (fit.freedom / information) ** 0.5, MOST_NOISE * grain),
            asked * (1 + SATURATION * asked / grain),
            LOST_ERROR
            * grain
            * max(np.count_nonzero(torn) / len(torn), np.count_nonzero(astray) / max(tested.sum(), 1)),
            min(MISMATCH_ERROR * shortfall * (len(finest) / 32 / information) ** 0.5, MOST_MISMATCH),
            _too_quick(fit),
        ]
    )
    return replace(whole, error=float(error), sound=bool(error < SOUND_ERROR * grain), damaged=damaged, local=local)
