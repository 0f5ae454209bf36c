"""What the axes of an input mean: from its file or from the user, never from its sizes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.io.formats import ImageLike, Raw, open_source, reading
from pareg.io.source import MAX_CHANNELS, UNNAMED, Source, in_plane

MAX_VALUES = 2_000_000_000
"""The most values in one volume or one frame: about fifty breast scans."""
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
    header: int = 0
    """Bytes before the values of a raw binary file."""
    wavelengths: tuple[float, ...] | None = None
    """Of the channels, in nm."""
    interleaved_along: str | None = None
    """X or Y, if a movie's wavelengths take turns from pulse to pulse or from line to line along that axis."""
    signal: str = "auto"
    """Whether Z runs along raw A-lines (`rf`), or holds an `amplitude`."""
    energies: tuple[float, ...] | str | None = None
    """Of the laser's pulses: one for each wavelength, or a file with one for each pulse."""
    extinction: str | None = None
    """A table with the columns nm, hbo2 and hb, in place of pareg's."""
    close_gaps: bool = False
    """Whether a folder's files follow each other even where their numbers skip some."""

    def __post_init__(self) -> None:
        """Values take the types in which they can be saved."""
        for name in ("spacing", "shape"):
            if isinstance(value := getattr(self, name), list | np.ndarray):
                object.__setattr__(self, name, tuple(np.ravel(value).tolist()))
        for name in ("wavelengths", "energies", "extinction"):
            if (value := getattr(self, name)) is not None:
                named = isinstance(value, str | Path) and name != "wavelengths"
                object.__setattr__(self, name, str(value) if named else tuple(np.array(value, float).ravel().tolist()))

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Layout":
        """The layout that some of `options` describe. These are removed from it."""
        return cls(**{field.name: options.pop(field.name) for field in fields(cls) if field.name in options})

    def fitted_to(self, data: ImageLike) -> "Layout":
        """For a further input of a job: these axes hold only where they fit, and the file names no time axis."""
        source = open_source(data, self.raw)
        sizes = [len(form.shape) for form in (source, source.alternative) if form]
        fits = self.axes is not None and len(self.axes) in sizes and "T" not in (source.axes or "")
        return self if fits else replace(self, axes=None)

    def for_further(self, data: ImageLike, originals: Sequence[Path], variable: str | None = None) -> "Layout":
        """For a file that a result is applied to, where this layout was stated for the input at one of `originals`.

        What the file says itself holds, unless that input said the same and was corrected.
        """
        source, first = open_source(data, self.raw), None
        if self.axes is None and self.spacing is None and self.interval is None:
            return self
        with suppress(InputError, StopIteration):
            path = next(path for path in originals if path.exists())
            first = open_source(f"{path}:{variable}" if variable else path, self.raw)

        def holds(key: str) -> bool:
            stated, corrected = getattr(source, key), getattr(first, key, None)
            if stated is None or corrected is None or np.shape(stated) != np.shape(corrected):
                return stated is None
            return np.allclose(stated, corrected, rtol=1e-4)

        axes = self.fitted_to(source).axes if source.axes is None or UNNAMED in source.axes else None
        corrected_axes = first is not None and source.axes is not None and source.axes == first.axes
        return replace(
            self,
            axes=self.axes if corrected_axes else axes,
            spacing=self.spacing if holds("affine") else None,
            interval=self.interval if holds("interval_s") else None,
        )

    def unheeded(self, notes: Sequence[str]) -> list[str]:
        """Without those whose advice this layout has taken."""
        given = [f"--{name}" for name in ("axes", "spacing") if getattr(self, name) is not None]
        return [note for note in notes if not any(flag in note for flag in given)]

    @property
    def raw(self) -> Raw | None:
        if (self.shape is None) != (self.dtype is None):
            raise InputError("raw binary needs both --shape and --dtype")
        return (self.shape, self.dtype, self.header) if self.shape and self.dtype else None


def _examples(source: Source, movie: bool) -> str:
    """Axes that fit a source with unnamed ones."""
    if movie and source.column_major and source.axes is None:
        return "YXZC"[: len(source.shape) - 1] + "T"
    examples = []
    for form in filter(None, (source, source.alternative)):
        for order in ("TZC", "TCZ") if movie else ("ZCT",):
            free = [axis for axis in order if axis not in form.labels.replace("S", "C")][: form.labels.count(UNNAMED)]
            letters = iter(sorted(free, key=("TZC" if movie else "TCZ").index))
            examples.append("".join(next(letters, axis) if axis == UNNAMED else axis for axis in form.labels))
    return " or ".join(dict.fromkeys(examples))


class Arranged:
    """A source seen as (T, Z, C, Y, X), with length 1 for the axes that it lacks."""

    def __init__(self, data: ImageLike, layout: Layout, *, movie: bool) -> None:
        self.source = source = open_source(data, layout.raw)
        self.name, self.notes = source.name, layout.unheeded(source.notes)
        if source.spaced and not layout.close_gaps:
            advice = "to read the files without a gap, give --close-gaps"
            if not movie or layout.interleaved > 1:
                raise InputError(f"{self.name}: {'; '.join(source.notes)}; {advice}")
            self.source = source = source.spaced
            self.notes.append(f"blank frames keep the missing ones' places in time; {advice}")
        if source.alternative and len(layout.axes or "") == len(source.alternative.shape):
            self.source = source.alternative
        self.layout, self.dtype = layout, self.source.dtype.newbyteorder("=")
        with reading(self.name):
            self._check_type(self.dtype)
            axes = self._axes(self.source, movie)
            self.colour, self.axes = "S" in axes, axes.replace("S", "C")
            if {"C", "S"} <= set(axes):
                raise InputError(f"axes {axes} have both channels and colours; give one channel")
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
        if ndim < 2:
            raise InputError(f"an array of shape {source.shape} is no image")
        labels = source.labels
        free = [axis for axis in ("TZ" if movie else "ZT") + "C" if axis not in labels.replace("S", "C")]
        if UNNAMED not in labels:
            return labels
        if labels.count(UNNAMED) == 1 and free and not (movie and source.column_major and source.axes is None):
            return labels.replace(UNNAMED, free[0])
        if labels.count(UNNAMED) > len(free):
            raise InputError(f"an array of shape {source.shape} has more axes than time, depth and channels")
        raise InputError(
            f"nothing says what the axes of {source.shape} are; give --axes, such as {_examples(source, movie)}"
        )

    def named_notes(self) -> tuple[str, ...]:
        """Each after the name of the file, without its folders, which may carry a patient's name."""
        return tuple(f"{Path(self.name).name}: {note}" for note in dict.fromkeys(self.notes))

    def limit(self, values: int, what: str) -> None:
        if values > MAX_VALUES:
            raise InputError(f"{self.name}: {what} of {values:,} values is above the limit of {MAX_VALUES:,}")

    def read(self, axis: str = "T", part: slice = slice(None)) -> np.ndarray:
        """(T, Z, C, Y, X), restricted to a part of one axis."""
        values = self.source.read(tuple(part if stored == axis else slice(None) for stored in self.axes))
        with reading(self.name):
            self._check_type(values.dtype)
        axes = self.axes + "".join(axis for axis in ORDER if axis not in self.axes)
        values = values.reshape(values.shape + (1,) * (5 - values.ndim)).transpose([axes.index(axis) for axis in ORDER])
        return values.astype(self.dtype, copy=False)

    def _columns(self, spatial: str) -> list[int] | None:
        """The affine's column for each of these axes. Where --axes renames the file's axes, their spacing follows."""
        assert self.source.affine is not None
        known, labels = "ZYX"[1 - len(self.source.affine) :], self.source.labels
        stated = [labels[self.axes.index(axis)] if axis in self.axes else axis for axis in spatial]
        # A file without a Z axis can only mean its slice spacing for the images that it has.
        stated = ["Z" if "Z" not in labels and axis not in "YX" else axis for axis in stated]
        return [known.index(axis) for axis in stated] if set(stated) <= set(known) else None

    def grid(self, spatial: str) -> Grid:
        """The grid along these of the axes ZYX."""
        shape, affine, spacing = [self.sizes[axis] for axis in spatial], self.source.affine, self.layout.spacing
        with reading(self.name):
            stated = Grid.regular(shape, spacing)
            columns = None if affine is None else self._columns(spatial)
            if affine is None or columns is None:
                return stated
            if not self.source.oriented and columns != sorted(columns):
                found = Grid.regular(shape, np.linalg.norm(affine[:-1, columns], axis=0)[::-1].tolist())
            else:
                found = Grid(tuple(shape), in_plane(affine, columns) if len(shape) == 2 else affine[:, [*columns, -1]])
            if spacing is None:
                return found
            return replace(found, affine=found.affine * np.r_[stated.spacing / found.spacing, 1])


def read_image(data: ImageLike, layout: Layout | None = None, *, movie: bool = False) -> Image:
    """A 2D or 3D image. Its channels are those of each of its time points.

    For a `movie` of 2D frames, slices count as frames where there is no time axis.
    """
    arranged = Arranged(data, layout := layout or Layout(), movie=movie)
    sizes, shape = dict(arranged.sizes), arranged.source.shape
    arranged.limit(int(np.prod(list(sizes.values()), dtype=object)), "an image")
    if movie and sizes["T"] == 1 and min(sizes["Y"], sizes["X"]) > 1:
        sizes |= {"T": sizes["Z"], "Z": 1}
    spatial = "".join(axis for axis in "ZYX" if sizes[axis] > 1)
    if len(spatial) < 2:
        raise InputError(f"{arranged.name}: an array of shape {shape} is no image")
    channels = sizes["T"] * sizes["C"]
    if len(shape) == 3 and len(spatial) == 2 and layout.axes is None and channels > MAX_CHANNELS and not movie:
        volume = "".join(axis if axis in "YX" else "Z" for axis in arranged.axes)
        raise InputError(
            f"{arranged.name}: the axes are {arranged.axes}, which makes {channels} channels of a 2D image; for a "
            f"volume give --axes {volume}, to register their mean --axes {arranged.axes}, and for a movie use stabilize"
        )
    grid = arranged.grid(spatial)
    if grid.unit != "mm" and arranged.source.affine is not None:
        arranged.notes.append("it states a pixel size but no distance between slices; give --spacing X Y Z")
    values = arranged.read()
    values = (values.swapaxes(1, 2) if sizes["Z"] > 1 else values).reshape(channels, *grid.shape)
    interval = (layout.interval or arranged.source.interval_s) if sizes["T"] > 1 else None
    return Image(
        values[0] if channels == 1 else values, grid, sizes["T"], interval, arranged.colour, arranged.named_notes()
    )
