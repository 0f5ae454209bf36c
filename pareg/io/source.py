"""An array in a file, with whatever the file says about its axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import Grid

Index = tuple[slice, ...]
MM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "micrometer", "\\u00b5m"), 1e-3),
    **{"nm": 1e-6, "mm": 1.0, "cm": 10.0, "m": 1e3, "meter": 1e3, "inch": 25.4},
}
SECONDS_PER_UNIT = {
    **{"us": 1e-6, "usec": 1e-6, "µs": 1e-6, "ms": 1e-3, "msec": 1e-3},
    **{"s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0, "hr": 3600.0, "hour": 3600.0},
}


@dataclass(frozen=True)
class Source:
    """Read from a header alone; `read` fetches values."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], np.ndarray]
    """Takes one slice per axis."""
    axes: str | None = None
    """One of T, Z, C, Y, X or S (colour) per axis, if the file says."""
    affine: np.ndarray | None = None
    """From the index along the last two or three spatial axes to LPS mm, if the file says."""
    interval_s: float | None = None
    column_major: bool = False
    """Whether the file comes from a world where time is usually the last axis, so that TYX is no safe default."""

    @classmethod
    def of(cls, values: np.ndarray, axes: str | None = None, affine: np.ndarray | None = None) -> "Source":
        return cls(values.shape, values.dtype, values.__getitem__, axes, affine)

    def reversed(self) -> "Source":
        """The same data with its axes in the opposite order. Metadata stays as it is."""
        return replace(self, shape=self.shape[::-1], read=lambda index: self.read(index[::-1]).T)


def mapped(
    path: object, shape: Sequence[int], dtype: np.dtype, offset: int, size: int
) -> Callable[[Index], np.ndarray]:
    """A reader of C-ordered values at `offset` in a file of `size` bytes."""
    needed = offset + int(np.prod(shape, dtype=object)) * dtype.itemsize
    if needed > size:
        raise InputError(f"the file is cut short: it has {size} bytes, and its header needs {needed}")
    # Mapped anew for each read: pages of a map that stays open would count as this process's memory.
    return lambda index: np.array(np.memmap(str(path), dtype, "r", offset, tuple(shape))[index])


def spacing_affine(spacing_mm: Sequence[float | None]) -> np.ndarray | None:
    """The affine of (x, y, z) spacings, as far as they are known."""
    known = [step for step in spacing_mm if step]
    if not (spacing_mm[0] and spacing_mm[1]):
        return None
    return Grid.regular((1,) * len(known), known).affine


def choose_variable(path: Path, shapes: dict[str, tuple[int, ...]], wanted: str | None) -> str:
    """The named array of a container or, without a name, the only one that could be an image."""
    images = [name for name, shape in shapes.items() if sum(n > 1 for n in shape) >= 2]
    large = [name for name in images if sum(n >= 8 for n in shapes[name]) >= 2] or images
    listing = ", ".join(f"{name} {shapes[name]}" for name in large[:8])
    if wanted is not None and wanted not in shapes:
        raise InputError(f"there is no numeric array {wanted!r}; the file has {listing or 'none'}")
    if wanted is None and len(large) != 1:
        advice = f"several arrays ({listing}); name one as {path.name}:{large[0]}" if large else "no image"
        raise InputError(f"the file holds {advice}")
    return wanted or large[0]


def storable(dtype: np.dtype) -> np.dtype:
    """The nearest type that every image format has."""
    return np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype.name))
