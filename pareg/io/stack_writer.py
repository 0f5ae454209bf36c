"""Movies, written a few frames at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from pareg.io.formats import check_writable, suffix
from pareg.io.source import MATLAB_ORDER, storable
from pareg.io.stack import Stack

STACK_FORMATS = (".tif", ".tiff", ".npy", ".mat")


def altered(
    like: Stack, shape: tuple[int, int], *, count: int | None = None, dtype: type | None = None, flat: bool = False
) -> Stack:
    """A model for `stack_writer` with frames of another `shape`, number or type; `flat` ones have a single plane."""
    model = copy(like)
    model.shape, model.count, model.dtype = shape, count or like.count, np.dtype(dtype or like.dtype)
    model.grid = replace(like.grid, shape=shape)
    model.volume_grid = like.volume_grid and replace(like.volume_grid, shape=(like.depth, *shape))
    model.frame_shape = shape if flat else (*like.frame_shape[:-2], *shape)
    if flat:
        model.depth = model.channels = model.interleaved = 1
        model.plane_axes, model.colour, model.volume_grid = "", False, None
    return model


@contextmanager
def stack_writer(path: Path, like: Stack) -> Iterator[Callable[[np.ndarray], None]]:
    """A function that appends frames to a new file with the size, type and calibration of `like`."""
    check_writable(path, STACK_FORMATS)
    empty, axes = like.as_given(np.empty((1, *like.frame_shape), like.dtype))
    shape, dtype = (like.count * like.interleaved, *empty.shape[1:]), storable(like.dtype)
    grid, interval = like.volume_grid or like.grid, like.interval_s and like.interval_s / like.interleaved
    if suffix(path) == ".mat":
        from pareg.io import matlab

        order, written = [axes.index(axis) for axis in MATLAB_ORDER if axis in axes], 0
        with matlab.create(path, [shape[axis] for axis in order], dtype, grid, interval) as fill:

            def append(frames: np.ndarray) -> None:
                nonlocal written
                frames = like.as_given(frames)[0]
                fill(slice(written, written + len(frames)), frames.transpose(order))
                written += len(frames)

            yield append
        return

    from pareg.io import npy, tiff

    offset = (
        npy.create(path, shape, dtype)
        if suffix(path) == ".npy"
        else tiff.create(path, shape, dtype, axes, grid, interval)
    )
    with path.open("r+b") as file:
        file.seek(offset)
        yield lambda frames: file.writelines([np.ascontiguousarray(like.as_given(frames)[0], dtype).data])
