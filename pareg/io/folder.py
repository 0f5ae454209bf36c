"""A folder with one file per frame or slice."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from pareg.core.errors import InputError
from pareg.io.source import Index, Source

FRAME_SUFFIXES = (".tif", ".tiff", ".png", ".npy", ".bmp", ".jpg", ".jpeg", ".mat")


def frame_files(folder: Path) -> list[Path]:
    """In natural order, so that frame2 comes before frame10. Hidden files are passed over."""
    files = [path for path in folder.iterdir() if path.suffix.lower() in FRAME_SUFFIXES and path.name[0] != "."]
    return natsorted(files, key=lambda path: path.stem, alg=ns.IGNORECASE)


def open_source(files: list[Path], open_file: Callable[[Path], Source]) -> Source:
    kinds = sorted({path.suffix.lower() for path in files})
    if len(kinds) > 1:
        raise InputError(f"the folder mixes {' and '.join(kinds)} files; keep only the frames in it")
    first = open_file(files[0])

    def read_one(path: Path, index: Index) -> np.ndarray:
        frame = open_file(path)
        if (frame.shape, frame.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{path.name} is {frame.shape} {frame.dtype}, but {files[0].name} is {first.shape} {first.dtype}"
            )
        return frame.read(index)

    inner = first.axes or ("YX" if len(first.shape) == 2 else None)
    # Z, because that reads as depth in a volume and as time in a movie.
    axes = None if inner is None or "T" in inner else ("T" if "Z" in inner else "Z") + inner
    return Source(
        (len(files), *first.shape),
        first.dtype,
        lambda index: np.stack([read_one(path, index[1:]) for path in files[index[0]]]),
        axes,
        None if first.affine is None else first.affine if axes and axes[0] == "T" else _in_plane(first.affine),
        first.interval_s,
    )


def _in_plane(affine: np.ndarray) -> np.ndarray:
    """A single slice knows nothing of the distance to the next."""
    return affine if len(affine) == 3 else affine[np.ix_([0, 1, 3], [1, 2, 3])]
