"""Telling label maps, which must not be blended, from measurements."""

from collections.abc import Iterable

import numpy as np

SAMPLE_VALUES = 1_000_000
FEW_VALUES = 16
"""Whole numbers with no more different values than this are labels."""
PATCH_SHARE = 0.8
"""So are those of which more than this share of neighbours are equal, the background aside."""
ROUNDING = 0.02
"""How far a label that was stored with a slope may lie from its place, as a share of the step between labels."""


def _rows(values: np.ndarray, budget: int) -> np.ndarray:
    """Evenly spread rows with about `budget` values, from those that are not blank."""
    values = np.atleast_2d(values)
    busy = np.flatnonzero((values != values[..., :1]).any(-1))
    chosen = busy if len(busy) else np.arange(values[..., 0].size)
    chosen = chosen[:: max(len(chosen) * values.shape[-1] // budget, 1)]
    rows = values[np.unravel_index(chosen, values.shape[:-1])]
    return np.nan_to_num(rows, nan=0, posinf=0, neginf=0) if rows.dtype.kind == "f" else rows


def _near_whole(levels: np.ndarray) -> bool:
    whole = np.rint(levels)
    return bool(np.abs(levels - whole).max(initial=0) <= ROUNDING and np.diff(whole).all())


def _are_labels(rows: np.ndarray) -> bool:
    levels, counts = np.unique(rows, return_counts=True)
    whole = rows.dtype.kind != "f" or _near_whole(levels)
    if whole and len(levels) <= FEW_VALUES:
        return True
    # A slope leaves labels evenly spaced. Any two values are, so these say nothing.
    if not whole and not (2 < len(levels) <= 256 and _near_whole((levels - levels[0]) / np.diff(levels).min())):
        return False
    filled = (rows != 0) & (rows != levels[counts.argmax()])
    pairs = filled[:, 1:] & filled[:, :-1]
    return bool((pairs & (rows[:, 1:] == rows[:, :-1])).sum() > PATCH_SHARE * pairs.sum())


def is_label_map(values: np.ndarray) -> bool:
    """Whether values are whole numbers, and either very few or constant over patches, as measurements are not."""
    return _are_labels(_rows(values, SAMPLE_VALUES))


def are_label_maps(parts: Iterable[np.ndarray], count: int) -> bool:
    """`is_label_map` for an input in `count` parts. It stops at the first part that is plainly a measurement."""
    samples = []
    for part in parts:
        samples.append(_rows(part, max(SAMPLE_VALUES // count, 1)))
        if not is_label_map(part):
            return False
    return _are_labels(np.concatenate(samples))


def snapped(values: np.ndarray) -> np.ndarray:
    """Labels that a file's slope has moved off their whole numbers, whole again. Other values stay as they are."""
    rows = _rows(values, SAMPLE_VALUES)
    near = _near_whole(np.unique(rows)) and np.abs(rows).max(initial=0) > 0.5 and _are_labels(rows)
    return np.rint(values) + 0 if near else values
