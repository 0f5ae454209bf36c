"""HDF5, which includes MATLAB 7.3 files and PATATO reconstructions."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.io.source import Index, Source, choose_variable, spacing_affine


def _is_numeric(item: h5py.HLObject) -> bool:
    return isinstance(item, h5py.Dataset) and item.attrs.get("MATLAB_class") != b"char" and item.dtype.kind in "biufcV"


def open_source(path: Path, variable: str | None = None) -> Source:
    with h5py.File(path) as file:
        if variable is None and "binary_time_series_data" in file:
            raise InputError("this is an IPASC file of raw signals, not an image; reconstruct it first")
        shapes: dict[str, tuple[int, ...]] = {}
        file.visititems(lambda name, item: shapes.update({name: item.shape or ()}) if _is_numeric(item) else None)
        shapes = {name: shape for name, shape in shapes.items() if not name.startswith("#")}
        if variable is None and "raw_data" in file and ("recons" in file or "GEOMETRY" in file):
            shapes = {name: shape for name, shape in shapes.items() if name.startswith("recons/")}
            if not shapes:
                raise InputError("this PATATO file has raw signals but no reconstruction")
        name = choose_variable(path, shapes, variable and variable.strip("/"))
        shape, dtype, notes = file[name].shape, file[name].dtype, dict(file[name].attrs)

    def read(index: Index) -> np.ndarray:
        with h5py.File(path) as file:
            return file[name][index]

    source = Source(shape, dtype, read)
    if "MATLAB_class" in notes:
        return replace(source.reversed(), column_major=True)
    if "RECONSTRUCTION_FIELD_OF_VIEW_X" in notes and len(shape) == 5:
        # PATATO's field of view, in metres, runs from the first pixel's centre to the last one's.
        spans = [1000 * float(notes.get(f"RECONSTRUCTION_FIELD_OF_VIEW_{axis}", 0)) for axis in "XYZ"]
        steps = [span / (n - 1) if n > 1 else 1.0 for span, n in zip(spans, shape[::-1], strict=False)]
        return replace(source, axes="TCZYX", affine=spacing_affine(steps))
    return replace(source, axes=notes.get("pareg_axes"), affine=notes.get("pareg_affine"))


def write(path: Path, image: Image) -> None:
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("image", data=image.values)
        stored.attrs["pareg_axes"] = "C" * (image.values.ndim > image.grid.ndim) + "ZYX"[-image.grid.ndim :]
        if image.grid.unit == "mm":
            stored.attrs["pareg_affine"] = image.grid.affine
