"""The images in PATATO's HDF5 files, placed as `patato.core.image_structures.ImageSequence` places them."""

from dataclasses import replace

import h5py
import numpy as np

from pareg.core.grid import homogeneous
from pareg.io.source import Source, usual_interval

_SECONDS_PER_TICK = 1e-7
_PLACEHOLDER_M = 1.0
"""The field of view that PATATO gives an image without one."""
_SAME_PLACE = 0.05
"""Scanner positions within this distance are one slice."""


def is_patato(file: h5py.File) -> bool:
    return "raw_data" in file and ("recons" in file or "GEOMETRY" in file)


def is_image(dataset: h5py.Dataset) -> bool:
    stated = {"RECONSTRUCTION_FIELD_OF_VIEW_X", "RECON_FOV"} & set(dataset.attrs)
    return dataset.ndim == 5 and bool(stated or dataset.name.startswith("/recons/"))


def _ends(stated: dict, axis: str) -> np.ndarray:
    """The first and the last pixel's centre in mm. A single number is a width in metres, around 0."""
    field = np.ravel(stated.get(f"RECONSTRUCTION_FIELD_OF_VIEW_{axis}", stated.get("RECON_FOV", 0))).astype(float)
    ends = field if len(field) == 2 else np.array([-0.5, 0.5]) * field[0]
    return 1000 * ends if np.isfinite(ends).all() and np.ptp(ends) != _PLACEHOLDER_M else np.zeros(2)


def _order(shape: tuple[int, ...], stated: dict) -> str:
    """PATATO's own images are (Z, Y, X); those that it takes over from iThera's software are (X, Y, Z)."""
    counts = tuple(int(stated.get(f"RECONSTRUCTION_N{axis}", 0)) for axis in "XYZ")
    if counts in (shape, shape[::-1]):
        return "ZYX" if counts == shape[::-1] else "XYZ"
    # Unmixing may have reduced the resolution.
    extended = [n > 1 for n in counts] if all(counts) else [bool(np.ptp(_ends(stated, axis))) for axis in "XYZ"]
    return "XYZ" if [n > 1 for n in shape] == extended != extended[::-1] else "ZYX"


def described(source: Source, dataset: h5py.Dataset) -> Source:
    """(frames, wavelengths, three spatial axes). A single plane has its two axes as Y and X."""
    stated, file = dict(dataset.attrs), dataset.file
    order = _order(source.shape[2:], stated)
    sizes = dict(zip(order, source.shape[2:], strict=True))
    spread = [axis for axis in "ZYX" if sizes[axis] > 1]
    affine = None
    if len(spread) > 1:
        if len(spread) == 2:
            order = "".join(dict(zip(spread, "YX", strict=True)).get(axis, "Z") for axis in order)
        first, last = np.array([_ends(stated, axis) for axis in spread]).T
        steps = (last - first) / [sizes[axis] - 1 for axis in spread]
        affine = homogeneous(np.diag(steps)[::-1], first[::-1]) if steps.all() else None

    def per_frame(name: str) -> np.ndarray:
        fits = name in file and file[name].shape[:1] == source.shape[:1]
        return np.asarray(file[name], float).reshape(source.shape[0], -1)[:, 0] if fits else np.zeros(1)

    interval = usual_interval(per_frame("timestamp") * _SECONDS_PER_TICK)
    source = replace(source, axes="TC" + order, affine=affine, interval_s=interval)
    places = per_frame("Z-POS")
    if np.ptp(places) > _SAME_PLACE:
        return source.noting(f"its frames were taken at scanner positions from {places.min():g} to {places.max():g}")
    return source
