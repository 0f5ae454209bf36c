"""TIFF: plain, BigTIFF, ImageJ hyperstacks and OME."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.io.source import MM_PER_UNIT, SECONDS_PER_UNIT, Index, Source, mapped, spacing_affine, storable


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """tifffile only logs a broken chain of pages, and goes on with the frames before the break."""
    records = BufferingHandler(1000)
    tifffile.logger().addHandler(records)
    try:
        yield
    finally:
        tifffile.logger().removeHandler(records)
    for record in records.buffer:
        message = record.getMessage()
        if (record.levelno >= logging.ERROR and "TiffTag" not in message) or "missing" in message:
            raise InputError(f"the file is damaged or cut short: {message.split('> ', 1)[-1]}")


def _calibration(file: tifffile.TiffFile) -> tuple[np.ndarray | None, float | None]:
    """The affine and the frame interval. A bare TIFF resolution is a printer's, and is ignored."""
    if file.is_ome:
        pixels = next(ElementTree.fromstring(file.ome_metadata or "").iterfind(".//{*}Pixels"))
        sizes = [
            float(pixels.get(key, 0)) * MM_PER_UNIT.get(pixels.get(key + "Unit", "µm"), 0)
            for key in ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ")
        ]
        interval = float(pixels.get("TimeIncrement", 0)) * SECONDS_PER_UNIT.get(pixels.get("TimeIncrementUnit", "s"), 0)
        return spacing_affine(sizes), interval or None
    notes = file.imagej_metadata or {}
    units = [MM_PER_UNIT.get(str(notes.get(key, notes.get("unit"))).lower(), 0) for key in ("unit", "yunit", "zunit")]
    # ImageJ leaves the slice spacing out when it is one unit.
    steps = [*(1 / value if value else 0 for value in file.pages.first.resolution), notes.get("spacing", 1)]
    interval = notes.get("finterval", 0) * SECONDS_PER_UNIT.get(notes.get("tunit", "sec"), 0)
    return spacing_affine([step * unit for step, unit in zip(steps, units, strict=True)]), interval or None


def open_source(path: Path) -> Source:
    with _refusing_damage(), tifffile.TiffFile(path) as file:
        if not file.series:
            raise InputError("the file holds no image")
        series, page = file.series[0], file.series[0].keyframe
        shape, axes, dtype = series.shape, series.axes, np.dtype(series.dtype)
        appended = len(file.series) > 1 and all(other.shape == page.shape for other in file.series)
        if appended:  # frames written one at a time, each as a series of its own
            shape, axes = (len(file.series), *shape), "Q" + axes
        elif sum(other.size > 0.1 * series.size for other in file.series) > 1:
            raise InputError(f"the file holds {len(file.series)} separate images; save the one to use on its own")
        affine, interval = _calibration(file)
        offset, page_axes = None if appended else series.dataoffset, len(page.shape)
        stored = dtype.newbyteorder(file.byteorder)
        last = (file.series[-1] if appended else series).pages[-1] if offset is None else None
        if (
            last is not None
            and max(np.add(last.dataoffsets, last.databytecounts), default=0) > last.parent.filehandle.size
        ):
            raise InputError("the file is cut short")

    opened: list[tifffile.TiffFile] = []

    def read_pages(index: Index) -> np.ndarray:
        if not opened:
            opened.append(tifffile.TiffFile(path))
        outer = len(shape) - page_axes
        keys = np.arange(np.prod(shape[:outer], dtype=int)).reshape(shape[:outer])[index[:outer]]
        values = opened[0].asarray(keys.ravel().tolist(), series=None if appended else 0)
        if keys.size == 0 or keys.max() + 1 == np.prod(shape[:outer]):
            opened.pop().close()
        return values.reshape(*keys.shape, *shape[outer:])[(slice(None),) * outer + index[outer:]]

    read = read_pages if offset is None else mapped(path, shape, stored, offset, path.stat().st_size)
    unlabelled = [axis for axis in axes if axis not in "TZCYXS"]
    if len(unlabelled) == 1 and "S" in axes and "Z" not in axes:
        axes, unlabelled = axes.replace(unlabelled[0], "Z"), []
    return Source(shape, dtype, read, None if unlabelled else axes, affine, interval)


def create(path: Path, shape: Sequence[int], dtype: np.dtype, axes: str, grid: Grid, interval_s: float | None) -> int:
    """Write all but the values, and return where these go. `axes` follow the order TZCYXS.

    Types that ImageJ has give an ImageJ hyperstack, the others OME-TIFF, which Fiji opens with Bio-Formats.
    """
    microns = (1000 * grid.spacing[::-1]).tolist() if grid.unit == "mm" else []
    notes: dict[str, Any] = {"axes": axes}
    options: dict[str, Any] = {"photometric": "rgb" if axes.endswith("S") else "minisblack"}
    if dtype.name in (("uint8",) if axes.endswith("S") else ("uint8", "uint16", "float32")):
        options["imagej"] = True
        if microns:
            options["resolution"] = (1 / microns[0], 1 / microns[1])
            notes |= {"unit": "um"} | ({"spacing": microns[2]} if len(microns) > 2 else {})
        notes |= {"finterval": interval_s} if interval_s else {}
    else:
        options |= {"ome": True, "bigtiff": np.prod(shape, dtype=float) * dtype.itemsize > 2**31}
        notes |= {f"PhysicalSize{axis}": size for axis, size in zip("XYZ", microns, strict=False)}
        notes |= {"TimeIncrement": interval_s} if interval_s else {}
    with warnings.catch_warnings(action="ignore"):  # above 4 GB it keeps one directory entry, as ImageJ does
        where = tifffile.imwrite(path, shape=tuple(shape), dtype=dtype, metadata=notes, returnoffset=True, **options)
    assert where is not None
    return where[0]


def write(path: Path, image: Image) -> None:
    values, axes = image.values, "ZYX"[-image.grid.ndim :]
    if values.ndim > image.grid.ndim:
        values, axes = np.moveaxis(values, 0, -3), axes.replace("YX", "CYX")
    values = values.astype(storable(values.dtype), copy=False)
    offset = create(path, values.shape, values.dtype, axes, image.grid, None)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(np.ascontiguousarray(values).data)
