"""Movies, written a few frames at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pareg.io.formats import check_writable, suffix
from pareg.io.source import storable
from pareg.io.stack import MATLAB_ORDER, Stack

STACK_FORMATS = (".tif", ".tiff", ".npy", ".mat")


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
