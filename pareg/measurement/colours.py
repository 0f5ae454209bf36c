"""From colour pictures back to the values that were drawn."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from pareg.core.errors import InputError
from pareg.io.formats import reading
from pareg.io.tables import read_text

TOLERANCE = 24.0
"""How far from the map a colour may lie, in steps of 1/255: JPEG's error, and the spread among versions of one map."""
FIJI_BYTES = (768, 800)
"""The sizes of Fiji's binary .lut files, which end with 256 reds, greens and blues."""


def colour_table(name: str) -> np.ndarray:
    """(n, 3) from 0 to 255: a map of Matplotlib's, MATLAB's `parula`, or a .lut or text file with a row a colour."""
    import matplotlib

    for known in (name, name.lower()):
        with suppress(KeyError):
            return 255 * matplotlib.colormaps[known](np.linspace(0, 1, 256))[:, :3]
    if name.lower() == "parula":
        return cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], cv2.COLORMAP_PARULA)[0, :, ::-1].astype(float)
    if not (path := Path(name)).is_file():
        raise InputError(f"{name} is neither a colour map, such as jet, hot or parula, nor a file")
    with reading(path, "colour map"):
        if path.suffix.lower() == ".lut" and path.stat().st_size in FIJI_BYTES:
            return np.frombuffer(path.read_bytes()[-768:], np.uint8).reshape(3, 256).T.astype(float)
        lines = [line.replace(",", " ").split() for line in read_text(path).splitlines()]
        table = np.array([line[-3:] for line in lines if line and not line[0][0].isalpha()], float)
        if table.ndim != 2 or table.shape[1] != 3 or len(table) < 2:
            raise InputError("a colour map needs rows of red, green and blue")
    return table * 255 if table.max() <= 1 else table


def is_grey(pictures: np.ndarray) -> bool:
    """Whether (..., 3, rows, columns) hold one value three times."""
    return bool((pictures == pictures[..., :1, :, :]).all())


class ColourScale:
    """A colour map, and the values at its two ends."""

    _UNSEEN, _BLANK, _FOREIGN, _FIRST = range(4)

    def __init__(self, name: str, low: float, high: float) -> None:
        if not (np.isfinite([low, high]).all() and low != high):
            raise InputError(f"the range of {name} needs two different numbers, not {low} and {high}")
        self.table = colour_table(name).astype(np.float32)
        self._values = np.r_[[np.nan] * self._FIRST, np.linspace(low, high, len(self.table))].astype(np.float32)
        self._entries = np.zeros(1 << 24, np.uint16)
        """By colour, filled in as colours turn up."""

    def _learn(self, codes: np.ndarray) -> None:
        for part in np.array_split(codes, len(codes) // 16_384 + 1):
            colours = (part[:, None] >> [16, 8, 0] & 255).astype(np.float32)
            nearest = (np.square(self.table).sum(1) - 2 * colours @ self.table.T).argmin(1)
            off = np.linalg.norm(colours - self.table[nearest], axis=1) > TOLERANCE
            other = np.where(np.ptp(colours, axis=1) <= TOLERANCE, self._BLANK, self._FOREIGN)
            self._entries[part] = np.where(off, other, self._FIRST + nearest)

    def decode(self, pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values of (..., 3, rows, columns), NaN off the map; and which pixels are coloured, yet off the map."""
        if pictures.dtype != np.uint8:
            full = np.iinfo(pictures.dtype).max if pictures.dtype.kind == "u" else 1
            scale = 255 / full if full > 1 or not np.nanmax(pictures) > 2 else 1
            pictures = (np.nan_to_num(pictures) * scale).round().clip(0, 255)
        red, green, blue = np.moveaxis(pictures, -3, 0).astype(np.int32)
        codes = red << 16 | green << 8 | blue
        self._learn(np.unique(codes[self._entries[codes] == self._UNSEEN]))
        entries = self._entries[codes]
        return self._values[entries], entries == self._FOREIGN
