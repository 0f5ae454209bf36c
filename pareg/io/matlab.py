"""MATLAB files. An array has the same shape here as in MATLAB."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.io import hdf5
from pareg.io.source import Source, choose_variable, storable

CLASSES = {"float64": "double", "float32": "single"} | {
    f"{kind}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
# 116 bytes of text, 8 of subsystem offset, version 2.0 and the little-endian mark.
_HEADER = b"MATLAB 7.3 MAT-file, written by pareg, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM"


def open_source(path: Path, variable: str | None = None) -> Source:
    if h5py.is_hdf5(path):
        return hdf5.open_source(path, variable)
    types = {matlab: np.dtype(name) for name, matlab in CLASSES.items()} | {"logical": np.dtype(bool)}
    entries = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(path) if kind in types}
    shapes = {name: shape for name, (shape, _) in entries.items()}
    name = choose_variable(path, shapes, variable)
    dtype = types[entries[name][1]]

    @cache
    def values() -> np.ndarray:
        # MATLAB stores whole numbers in the smallest type that holds them, whatever their class.
        stored = scipy.io.loadmat(path, variable_names=[name])[name]
        return stored if stored.dtype.kind == "c" else stored.astype(dtype, copy=False)

    return Source(shapes[name], dtype, lambda index: values()[index], column_major=True)


@contextmanager
def create(
    path: Path, shape: Sequence[int], dtype: np.dtype, grid: Grid, interval_s: float | None = None
) -> Iterator[Callable[[slice, np.ndarray], None]]:
    """A version 7.3 file with the variable `image`, to be filled along its last axis."""
    extras = {"spacing_mm": grid.spacing[::-1] if grid.unit == "mm" else None, "interval_s": interval_s}
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in extras.items():
            if value is not None:
                file[name] = np.reshape(value, (-1, 1)).astype(float)
                file[name].attrs["MATLAB_class"] = np.bytes_("double")
        stored = file.create_dataset("image", tuple(shape)[::-1], dtype)
        stored.attrs["MATLAB_class"] = np.bytes_(CLASSES[dtype.name])
        yield lambda where, values: stored.__setitem__(where, values.T.astype(dtype))
    with path.open("r+b") as raw:
        raw.write(_HEADER)


def write(path: Path, image: Image) -> None:
    with create(path, image.values.shape, storable(image.values.dtype), image.grid) as fill:
        fill(slice(None), image.values)
