"""Choosing the module for a file, and turning its library's failures into one clear line."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from os import PathLike
from os.path import exists, isdir
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.io import folder
from pareg.io.source import Index, Source

ImageLike: TypeAlias = str | PathLike[str] | np.ndarray | Image | Any
"""A path, an array, a tensor, a MONAI MetaTensor or an `Image`."""

MODULES = {
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), "itk"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "dicom"),
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf8"), "tiff"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp"), "png"),
    **{".mat": "matlab", ".npy": "npy"},
}
Raw: TypeAlias = tuple[tuple[int, ...], str, int]
"""The shape and type of a raw binary file, and the bytes before its values."""
MAX_NIFTI_SHEAR = 1e-4
"""The cosine between two axes up to which ITK takes them for perpendicular."""
WRITABLE = (".nii", ".nii.gz", ".nrrd", ".mha", ".tif", ".tiff", ".h5", ".hdf5", ".mat", ".npy", ".png")


def suffix(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def split_variable(text: str | PathLike[str]) -> tuple[Path, str | None]:
    """`file.mat:name` as the file and the name; likewise an image in a TIFF, and some files of a folder."""
    file, _, variable = str(text).rpartition(":")
    container = MODULES.get(suffix(Path(file))) in ("hdf5", "matlab", "tiff")
    if (container or (file and not set(variable) & set("/\\") and isdir(file))) and not exists(text):  # noqa: PTH110, PTH112
        return Path(file), variable
    return Path(text), None


def path_of(data: ImageLike) -> Path | None:
    """The file or folder behind an input, if there is one."""
    return split_variable(data)[0] if isinstance(data, str | PathLike) else None


@contextmanager
def reading(name: object, kind: str = "") -> Iterator[None]:
    """Whatever goes wrong in here is the fault of the input called `name`."""
    try:
        yield
    except MemoryError:
        raise
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(name)) else f"{name}: {error}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{name}: {error.strerror or error}") from None
    except Exception as error:  # each reader has its own zoo of errors
        detail = (str(error).strip().splitlines() or [type(error).__name__])[-1][:200]
        raise InputError(f"{name}: damaged, cut short or not a {kind} file ({detail})") from None


def _open_path(path: Path, variable: str | None = None, raw: Raw | None = None) -> Source:
    kind = suffix(path)
    with reading(path, kind):
        if path.is_dir():
            source = folder.open_source(path, variable, _open_path)
        elif not path.stat().st_size:
            raise InputError("the file is empty")
        elif kind in MODULES:
            source = import_module(f"pareg.io.{MODULES[kind]}").open_source(path, *([variable] if variable else []))
        elif raw:
            source = import_module("pareg.io.npy").open_raw(path, *raw)
        elif folder.is_dicom(path):
            source = import_module("pareg.io.dicom").open_source(path)
        else:
            raise InputError(f"unknown format; use {' '.join(MODULES)}, or --shape and --dtype for raw binary")

    def guarded(source: Source) -> Source:
        def read(index: Index) -> np.ndarray:
            with reading(path, kind):
                return source.read(index)

        other = source.alternative and guarded(replace(source.alternative, files=source.files))
        spaced, files = source.spaced and guarded(source.spaced), source.files or (path,)
        return replace(source, read=read, files=files, name=str(path), alternative=other, spaced=spaced)

    return guarded(source)


def files_of(data: ImageLike) -> list[Path]:
    """Every file whose content makes up an input. Only headers are read."""
    if not isinstance(data, str | PathLike):
        return []
    path, variable = split_variable(data)
    spread = path.is_dir() or MODULES.get(suffix(path)) in ("itk", "tiff")
    return list(_open_path(path, variable).files) if spread else [path]


def open_source(data: ImageLike, raw: Raw | None = None) -> Source:
    """Any input as a `Source`."""
    if isinstance(data, str | PathLike):
        return _open_path(*split_variable(data), raw)
    if isinstance(data, Source):
        return data
    if isinstance(data, Image):
        affine = data.grid.affine if data.grid.unit == "mm" else None
        values = data.channels.reshape(data.frames, -1, *data.grid.shape)
        axes = ("TS" if data.colour else "TC") + "ZYX"[-data.grid.ndim :]
        source = Source.of(values, axes, affine) if data.frames > 1 else Source.of(values[0], axes[1:], affine)
        return replace(source, interval_s=data.interval_s)
    values = np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
    if not hasattr(data, "affine"):
        return Source.of(values)
    if values.ndim not in (3, 4):
        raise InputError(f"a MetaTensor must be channel-first and 2D or 3D, not of shape {values.shape}")
    ndim = values.ndim - 1
    affine = meta_affine(data)[:, [*range(ndim - 1, -1, -1), ndim]]
    return Source.of(np.moveaxis(values.T, -1, 0), "C" + "ZYX"[-ndim:], affine)


def meta_affine(image: Any) -> np.ndarray:
    """From the index along a MetaTensor's spatial axes to LPS."""
    full = np.asarray(image.affine.cpu(), float)
    kept = [*range(image.ndim - 1), len(full) - 1]
    affine = full[np.ix_(kept, kept)]
    affine[:2] *= 1 if image.meta.get("space") == "LPS" else -1
    return affine


def check_version(found: int, known: int) -> None:
    """Of one of pareg's own files."""
    if found > known:
        raise InputError(f"format version {found} comes from a newer pareg; upgrade")


def check_writable(path: Path, allowed: tuple[str, ...] = WRITABLE) -> None:
    if suffix(path) not in allowed:
        raise InputError(f"{path.name}: cannot write this format; use one of {' '.join(allowed)}")


def format_for(format: str, grid: Grid) -> str:
    """`format`, or nrrd in place of NIfTI for a sheared volume, which ITK would read with another geometry."""
    directions = grid.linear / grid.spacing
    sheared = grid.ndim == 3 and np.abs(directions.T @ directions - np.eye(3)).max() > MAX_NIFTI_SHEAR
    return "nrrd" if sheared and format in ("nii", "nii.gz") else format


def write_image(path: Path, image: Image) -> None:
    """Raises OSError unless the whole file was written."""
    check_writable(path)
    import_module(f"pareg.io.{MODULES[suffix(path)]}").write(path, image)
