"""NIfTI, with the geometry that ITK gives it, since `transform.h5` is used there."""

import math
from pathlib import Path

import nibabel
import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import Grid, homogeneous
from pareg.core.image import Image
from pareg.core.labels import snapped
from pareg.io.formats import MAX_NIFTI_SHEAR, format_for
from pareg.io.source import (
    DEFLATE_RATIO,
    MM_PER_UNIT,
    NO_SPACING,
    SECONDS_PER_UNIT,
    Source,
    check_stored,
    is_bare,
    mapped,
    spacing_affine,
    storable,
)

_SCANNER = 1
"""The code of a qform or sform in the scanner's own coordinates."""


def _flip_ras(affine: np.ndarray) -> np.ndarray:
    """Between a RAS affine over (i, j[, k]), as in NIfTI, and an LPS one over the reversed axes."""
    ndim = len(affine) - 1
    return (np.diag([-1.0, -1.0, 1.0, 1.0][: ndim + 1]) @ affine)[:, [*range(ndim - 1, -1, -1), ndim]]


def _directions(linear: np.ndarray) -> np.ndarray:
    return linear / np.maximum(np.linalg.norm(linear, axis=0), np.finfo(float).tiny)


def _geometry(header: nibabel.Nifti1Header, ndim: int) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """The affine in the file's unit, and notes. As in ITK's NiftiImageIO, a form gives no spacing: the zooms do."""
    zooms, sform = np.array(header.get_zooms()[:ndim], float), header.get_sform()
    if header["descrip"].item() == NO_SPACING.encode() and (zooms == 1).all():
        return None, ()
    if not (header["sform_code"] or header["qform_code"]):
        unstated = (zooms == 1).all() and header.get_xyzt_units()[0] == "unknown"
        return None if unstated else spacing_affine(zooms.tolist()), ()
    turn = _directions(sform[:3, :3])
    perpendicular = np.abs(turn @ turn.T - np.eye(3)).max() <= MAX_NIFTI_SHEAR
    # ITK refuses a sheared sform that stands alone. It is kept as it is.
    form = sform if not header["qform_code"] or (perpendicular and header["sform_code"] == _SCANNER) else None
    form = header.get_qform() if form is None else form
    linear = _directions(form[:ndim, :ndim]) * zooms
    if abs(np.linalg.det(linear)) < MAX_NIFTI_SHEAR * zooms.prod():  # a coronal or sagittal slice has no place in 2D
        return spacing_affine(zooms.tolist()), ()
    used = np.c_[_directions(form[:3, :ndim]) * zooms, form[:3, 3]]
    differs = header["sform_code"] and not np.allclose(used, sform[:3, [*range(ndim), 3]], 1e-3, 0.01 * zooms.min())
    source = "zooms" if form is sform else "zooms and qform"
    notes = (f"its sform disagrees with its {source}, which are used, as in ITK",) if differs else ()
    return _flip_ras(homogeneous(linear, form[:ndim, 3])), notes


def open_source(path: Path) -> Source:
    image = nibabel.load(path, mmap=False, keep_file_open=True)
    if not isinstance(image, nibabel.Nifti1Pair) or not 2 <= len(image.shape) <= 5:
        raise InputError("this is no NIfTI image of two to five dimensions")
    header, stored = image.header, image.dataobj
    assert isinstance(stored, nibabel.arrayproxy.ArrayProxy)
    shape, zooms, packed = image.shape[::-1], header.get_zooms(), path.suffix.lower() == ".gz"
    size, needed = path.stat().st_size, stored.offset + math.prod(shape) * stored.dtype.itemsize
    check_stored(needed, size, DEFLATE_RATIO if packed else 1)
    length_unit, time_unit = header.get_xyzt_units()
    affine, notes = _geometry(header, min(len(shape), 3))
    if affine is not None:
        affine[:-1] *= MM_PER_UNIT.get(length_unit, 1.0)
    interval = float(zooms[3]) * SECONDS_PER_UNIT.get(time_unit, 0) if len(zooms) > 3 else 0

    if (stored.slope, stored.inter) != (1, 0):
        dtype, read = np.dtype("f4"), lambda index: snapped(stored[index[::-1]].T.astype("f4"))
    elif packed:
        dtype, read = stored.dtype, lambda index: stored[index[::-1]].T
    else:
        dtype, read = stored.dtype, mapped(path, shape, stored.dtype, stored.offset, size)
    return Source(shape, dtype, read, "CTZYX"[-len(shape) :], affine, interval or None, oriented=True, notes=notes)


def _full_affine(grid: Grid) -> np.ndarray:
    """The RAS form from whose directions, origin and zooms ITK gets this grid."""
    kept, affine = [*range(grid.ndim), 3], np.eye(4)
    affine[np.ix_(kept, kept)] = _flip_ras(grid.affine)
    turn = _directions(affine[:3, :2])
    if grid.ndim == 2 and abs(cosine := turn[:, 0] @ turn[:, 1]) > MAX_NIFTI_SHEAR:
        # Slanted axes in 2D are the shadows of perpendicular ones in 3D, and that is how ITK reads them.
        turn[2] = np.sqrt(abs(cosine)) * np.array([1, -np.sign(cosine)])
        turn = _directions(turn)
        affine[:3, :3] = np.c_[turn * grid.spacing[::-1], np.cross(*turn.T)]
    return affine


def save(path: Path, values: np.ndarray, grid: Grid, interval_s: float | None = None, intent: str = "none") -> None:
    """`values` in NIfTI's own order of axes."""
    if format_for("nii", grid) != "nii":
        raise InputError(f"{path.name}: ITK would misread a sheared grid from NIfTI; use .nrrd or .mha")
    values, affine = values.astype(storable(values.dtype), copy=False), _full_affine(grid)
    nifti = nibabel.Nifti1Image(values, affine, dtype=values.dtype)
    nifti.set_sform(affine, code=_SCANNER)
    nifti.set_qform(affine, code=_SCANNER)
    nifti.header.set_xyzt_units("mm" if grid.unit == "mm" else "unknown", "sec" if interval_s else "unknown")
    nifti.header.set_intent(intent)
    nifti.header["pixdim"][4], nifti.header["descrip"] = interval_s or 1, NO_SPACING * is_bare(grid)
    with nibabel.openers.ImageOpener(str(path), "wb") as file:  # closed here also if the disk is full
        nifti.to_file_map({"image": nibabel.FileHolder(fileobj=file.fobj)})


def write(path: Path, image: Image) -> None:
    """Time is the fourth axis. Channels are the fifth, or without time the fourth."""
    values, axes = image.arranged("XYZTC")
    if values.ndim > image.grid.ndim == 2:
        values = values[:, :, None]
    save(path, values, image.grid, image.interval_s if "T" in axes else None)
