"""DICOM images, single-frame or enhanced, by the attributes of the standard (PS3.3)."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, encaps, pixels, uid

from pareg.core.errors import InputError
from pareg.core.grid import homogeneous
from pareg.io.formats import reading
from pareg.io.source import UNNAMED, Index, Source, check_stored, in_plane, listing, selector, usual_interval

_CENTIMETRES = 3
"""The code of an ultrasound region's unit."""
_SAME_PLACE_MM = 1e-4
_UNEVEN_SHARE = 0.05
_PACKED_RATIO = 100_000
"""More than any DICOM compression shrinks an image."""


@dataclass(frozen=True)
class _Frame:
    path: Path
    header: Dataset
    number: int

    def get(self, group: str, keyword: str, default: Any = None) -> Any:
        """An attribute from this frame's functional group, from the shared one, or from the file itself."""
        each = self.header.get("PerFrameFunctionalGroupsSequence") or []
        groups = [*each[self.number : self.number + 1], *(self.header.get("SharedFunctionalGroupsSequence") or [])]
        places = [*(item for found in (*groups, self.header) for item in (found.get(group) or [])[:1]), self.header]
        return next((place.get(keyword) for place in places if place.get(keyword) not in (None, "")), default)

    def plane(self, what: str) -> np.ndarray | None:
        """Its Position or Orientation: in the patient, or else in the volume of an ultrasound or PA scanner."""
        volume = self.get(f"Plane{what}VolumeSequence", f"Image{what}Volume")
        found = self.get(f"Plane{what}Sequence", f"Image{what}Patient", volume)
        return None if found is None else np.array(found, float)

    @property
    def channel(self) -> tuple:
        wavelengths = self.header.get("ExcitationWavelengthSequence") or []
        codes = self.get("ImageDataTypeSequence", "ImageDataTypeCodeSequence", [])
        return (
            tuple(float(item.ExcitationWavelength) for item in wavelengths),
            str(self.get("ImageDataTypeSequence", "DataType", "")),
            tuple(str(code.get("CodeValue")) for code in codes),
            float(self.get("MREchoSequence", "EffectiveEchoTime", 0) or self.header.get("EchoTime") or 0),
        )

    @property
    def time_s(self) -> float:
        return float(self.get("TemporalPositionSequence", "TemporalPositionTimeOffset", 0))

    @property
    def moment(self) -> tuple:
        """Puts the frames of one place in the order of time."""
        index = self.get("FrameContentSequence", "TemporalPositionIndex", 0)
        numbers = [int(self.header.get(key) or 0) for key in ("TemporalPositionIdentifier", "InstanceNumber")]
        return self.time_s, index, *numbers, self.number

    @property
    def scale(self) -> tuple[float, float]:
        """The slope and intercept from stored values to those that were measured."""
        for group, name in (
            ("PixelValueTransformationSequence", "Rescale"),
            ("RealWorldValueMappingSequence", "RealWorldValue"),
        ):
            scale = float(self.get(group, f"{name}Slope", 1)), float(self.get(group, f"{name}Intercept", 0))
            if scale != (1, 0):
                break
        return scale

    @property
    def pixel_mm(self) -> tuple[float, ...] | None:
        """Between rows, then between columns."""
        stated = self.get("PixelMeasuresSequence", "PixelSpacing", self.header.get("ImagerPixelSpacing"))
        regions = {
            (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
            for region in self.header.get("SequenceOfUltrasoundRegions") or []
            if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
        }
        found = tuple(map(float, stated)) if stated else regions.pop() if len(regions) == 1 else ()
        return found if found and all(found) else None


def _load(path: Path, *, values: bool) -> Dataset:
    with reading(path, "DICOM"):
        dataset = pydicom.dcmread(path, force=True, stop_before_pixels=not values)
        if not {"SOPClassUID", "Rows", "DirectoryRecordSequence"} & set(dataset.dir()):
            raise InputError("this is no DICOM file")
        if "TransferSyntaxUID" not in dataset.file_meta:
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        return dataset


def _frames(path: Path, header: Dataset) -> list[_Frame]:
    count, syntax = int(header.get("NumberOfFrames") or 1), header.file_meta.TransferSyntaxUID
    packed = syntax.is_compressed or syntax.is_deflated
    with reading(path, "DICOM"):
        check_stored(count, path.stat().st_size)
        needed = count * header.Rows * header.Columns * header.BitsAllocated // 8
        check_stored(needed, path.stat().st_size, _PACKED_RATIO if packed else 1)
    return [_Frame(path, header, number) for number in range(count)]


def _stored(dataset: Dataset, number: int) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in (*uid.JPEGLSTransferSyntaxes, uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit):
        return pixels.pixel_array(dataset, index=number)
    import imagecodecs  # pydicom would need further packages for these

    data = encaps.get_frame(dataset.PixelData, number, number_of_frames=int(dataset.get("NumberOfFrames") or 1))
    values = (imagecodecs.jpegls_decode if syntax in uid.JPEGLSTransferSyntaxes else imagecodecs.jpeg_decode)(data)
    spare = 8 * values.itemsize - dataset.BitsStored
    return (values << spare).view(f"i{values.itemsize}") >> spare if dataset.PixelRepresentation else values


def _value_type(frames: Sequence[_Frame]) -> np.dtype:
    """The stored type, or the smallest that holds the values after each frame's own slope and intercept."""
    header, scales = frames[0].header, np.array(list({frame.scale for frame in frames}))
    if "PixelRepresentation" not in header or "ModalityLUTSequence" in header or (scales % 1).any():
        return np.dtype("f8" if header.BitsAllocated == 64 else "f4")
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return np.dtype(f"u{header.RedPaletteColorLookupTableDescriptor[2] // 8}")
    stored = np.dtype(f"{'ui'[header.PixelRepresentation]}{math.ceil(header.BitsAllocated / 8)}")
    bits = max(frame.header.BitsStored for frame in frames)
    ends = np.outer(scales[:, 0], np.array([0, 2**bits - 1]) - header.PixelRepresentation * 2 ** (bits - 1))
    ends += scales[:, 1:]
    kinds = (stored, np.dtype("i2"), np.dtype("i4"))
    return next((t for t in kinds if np.iinfo(t).min <= ends.min() and ends.max() <= np.iinfo(t).max), np.dtype("f8"))


def _ordered(frames: Sequence[_Frame], normal: np.ndarray) -> np.ndarray:
    """(channels, times, places) of frames."""
    positions = [frame.plane("Position") for frame in frames]
    depths = np.array([0.0 if position is None else position @ normal for position in positions])
    order = np.argsort(depths)
    places = np.empty(len(frames), int)
    places[order] = np.r_[0, np.cumsum(np.diff(depths[order]) > _SAME_PLACE_MM)]
    cells: dict[tuple, list[_Frame]] = defaultdict(list)
    for frame, place in zip(frames, places.tolist(), strict=True):
        cells[frame.channel, place].append(frame)
    channels = sorted({channel for channel, _ in cells})
    table = [[cells[channel, place] for place in range(places.max() + 1)] for channel in channels]
    if len({len(cell) for row in table for cell in row}) > 1:
        raise InputError("the DICOM slices are not evenly spaced; is one missing or there twice?")
    return np.array([[sorted(cell, key=lambda frame: frame.moment) for cell in row] for row in table]).swapaxes(1, 2)


def _affine(slices: Sequence[_Frame], axes: np.ndarray, normal: np.ndarray) -> np.ndarray | None:
    first = slices[0]
    positions = [position for frame in slices if (position := frame.plane("Position")) is not None]
    steps = np.diff(positions, axis=0) if len(positions) > 1 else np.zeros((1, 3))
    step = steps.mean(0)
    if np.abs(steps - step).max() > _UNEVEN_SHARE * np.linalg.norm(step):
        raise InputError("the DICOM slices are not evenly spaced; is one missing or there twice?")
    if not positions:
        step = normal * float(first.get("PixelMeasuresSequence", "SpacingBetweenSlices", 0))
    if first.pixel_mm is None:
        return None
    affine = homogeneous(np.c_[step, axes[::-1].T * first.pixel_mm], positions[0] if positions else 0.0)
    return affine if step.any() else in_plane(affine)


def _interval(times: Sequence[_Frame]) -> float | None:
    header = times[0].header
    steps_ms = np.ravel(header.get("FrameTimeVector") or 0).astype(float)
    each_ms = float(header.get("FrameTime") or header.get("TemporalResolution") or 0)
    stamped = usual_interval([frame.time_s for frame in times]) or usual_interval(np.cumsum(steps_ms) / 1000)
    return stamped or each_ms / 1000 or (1 / float(header.CineRate) if header.get("CineRate") else None)


def _source(frames: list[_Frame]) -> Source:
    first, header = frames[0], frames[0].header
    axes = np.eye(3)[:2] if (stated := first.plane("Orientation")) is None else stated.reshape(2, 3)
    for frame in frames:
        turned = (
            stated is not None
            and (other := frame.plane("Orientation")) is not None
            and abs(other - stated).max() > 1e-3
        )
        if turned or (frame.header.Rows, frame.header.Columns) != (header.Rows, header.Columns):
            raise InputError(f"{frame.path.name} has a frame of another size or orientation than {first.path.name}")
        if not np.allclose(frame.pixel_mm or 0, first.pixel_mm or 0, rtol=1e-3):
            raise InputError(f"{frame.path.name} has a frame with another pixel spacing than {first.path.name}")
    table = _ordered(frames, normal := np.cross(*axes))
    dtype, palette = _value_type(frames), header.PhotometricInterpretation == "PALETTE COLOR"
    plane = (header.Rows, header.Columns, *[3] * (palette or header.get("SamplesPerPixel", 1) == 3))
    loaded = lru_cache(1)(lambda path: _load(path, values=True))

    def values(frame: _Frame) -> np.ndarray:
        with reading(frame.path, "DICOM"):
            dataset, (slope, intercept) = loaded(frame.path), frame.scale
            stored = _stored(dataset, frame.number)
            if palette or "ModalityLUTSequence" in dataset:
                return (pixels.apply_color_lut if palette else pixels.apply_modality_lut)(stored, dataset)
            return stored if (slope, intercept) == (1, 0) else stored * slope + intercept

    def read(index: Index) -> np.ndarray:
        chosen = table[index[:3]]
        found = np.empty((*chosen.shape, *plane), dtype)
        for target, frame in zip(found.reshape(-1, *plane), chosen.flat, strict=True):
            target[...] = values(frame)
        return found[(slice(None),) * 3 + index[3:]]

    interval = _interval(table[0, :, 0].tolist()) if table.shape[1] > 1 else None
    time = "T" if interval or first.plane("Position") is not None else UNNAMED
    files = tuple(dict.fromkeys(frame.path for frame in table.flat))
    labels, affine = f"C{time}ZYXS"[: 3 + len(plane)], _affine(table[0, 0].tolist(), axes, normal)
    source = Source((*table.shape, *plane), dtype, read, labels, affine, interval, oriented=True, files=files)
    for axis in (2, 1, 0):
        source = source.item(axis, 0) if table.shape[axis] == 1 else source
    if header.PhotometricInterpretation == "MONOCHROME1":
        source = source.noting("it is meant to be shown inverted; its values are read as they are")
    if affine is None and header.get("SequenceOfUltrasoundRegions"):
        source = source.noting("its ultrasound regions state no single pixel size; give --spacing")
    return source


def open_series(folder: Path, files: Sequence[Path], wanted: str | None = None) -> Source:
    """The one series among these files, or that with the `wanted` number. Localizers and copies are left out."""
    series: dict[str, dict[tuple, list[_Frame]]] = defaultdict(dict)
    for path in files:
        header = _load(path, values=False)
        if "Rows" in header and (len(files) == 1 or "LOCALIZER" not in (header.get("ImageType") or ())):
            identity = [str(header.get(key)) for key in ("InstanceNumber", "ImagePositionPatient")]
            instances = series[str(header.get("SeriesInstanceUID"))]
            instances.setdefault((header.get("SOPInstanceUID") or path, *identity), _frames(path, header))
    found = [[frame for frames in instances.values() for frame in frames] for instances in series.values()]
    if not found:
        raise InputError("there is no image in this DICOM data")
    numbers = [str(frames[0].header.get("SeriesNumber")) for frames in found]
    if len(set(numbers)) < len(found) or not all(map(str.isdigit, numbers)):
        numbers = list(map(str, range(len(found))))
    if wanted not in numbers and (wanted or len(found) > 1):
        titles = (
            f"{number}: {frames[0].header.get('SeriesDescription') or frames[0].path.name}, {len(frames)} frames"
            for number, frames in zip(numbers, found, strict=True)
        )
        raise InputError(
            f"the folder holds {len(found)} DICOM series ({listing(titles)}); "
            f"name one as {selector(folder, numbers[0])}"
        )
    return _source(found[numbers.index(wanted) if wanted else 0])


def open_source(path: Path) -> Source:
    return replace(open_series(path, [path]), files=(path,))
