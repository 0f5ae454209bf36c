"""NIfTI."""

from pathlib import Path

import nibabel
import numpy as np

from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.io.source import MM_PER_UNIT, SECONDS_PER_UNIT, Source, mapped, spacing_affine, storable


def _flip_ras(affine: np.ndarray) -> np.ndarray:
    """Between a RAS affine over (i, j[, k]), as in NIfTI, and an LPS one over the reversed axes."""
    ndim = len(affine) - 1
    return (np.diag([-1.0, -1.0, 1.0, 1.0][: ndim + 1]) @ affine)[:, [*range(ndim - 1, -1, -1), ndim]]


def open_source(path: Path) -> Source:
    image = nibabel.load(path, mmap=False, keep_file_open=True)
    if not isinstance(image, nibabel.Nifti1Pair) or not 2 <= len(image.shape) <= 5:
        raise InputError("this is no NIfTI image of two to five dimensions")
    header, stored = image.header, image.dataobj
    assert isinstance(stored, nibabel.arrayproxy.ArrayProxy)
    length_unit, time_unit = header.get_xyzt_units()
    ndim, shape, zooms = min(len(image.shape), 3), image.shape[::-1], header.get_zooms()
    affine: np.ndarray | None
    if header["sform_code"] or header["qform_code"]:
        kept = [*range(ndim), 3]
        affine = _flip_ras(np.asarray(image.affine)[np.ix_(kept, kept)])
    else:  # as ITK reads it
        affine = spacing_affine(zooms[:ndim])
    if affine is not None:
        affine[:-1] *= MM_PER_UNIT.get(length_unit, 1.0)
    interval = (
        float(zooms[3]) * SECONDS_PER_UNIT[time_unit] if len(zooms) > 3 and time_unit in SECONDS_PER_UNIT else None
    )

    scaled, axes = (stored.slope, stored.inter) != (1, 0), "CTZYX"[-len(shape) :]
    if scaled:
        return Source(shape, np.dtype("f4"), lambda i: stored[i[::-1]].T.astype("f4"), axes, affine, interval)
    if path.suffix.lower() == ".nii":
        read = mapped(path, shape, stored.dtype, stored.offset, path.stat().st_size)
        return Source(shape, stored.dtype, read, axes, affine, interval)
    return Source(shape, stored.dtype, lambda index: stored[index[::-1]].T, axes, affine, interval)


def write(path: Path, image: Image) -> None:
    kept = [*range(image.grid.ndim), 3]
    affine = np.eye(4)
    affine[np.ix_(kept, kept)] = _flip_ras(image.grid.affine)
    values = image.values.T
    if values.ndim > image.grid.ndim == 2:  # channels are the fourth axis
        values = values[:, :, None]
    values = values.astype(storable(values.dtype), copy=False)
    nifti = nibabel.Nifti1Image(values, affine, dtype=values.dtype)
    nifti.set_sform(affine, code="scanner")
    nifti.set_qform(affine, code="scanner")
    nifti.header.set_xyzt_units("mm" if image.grid.unit == "mm" else "unknown")
    nibabel.save(nifti, path)
