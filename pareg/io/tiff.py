"""TIFF: plain, BigTIFF, ImageJ hyperstacks and OME."""

import math
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.io import tiff_calibration
from pareg.io.joining import joined
from pareg.io.source import Source, listing, selector, storable
from pareg.io.tiff_pages import POSITIONS, from_series, page_runs, quiet

_THUMBNAIL_SHARE = 0.1


@contextmanager
def _opened(path: Path) -> Iterator[tuple[tifffile.TiffFile, Path | None]]:
    """The file with its OME metadata, also where that stands in a companion file."""
    with quiet(), tifffile.TiffFile(path) as file:
        link = ElementTree.fromstring(file.ome_metadata or "<OME/>").find("{*}BinaryOnly")
        if link is None:
            yield file, None
            return
    companion = path.with_name(PureWindowsPath(link.attrib["MetadataFile"]).name)
    with quiet():
        xml = None
        if companion.suffix.lower().startswith(".tif") and companion.exists():
            with tifffile.TiffFile(companion) as master:
                xml = master.ome_metadata
        elif companion.exists():
            xml = companion.read_text("utf-8-sig")
        with tifffile.TiffFile(path, omexml=xml, is_ome=xml is not None) as file:
            yield file, companion


def _check_chain(file: tifffile.TiffFile) -> None:
    """The last page that can be read must be the last one that was written."""
    if file.is_ome or file.is_scanimage or file.is_lsm or (place := file.pages.next_page_offset) is None:
        return  # OME metadata says what is missing; the others go on beyond 32-bit offsets
    file.filehandle.seek(place)
    pointer = file.filehandle.read(file.tiff.offsetsize)
    if len(pointer) < file.tiff.offsetsize or struct.unpack(file.tiff.offsetformat, pointer)[0]:
        raise InputError(f"the file is damaged or cut short after page {len(file.pages)}")


def _calibrated(source: Source, file: tifffile.TiffFile, number: int) -> Source:
    if file.series[number].kind == "ome":
        stated = ElementTree.fromstring(file.ome_metadata or "").findall("{*}Image")
        named = [image for image in stated if image.get("Name") == file.series[number].name]
        image = stated[number] if len(stated) == len(file.series) else (named or stated)[0]
        return tiff_calibration.ome(source, next(image.iterfind("{*}Pixels")))
    if file.is_imagej:
        return tiff_calibration.imagej(source, file.pages.first, file.imagej_metadata or {})
    return tiff_calibration.plain(source, file.pages.first)


def _frame_size(source: Source) -> list[int]:
    return [n for n, axis in zip(source.shape, source.labels, strict=True) if axis in "YX"]


def _batches(file: tifffile.TiffFile) -> list[Source]:
    """A file without separate images: what has the same frames is one recording, however it was appended."""
    first = file.series[0]
    if first.kind == "generic" and len(file.pages) < (count := (file.imagej_metadata or {}).get("images", 1)):
        raise InputError(f"the file is cut short: it has {len(file.pages)} of {count} pages")
    if first.kind == "generic" and len(file.series) > 1:  # these series go by how pages are stored, and not by order
        return page_runs(file, 0)
    parts = list(map(from_series, file.series))
    used = sum(1 if series.is_truncated else series.size // series.keyframe.size for series in file.series)
    if first.kind in ("imagej", "ome") and len(parts[0].files) <= 1:  # pages that were added after the metadata
        parts += page_runs(file, used)
    groups: dict[tuple, list[Source]] = {}
    for part in parts:
        groups.setdefault((*_frame_size(part), part.dtype), []).append(part)
    return list(map(_appended, groups.values()))


def _appended(parts: list[Source]) -> Source:
    if any("S" not in part.labels for part in parts):  # three frames in one batch are stored as a colour picture
        parts = [replace(part, axes=None) if part.labels == "SYX" and len(parts) > 1 else part for part in parts]
    return joined(parts, [f"part {number}" for number in range(len(parts))])


def _images(file: tifffile.TiffFile) -> list[tuple[str, Source]]:
    """Each separate image, with its name."""
    if len(file.series) > 1 and (file.series[0].kind == "ome" or len({series.name for series in file.series}) > 1):
        found = [(series.name, _calibrated(from_series(series), file, n)) for n, series in enumerate(file.series)]
    else:
        found = [("", _calibrated(source, file, 0)) for source in _batches(file)]
    images = []
    for name, source in found:
        axis = next((n for n, letter in enumerate(source.labels) if letter in POSITIONS), None)
        places = range(0 if axis is None else source.shape[axis])
        images += [(name, source)] if axis is None else [(f"position {n}", source.item(axis, n)) for n in places]
    return images


def open_source(path: Path, wanted: str | None = None) -> Source:
    """`wanted` is the number or the name of one of several images."""
    with _opened(path) as (file, companion):
        if not file.series:
            raise InputError("the file holds no image")
        _check_chain(file)
        images = _images(file)
    titles = [f"{n}: {f'{name} ' * bool(name)}{source.shape}" for n, (name, source) in enumerate(images)]
    sizes = [math.prod(_frame_size(source)) for _, source in images]
    if wanted is None:
        most = max(math.prod(source.shape) for _, source in images)
        chosen = [
            n
            for n, (_, source) in enumerate(images)
            if sizes[n] == max(sizes) or math.prod(source.shape) > _THUMBNAIL_SHARE * most
        ]
    else:
        chosen = [n for n, (name, _) in enumerate(images) if wanted in (str(n), name)][:1]
    if len(chosen) != 1:
        raise InputError(
            f"the file holds {len(images)} separate image(s) or stage positions ({listing(titles)}); "
            f"name one as {selector(path, 0)}"
        )
    source = images[chosen[0]][1]
    if wanted is None and len(images) > 1:
        source = source.noting(f"smaller pictures are left out ({listing(np.delete(titles, chosen))})")
    files = [path, *(other for other in source.files if other.name != path.resolve().name)]
    if companion is not None and not companion.exists():
        source = source.noting(f"the OME metadata in {companion.name} is missing, and with it the axes and spacing")
    return replace(source, files=(*files, *([companion] if companion and companion.exists() else [])))


def create(path: Path, shape: Sequence[int], dtype: np.dtype, axes: str, grid: Grid, interval_s: float | None) -> int:
    """Write all but the values, and return where these go. `axes` follow the order TZCYXS.

    Types that ImageJ has give an ImageJ hyperstack, the others OME-TIFF, which Fiji opens with Bio-Formats.
    """
    microns = (1000 * grid.spacing[::-1]).tolist() if grid.unit == "mm" else []
    large = math.prod(shape) * dtype.itemsize > 2**31
    notes: dict[str, Any] = {"axes": axes}
    options: dict[str, Any] = {"photometric": "rgb" if axes.endswith("S") else "minisblack"}
    if dtype.name in (("uint8",) if axes.endswith("S") else ("uint8", "uint16", "float32")):
        options["imagej"] = True
        if microns:
            options["resolution"] = (1 / microns[0], 1 / microns[1])
            notes |= {"unit": "um"} | ({"spacing": microns[2]} if len(microns) > 2 else {})
        notes |= {"finterval": interval_s} if interval_s else {}
    else:
        options |= {"ome": True, "bigtiff": large}
        notes |= {f"PhysicalSize{axis}": size for axis, size in zip("XYZ", microns, strict=False)}
        notes |= {"TimeIncrement": interval_s} if interval_s else {}
    # Near 4 GB it keeps one directory entry, as ImageJ does, and warns of that.
    with warnings.catch_warnings(action="ignore") if large else nullcontext():
        where = tifffile.imwrite(path, shape=tuple(shape), dtype=dtype, metadata=notes, returnoffset=True, **options)
    assert where is not None
    return where[0]


def write(path: Path, image: Image) -> None:
    values, axes = image.arranged("TZCYXS")
    values = values.astype(storable(values.dtype), copy=False)
    offset = create(path, values.shape, values.dtype, axes, image.grid, image.interval_s)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(np.ascontiguousarray(values).data)
