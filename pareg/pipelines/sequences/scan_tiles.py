"""A frame against the reference, tile by tile: the sums of their features, and the terms that `scan_step` takes."""

import numpy as np

from pareg.core.compiled import brief, compiled, inlined, inner, mixed, padded_length, weights_at
from pareg.core.lanes import LANES, if_known, if_less, load, spread, steps, store, total
from pareg.pipelines.sequences.features import NOISE_AREA
from pareg.pipelines.sequences.scan_model import Scale, Unknowns

COUNT, FF, RF, RR, YY, YX, XX, YF, XF, YR, XR = range(11)
"""A tile's sums: its pixels, and products of F, R and the slopes Y and X of R."""
HYY, HYX, HXX, FY, FX, GAIN, NOISE, TRUST, WALL = range(9)
"""A tile's terms: H and f in the frame's pixels, then a, v, w, and the factor in w from `distrust_walls`."""


@brief
def places(x: np.ndarray, unknowns: Unknowns, scale: Scale, margin: int, jitter: np.ndarray) -> np.ndarray:
    """(2, lines, chunks): where in the view each run of `LANES` features begins, in the level's pixels.

    The frame lies unmoved at the view's `margin`. `jitter` moves each line along itself; it may be empty.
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
            shift = margin + (jitter[i] if axis == 1 and len(jitter) else 0.0)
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


@inner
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
    frame: np.ndarray, view: np.ndarray, at: np.ndarray, tile: tuple[int, int], terms: np.ndarray, chosen: np.ndarray
) -> np.ndarray:
    """(lines, 11): for a shift of each line along itself, f and H of its two halves; then its sums FF, RF and RR; then
    f and H of the halves for a shift across the lines.

    Lines that are not `chosen` get zeros.
    """
    count, length = frame.shape
    sums, middle = np.zeros((count, 11), np.float32), length // (2 * LANES) * LANES
    for i in range(count):
        if not chosen[i]:
            continue
        ff = rf = rr = spread(0.0)
        row = terms[i // tile[0]]
        for half in range(2):
            pull = curvature = side_pull = side_curvature = spread(0.0)
            for s in range(half * middle, length if half else middle, LANES):
                chunk, column = np.uint32(s) // np.uint32(LANES), np.uint32(s) // np.uint32(tile[1])
                _, f, r, gy, gx = _chunk(frame, view, i, s, at[0, i, chunk], at[1, i, chunk])
                gain = row[column, GAIN]
                weight = gain * row[column, TRUST] / row[column, NOISE]
                misfit, steepness = weight * (f - gain * r), weight * gain
                pull, curvature = pull + gx * misfit, curvature + gx * gx * steepness
                side_pull, side_curvature = side_pull + gy * misfit, side_curvature + gy * gy * steepness
                ff, rf, rr = ff + f * f, rf + r * f, rr + r * r
            sums[i, 2 * half], sums[i, 2 * half + 1] = total(pull) / 2, total(curvature) / 4
            sums[i, 7 + 2 * half], sums[i, 8 + 2 * half] = total(side_pull) / 2, total(side_curvature) / 4
        sums[i, 4], sums[i, 5], sums[i, 6] = total(ff), total(rf), total(rr)
    return sums


@inner
def tile_terms(sums: np.ndarray, pixel: int, slack: float, outlier: float) -> np.ndarray:
    """(tile rows, tile columns, terms).

    What a tile shows may move by `slack` pixels by itself, which bounds its H, so that a wide vessel's walls count no
    more than as many tiles of capillaries. Its trust is halved where it pulls by `outlier` squared errors.
    """
    rows, columns = sums.shape[:2]
    terms, power, count = np.zeros((rows, columns, 9), np.float32), 1e-20, 1e-9
    for row in range(rows):
        for column in range(columns):
            power, count = power + sums[row, column, FF], count + sums[row, column, COUNT]
    least, slack = np.float32(2e-3 * power / count), np.float32(slack * slack)  # type: ignore[assignment]
    one, two, around = np.float32(1), np.float32(2), np.empty(LANES, np.float32)
    for row in range(rows):
        for column in range(columns):
            tile, term = sums[row, column], terms[row, column]
            term[NOISE] = 1
            if tile[COUNT] < LANES:
                continue
            near = spread(1e-20)  # the first four sums of all neighbours at once
            for y in range(max(row - 1, 0), min(row + 2, rows)):
                for x in range(max(column - 1, 0), min(column + 2, columns)):
                    weight = (3 if y == row else 1) * (4 if x == column else 1)
                    near += weight * load(sums, (y * columns + x) * sums.shape[2])
            store(around, 0, near)
            n, ff, rf, rr = around[COUNT], around[FF], around[RF], around[RR]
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


@inner
def share_of_tiles_above(terms: np.ndarray, level: float) -> float:
    """How many tiles have more than this `level` of the best one's curvature."""
    tiles, best, count = terms.reshape(-1, terms.shape[2]), 0.0, 0
    for tile in tiles:
        best = max(best, tile[HYY] + tile[HXX])
    for tile in tiles:
        count += tile[HYY] + tile[HXX] > level * best
    return count / len(tiles)


@brief
def trusted_curvature(terms: np.ndarray) -> tuple[float, float, float]:
    """The sum of w H: its yy, yx and xx."""
    yy = yx = xx = 0.0
    for tile in terms.reshape(-1, terms.shape[2]):
        yy, yx, xx = yy + tile[TRUST] * tile[HYY], yx + tile[TRUST] * tile[HYX], xx + tile[TRUST] * tile[HXX]
    return yy, yx, xx


@inner
def _box_sums(values: np.ndarray, reach: int) -> np.ndarray:
    """Over the rows within `reach` of each, with rows and columns exchanged."""
    count, length, depth = values.shape
    running, sums = np.zeros((count + 1, length, depth)), np.empty((length, count, depth))
    for i in range(count):
        for j in range(length):
            for k in range(depth):
                running[i + 1, j, k] = running[i, j, k] + values[i, j, k]
    for i in range(count):
        low, high = max(i - reach, 0), min(i + reach + 1, count)
        for j in range(length):
            for k in range(depth):
                sums[j, i, k] = running[high, j, k] - running[low, j, k]
    return sums


@inner
def distrust_walls(terms: np.ndarray, reach: tuple[int, int], limits: tuple[float, float, float, float]) -> None:
    """Lower the trust of tiles that outweigh the structure of other directions within `reach` tiles of them.

    Two walls of a lone vessel cannot tell its dilation from the tissue's stretch, so they must not say either. With the
    `limits` (most, bend, noise, least), a tile may have `most` times the mean H of the weaker direction around it, less
    `bend` times that of the stronger, which one curved vessel has too, and less `noise` unless all is faint.
    It keeps the trust `least`.
    """
    most, bend, noise, least = limits
    rows, columns = terms.shape[:2]
    sizes = np.ones((rows, columns, 4))
    for row in range(rows):
        for column in range(columns):
            # H without its isotropic part, which may be noise: its size, and twice its direction as a vector.
            cosine, sine = terms[row, column, HYY] - terms[row, column, HXX], 2 * terms[row, column, HYX]
            sizes[row, column, 0], sizes[row, column, 1] = cosine, sine
            sizes[row, column, 2] = np.sqrt(cosine * cosine + sine * sine)
    around = _box_sums(_box_sums(sizes, reach[0]), reach[1])
    for row in range(rows):
        for column in range(columns):
            common, size = np.sqrt(around[row, column, 0] ** 2 + around[row, column, 1] ** 2), around[row, column, 2]
            stronger, weaker = (
                (size + common) / (2 * around[row, column, 3]),
                (size - common) / (2 * around[row, column, 3]),
            )
            weaker -= bend * stronger + min(noise, 3 * bend * stronger)
            weight = terms[row, column, HYY] + terms[row, column, HXX] + 1e-20
            terms[row, column, WALL] = min(most * max(weaker, 0) / weight + least, 1)
            terms[row, column, TRUST] *= terms[row, column, WALL]
