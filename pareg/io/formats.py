"""Choosing the module for a file, and turning its library's failures into one clear line."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.io.source import Index, Source

ImageLike: TypeAlias = str | PathLike[str] | np.ndarray | Image | Any
"""A path, an array, a tensor, a MONAI MetaTensor or an `Image`."""

MODULES = {
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd", ".dcm"), "itk"),
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf8"), "tiff"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp"), "png"),
    **{".mat": "matlab", ".npy": "npy"},
}
WRITABLE = (".nii", ".nii.gz", ".nrrd", ".mha", ".tif", ".tiff", ".h5", ".hdf5", ".mat", ".npy", ".png")


def suffix(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def split_variable(text: str | PathLike[str]) -> tuple[Path, str | None]:
    """`file.mat:name` as the file and the name."""
    file, _, variable = str(text).rpartition(":")
    if MODULES.get(suffix(Path(file))) in ("hdf5", "matlab") and not Path(text).exists():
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


def _open_path(path: Path, variable: str | None = None, raw: tuple[tuple[int, ...], str] | None = None) -> Source:
    kind = suffix(path)
    with reading(path, kind):
        if path.is_dir():
            from pareg.io import folder

            files = folder.frame_files(path)
            source = (
                folder.open_source(files, _open_path)
                if files
                else import_module("pareg.io.itk").open_dicom_series(path)
            )
        elif not path.stat().st_size:
            raise InputError("the file is empty")
        elif kind in MODULES:
            source = import_module(f"pareg.io.{MODULES[kind]}").open_source(path, *([variable] if variable else []))
        elif raw:
            source = import_module("pareg.io.npy").open_raw(path, *raw)
        else:
            raise InputError(f"unknown format; use {' '.join(MODULES)}, or --shape and --dtype for raw binary")

    def read(index: Index) -> np.ndarray:
        with reading(path, kind):
            return source.read(index)

    return replace(source, read=read)


def open_source(data: ImageLike, raw: tuple[tuple[int, ...], str] | None = None) -> Source:
    """Any input as a `Source`. `raw` is the shape and type of a headerless file."""
    if isinstance(data, str | PathLike):
        return _open_path(*split_variable(data), raw)
    if isinstance(data, Source):
        return data
    if isinstance(data, Image):
        affine = data.grid.affine if data.grid.unit == "mm" else None
        return Source.of(data.channels, "C" + "ZYX"[-data.grid.ndim :], affine)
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


def check_writable(path: Path, allowed: tuple[str, ...] = WRITABLE) -> None:
    if suffix(path) not in allowed:
        raise InputError(f"{path.name}: cannot write this format; use one of {' '.join(allowed)}")


def write_image(path: Path, image: Image) -> None:
    check_writable(path)
    import_module(f"pareg.io.{MODULES[suffix(path)]}").write(path, image)
