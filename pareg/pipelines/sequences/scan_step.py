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

from pareg.core.compiled import compiled, inlined, mixed, padded_length, solve_banded, weights_at
from pareg.core.lanes import LANES, if_known, if_less, load, spread, steps, store, total
from pareg.pipelines.sequences.features import NOISE_AREA
from pareg.pipelines.sequences.scan_model import Prior, Sampling, Scale, Unknowns

COUNT, FF, RF, RR, YY, YX, XX, YF, XF, YR, XR = range(11)
"""A tile's sums: its pixels, and products of F, R and the slopes Y and X of R."""
HYY, HYX, HXX, FY, FX, GAIN, NOISE, TRUST = range(8)
"""A tile's terms: H and f in the frame's pixels, then a, v and w."""


@compiled
def places(x: np.ndarray, unknowns: Unknowns, scale: Scale, corner: np.ndarray, jitter: np.ndarray) -> np.ndarray:
    """(2, lines, chunks): where in the view each run of `LANES` features begins, in the level's pixels.

    The frame lies unmoved at `corner` of the view. `jitter` moves each line along itself; it may be empty.
    """
    scanner, tissue, modes = scale.at_chunks
    chunks, per_pixel = modes.shape[1] - 2 * LANES, 1 / scale.pixel
    out = np.empty((2, len(scanner.first), padded_length(chunks)), np.float32)
    for axis in range(2):
        rows = np.zeros((tissue.knots, modes.shape[1]), np.float32)
        for knot in range(tissue.knots):
            for mode in range(len(modes)):
                amount = np.float32(x[unknowns.tissue[axis, mode, knot]] * per_pixel)
                for chunk in range(chunks):
                    rows[knot, chunk] += amount * modes[mode, chunk]
        for i in range(out.shape[1]):
            shift = corner[axis] + (jitter[i] if axis == 1 and len(jitter) else 0.0)
            for k in range(4):
                shift += scanner.weight[i, k] * x[unknowns.scanner[axis, scanner.first[i] + k]]
            start, weights = tissue.first[i] * rows.shape[1], weights_at(tissue.weight, i)
            for chunk in range(0, chunks, LANES):
                unmoved = steps(chunk) * LANES if axis == 1 else spread(i)
                moved = unmoved + shift * per_pixel + mixed(rows, start + chunk, weights)
                store(out, (axis * out.shape[1] + i) * out.shape[2] + chunk, moved)
    return out


@inlined
def _chunk(frame: np.ndarray, view: np.ndarray, i: int, s: int, y: np.float32, x: np.float32) -> tuple:
    """For the features from (i, s) on: 1 where they count, F, R and twice its slopes; all 0 elsewhere."""
    (height, stride), length = view.shape, frame.shape[1]
    start = min(s, length - LANES)  # a line's last run overlaps the one before
    x += np.float32(start - s)
    if not (1 <= y < height - 2 and 1 <= x < stride - LANES - 2):
        return spread(0.0), spread(0.0), spread(0.0), spread(0.0), spread(0.0)
    top, left = np.int32(y), np.int32(x)
    at, v, u = top * stride + left, spread(y - np.float32(top)), spread(x - np.float32(left))
    p, q = load(view, at - 1), load(view, at)
    r, t = load(view, at + 1), load(view, at + 2)
    upper, upper_slope = q + u * (r - q), (r - p) + u * ((t - q) - (r - p))
    p, q = load(view, at + stride - 1), load(view, at + stride)
    r, t = load(view, at + stride + 1), load(view, at + stride + 2)
    lower, lower_slope = q + u * (r - q), (r - p) + u * ((t - q) - (r - p))
    q, r = load(view, at - stride), load(view, at - stride + 1)
    early = lower - (q + u * (r - q))
    q, r = load(view, at + 2 * stride), load(view, at + 2 * stride + 1)
    gy, gx = early + v * (q + u * (r - q) - upper - early), upper_slope + v * (lower_slope - upper_slope)
    f = load(frame, i * length + start)
    known = f + gy + gx
    if start < s:
        known = if_less(steps(start), s, np.nan, known)
    reference = if_known(known, upper + v * (lower - upper))
    return if_known(known, 1.0), if_known(known, f), reference, if_known(known, gy), if_known(known, gx)


@compiled
def tile_sums(frame: np.ndarray, view: np.ndarray, at: np.ndarray, tile: tuple[int, int]) -> np.ndarray:
    """(tile rows, tile columns, sums) of features, with the view at their `places`."""
    count, length = frame.shape
    sums = np.empty((-(-count // tile[0]), -(-length // tile[1]), 11), np.float32)
    for row in range(len(sums)):
        for column in range(sums.shape[1]):
            n = ff = rf = rr = yy = yx = xx = yf = xf = yr = xr = spread(0.0)
            for s in range(column * tile[1], min((column + 1) * tile[1], length), LANES):
                chunk = np.uint32(s) // np.uint32(LANES)
                for i in range(np.uint32(row * tile[0]), np.uint32(min((row + 1) * tile[0], count))):
                    one, f, r, gy, gx = _chunk(frame, view, i, s, at[0, i, chunk], at[1, i, chunk])
                    n, ff, rf, rr = n + one, ff + f * f, rf + r * f, rr + r * r
                    yy, yx, xx = yy + gy * gy, yx + gy * gx, xx + gx * gx
                    yf, xf, yr, xr = yf + gy * f, xf + gx * f, yr + gy * r, xr + gx * r
            found = (n, ff, rf, rr, yy * 0.25, yx * 0.25, xx * 0.25, yf * 0.5, xf * 0.5, yr * 0.5, xr * 0.5)
            for k, lanes in enumerate(found):
                sums[row, column, k] = total(lanes)
    return sums


@compiled
def line_sums(
    frame: np.ndarray, view: np.ndarray, at: np.ndarray, tile: tuple[int, int], terms: np.ndarray
) -> np.ndarray:
    """(lines, 7): for a shift of each line along itself, f and H of its two halves; then its sums FF, RF and RR."""
    count, length = frame.shape
    sums, middle = np.empty((count, 7), np.float32), length // (2 * LANES) * LANES
    for i in range(count):
        ff = rf = rr = spread(0.0)
        row = terms[i // tile[0]]
        for half in range(2):
            pull = curvature = spread(0.0)
            for s in range(half * middle, length if half else middle, LANES):
                chunk, column = np.uint32(s) // np.uint32(LANES), np.uint32(s) // np.uint32(tile[1])
                _, f, r, _, gx = _chunk(frame, view, i, s, at[0, i, chunk], at[1, i, chunk])
                gain = row[column, GAIN]
                weighted = gx * (gain * row[column, TRUST] / row[column, NOISE])
                pull, curvature = pull + weighted * (f - gain * r), curvature + weighted * gx * gain
                ff, rf, rr = ff + f * f, rf + r * f, rr + r * r
            sums[i, 2 * half], sums[i, 2 * half + 1] = total(pull) / 2, total(curvature) / 4
        sums[i, 4], sums[i, 5], sums[i, 6] = total(ff), total(rf), total(rr)
    return sums


@compiled
def tile_terms(sums: np.ndarray, pixel: int, slack: float, outlier: float) -> np.ndarray:
    """(tile rows, tile columns, terms).

    What a tile shows may move by `slack` pixels by itself, which bounds its H, so that a wide vessel's walls count no
    more than as many tiles of capillaries. Its trust is halved where it pulls by `outlier` squared errors.
    """
    rows, columns = sums.shape[:2]
    terms, power, count = np.zeros((rows, columns, 8), np.float32), 1e-20, 1e-9
    for row in range(rows):
        for column in range(columns):
            power, count = power + sums[row, column, FF], count + sums[row, column, COUNT]
    least, slack = np.float32(2e-3 * power / count), np.float32(slack * slack)
    one, two = np.float32(1), np.float32(2)
    for row in range(rows):
        for column in range(columns):
            tile, term = sums[row, column], terms[row, column]
            term[NOISE] = 1
            if tile[COUNT] < LANES:
                continue
            n = ff = rf = rr = np.float32(1e-20)
            for y in range(max(row - 1, 0), min(row + 2, rows)):
                for x in range(max(column - 1, 0), min(column + 2, columns)):
                    weight = np.float32((3 if y == row else 1) * (4 if x == column else 1))
                    n, ff = n + weight * sums[y, x, COUNT], ff + weight * sums[y, x, FF]
                    rf, rr = rf + weight * sums[y, x, RF], rr + weight * sums[y, x, RR]
            a = max(rf / rr, np.float32(0))
            misfit = max((tile[FF] - two * a * tile[RF] + a * a * tile[RR]) / tile[COUNT], (ff - a * rf) / n)
            noise = np.float32(NOISE_AREA) * (misfit + least)
            curve, pull = a * a / (noise * pixel * pixel), a / (noise * pixel)
            yy, yx, xx = curve * tile[YY], curve * tile[YX], curve * tile[XX]
            fy, fx = pull * (tile[YF] - a * tile[YR]), pull * (tile[XF] - a * tile[XR])
            # H and f times the inverse of (1 + slack^2 H).
            area = max(yy * xx - yx * yx, np.float32(1e-3) * (yy + xx) ** 2) + np.float32(1e-20)
            scale = one / (one + slack * (yy + xx) + slack * slack * area)
            term[HYY], term[HYX], term[HXX] = (yy + slack * area) * scale, yx * scale, (xx + slack * area) * scale
            term[FY] = ((one + slack * xx) * fy - slack * yx * fx) * scale
            term[FX] = ((one + slack * yy) * fx - slack * yx * fy) * scale
            errors = max((term[FY] * (xx * fy - yx * fx) + term[FX] * (yy * fx - yx * fy)) / area, np.float32(0))
            term[GAIN], term[NOISE], term[TRUST] = a, noise, one / (one + errors / outlier)
    return terms


@compiled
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
    whole = np.empty((2 * channels, 2 * channels), np.float32)
    index, channel = np.empty(8 * channels, np.uint32), np.empty(8 * channels, np.uint32)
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
            pull[c], pull[channels + c] = fy, fx
            for d in range(channels):
                whole[c, d], whole[channels + c, channels + d] = curvature[0, c, d], curvature[2, c, d]
                whole[c, channels + d] = whole[channels + c, d] = curvature[1, c, d]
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
                    channel[count] = axis * channels + (0 if scanning else 1 + mode)
                    count += 1
            k, j = k + scanning, j + (not scanning)
        for a in range(count):
            i, c, weight = index[a], channel[a], share[a]
            force[i] += weight * pull[c]
            for b in range(np.uint32(a), np.uint32(count)):
                band[i, np.uint32(index[b] - i)] += weight * share[b] * whole[c, channel[b]]
    return band, force


@compiled
def step(
    x: np.ndarray, band: np.ndarray, force: np.ndarray, bandwidth: int, prior: Prior, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move x in place, overwriting the normal equations. Returns each group's x' Q x and degrees of freedom."""
    rows, columns, values, groups, spectra, data_spectrum, shares = prior
    energies, freedoms = np.zeros(len(variances)), np.zeros(len(variances))
    for i in range(len(x)):
        data, freedom = band[i, 0] * variances[groups[i]], 0.0
        for k in range(len(data_spectrum)):
            freedom += shares[i, k] * data * data_spectrum[k] / (data * data_spectrum[k] + spectra[i, k])
        freedoms[groups[i]] += freedom
    for entry in range(len(values)):
        i, j = rows[entry], columns[entry]
        value = values[entry] / variances[groups[i]]
        band[i, j - i] += value
        force[i] -= value * x[j]
        force[j] -= value * x[i] * (i != j)
    change = force.astype(np.float32)
    for i in range(len(x)):  # damping, for what nothing determines and for float32; it moves no solution
        band[i, 0] += np.float32(1e-3) + np.float32(3e-7) * band[i, 0]
    solve_banded(band, bandwidth, change)
    for i in range(len(x)):
        x[i] += change[i]
    for entry in range(len(values)):
        i, j = rows[entry], columns[entry]
        energies[groups[i]] += values[entry] * x[i] * x[j] * (1 if i == j else 2)
    return energies, freedoms
