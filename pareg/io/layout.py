"""What the axes of an input mean: from its file or from the user, never from its sizes."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.io.formats import ImageLike, open_source, path_of, reading
from pareg.io.source import Source

MAX_VALUES = 2_000_000_000
"""The most values in one volume or one frame: about fifty breast scans."""
MAX_CHANNELS = 16
ORDER = "TZCYX"


@dataclass(frozen=True)
class Layout:
    """What the user says about inputs. It overrides their headers."""

    axes: str | None = None
    """One of T, Z, C, Y, X or S (colour) per array axis, such as `YXT`."""
    spacing: tuple[float, ...] | float | None = None
    """In mm: one number, or x, y[, z]."""
    interval: float | None = None
    """Seconds between frames."""
    interleaved: int = 1
    """How many consecutive frames are the channels of one time point."""
    shape: tuple[int, ...] | None = None
    """Of a raw binary file, slowest axis first."""
    dtype: str | None = None
    """Of a raw binary file, such as `uint16` or `>f4`."""

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Layout":
        """The layout that some of `options` describe. These are removed from it."""
        return cls(**{field.name: options.pop(field.name) for field in fields(cls) if field.name in options})

    def fitted_to(self, data: ImageLike) -> "Layout":
        """For a further input of a job: these axes hold only where they fit, and the file names no time axis."""
        source = open_source(data, self.raw)
        fits = self.axes is not None and len(self.axes) == len(source.shape) and "T" not in (source.axes or "")
        return self if fits else replace(self, axes=None)

    @property
    def raw(self) -> tuple[tuple[int, ...], str] | None:
        if (self.shape is None) != (self.dtype is None):
            raise InputError("raw binary needs both --shape and --dtype")
        return (self.shape, self.dtype) if self.shape and self.dtype else None


class Arranged:
    """A source seen as (T, Z, C, Y, X), with length 1 for the axes that it lacks."""

    def __init__(self, data: ImageLike, layout: Layout, *, movie: bool) -> None:
        self.name = str(path_of(data) or "the array")
        self.source = open_source(data, layout.raw)
        self.layout, self.dtype = layout, self.source.dtype.newbyteorder("=")
        with reading(self.name):
            self._check_type(self.dtype)
            axes = self._axes(self.source, movie)
            self.colour, self.axes = "S" in axes, axes.replace("S", "C")
            if len(set(self.axes)) < len(axes) or not set("YX") <= set(self.axes) <= set(ORDER):
                raise InputError(f"axes {axes} must name Y and X, and T, Z and C at most once each")
            self.sizes = {axis: self.source.shape[self.axes.index(axis)] if axis in self.axes else 1 for axis in ORDER}
            if not all(self.sizes.values()):
                raise InputError(f"there are no values in an array of shape {self.source.shape}")

    @staticmethod
    def _check_type(dtype: np.dtype) -> None:
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            advice = "; take the magnitude first" if dtype.kind == "c" or dtype.names == ("real", "imag") else ""
            raise InputError(f"values of type {dtype} are not real numbers{advice}")

    def _axes(self, source: Source, movie: bool) -> str:
        ndim = len(source.shape)
        if self.layout.axes is not None:
            if len(self.layout.axes) != ndim:
                raise InputError(f"--axes {self.layout.axes} does not fit an array of shape {source.shape}")
            return self.layout.axes.upper()
        if source.axes is not None:
            return source.axes
        if ndim == 2 or (ndim == 3 and not (movie and source.column_major)):
            return ("TYX" if movie else "ZYX")[-ndim:]
        if ndim < 2:
            raise InputError(f"an array of shape {source.shape} is no image")
        example = (
            ("YXZCT"[: ndim - 1] + "T" if source.column_major else "TZCYX"[: ndim - 2] + "YX") if movie else "CZYX"
        )
        raise InputError(f"nothing says what the axes of {source.shape} are; give --axes, such as {example}")

    def limit(self, values: int, what: str) -> None:
        if values > MAX_VALUES:
            raise InputError(f"{self.name}: {what} of {values:,} values is above the limit of {MAX_VALUES:,}")

    def read(self, axis: str = "T", part: slice = slice(None)) -> np.ndarray:
        """(T, Z, C, Y, X), restricted to a part of one axis."""
        values = self.source.read(tuple(part if own == axis else slice(None) for own in self.axes))
        with reading(self.name):
            self._check_type(values.dtype)
        axes = self.axes + "".join(axis for axis in ORDER if axis not in self.axes)
        values = values.reshape(values.shape + (1,) * (5 - values.ndim)).transpose([axes.index(axis) for axis in ORDER])
        return values.astype(self.dtype, copy=False)

    def grid(self, spatial: str) -> Grid:
        """The grid along these of the axes ZYX."""
        shape, affine, spacing = [self.sizes[axis] for axis in spatial], self.source.affine, self.layout.spacing
        columns = ["ZYX"[1 - len(affine) :].find(axis) for axis in spatial] if affine is not None else [-1]
        with reading(self.name):
            stated = Grid.regular(shape, spacing)
            if affine is None or -1 in columns:
                return stated
            linear = affine[:-1, columns]
            if len(linear) > len(shape) and (linear[2].any() or not np.linalg.det(linear[:2])):
                # A slanted slice has no place in 2D, so only its spacing is kept.
                own = Grid.regular(shape, np.linalg.norm(linear, axis=0)[::-1].tolist())
            else:
                own = Grid(tuple(shape), affine[np.ix_([*range(len(shape)), -1], [*columns, -1])])
            if spacing is None:
                return own
            return replace(own, affine=own.affine * np.r_[stated.spacing / own.spacing, 1])


def read_image(data: ImageLike, layout: Layout | None = None) -> Image:
    """A 2D or 3D image. The volumes of a 4D file are its channels."""
    arranged = Arranged(data, layout or Layout(), movie=False)
    sizes = arranged.sizes
    arranged.limit(int(np.prod(list(sizes.values()), dtype=object)), "an image")
    spatial = "".join(axis for axis in "ZYX" if sizes[axis] > 1)
    if len(spatial) < 2:
        raise InputError(f"{arranged.name}: an array of shape {arranged.source.shape} is no image")
    channels = sizes["T"] * sizes["C"]
    if len(spatial) == 2 and arranged.layout.axes is None and channels > MAX_CHANNELS:
        raise InputError(
            f"{arranged.name}: the axes are {arranged.axes}, which makes {channels} channels of a 2D image; "
            "for a volume give --axes ZYX, and for a movie use stabilize"
        )
    grid = arranged.grid(spatial)
    values = arranged.read().swapaxes(1, 2).reshape(channels, *grid.shape)
    return Image(values[0] if channels == 1 else values, grid)
