"""NRRD, MetaImage and DICOM, and conversions to and from SimpleITK."""

from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import Grid, homogeneous
from pareg.core.image import Image
from pareg.io.source import Source, storable

sitk.ProcessObject.SetGlobalWarningDisplay(False)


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


def _source(header: sitk.ImageFileReader, reader: sitk.ImageFileReader | sitk.ImageSeriesReader) -> Source:
    shape, axes = header.GetSize()[::-1], "TZYX"[-header.GetDimension() :]
    if header.GetNumberOfComponents() > 1:
        shape, axes = (*shape, header.GetNumberOfComponents()), axes + "C"
    values = cache(lambda: sitk.GetArrayFromImage(reader.Execute()))
    dtype = sitk.GetArrayFromImage(sitk.Image([1, 1], header.GetPixelID())).dtype
    return Source(shape, dtype, lambda index: values()[index], axes, _affine(header))


def _header(path: Path | str) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def open_source(path: Path) -> Source:
    header = _header(path)
    return _source(header, header)


def open_dicom_series(folder: Path) -> Source:
    series = sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(folder))
    if len(series) != 1:
        raise InputError(f"the folder holds {len(series)} DICOM series and no TIFF, PNG or .npy frames; one is needed")
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder), series[0])
    if len(files) == 1:
        return open_source(Path(files[0]))
    headers = [_header(file) for file in files]
    steps = np.diff([header.GetOrigin() for header in headers], axis=0)
    step = steps.mean(0)
    if not step.any() or np.abs(steps - step).max() > 0.05 * np.linalg.norm(step):
        raise InputError("the DICOM slices are not evenly spaced; is one missing or there twice?")
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(files)
    first = _source(headers[0], reader)
    affine = _affine(headers[0])
    affine[:3, 0] = step
    return Source((len(files), *first.shape[1:]), first.dtype, first.read, first.axes, affine)


def write(path: Path, image: Image) -> None:
    values = np.moveaxis(image.values, 0, -1) if image.values.ndim > image.grid.ndim else image.values
    values = values.astype(storable(values.dtype), copy=False)
    try:
        sitk.WriteImage(to_itk(values, image.grid), path)
    except RuntimeError as error:
        raise OSError(f"could not write {path.name}") from error
