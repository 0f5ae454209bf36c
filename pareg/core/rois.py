"""Places at which to measure a movie. Coordinates are (x, y) in pixels, with 0 at the first pixel's centre."""

from dataclasses import dataclass

import numpy as np

from pareg.core.errors import InputError


@dataclass(frozen=True)
class Section:
    """A line across a vessel. The diameter is averaged over `width` pixels of the vessel's length."""

    name: str
    start: tuple[float, float]
    end: tuple[float, float]
    width: float = 63.0


@dataclass(frozen=True, eq=False)
class Region:
    """The pixels whose centres lie inside an odd number of the outlines."""

    name: str
    outlines: tuple[np.ndarray, ...]

    def pixels(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """`covered`, for a region that must hold some."""
        rows, columns = self.covered(shape)
        if not len(rows):
            raise InputError(f"region {self.name} holds no pixel of the {shape} frames")
        return rows, columns

    def covered(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of its pixels in frames of this shape."""
        corners = np.concatenate(self.outlines)
        low, high = np.ceil(corners.min(0)).clip(0, shape[::-1]), (corners.max(0) + 1).clip(0, shape[::-1])
        (left, top), (right, bottom) = low.astype(int), np.maximum(high, low).astype(int)
        crossings, rows = np.zeros((bottom - top, right - left + 1), int), np.arange(top, bottom)
        for outline in self.outlines:
            for (x0, y0), (x1, y1) in zip(outline, np.roll(outline, 1, 0), strict=True):
                crossed = rows[(y0 <= rows) != (y1 <= rows)]
                columns = np.ceil(x0 + (crossed - y0) * (x1 - x0) / (y1 - y0 or 1) - 1e-9).clip(left, right)
                crossings[crossed - top, columns.astype(int) - left] += 1
        down, across = (crossings.cumsum(1)[:, :-1] % 2).nonzero()
        return down + top, across + left
