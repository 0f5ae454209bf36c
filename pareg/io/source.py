"""An array in a file, with whatever the file says about its axes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import Grid

Index = tuple[slice, ...]
UNNAMED = "Q"
"""An axis of which the file says nothing: time in a movie, depth in a volume."""
MM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "um", "\\u00b5m", "\\u03bcm", "micron", "micrometer", "micrometre"), 1e-3),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-6),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), 1.0),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1e3),
    **dict.fromkeys(("in", "inch", "inche"), 25.4),
}
SECONDS_PER_UNIT = {
    **dict.fromkeys(("us", "usec", "µs", "μs", "\\u00b5s", "microsecond"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("s", "sec", "second"), 1.0),
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
}
DEFLATE_RATIO = 1032
"""The most that deflate can shrink anything."""
NO_SPACING = "pareg: no spacing"
"""Marks a file whose format demands a spacing, for an image that has none."""
MATLAB_ORDER = "YXSZCT"
"""The axes of a movie that is written for MATLAB."""
MAX_CHANNELS = 16
"""More images than this along a file's only further axis are probably no channels, whatever it calls them."""
LISTED = 8
"""How many names a message gives before it counts the rest."""


@dataclass(frozen=True)
class Source:
    """Read from a header alone; `read` fetches values."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], np.ndarray]
    """Takes one slice per axis."""
    axes: str | None = None
    """One of T, Z, C, Y, X, S (colour) or `UNNAMED` per axis, if the file says."""
    affine: np.ndarray | None = None
    """From the index along [Z,] Y and X to LPS mm, if the file says."""
    interval_s: float | None = None
    column_major: bool = False
    """Whether the file comes from a world where time is usually the last axis, so that TYX is no safe default."""
    oriented: bool = False
    """Whether the affine is a place in space, rather than a spacing alone."""
    notes: tuple[str, ...] = ()
    """What is left out of the input, or may have been meant otherwise."""
    files: tuple[Path, ...] = ()
    """All whose content it is made of."""
    name: str = "the array"
    alternative: "Source | None" = None
    """The same values with another number of axes, for a user who names that many."""
    spaced: "Source | None" = None
    """For numbered files of which some are missing: the same with zeros in their places."""

    @classmethod
    def of(cls, values: np.ndarray, axes: str | None = None, affine: np.ndarray | None = None) -> "Source":
        return cls(values.shape, values.dtype, values.__getitem__, axes, affine, oriented=True)

    @property
    def labels(self) -> str:
        """The axes, also where the file names none."""
        return self.axes or (UNNAMED * len(self.shape) + "YX")[2:]

    def reversed(self) -> "Source":
        """The same data with its axes in the opposite order. Metadata stays as it is."""
        return replace(self, shape=self.shape[::-1], read=lambda index: self.read(index[::-1]).T)

    def blank(self) -> "Source":
        return replace(self, read=np.broadcast_to(np.zeros((), self.dtype), self.shape).__getitem__)

    def noting(self, *notes: str) -> "Source":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def head(self, axis: int, count: int) -> "Source":
        """Its first `count` items along an axis."""

        def read(index: Index) -> np.ndarray:
            return self.read((*index[:axis], slice(*index[axis].indices(count)), *index[axis + 1 :]))

        return replace(self, shape=(*self.shape[:axis], count, *self.shape[axis + 1 :]), read=read)

    def item(self, axis: int, number: int) -> "Source":
        """One item along an axis, without that axis."""

        def read(index: Index) -> np.ndarray:
            return self.read((*index[:axis], slice(number, number + 1), *index[axis:])).squeeze(axis)

        shape, labels = self.shape, self.labels
        return replace(self, shape=shape[:axis] + shape[axis + 1 :], read=read, axes=labels[:axis] + labels[axis + 1 :])


def in_units(table: dict[str, float], unit: object) -> float | None:
    """A unit's size from `MM_PER_UNIT` or `SECONDS_PER_UNIT`, in any letter case, singular or plural."""
    name = str(unit).strip().lower()
    return table.get(name) or table.get(name.removesuffix("s") if len(name) > 3 else name)


def listing(names: Iterable[object]) -> str:
    texts = list(map(str, names))
    return ", ".join(texts[:LISTED]) + (f" and {len(texts) - LISTED} more" if len(texts) > LISTED else "")


def selector(path: Path, part: object) -> str:
    """How to name a part of a file or folder on a command line."""
    text = f"{path.name}:{part}"
    return f'"{text}"' if set(text) & set(" *?[") else text


def check_stored(needed: int, size: int, ratio: int = 1) -> None:
    """Refuse `needed` bytes from `size` stored ones, which expand by `ratio` at most, before memory is set aside."""
    if needed > size * ratio:
        raise InputError(f"the file is cut short: it has {size} bytes, and its header needs {needed}")


def mapped(
    path: object, shape: Sequence[int], dtype: np.dtype, offset: int, size: int
) -> Callable[[Index], np.ndarray]:
    """A reader of C-ordered values at `offset` in a file of `size` bytes."""
    check_stored(offset + math.prod(map(int, shape)) * dtype.itemsize, size)
    # Mapped anew for each read: pages of a map that stays open would count as this process's memory.
    return lambda index: np.array(np.memmap(str(path), dtype, "r", offset, tuple(shape))[index])


def spacing_affine(spacing_mm: Sequence[float | None]) -> np.ndarray | None:
    """The affine of (x, y, z) spacings, as far as they are known."""
    known = [step for step in spacing_mm if step]
    if not (spacing_mm[0] and spacing_mm[1]):
        return None
    return Grid.regular((1,) * len(known), known).affine


def is_bare(grid: Grid) -> bool:
    """Whether a grid says no more than its shape."""
    return grid.unit != "mm" and grid.matches(Grid.regular(grid.shape))


def in_plane(affine: np.ndarray, columns: Sequence[int] = (-3, -2)) -> np.ndarray:
    """The 2D affine along two columns. A slanted slice has no place in 2D, so only its spacing is kept."""
    linear = affine[:-1, list(columns)]
    if linear[2:].any() or not np.linalg.det(linear[:2]):
        return Grid.regular((1, 1), np.linalg.norm(linear, axis=0)[::-1].tolist()).affine
    return affine[np.ix_([0, 1, -1], [*columns, -1])]


def usual_interval(times_s: Sequence[float] | np.ndarray) -> float | None:
    """The median step between the time stamps of frames."""
    step = float(np.median(np.diff(times_s))) if len(times_s) > 1 else 0.0
    return step if step > 0 else None


def choose_variable(path: Path, shapes: dict[str, tuple[int, ...]], wanted: str | None) -> tuple[str, tuple[str, ...]]:
    """The named array of a container or, without a name, the only one that could be an image. Then the notes."""
    images = [name for name, shape in shapes.items() if sum(n > 1 for n in shape) >= 2]
    large = [name for name in images if sum(n >= 8 for n in shapes[name]) >= 2] or images
    found = listing(f"{name} {shapes[name]}" for name in large)
    if wanted is not None and wanted not in shapes:
        raise InputError(f"there is no numeric array {wanted!r}; the file has {found or 'none'}")
    if wanted is not None:
        return wanted, ()
    if len(large) != 1:
        advice = f"several arrays ({found}); name one as {selector(path, large[0])}" if large else "no image"
        raise InputError(f"the file holds {advice}")
    others = [name for name in images if name != large[0]]
    return large[0], (f"{large[0]} is read, and not {listing(others)}",) if others else ()


def storable(dtype: np.dtype) -> np.dtype:
    """The nearest type that every image format has."""
    return np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype.name))
