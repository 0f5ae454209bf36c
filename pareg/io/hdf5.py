"""HDF5, which includes MATLAB 7.3 files and PATATO reconstructions."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.io import patato
from pareg.io.source import DEFLATE_RATIO, Index, Source, check_stored, choose_variable

_ALWAYS_READ_BYTES = 1 << 26
"""Up to this size, a dataset may be mostly unwritten."""


def _is_numeric(item: h5py.HLObject) -> bool:
    return isinstance(item, h5py.Dataset) and item.attrs.get("MATLAB_class") != b"char" and item.dtype.kind in "biufcV"


def _unwritten(dataset: h5py.Dataset) -> tuple[str, ...]:
    """HDF5 gives a fill value for what was never written."""
    if dataset.is_virtual or dataset.external:
        return ()
    if dataset.nbytes > _ALWAYS_READ_BYTES:
        check_stored(dataset.nbytes, dataset.id.get_storage_size(), DEFLATE_RATIO)
    chunks = math.prod(-(-n // chunk) for n, chunk in zip(dataset.shape, dataset.chunks or (), strict=False))
    missing = chunks - dataset.id.get_num_chunks() if dataset.chunks else 0
    return (f"{missing} of its {chunks} chunks were never written, and read as {dataset.fillvalue}",) if missing else ()


def open_source(path: Path, variable: str | None = None) -> Source:
    def read(index: Index) -> np.ndarray:
        with h5py.File(path) as file:
            return file[name][index]

    with h5py.File(path) as file:
        if variable is None and "binary_time_series_data" in file:
            raise InputError("this is an IPASC file of raw signals, not an image; reconstruct it first")
        shapes: dict[str, tuple[int, ...]] = {}
        file.visititems(lambda name, item: shapes.update({name: item.shape or ()}) if _is_numeric(item) else None)
        shapes = {name: shape for name, shape in shapes.items() if not name.startswith("#")}
        if variable is None and patato.is_patato(file):
            shapes = {name: shape for name, shape in shapes.items() if name.startswith("recons/")}
            if not shapes:
                raise InputError("this PATATO file has raw signals but no reconstruction")
        name, notes = choose_variable(path, shapes, variable and variable.strip("/"))
        dataset = file[name]
        source, stated = Source(dataset.shape, dataset.dtype, read, notes=notes + _unwritten(dataset)), dataset.attrs
        if "MATLAB_class" in stated:
            return replace(source.reversed(), column_major=True)
        if patato.is_image(dataset):
            return patato.described(source, dataset)
        axes, affine, interval = (stated.get(f"pareg_{key}") for key in ("axes", "affine", "interval_s"))
        return replace(source, axes=axes, affine=affine, interval_s=interval and float(interval), oriented=True)


class _Guarded(io.FileIO):
    """A file that keeps a failure to write to itself, because HDF5 would print it or crash while it closes."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and self.failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure


@contextmanager
def created(path: Path, **options: Any) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """A new file, and a function that raises OSError if a write has failed. The end of the block does that too."""
    with _Guarded(path, "w+") as raw:
        try:
            with h5py.File(raw, "w", **options) as file:
                yield file, raw.check
        finally:
            raw.check()


def write(path: Path, image: Image) -> None:
    values, axes = image.arranged("TCZYX")
    with created(path) as (file, _):
        stored = file.create_dataset("image", data=values)
        stored.attrs["pareg_axes"] = axes
        if image.grid.unit == "mm":
            stored.attrs["pareg_affine"] = image.grid.affine
        if image.interval_s:
            stored.attrs["pareg_interval_s"] = image.interval_s
