"""PNG and the other picture formats that Pillow reads."""

from pathlib import Path

import numpy as np
import PIL.Image

from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.io.source import Source


def open_source(path: Path) -> Source:
    with PIL.Image.open(path, formats=["PNG", "JPEG", "BMP"]) as picture:
        # A palette picture is a label map or a colour-mapped image: either way its indices are the data.
        values = np.array(picture.convert({"RGBA": "RGB", "LA": "L"}.get(picture.mode, picture.mode)))
    return Source.of(values, "YXS"[: values.ndim])


def write(path: Path, image: Image) -> None:
    colour = len(image.channels) == 3 and image.values.dtype == np.uint8
    if image.grid.ndim != 2 or not (
        colour or (len(image.channels) == 1 and image.values.dtype in ("uint8", "uint16", bool))
    ):
        raise InputError(f"{path.name}: PNG holds 2D images of 8 or 16 bits; use .tif or .nii for this one")
    PIL.Image.fromarray(np.moveaxis(image.values, 0, -1) if colour else image.channels[0]).save(path)
