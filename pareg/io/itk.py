"""NRRD and MetaImage, and conversions to and from SimpleITK."""

import math
import re
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import Grid, homogeneous
from pareg.core.image import Image
from pareg.io.itk_files import readable, writable
from pareg.io.source import (
    DEFLATE_RATIO,
    MM_PER_UNIT,
    NO_SPACING,
    SECONDS_PER_UNIT,
    Source,
    check_stored,
    in_plane,
    in_units,
    is_bare,
    storable,
)

MAX_HEADER_BYTES = 1 << 20
_SPACING_FIELDS = {"spacedirections", "spacings", "elementspacing", "elementsize"}


def _affine(header: sitk.Image | sitk.ImageFileReader) -> np.ndarray:
    size = header.GetDimension()
    linear = (np.reshape(header.GetDirection(), (size, size)) * header.GetSpacing())[:3, :3]
    return homogeneous(linear[:, ::-1], np.array(header.GetOrigin()[:3]))


def to_itk(values: np.ndarray, grid: Grid) -> sitk.Image:
    """(*grid.shape[, components]) as an ITK image."""
    image = sitk.GetImageFromArray(values, isVector=values.ndim > grid.ndim)
    image.SetSpacing(grid.spacing[::-1].tolist())
    image.SetDirection((grid.linear / grid.spacing)[:, ::-1].ravel().tolist())
    image.SetOrigin(grid.affine[:-1, -1].tolist())
    return image


def field_to_deformation(field: sitk.Image, unit: str) -> Deformation:
    """From an ITK displacement image."""
    return Deformation(Grid(field.GetSize()[::-1], _affine(field), unit), sitk.GetArrayFromImage(field).astype(float))


def _fields(path: Path) -> dict[str, str]:
    """The text header, since ITK passes over its units and makes up a spacing where there is none.

    Keys are in lower case and without spaces: NRRD takes `space units` and `spaceunits` alike.
    """
    with path.open("rb") as file:
        text = file.read(MAX_HEADER_BYTES).decode("utf-8", "surrogateescape").replace("\r\n", "\n")
    end = re.search(r"\n\n" if text.startswith("NRRD") else r"ElementDataFile.*", text)
    lines = re.findall(r"^([^#:=\n]+?)\s*(?::=|:|=)[ \t]*(.*?)[ \t]*$", text[: end and end.end()], re.MULTILINE)
    return {key.lower().replace(" ", ""): value for key, value in lines}


def _data_files(path: Path, fields: dict[str, str]) -> list[Path] | None:
    """The file with the values, if that is another one. None where there is a list of them."""
    name = fields.get("elementdatafile") or fields.get("datafile") or "LOCAL"
    if name.upper() == "LOCAL":
        return []
    if name.startswith("LIST") or "%" in name:
        return None
    if not (path.parent / name).is_file():
        raise InputError(f"its values are in {name}, which is missing")
    return [path.parent / name]


def _calibration(header: sitk.ImageFileReader, fields: dict[str, str]) -> tuple[np.ndarray | None, float | None]:
    """The affine in mm, and the interval."""
    stated = re.findall(r'"([^"]*)"', fields.get("spaceunits") or fields.get("units", ""))
    units = [unit for unit in stated if unit] or [fields.get("distanceunits", "mm").strip("?") or "mm"]
    ndim, seconds = min(header.GetDimension(), 3), in_units(SECONDS_PER_UNIT, units[-1])
    interval = float(fields.get("pareg_interval_s", 0)) or (seconds and seconds * header.GetSpacing()[-1])
    scales = [in_units(MM_PER_UNIT, unit) for unit in (units * ndim)[:ndim]]
    bare = fields.get("pareg_note") == NO_SPACING and set(header.GetSpacing()[:ndim]) == {1}
    if bare or not _SPACING_FIELDS & set(fields) or not all(scales[:2]):
        return None, interval
    affine = _affine(header)
    affine[:-1] *= np.array([scale or 1.0 for scale in scales])[:, None]
    return affine if all(scales) else in_plane(affine), interval


def open_source(path: Path) -> Source:
    fields = _fields(path)
    data = _data_files(path, fields)
    header = sitk.ImageFileReader()
    with readable(path, data or ()) as name:
        header.SetFileName(name)
        header.ReadImageInformation()
    shape, axes = header.GetSize()[::-1], "TZYX"[-header.GetDimension() :]
    if header.GetNumberOfComponents() > 1:
        sequence = "T" not in axes and any(key.endswith("indexvalues") for key in fields)  # as 3D Slicer saves one
        shape, axes = (*shape, header.GetNumberOfComponents()), axes + ("T" if sequence else "C")
    dtype = sitk.GetArrayFromImage(sitk.Image([1, 1], header.GetPixelID())).dtype
    packed = fields.get("encoding", "raw") != "raw" or fields.get("compresseddata", "").lower() == "true"
    if data is not None:
        check_stored(
            math.prod(shape) * dtype.itemsize, [path, *data][-1].stat().st_size, DEFLATE_RATIO if packed else 1
        )

    @cache
    def values() -> np.ndarray:
        with readable(path, data or ()) as name:
            return sitk.GetArrayFromImage(sitk.ReadImage(name))

    affine, interval = _calibration(header, fields)
    axes = axes.replace("Z", "T") if interval and "T" not in axes else axes
    files = (path, *(data or ()))
    return Source(shape, dtype, lambda index: values()[index], axes, affine, interval, oriented=True, files=files)


def write(path: Path, image: Image) -> None:
    """Channels are the components of a vector, and time is the fourth axis."""
    values, grid = image.arranged("TZYXC")[0], image.grid
    values = values.astype(storable(values.dtype), copy=False)
    if image.frames > 1:
        frames = [to_itk(frame, grid) for frame in values]
        frames = frames if grid.ndim == 3 else [sitk.JoinSeries([frame]) for frame in frames]
        stored = sitk.JoinSeries(frames, 0.0, image.interval_s or 1.0)
        if image.interval_s:
            stored.SetMetaData("pareg_interval_s", repr(image.interval_s))
    else:
        stored = to_itk(values, grid)
    if is_bare(grid):
        stored.SetMetaData("pareg_note", NO_SPACING)
    with writable(path, values.nbytes) as name:
        sitk.WriteImage(stored, name)
