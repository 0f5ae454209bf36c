"""MATLAB files. An array has the same shape here as in MATLAB."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.io import hdf5
from pareg.io.source import DEFLATE_RATIO, MATLAB_ORDER, Source, check_stored, choose_variable, listing, storable

CLASSES = {"float64": "double", "float32": "single"} | {
    f"{kind}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
# 116 bytes of text, 8 of subsystem offset, version 2.0 and the little-endian mark.
_HEADER = b"MATLAB 7.3 MAT-file, written by pareg, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM"


def _members(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays inside structs and cells, as `data/img`. Elements count from 1, as in MATLAB."""
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.kind in "biufc":
        yield name, value
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _members(f"{name}/{field}", value[field].item())
    elif value.dtype.names or value.dtype.hasobject:
        for number, element in enumerate(value.ravel("F"), 1):
            yield from _members(f"{name}/{number}", np.asarray(element))


def _loaded(path: Path, names: Sequence[str], **options: bool) -> dict[str, np.ndarray]:
    variables = scipy.io.loadmat(path, variable_names=names, **options) if names else {}
    return {inner: array for name in names for inner, array in _members(name, variables[name])}


def open_source(path: Path, variable: str | None = None) -> Source:
    variable = variable and variable.replace(".", "/").strip("/")  # no MATLAB name has a dot
    if h5py.is_hdf5(path):
        return hdf5.open_source(path, variable)
    types = {matlab: np.dtype(name) for name, matlab in CLASSES.items()} | {"logical": np.dtype(bool)}
    entries = scipy.io.whosmat(path)
    for _, shape, kind in entries:
        check_stored(0 if kind == "sparse" else math.prod(shape), path.stat().st_size, DEFLATE_RATIO)
    arrays = {name: (shape, types[kind]) for name, shape, kind in entries if kind in types}
    holders = [name for name, _, kind in entries if kind in ("struct", "cell")]
    plain_image = any(sum(n >= 8 for n in shape) >= 2 for shape, _ in arrays.values())
    searched = [] if variable in arrays or (variable is None and plain_image) else holders
    members = _loaded(path, searched)
    arrays |= {name: (array.shape, array.dtype) for name, array in members.items()}
    name, notes = choose_variable(path, {name: shape for name, (shape, _) in arrays.items()}, variable)
    if variable is None and holders and not searched:
        notes += (f"{name} is read, and nothing inside {listing(holders)}",)
    shape, dtype = arrays[name]
    # MATLAB stores whole numbers in the smallest type that holds them, whatever their class.
    if (member := members.get(name)) is not None:
        if member.dtype.kind in "iu":
            with warnings.catch_warnings(action="ignore"):  # about complex members
                member = _loaded(path, [name.split("/")[0]], mat_dtype=True)[name]
        return Source(shape, member.dtype, member.__getitem__, column_major=True, notes=notes)

    @cache
    def values() -> np.ndarray:
        stored = _loaded(path, [name])[name]
        return stored if stored.dtype.kind == "c" else stored.astype(dtype, copy=False)

    return Source(shape, dtype, lambda index: values()[index], column_major=True, notes=notes)


@contextmanager
def create(
    path: Path, shape: Sequence[int], dtype: np.dtype, grid: Grid, interval_s: float | None = None
) -> Iterator[Callable[[slice, np.ndarray], None]]:
    """A version 7.3 file with the variable `image`, to be filled along its last axis."""
    extras = {"spacing_mm": grid.spacing[::-1] if grid.unit == "mm" else None, "interval_s": interval_s}
    with hdf5.created(path, userblock_size=512) as (file, check):
        for name, value in extras.items():
            if value is not None:
                file[name] = np.reshape(value, (-1, 1)).astype(float)
                file[name].attrs["MATLAB_class"] = np.bytes_("double")
        stored = file.create_dataset("image", tuple(shape)[::-1], dtype)
        stored.attrs["MATLAB_class"] = np.bytes_(CLASSES[dtype.name])

        def fill(where: slice, values: np.ndarray) -> None:
            stored[where] = values.T.astype(dtype)
            check()

        yield fill
    with path.open("r+b") as raw:
        raw.write(_HEADER)


def write(path: Path, image: Image) -> None:
    values = image.arranged(MATLAB_ORDER)[0] if image.frames > 1 else image.values
    with create(path, values.shape, storable(values.dtype), image.grid, image.interval_s) as fill:
        fill(slice(None), values)
