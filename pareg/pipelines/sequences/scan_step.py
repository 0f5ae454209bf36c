"""One compiled Gauss-Newton step of `ScanModel`'s unknowns x.

With the frame's features F, and the reference's R at the frame's pixels plus their displacement d(x), it lowers

    sum over tiles of  w |F - a R|^2 / v   +   sum over groups of  x' Q x / variance.

Each tile has its own gain a, noise variance v and trust w. With the slopes g of R, a tile has the curvature
H = a^2 sum(g g') / v and the pull f = a sum(g (F - a R)) / v, and with J = dd/dx at its middle the step solves

    (sum of w J' H J + Q / variance) dx = sum of w J' f - Q x / variance.

Each variance then becomes its group's x' Q x over its degrees of freedom (MacKay 1992), so that motion which the frame
does not show shrinks to none.
"""

import numpy as np

from pareg.core.compiled import inlined, inner, padded_length, solve_banded
from pareg.core.lanes import LANES, load, spread, store
from pareg.pipelines.sequences.scan_model import BEND, Prior, Sampling, Unknowns
from pareg.pipelines.sequences.scan_tiles import FX, FY, HXX, HYX, HYY, TRUST

LEARNING_RATE, SCEPTICISM = 20.0, 1.5
"""A step changes a variance by at most this factor, toward none unless its group shows this many times its noise."""
LEAST_VARIANCE = 2e-5
"""Over the mean curvature of the scanner's knots: below it, float32 loses the frame's mean shift."""


@inlined
def _sum_row(terms: np.ndarray, row: int, shapes: np.ndarray, modes: int, sums: np.ndarray, pulls: np.ndarray) -> tuple:
    """In one row of tiles the motion is a sum of channels: the modes along y, those along x, and the two shifts.

    Sets the channels' `pulls`, and in `sums` their curvatures with the modes. Returns those of the shifts, yy, yx, xx.
    """
    stride = sums.shape[1]
    for c in range(modes + 1):
        y, x = (c, modes + c) if c < modes else (2 * modes, 2 * modes + 1)
        for start in range((modes - 1) // LANES * LANES, -1, -LANES):  # the last run first: its zeros are written over
            yy = yx = xx = spread(0.0)
            fy = fx = np.float32(0)
            for column in range(terms.shape[1]):
                weight = terms[row, column, TRUST] * (shapes[column, np.uint32(c)] if c < modes else np.float32(1))
                both = weight * load(shapes, column * shapes.shape[1] + start)
                yy, yx = yy + both * terms[row, column, HYY], yx + both * terms[row, column, HYX]
                xx += both * terms[row, column, HXX]
                fy, fx = fy + weight * terms[row, column, FY], fx + weight * terms[row, column, FX]
            store(sums, y * stride + start, yy)
            store(sums, y * stride + modes + start, yx)
            store(sums, x * stride + start, yx)
            store(sums, x * stride + modes + start, xx)
            pulls[y], pulls[x] = fy, fx
    down = both_ways = along = np.float32(0)
    for column in range(terms.shape[1]):
        trust = terms[row, column, TRUST]
        down, along = down + trust * terms[row, column, HYY], along + trust * terms[row, column, HXX]
        both_ways += trust * terms[row, column, HYX]
    return down, both_ways, along


@inlined
def _add_run(band: np.ndarray, target: int, sums: np.ndarray, source: int, length: int, weight: np.float32) -> None:
    """At flat indices. The run must end its row of `sums`, whose padding then adds only zeros."""
    for k in range(np.uint32(0), np.uint32(length), np.uint32(LANES)):
        store(band, target + k, load(band, target + k) + weight * load(sums, source + k))


@inner
def normal_equations(terms: np.ndarray, at: Sampling, unknowns: Unknowns) -> tuple[np.ndarray, np.ndarray]:
    """The sums of w J' H J, as a band, and of w J' f. The unknowns of one knot lie side by side, as its channels do."""
    size, modes = unknowns.scanner.size + unknowns.tissue.size, len(at.modes)
    band, force = np.zeros((size, padded_length(unknowns.bandwidth)), np.float32), np.zeros(size)
    shapes, count = np.zeros((terms.shape[1], padded_length(modes)), np.float32), 2 * modes
    for column in range(len(shapes)):
        for mode in range(modes):
            shapes[column, mode] = at.modes[mode, column]
    sums, pulls = np.zeros((count + 2, padded_length(count)), np.float32), np.empty(count + 2, np.float32)
    stride, width = band.shape[1], sums.shape[1]
    for row in range(len(terms)):
        yy, yx, xx = _sum_row(terms, row, shapes, modes, sums, pulls)
        for j in range(4):
            t, weight = unknowns.tissue[0, 0, at.tissue.first[row] + j], at.tissue.weight[row, j]
            for a in range(count):
                force[np.uint32(t + a)] += weight * pulls[a]
                _add_run(band, (t + a) * stride, sums, a * width + a, count - a, weight * weight)
            for k in range(j + 1, 4):
                later, both = unknowns.tissue[0, 0, at.tissue.first[row] + k], weight * at.tissue.weight[row, k]
                for a in range(count):
                    _add_run(band, (t + a) * stride + later - t - a, sums, a * width, count, both)
            for k in range(4):
                s, both = unknowns.scanner[0, at.scanner.first[row] + k], weight * at.scanner.weight[row, k]
                for axis in range(2):
                    if s < t:
                        _add_run(band, (s + axis) * stride + t - s - axis, sums, (count + axis) * width, count, both)
                    else:
                        for a in range(count):
                            band[np.uint32(t + a), np.uint32(s + axis - t - a)] += both * sums[count + axis, a]
        for j in range(4):
            s, weight = unknowns.scanner[0, at.scanner.first[row] + j], at.scanner.weight[row, j]
            force[s] += weight * pulls[count]
            force[s + 1] += weight * pulls[count + 1]
            for k in range(j, 4):
                gap, both = unknowns.scanner[0, at.scanner.first[row] + k] - s, weight * at.scanner.weight[row, k]
                band[s, gap] += both * yy
                band[s, gap + 1] += both * yx
                band[s + 1, gap] += both * xx
                if gap:
                    band[s + 1, gap - 1] += both * yx
    return band, force


@inner
def step(
    x: np.ndarray,
    band: np.ndarray,
    force: np.ndarray,
    unknowns: Unknowns,
    prior: Prior,
    variances: np.ndarray,
    stiffness: float,
) -> tuple[float, float]:
    """Move x and learn the variances in place, overwriting the normal equations. `stiffness` divides that of bends.

    Returns the degrees of freedom of all, and the largest change of the scanner's motion where there is evidence.
    """
    rows, columns, values, groups, spectra, data_spectrum, shares = prior
    scanner, curvature = unknowns.scanner.ravel(), 1e-4
    for i in scanner:
        curvature += band[i, 0] / len(scanner)
    precisions, energies, freedoms = np.empty(len(variances)), np.zeros(len(variances)), np.zeros(len(variances))
    for group in range(len(variances)):
        variances[group] = max(variances[group], LEAST_VARIANCE / curvature)
        precisions[group] = min((stiffness if group == BEND else 1) / variances[group], curvature / LEAST_VARIANCE)
    evident, change = np.empty(len(x), np.float32), np.empty(len(x), np.float32)
    for i in range(len(x)):
        data, freedom, evident[i] = (
            np.float32(band[i, 0] / precisions[groups[i]]),
            np.float32(0),
            band[i, 0] / curvature,
        )
        for k in range(len(data_spectrum)):
            freedom += shares[i, k] * data * data_spectrum[k] / (data * data_spectrum[k] + spectra[i, k])
        freedoms[groups[i]] += freedom
    for entry in range(len(values)):
        i, j = rows[entry], columns[entry]
        value = values[entry] * precisions[groups[i]]
        band[i, j - i] += value
        force[i] -= value * x[j]
        force[j] -= value * x[i] * (i != j)
    for i in range(len(x)):  # damping, for what nothing determines and for float32; it moves no solution
        band[i, 0] += 1e-6 * curvature + 3e-7 * band[i, 0]
        change[i] = force[i]
    solve_banded(band, unknowns.bandwidth, change)
    for i in range(len(x)):
        x[i] += change[i]
    for entry in range(len(values)):
        i, j = rows[entry], columns[entry]
        energies[groups[i]] += values[entry] * x[i] * x[j] * (1 if i == j else 2)
    in_all, largest = 2.0, 0.0
    for group in range(len(variances)):
        learned, before = energies[group] / (SCEPTICISM * freedoms[group] + 1e-12), variances[group]
        variances[group], in_all = (
            min(max(learned, before / LEARNING_RATE), before * LEARNING_RATE),
            in_all + freedoms[group],
        )
    for i in scanner:
        largest = max(largest, abs(change[i]) * min(evident[i], 1.0))
    return in_all, largest
