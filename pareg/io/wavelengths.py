"""Wavelengths that take turns in a scanner's file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from pareg.core.errors import InputError
from pareg.io.formats import ImageLike
from pareg.io.layout import ORDER, Arranged, Layout

Flip = tuple[int, ...]
"""The image axes, counted from the end, along which a channel is stored backwards."""
FLIPS: tuple[Flip, ...] = ((), (-1,), (-2,), (-2, -1))
COMPARED_PIXELS = 48
"""Channels are compared on so few pixels a side that the motion between them does not matter."""
LEAST_MATCH, LEAST_GAIN = 0.5, 0.15
"""A mirrored channel correlates this well with the first one, and by this much better than as it is stored."""


class Interleaved(Arranged):
    """A source whose wavelengths take turns along X or Y, from pulse to pulse or from line to line."""

    def __init__(self, data: ImageLike, layout: Layout, **options: Any) -> None:
        super().__init__(data, layout, **options)
        self.along, count = str(layout.interleaved_along).upper(), len(layout.wavelengths or ())
        if self.along not in ("X", "Y") or count < 2:
            raise InputError("--interleaved-along takes X or Y, and needs two or more --wavelengths")
        if self.sizes["C"] > 1 or self.sizes[self.along] % count:
            raise InputError(
                f"{self.name}: {self.sizes['C']} channel(s) of {self.sizes[self.along]} pixels along {self.along} "
                f"are not {count} wavelengths in turn"
            )
        self.sizes |= {"C": count, self.along: self.sizes[self.along] // count}
        if self.source.affine is not None and (columns := self._columns(self.along)):
            affine = self.source.affine.copy()
            affine[:, columns] *= count  # the file's spacing is from one stored pixel to the next
            self.source = replace(self.source, affine=affine)

    def read(self, axis: str = "T", part: slice = slice(None)) -> np.ndarray:
        values, along, count = super().read(axis, part), ORDER.index(self.along), self.sizes["C"]
        turns = [values[(slice(None),) * along + (slice(turn, None, count),)] for turn in range(count)]
        return np.concatenate(turns, ORDER.index("C"))


def mirrored_channels(sample: np.ndarray) -> list[Flip]:
    """How each channel of (frames, depth, channels, rows, columns) is mirrored against the first.

    Where wavelengths take turns by line or frame, a scanner that sweeps both ways records every second one backwards.
    """
    images = np.nan_to_num(sample.max(1).astype(np.float32) - (sample.min(1) if sample.shape[1] > 1 else 0))
    size = [min(n // 2 or 1, COMPARED_PIXELS) for n in images.shape[:1:-1]]
    small = np.array([[cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in frame] for frame in images])
    small -= small.mean((2, 3), keepdims=True)
    small /= np.linalg.norm(small, axis=(2, 3), keepdims=True).clip(np.finfo(np.float32).tiny)
    matches = np.array([(np.flip(small, flip) * small[:, :1]).sum((2, 3)).mean(0) for flip in FLIPS]).T
    return [FLIPS[match.argmax()] if match.max() > max(LEAST_MATCH, match[0] + LEAST_GAIN) else () for match in matches]


def unmirrored(values: np.ndarray, flips: Sequence[Flip]) -> np.ndarray:
    """(..., channels, rows, columns) with every channel the right way round."""
    if not any(flips):
        return values
    return np.stack([np.flip(values[..., channel, :, :], flip) for channel, flip in enumerate(flips)], -3)
