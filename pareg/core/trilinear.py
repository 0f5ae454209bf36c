"""Linear lookup in a volume on a CPU. It gives what torch's `grid_sample` gives, four times sooner."""

import numpy as np

from pareg.core.compiled import compiled, inlined

BLOCK = 256
"""So many places are split into voxel and fraction at once, in vector instructions."""


@inlined
def _split(
    places: np.ndarray, length: int, stride: int, voxels: np.ndarray, shares: np.ndarray, out: np.ndarray
) -> None:
    """Along one axis: add the offset of the voxel before each place, and set the share of the next. Beyond the edge,
    and for NaN, the edge repeats, and `out` is set."""
    last, middle, reach = np.float32(length - 1), np.float32((length - 1) / 2), np.float32(length / 2)
    for n in range(len(places)):
        place = min(places[n], last) if places[n] > 0 else np.float32(0)
        before = np.int32(min(place, last - np.float32(1)))
        voxels[n] += np.int64(before) * stride
        shares[n] = place - np.float32(before)
        out[n] |= not abs(places[n] - middle) <= reach


@compiled
def look_up(volume: np.ndarray, index: np.ndarray, out: np.ndarray, start: int, stop: int, limits: tuple) -> None:
    """A float32 `volume`, with sides of two voxels or more, at some of the (3, n) indices.

    The `limits` are the least and the greatest result, and that outside the voxels. If this is NaN, the edge repeats.
    """
    low, high, fill = np.float32(limits[0]), np.float32(limits[1]), np.float32(limits[2])
    values, fills, strides = volume.reshape(-1), not np.isnan(fill), (volume[0].size, volume.shape[2], 1)
    plane, row, one = np.uint64(strides[0]), np.uint64(strides[1]), np.uint64(1)
    voxels, shares, outside = np.empty(BLOCK, np.int64), np.empty((3, BLOCK), np.float32), np.empty(BLOCK, np.bool_)
    for first in range(start, stop, BLOCK):
        found = out[first : min(first + BLOCK, stop)]
        for n in range(BLOCK):
            voxels[n], outside[n] = 0, False
        for axis in range(3):
            places = index[axis][first : first + len(found)]
            _split(places, volume.shape[axis], strides[axis], voxels, shares[axis], outside)
        for n in range(len(found)):
            at, u, v = np.uint64(voxels[n]), shares[2, n], shares[1, n]
            a = values[at] + u * (values[at + one] - values[at])
            b = values[at + row] + u * (values[at + row + one] - values[at + row])
            at += plane
            c = values[at] + u * (values[at + one] - values[at])
            d = values[at + row] + u * (values[at + row + one] - values[at + row])
            near, far = a + v * (b - a), c + v * (d - c)
            found[n] = fill if fills and outside[n] else min(max(near + shares[0, n] * (far - near), low), high)
