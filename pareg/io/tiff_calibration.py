"""The sizes, intervals and values that ImageJ and OME state in a TIFF."""

from collections.abc import Callable
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from pareg.core.errors import InputError
from pareg.io.source import MM_PER_UNIT, SECONDS_PER_UNIT, Source, in_units, spacing_affine, usual_interval

_NO_LENGTH = ("", "none", "pixel", "pixels", "px", "reference frame")
_PRINTERS_DPI = (1, 25.4, 72, 96, 100, 120, 144, 150, 200, 300, 400, 600, 1200)
_FUNCTIONS: dict[int, Callable[..., np.ndarray]] = {
    **dict.fromkeys(range(4), lambda x, *terms: np.polyval(terms[::-1], x)),
    4: lambda x, a, b: a * np.exp(b * x),
    5: lambda x, a, b: np.where(x > 0, a * x**b, 0),
    6: lambda x, a, b: a * np.log(b * np.where(x == 0, 0.5, x)),
    7: lambda x, a, b, c, d: d + (a - d) / (1 + (x / c) ** b),
    11: lambda x, a, b, c: a * np.exp(-b * x) + c,
    13: lambda x, a, b, c: a * (1 - np.exp(-b * x)) + c,
}
"""ImageJ's calibration functions, by their numbers in `ij.measure.Calibration`, as `CurveFitter.f` computes them.

The logarithm of 0 is taken at half a count. ImageJ's -1000 a there would outweigh the whole image.
"""
_NO_FUNCTION = 20


def _sized(source: Source, steps: list[float], units: list[object]) -> Source:
    sizes = [abs(step) * (in_units(MM_PER_UNIT, unit) or 0) for step, unit in zip(steps, units, strict=True)]
    if steps[0] and not sizes[0] and str(units[0]).strip().lower() not in _NO_LENGTH:
        return source.noting(f"its unit {units[0]!r} is no known length; give --spacing")
    return replace(source, affine=spacing_affine(sizes))


def ome(source: Source, pixels: Element) -> Source:
    keys = ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ")
    source = _sized(
        source, [float(pixels.get(key, 0)) for key in keys], [pixels.get(f"{key}Unit", "µm") for key in keys]
    )

    def seconds(element: Element, key: str) -> float:
        return float(element.get(key, 0)) * SECONDS_PER_UNIT.get(element.get(f"{key}Unit", "s"), 0)

    planes = [plane for plane in pixels.iterfind("{*}Plane") if plane.get("TheZ", "0") == plane.get("TheC", "0") == "0"]
    stamps = sorted(seconds(plane, "DeltaT") for plane in planes if "DeltaT" in plane.attrib)
    return replace(source, interval_s=seconds(pixels, "TimeIncrement") or usual_interval(stamps))


def imagej(source: Source, page: tifffile.TiffPage, stated: dict) -> Source:
    """As `ij.io.FileOpener` reads it."""
    steps = [1 / value if value else 0 for value in page.resolution]
    if page.resolutionunit == tifffile.RESUNIT.CENTIMETER and stated.get("unit") == "um":
        steps = [10_000 * step for step in steps]
    # ImageJ leaves the slice spacing out when it is one unit.
    steps.append(float(stated.get("spacing", 0 if "frames" in stated and "slices" not in stated else 1)))
    source = _sized(source, steps, [stated.get(key, stated.get("unit")) for key in ("unit", "yunit", "zunit")])
    interval = float(stated.get("finterval", 0)) * (in_units(SECONDS_PER_UNIT, stated.get("tunit", "sec")) or 0)
    return _valued(replace(source, interval_s=interval or None), stated)


def _valued(source: Source, stated: dict) -> Source:
    function = stated.get("cf", _NO_FUNCTION)
    if function == _NO_FUNCTION or source.dtype.name not in ("uint8", "uint16", "int16") or "S" in source.labels:
        return source
    if function not in _FUNCTIONS:
        raise InputError(
            f"ImageJ's calibration function {function} is not supported; in Fiji, save it after Image > Type > 32-bit"
        )
    terms = [float(stated[f"c{n}"]) for n in range(5) if f"c{n}" in stated]
    if len(terms) < 2:  # ImageJ then shows the stored values
        return source
    lowest = np.iinfo(source.dtype).min  # ImageJ holds signed values as unsigned ones, and calibrates those
    with np.errstate(all="ignore"):
        table = _FUNCTIONS[function](np.arange(256.0**source.dtype.itemsize), *terms).astype(np.float32)
    table = table.clip(0) if stated.get("zeroclip") else table
    if np.array_equal(table, np.arange(-(2**15), 2**15)):
        table = table.astype(np.int16)
    return replace(source, dtype=table.dtype, read=lambda index: table[source.read(index).astype(np.int32) - lowest])


def plain(source: Source, page: tifffile.TiffPage) -> Source:
    """A bare resolution is often a printer's or a screen's, so it is only reported."""
    mm = {tifffile.RESUNIT.INCH: 25.4, tifffile.RESUNIT.CENTIMETER: 10.0}.get(tifffile.RESUNIT(page.resolutionunit))
    x, y = page.resolution
    if not (mm and x and y) or x == 1 or np.isclose(25.4 * x / mm, _PRINTERS_DPI, rtol=0.01).any():
        return source
    return source.noting(f"its resolution tag is not used; if that is right, give --spacing {mm / x:.6g} {mm / y:.6g}")
