"""The compiled loops of `judgement`, over a fit's tiles and lines."""

import numpy as np

from pareg.core.compiled import brief, compiled, inlined
from pareg.core.lanes import LANES, load, spread, store
from pareg.pipelines.sequences.features import NOISE_AREA
from pareg.pipelines.sequences.scan_tiles import COUNT, FF, FX, FY, HXX, HYX, HYY, RF, RR, TRUST, WALL, YY

TESTABLE, LOST = 3.0, 0.3
"""A tile is testable if its match should exceed this many errors, and lost below this share of that match."""


@brief
def totals(sums: np.ndarray) -> np.ndarray:
    """The first `LANES` sums, over all tiles."""
    found, lanes = np.empty(LANES, np.float32), spread(0.0)
    for start in range(0, sums.size, sums.shape[2]):
        lanes += load(sums, start)
    store(found, 0, lanes)
    return found


@brief
def void_lines(features: np.ndarray) -> np.ndarray:
    void = np.ones(len(features), np.bool_)
    for i in range(len(features)):
        for s in range(0, features.shape[1], 2 * LANES):
            if not np.isnan(features[i, s]):
                void[i] = False
                break
    return void


@brief
def by_cells(sums: np.ndarray, terms: np.ndarray, testable: np.ndarray, grain: int) -> tuple[np.ndarray, float, float]:
    """Over cells of two by two tiles: each one's correlation; the shift in pixels that they still ask for, less what
    noise explains; and the trusted curvature of all."""
    rows, columns = testable.shape
    local = np.empty(((rows + 1) // 2, (columns + 1) // 2), np.float32)
    asked = noise = information = 0.0
    weights, prior = 1e-20, 1 / grain**2
    for cell_row in range(len(local)):
        for cell_column in range(local.shape[1]):
            yy = yx = xx = fy = fx = ff = rf = rr = tested = trust = 0.0
            for i in range(2 * cell_row, min(2 * cell_row + 2, rows)):
                for j in range(2 * cell_column, min(2 * cell_column + 2, columns)):
                    yy, yx, xx = yy + terms[i, j, HYY], yx + terms[i, j, HYX], xx + terms[i, j, HXX]
                    fy, fx, tested = fy + terms[i, j, FY], fx + terms[i, j, FX], tested + testable[i, j]
                    ff, rf, rr = ff + sums[i, j, FF], rf + sums[i, j, RF], rr + sums[i, j, RR]
                    trust += terms[i, j, WALL]
                    information += terms[i, j, TRUST] * (terms[i, j, HYY] + terms[i, j, HXX]) / 2
            local[cell_row, cell_column] = rf / np.sqrt(ff * rr + 1e-20) if tested else np.nan
            area = (yy + prior) * (xx + prior) - yx * yx
            weight = ((yy * xx - yx * yx) / area) ** 2  # near 1 where the cell can tell a shift in any direction
            y, x = (xx + prior) * fy - yx * fx, (yy + prior) * fx - yx * fy
            weight *= min(trust / 2, 1)  # walls that moved by themselves ask for nothing
            asked += weight * np.sqrt(y * y + x * x) / area
            noise, weights = noise + weight * np.sqrt((yy + xx + 2 * prior) / area), weights + weight
    # Under noise alone, cells ask for about 0.7 of their standard error, give or take.
    return local, np.sqrt(max(asked**2 - (0.5 + 1 / np.sqrt(weights)) * noise**2, 0.0)) / weights, information + 1e-12


@brief
def gains_and_misfits(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which tiles lie on the reference; the gains of those where that has contrast; and the misfits of all of them."""
    tiles, fullest, power, count = sums.reshape(-1, sums.shape[2]), 0.0, 0.0, 0
    seen, gains, misfits = np.empty(len(tiles), np.bool_), np.empty(len(tiles)), np.empty(len(tiles))
    for i in range(len(tiles)):
        fullest = max(fullest, tiles[i, COUNT])
    for i in range(len(tiles)):
        seen[i] = tiles[i, COUNT] >= fullest / 2
        if seen[i]:
            misfits[count] = (tiles[i, FF] - max(tiles[i, RF], 0) ** 2 / (tiles[i, RR] + 1e-20)) / tiles[i, COUNT]
            power, count = power + tiles[i, RR], count + 1
    contrasted = 0
    for i in range(len(tiles)):
        if seen[i] and tiles[i, RR] >= power / count / 4:
            gains[contrasted], contrasted = tiles[i, RF] / (tiles[i, RR] + 1e-20), contrasted + 1
    return seen.reshape(sums.shape[:2]), gains[:contrasted], misfits[:count]


@inlined
def _neighbours(index: int, count: int) -> range:
    return range(np.uint32(max(index - 1, 0)), np.uint32(min(index + 2, count)))


@compiled
def tested_tiles(
    sums: np.ndarray, seen: np.ndarray, gain: float, noise: float, rough: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which tiles are testable, and which of these are astray. Then for each row: how many are testable, the sum of
    their correlations, and the mean of these together with the next rows'."""
    (rows, columns), by_row = seen.shape, np.zeros((3, len(seen)))
    testable, astray = np.zeros(seen.shape, np.bool_), np.zeros(seen.shape, np.bool_)
    for row in range(rows):
        for column in range(columns):
            if seen[row, column] and gain**2 * sums[row, column, RR] > TESTABLE**2 * NOISE_AREA * noise:
                slopes = power = np.float32(0)
                for y in _neighbours(row, rows):
                    for x in _neighbours(column, columns):
                        slopes, power = slopes + sums[y, x, YY], power + sums[y, x, RR]
                testable[row, column] = slopes < rough * power
    for row in range(rows):
        for column in range(columns):
            if not testable[row, column]:
                continue
            tile = sums[row, column]
            by_row[0, row] += 1
            by_row[1, row] += tile[RF] / np.sqrt(tile[FF] * tile[RR] + 1e-20)
            # A vessel that has emptied is lost too, but tissue that lies elsewhere leaves the frame its contrast.
            if tile[RF] < LOST * gain * tile[RR] and tile[FF] - noise * tile[COUNT] > LOST * gain**2 * tile[RR]:
                lost = tested = 0
                for y in _neighbours(row, rows):
                    for x in _neighbours(column, columns):
                        tested += testable[y, x]
                        lost += testable[y, x] and sums[y, x, RF] < LOST * gain * sums[y, x, RR]
                astray[row, column] = lost > 0.75 * tested
    for row in range(rows):
        count = agreed = 0.0
        for y in _neighbours(row, rows):
            count, agreed = count + by_row[0, y], agreed + by_row[1, y]
        by_row[2, row] = agreed / max(count, 1)
    return testable, astray, by_row


@brief
def empty_lines(lines: np.ndarray, suspect: np.ndarray, gain: float, noise: float, samples: int) -> np.ndarray:
    """From `line_sums`: which suspect lines can be tested, and which of these show nothing. Each has its neighbours."""
    found = np.zeros((2, len(lines)), np.bool_)
    for i in range(len(lines)):
        if suspect[i]:
            before, after = lines[abs(i - 1)], lines[i + 1 if i + 1 < len(lines) else i - 1]
            ff, rf = (before[4] + lines[i, 4] + after[4]) / 3, (before[5] + lines[i, 5] + after[5]) / 3
            rr = (before[6] + lines[i, 6] + after[6]) / 3
            found[0, i] = gain**2 * 3 * rr > (2 * TESTABLE) ** 2 * NOISE_AREA * noise
            found[1, i] = found[0, i] and rf < LOST / 2 * gain * rr and ff < 2 * noise * samples
    return found
