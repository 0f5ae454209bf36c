"""NumPy's .npy, and raw binary of a stated shape and type."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.io.source import Source, mapped


def open_source(path: Path) -> Source:
    with path.open("rb") as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        offset = file.tell()
    if dtype.hasobject:
        raise InputError("the file holds pickled objects, which are never loaded; save a plain array")
    shape = shape[::-1] if fortran else shape
    source = Source(shape, dtype, mapped(path, shape, dtype, offset, path.stat().st_size))
    return source.reversed() if fortran else source


def open_raw(path: Path, shape: Sequence[int], dtype: str, header: int = 0) -> Source:
    kind, size = np.dtype(dtype), path.stat().st_size
    needed = int(np.prod(shape, dtype=object)) * kind.itemsize
    if header < 0 or header + needed != size:
        advice = f"; if the rest comes before them, give --header {size - needed}" if size > needed else ""
        raise InputError(f"the file has {size} bytes, but {tuple(shape)} values of {kind} take {needed}{advice}")
    return Source(tuple(shape), kind, mapped(path, shape, kind, header, size))


def create(path: Path, shape: Sequence[int], dtype: np.dtype) -> int:
    """Write the header, and return where the values go."""
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": tuple(shape)})
        return file.tell()


def write(path: Path, image: Image) -> None:
    values = np.ascontiguousarray(image.arranged("TZCYXS")[0] if image.frames > 1 else image.values)
    create(path, values.shape, values.dtype)
    with path.open("ab") as file:  # `numpy.save` does not notice a failure to write its last bytes
        file.write(values.data)
