"""Taking out of a frame what is not tissue: borders, dead lines, stripes, lit bands and interference."""

from dataclasses import dataclass

import cv2
import numpy as np

from pareg.core.compiled import brief, compiled

SAMPLED = 2000
"""About this many pixels give a frame's percentiles."""
FLOOR = 0.05
"""The share of a frame's pixels that lie below its background level."""
MOST_EDGES = 6
"""A border crosses a line a few times. Missing pixels with more edges than this to a line lie between vessels."""
STEP_SIZE, STEP_EVIDENCE = 0.5, 6.0
"""Two rows differ as wholes if their mean difference exceeds this share of its spread, and this many errors."""
SHARP = 0.3
"""A step is a vessel's wall if the next one goes on the same way by this share."""
STRIPED = 0.1
"""If more than this share of rows differ as wholes, all are levelled, or the steps that were missed would add up."""
MOST_WAVES, WAVE_CONTRAST, WAVE_SURROUND = 4, 12.0, (2, 6)
"""Interference is a peak this many times above the spectrum's median, this near and far from it in every direction."""
WAVE_SHARE, LONGEST_WAVE = 0.01, 64
"""It has at least this share of the frame's variance, and at most this many pixels to a period."""


@dataclass(frozen=True)
class Cleaned:
    values: np.ndarray
    """Finite everywhere."""
    void: np.ndarray | None
    """The pixels that show no tissue, if there are any."""
    floor: float
    """The background's level."""
    scale: float
    """The mean signal above the floor; 0 in a flat frame."""
    lowered: np.ndarray | float = 0.0
    """What was taken off each row to level it."""


def _few(values: np.ndarray) -> np.ndarray:
    """A sample whose step suits no pattern of lines."""
    step = max(values.size // SAMPLED, 1) | 1
    while np.gcd(step, 30 * values.shape[1]) > 1:
        step += 2
    return values.ravel()[::step]


@compiled
def _steps(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, and for each column: the sum of its differences from the one before, of their squares, and of the
    squared differences within it."""
    count, length = rows.shape
    by_row, by_column = np.zeros((3, count), np.float32), np.zeros((3, length), np.float32)
    sums, squares, within = by_column[0, 1:], by_column[1, 1:], by_column[2, 1:]
    for i in range(count):
        row, left, above = rows[i, 1:], rows[i], rows[max(i - 1, 0), 1:]
        total = square = inner = np.float32(0)
        for s in range(length - 1):
            down, along = row[s] - above[s], row[s] - left[s]
            total, square, inner = total + down, square + down * down, inner + along * along
            sums[s] += along
            squares[s] += along * along
            within[s] += down * down
        by_row[0, i], by_row[1, i], by_row[2, i] = total, square, inner
        by_column[2, 0] += (left[0] - rows[max(i - 1, 0), 0]) ** 2
    return by_row, by_column


@compiled
def _fill(rows: np.ndarray, void: np.ndarray, default: float) -> int:
    """Continue each row into its void pixels with the mean of its last few others. Returns how many edges there are."""
    edges = 0
    for i in range(len(rows)):
        for row, missing in ((rows[i, ::1], void[i, ::1]), (rows[i, ::-1], void[i, ::-1])):
            recent, count = default, 0
            for s in range(len(row)):
                if not missing[s]:
                    count += 1
                    recent += (row[s] - recent) / min(count, 4)
                elif count or not np.isfinite(row[s]):
                    row[s] = recent
                    edges += count > 0 and not missing[s - 1]
    return edges


def _padding(rows: np.ndarray, lowest: float) -> np.ndarray | None:
    """The pixels that hold the frame's lowest value, if that is a padding far below the tissue's."""
    few = _few(rows)
    few = np.sort(few[few > lowest])
    if len(few) < SAMPLED // 20 or lowest > 2 * few[int(FLOOR * len(few))] - few[len(few) // 2]:
        return None
    padding = rows == lowest
    return padding if np.count_nonzero(padding) >= min(rows.shape) // 2 else None


@brief
def _stepped(steps: np.ndarray, length: int) -> tuple[np.ndarray, int]:
    """From `_steps` over this length: which rows differ as wholes from the one before, and how many."""
    count, stepped, found = steps.shape[1], np.zeros(steps.shape[1], np.bool_), 0
    for i in range(count):
        mean = steps[0, i] / length
        if mean**2 > max(STEP_SIZE**2, STEP_EVIDENCE**2 / length) * (steps[1, i] / length - mean**2) + 1e-30:
            stepped[i] = max(steps[0, i - 1] * mean, steps[0, (i + 1) % count] * mean) < SHARP * length * mean**2
        found += stepped[i]
    return stepped, found


def _level(rows: np.ndarray, steps: np.ndarray) -> np.ndarray | float:
    """Undo the steps by which whole rows differ from the row before. Returns what each row has lost."""
    stepped, count = _stepped(steps, rows.shape[1] - 1)
    if not count:
        return 0.0
    numbers = np.arange(1, len(rows)) if stepped.mean() > STRIPED else np.flatnonzero(stepped)
    jumps = np.zeros(len(rows), np.float32)
    jumps[numbers] = np.median(rows[numbers] - rows[numbers - 1], 1)
    lowered = jumps.cumsum() - np.median(jumps.cumsum())
    rows -= lowered[:, None]
    return lowered


def _strongest_wave(rows: np.ndarray) -> np.ndarray | None:
    """The frequency, in cycles a pixel, of an isolated peak of the spectrum."""
    window = np.outer(*(np.hanning(n + 2)[1:-1].astype(np.float32) for n in rows.shape))
    centred, sizes = (rows - rows.mean()) * window, np.array(rows.shape)
    size = cv2.magnitude(*cv2.split(cv2.dft(centred, flags=cv2.DFT_COMPLEX_OUTPUT)))
    down, across = (np.fft.fftfreq(n).astype(np.float32) for n in rows.shape)
    scores = size * np.minimum(cv2.magnitude(*np.meshgrid(across, down)), 0.1)  # tissue's spectrum falls as 1 / f
    scores[np.ix_(abs(down) < 1 / LONGEST_WAVE, abs(across) < 1 / LONGEST_WAVE)] = 0
    peak, (near, far) = np.array(np.unravel_index(scores.argmax(), rows.shape)), WAVE_SURROUND
    around = size[np.ix_(*((peak[:, None] + np.arange(-far, far + 1)) % sizes[:, None]))]
    height, ring = around[far, far], around.copy()
    ring[far - near : far + near + 1, far - near : far + near + 1] = 0
    share = 2 * (height / window.sum()) ** 2 / (np.square(centred).sum() / np.square(window).sum() + 1e-30)
    # A straight vessel is a ridge of the spectrum, which also stands out from the median but not from the ring's top.
    if height <= max(WAVE_CONTRAST * np.median(around), 3 * ring.max()) or share < WAVE_SHARE:
        return None
    before, after = around[[far - 1, far], [far, far - 1]], around[[far + 1, far], [far, far + 1]]
    return (peak + 2 * (after - before) / (before + 2 * height + after)) / sizes  # exact under a Hann window


def has_interference(rows: np.ndarray) -> bool:
    return _strongest_wave(clean(rows.copy()).values) is not None


def _subtract_waves(rows: np.ndarray) -> None:
    for _ in range(MOST_WAVES):
        if (frequency := _strongest_wave(rows)) is None:
            return
        down, across = (np.exp(2j * np.pi * f * np.arange(n)) for f, n in zip(frequency, rows.shape, strict=True))
        wave = np.outer(down.astype(np.complex64), across.astype(np.complex64))
        centred = rows - rows.mean()
        for part in (wave.real, wave.imag):
            rows -= part * ((part * centred).sum() / max(np.square(part).sum(), 1))


def clean(rows: np.ndarray, interference: bool = False, hidden: np.ndarray | None = None) -> Cleaned:
    """Clean a float32 frame in place. The search for `interference` takes longer than all else, so it must be asked
    for. `hidden` pixels are known to show no tissue."""
    lowest, highest = float(rows.min()), float(rows.max())
    void = None
    if not np.isfinite(highest - lowest):
        void = ~np.isfinite(rows)
        rows[void] = np.nan
        lowest, highest = (0.0, 0.0) if void.all() else (float(np.nanmin(rows)), float(np.nanmax(rows)))
    if lowest == highest:
        return Cleaned(np.zeros_like(rows), None, 0.0, 0.0)
    if not 1e-6 < highest - lowest < 1e12:  # or squares would leave the range of float32
        rows *= np.float32(1 / (highest - lowest))
        lowest = float(np.nanmin(rows))
    if (padding := _padding(rows, lowest)) is not None:
        void = padding if void is None else void | padding
    if void is not None:
        known = np.sort(_few(rows)[~_few(void)])
        middle, low = (known[len(known) // 2], known[0]) if len(known) else (lowest, lowest)
        rows[void] = np.nan
        if _fill(rows, void, float(middle)) > MOST_EDGES * len(rows):
            rows[void], void = 2 * low - middle, None
    steps = _steps(rows)
    varied = [np.count_nonzero(part[2]) for part in steps]
    if hidden is not None or (all(varied) and tuple(varied) != rows.shape):
        more = (steps[0][2] == 0)[:, None] | (steps[1][2] == 0) | (False if hidden is None else hidden)
        void = more if void is None else void | more
        if void.all():
            return Cleaned(np.zeros_like(rows), None, 0.0, 0.0)
        rows[void] = np.nan
        _fill(rows, void, float(np.nanmean(_few(rows)) if not _few(void).all() else lowest))
        steps = _steps(rows)
    lowered = _level(rows, steps[0])
    _level(rows.T, steps[1])
    if interference:
        _subtract_waves(rows)
    few = np.sort(_few(rows) if void is None or _few(void).all() else _few(rows)[~_few(void)])
    floor = few[int(FLOOR * len(few))]
    scale = float(np.maximum(few - floor, 0).mean()) or float(np.maximum(rows - floor, 0).mean())
    return Cleaned(rows, void, float(floor), scale if scale > 1e-6 * abs(floor) else 0.0, lowered)
