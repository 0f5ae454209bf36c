"""The pages of a TIFF as sources, checked against the size of their files."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import tifffile

from pareg.core.errors import InputError
from pareg.io.source import DEFLATE_RATIO, UNNAMED, Index, Source, check_stored, mapped

_RATIOS = {1: 1, 5: 4096, 8: DEFLATE_RATIO, 32946: DEFLATE_RATIO, 32773: 64}
"""By compression tag, the most that none, LZW, deflate and PackBits can shrink a page."""
_ANY_RATIO = 1_000_000
POSITIONS = "RMP"
"""tifffile's letters for axes of stage positions and tiles."""
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)

Page = tifffile.TiffPage | tifffile.TiffFrame


@contextmanager
def quiet() -> Iterator[None]:
    """tifffile logs damage and goes on. The checks here find it in the file, whatever other threads log."""
    tifffile.logger().addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        tifffile.logger().removeHandler(handler)


def _is_whole(page: Page | None) -> bool:
    if page is None or not any(page.databytecounts):
        return False
    return max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) <= page.parent.filehandle.size


def _from_pages(pages: Sequence[Any], shape: tuple[int, ...], key: tifffile.TiffPage) -> Source:
    """Decodes only the pages that are asked for, and keeps no file open."""
    needed = math.prod(key.shape) * key.bitspersample // 8
    check_stored(needed, key.parent.filehandle.size, _RATIOS.get(key.compression, _ANY_RATIO))
    outer = next(n for n in range(len(shape)) if math.prod(shape[n:]) <= key.size)
    if math.prod(shape[:outer]) != len(pages):
        raise InputError(f"the file is cut short: it has {len(pages)} of {math.prod(shape[:outer])} pages")
    numbers, lock = np.arange(len(pages)).reshape(shape[:outer]), Lock()

    def read(index: Index) -> np.ndarray:
        chosen = np.asarray(numbers[index[:outer]])
        values = np.empty((chosen.size, *shape[outer:]), key.dtype)
        with lock, quiet(), ExitStack() as files:
            for target, page in zip(values, (pages[number] for number in chosen.ravel().tolist()), strict=True):
                if (handle := page.parent.filehandle).closed:
                    files.close()
                    handle.open()
                    files.callback(handle.close)
                target[...] = page.asarray().reshape(target.shape)
        return values.reshape(*chosen.shape, *shape[outer:])[(slice(None),) * outer + index[outer:]]

    return Source(shape, np.dtype(key.dtype), read)


def _whole_part(source: Source, pages: Sequence[Page | None], planned: bool) -> Source:
    """An OME file that lacks its last `planned` frames is an acquisition that was stopped."""
    whole = np.array(list(map(_is_whole, pages)))
    if whole.all():
        return source
    axis = next((source.labels.index(letter) for letter in "TZ" if letter in source.labels), None)
    if not planned or axis is None:
        raise InputError(f"the file is cut short: page {whole.argmin()} is not whole")
    outer = next(n for n in range(len(source.shape) + 1) if math.prod(source.shape[:n]) == len(pages))
    frames = np.asarray(whole.reshape(source.shape[:outer]).all(tuple(n for n in range(outer) if n != axis)))
    count = int(frames.argmin())
    if not count or frames[count:].any():
        raise InputError(f"image {count} of the {len(frames)} that its OME metadata lists is missing or cut short")
    return source.head(axis, count).noting(f"the acquisition stopped after {count} of {len(frames)} planned images")


def _without_alpha(source: Source, key: tifffile.TiffPage) -> Source:
    if "S" not in source.labels:
        return source
    axis = source.labels.index("S")
    if key.extrasamples and key.extrasamples[-1] in _ALPHA:
        count = source.shape[axis] - 1
        if key.is_shaped and key.planarconfig == tifffile.PLANARCONFIG.SEPARATE and np.ptp(key.asarray()[-1]):
            # Unless told otherwise, tifffile stores four frames as red, green, blue and alpha.
            return replace(source, axes=source.labels.replace("S", UNNAMED if len(source.shape) == 3 else "C"))
        return (source.head(axis, count) if count > 1 else source.item(axis, 0)).noting("its alpha channel is left out")
    return source


def from_series(series: tifffile.TiffPageSeries) -> Source:
    key, shape = series.keyframe, tuple(map(int, series.shape))
    if series.kind != "ome" and series.dataoffset is not None:
        handle, dtype, pages = key.parent.filehandle, np.dtype(series.dtype), []
        read = mapped(handle.path, shape, dtype.newbyteorder(key.parent.byteorder), series.dataoffset, handle.size)
        source = Source(shape, dtype, read)
    else:
        source = _from_pages(pages := list(series), shape, key)
    # E is a wavelength.
    axes = "".join(axis if axis in "TZCYXS" + POSITIONS else UNNAMED for axis in series.axes.replace("E", "C"))
    files = tuple(dict.fromkeys(Path(page.parent.filehandle.path) for page in pages if page is not None))
    source = replace(source, axes=None if axes == source.labels else axes, files=files)
    return _without_alpha(_whole_part(source, pages, series.kind == "ome"), key)


def page_runs(file: tifffile.TiffFile, start: int) -> list[Source]:
    """The pages from `start` on, by their shape and type, in the order of the file."""
    groups: dict[tuple, list[tifffile.TiffPage]] = {}
    for page in (file.pages.get(number, aspage=True).aspage() for number in range(start, len(file.pages))):
        groups.setdefault((page.shape, page.dtype), []).append(page)
    runs = []
    for pages in groups.values():
        key = pages[0]
        source = replace(_from_pages(pages, (len(pages), *key.shape), key), axes=UNNAMED + key.axes)
        runs.append(_without_alpha(_whole_part(source, pages, False), key))
    return runs
