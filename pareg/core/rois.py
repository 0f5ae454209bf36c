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
        """The rows and columns of its pixels."""
        from matplotlib.path import Path

        corners = np.concatenate(self.outlines)
        low, high = np.ceil(corners.min(0)).clip(0), np.minimum(corners.max(0) + 1, shape[::-1])
        x, y = np.meshgrid(*(np.arange(int(a), int(b)) for a, b in zip(low, high, strict=True)))
        points = np.c_[x.ravel(), y.ravel()]
        within = sum(Path(outline).contains_points(points) for outline in self.outlines) % 2 == 1 if len(points) else []
        if not np.any(within):
            raise InputError(f"region {self.name} holds no pixel of the {shape} frames")
        return points[within, 1], points[within, 0]
