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

from pareg.core.compiled import inner, padded_length, solve_banded
from pareg.core.lanes import LANES, load, spread, store
from pareg.pipelines.sequences.scan_model import BEND, Prior, Sampling, Unknowns
from pareg.pipelines.sequences.scan_tiles import FX, FY, HXX, HYX, HYY, TRUST

LEARNING_RATE, SCEPTICISM = 20.0, 1.5
"""A step changes a variance by at most this factor, toward none unless its group shows this many times its noise."""
LEAST_VARIANCE = 2e-5
"""Over the mean curvature of the scanner's knots: below it, float32 loses the frame's mean shift."""


@inner
def normal_equations(terms: np.ndarray, at: Sampling, unknowns: Unknowns) -> tuple[np.ndarray, np.ndarray]:
    """The sums of w J' H J, as a band, and of w J' f."""
    size, modes = unknowns.scanner.size + unknowns.tissue.size, len(at.modes)
    band, force = np.zeros((size, padded_length(unknowns.bandwidth)), np.float32), np.zeros(size)
    # In one row of tiles the motion is a sum of channels: on each axis a shift, and then each mode.
    channels, columns = 1 + modes, terms.shape[1]
    shapes = np.zeros((columns, padded_length(channels)), np.float32)
    for column in range(columns):
        shapes[column, 0] = 1
        for mode in range(modes):
            shapes[column, 1 + mode] = at.modes[mode, column]
    curvature, pull = np.empty((3, channels, shapes.shape[1]), np.float32), np.empty(2 * channels, np.float32)
    whole = np.zeros((2 * channels, padded_length(2 * channels)), np.float32)
    order = np.empty((2, channels), np.uint32)  # both shifts, then each axis's modes
    for axis in range(2):
        for c in range(channels):
            order[axis, c] = axis if c == 0 else 1 + axis * modes + c
    index, channel = np.empty(8 * channels, np.int64), np.empty(8 * channels, np.int64)
    share = np.empty(8 * channels, np.float32)
    for row in range(len(terms)):
        tiles = terms[row]
        for c in range(channels):
            fy = fx = np.float32(0)
            for start in range(0, channels, LANES):
                yy = yx = xx = spread(0.0)
                fy = fx = np.float32(0)
                for column in range(columns):
                    weight = tiles[column, TRUST] * shapes[column, c]
                    both = weight * load(shapes, column * shapes.shape[1] + start)
                    yy, yx, xx = (
                        yy + both * tiles[column, HYY],
                        yx + both * tiles[column, HYX],
                        xx + both * tiles[column, HXX],
                    )
                    fy, fx = fy + weight * tiles[column, FY], fx + weight * tiles[column, FX]
                for k, lanes in enumerate((yy, yx, xx)):
                    store(curvature, (k * channels + c) * shapes.shape[1] + start, lanes)
            y, x = order[0, c], order[1, c]
            pull[y], pull[x] = fy, fx
            for d in range(channels):
                whole[y, order[0, d]], whole[x, order[1, d]] = curvature[0, c, d], curvature[2, c, d]
                whole[y, order[1, d]] = whole[x, order[0, d]] = curvature[1, c, d]
        count = k = j = 0
        while k < 4 or j < 4:  # merge the row's four knots of each kind in the order of the unknowns
            scan_knot, tissue_knot = at.scanner.first[row] + k, at.tissue.first[row] + j
            scanning = j == 4 or (k < 4 and unknowns.scanner[0, scan_knot] < unknowns.tissue[0, 0, tissue_knot])
            for axis in range(2):
                for mode in range(1 if scanning else modes):
                    index[count] = (
                        unknowns.scanner[axis, scan_knot] if scanning else unknowns.tissue[axis, mode, tissue_knot]
                    )
                    share[count] = at.scanner.weight[row, k] if scanning else at.tissue.weight[row, j]
                    channel[count] = order[axis, 0 if scanning else 1 + mode]
                    count += 1
            k, j = k + scanning, j + (not scanning)
        for a in range(count):
            i, c, weight = index[a], channel[a], share[a]
            force[i] += weight * pull[c]
            b = a
            while b < count:  # the rest of one knot's unknowns lie side by side, as their channels do
                target, source, both = (
                    i * band.shape[1] + index[b] - i,
                    c * whole.shape[1] + channel[b],
                    weight * share[b],
                )
                if channel[b] < 2:
                    band[i, np.uint32(index[b] - i)] += both * whole[c, channel[b]]
                    b += 1
                else:
                    for k in range(0, 2 * channels - channel[b], LANES):
                        store(band, target + k, load(band, target + k) + both * load(whole, source + k))
                    b += 2 * channels - channel[b]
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
