"""How far a change between two scans could come from repeating a scan alone.

The vessels are no sample: a reader asks whether these very vessels changed. So an interval adds up what would differ
on a rescan: the error of each stretch of vessel, stretches that one scan happens to miss, and a bias common to all.
"""

import numpy as np
from scipy.special import ndtri

from pareg.measurement.pieces import Pieces

Z = float(ndtri(0.975))
STRETCH_PIECES = 12
"""Direction, light and neighbours stay alike for about this many pieces, which therefore err together."""
LEAST_ERROR = 0.03
"""Of one stretch's size, however clear it is: voxels fall differently on it."""
COMMON_ERROR = 0.02
"""Of all cross-sections at once, which focus and noise change alike."""
FEWEST = 5
"""Stretches from which a scatter can be told."""


def stretches(pieces: Pieces) -> np.ndarray:
    """A number for each piece, shared by those that err together."""
    along = np.arange(len(pieces)) - np.searchsorted(pieces.vessels, pieces.vessels)
    return np.cumsum(along % STRETCH_PIECES == 0) - 1


def scatter(values: np.ndarray) -> float:
    """A standard deviation that a fifth of real changes leave as it is; NaN of too few values."""
    if len(values) < FEWEST:
        return np.nan
    return float(np.percentile(np.abs(values - np.median(values)), 80) / ndtri(0.9)) * (1 + 2 / len(values))


def scatter_apart(values: np.ndarray, inside: np.ndarray) -> float:
    """The `scatter` within the values `inside` a region and within the others, so that a change of the region's own
    does not count as chance. A side with too few values is left out, unless both have too few."""
    sides = [side - np.median(side) for side in (values[inside], values[~inside]) if len(side) >= FEWEST]
    return scatter(np.concatenate(sides) if sides else values)


def stretch_means(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each stretch, the weighted mean of its pieces' values; NaN without weight."""
    totals = np.bincount(groups, weights)
    return np.bincount(groups, np.where(weights > 0, values, 0) * weights) / np.where(totals > 0, totals, np.nan)


def relative_errors(sizes: np.ndarray, variances: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each stretch, the standard error of its relative change between two rows of `sizes`.

    The fits' `variances` say which stretches are better, and the scatter of all changes how good they are.
    """
    kept = 1.0 * (sizes[0] > 0) * (sizes[1] > 0)
    counts = np.bincount(groups, kept).clip(1)
    errors = np.sqrt(LEAST_ERROR**2 + np.nan_to_num(stretch_means(variances, kept, groups)) / counts)
    changes = np.log(stretch_means(sizes[1], kept, groups) / stretch_means(sizes[0], kept, groups))
    known = np.isfinite(changes)
    if known.sum() < FEWEST:
        return 2 * errors
    return errors * max(scatter((changes[known] - np.median(changes[known])) / errors[known]), 1)


def margin(kept: np.ndarray, errors: np.ndarray, changed: np.ndarray, groups: np.ndarray, common: float) -> float:
    """Half the interval of a sum, to which pieces that both scans show add `kept`, and the others `changed`.

    If nothing changed, either scan is as likely to miss a stretch, which gives McNemar's variance.
    """
    parts = np.bincount(groups, kept) * errors, np.bincount(groups, changed), [common * kept.sum()]
    return Z * float(np.linalg.norm(np.concatenate(parts)))
