"""PNG and the other picture formats that Pillow reads."""

import math
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageMode
import PIL.ImageSequence

from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.io.source import DEFLATE_RATIO, Source, check_stored

_PLAIN_MODES = {"RGBA": "RGB", "LA": "L", "CMYK": "RGB", "PA": "P"}
_FORMATS = ["PNG", "JPEG", "BMP"]


def _decoded(path: Path, mode: str) -> np.ndarray:
    """(frames, rows, columns[, 3]). A palette picture's indices are its data: labels, or values before colouring."""
    with PIL.Image.open(path, formats=_FORMATS) as picture:
        frames = PIL.ImageSequence.Iterator(picture) if picture.format == "PNG" else [picture]
        return np.stack([np.asarray(frame if frame.mode == mode else frame.convert(mode)) for frame in frames])


def _decoded_deep(path: Path, colour: bool) -> np.ndarray:
    """Pillow would cut 16 bits to 8 where a pixel has several samples."""
    import imagecodecs

    return imagecodecs.png_decode(path.read_bytes())[None, ..., slice(3) if colour else 0]


def open_source(path: Path) -> Source:
    with path.open("rb") as file, PIL.Image.open(file, formats=_FORMATS) as picture:
        file.seek(0)
        start, stored, png = file.read(26), picture.mode, picture.format == "PNG"
        shape, count = picture.size[::-1], getattr(picture, "n_frames", 1) if png else 1
    bits, grey = (start[24], not start[25] & 2) if png else (8, False)  # from the IHDR chunk
    if png:
        check_stored(math.prod(shape) * bits // 8, path.stat().st_size, DEFLATE_RATIO)
    mode = _PLAIN_MODES.get(stored, stored)
    colour, deep = mode == "RGB" and not grey, bits == 16 and stored in ("RGB", "RGBA", "LA")
    source = Source(
        (count, *shape, *[3] * colour),
        np.dtype("uint16" if deep else PIL.ImageMode.getmode(mode).typestr if mode != "1" else bool),
        lambda index: (_decoded_deep(path, colour) if deep else _decoded(path, mode))[index],
        "TYX" + "S" * colour,
        notes=("its alpha channel is left out",) if stored.endswith("A") else (),
    )
    return source if count > 1 else source.item(0, 0)


def write(path: Path, image: Image) -> None:
    colour = len(image.channels) == 3 and image.frames == 1 and image.values.dtype == np.uint8
    if image.grid.ndim != 2 or not (
        colour or (len(image.channels) == 1 and image.values.dtype in ("uint8", "uint16", bool))
    ):
        raise InputError(f"{path.name}: PNG holds 2D images of 8 or 16 bits; use .tif or .nii for this one")
    PIL.Image.fromarray(np.moveaxis(image.values, 0, -1) if colour else image.channels[0]).save(path)
