"""`--initial`: a start for a registration, from an ITK transform or from a few matching points."""

from os import PathLike
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pareg.core.deformation import Deformation, node_grid
from pareg.core.errors import InputError
from pareg.core.grid import Grid, fitted_matrix, transform_points
from pareg.io import itk_files
from pareg.io.formats import reading
from pareg.io.itk import field_to_deformation
from pareg.io.points import LandmarksLike, landmark_files, read_landmarks
from pareg.io.transform_file import TRANSFORM

InitialLike = LandmarksLike | Deformation | np.ndarray
"""A transform file or a result's folder; points as for `landmarks`; a `Deformation`; or a homogeneous matrix."""
ITK_SUFFIXES = (".tfm", ".h5", ".hdf5", ".mat", ".xfm")
ITK_MARK = b"#Insight Transform File"
REACH, CLICK = 0.15, 0.1
"""What points leave after a similarity fades over this share of the image, and this share of it is taken for noise."""
MOST_POINTS = 2000
"""The bend through the points costs the cube of their number; of more, an even choice is used."""


def initial_files(initial: InitialLike | None) -> list[Path]:
    files = landmark_files(initial) if isinstance(initial, str | PathLike | list | tuple) else []
    return [file / TRANSFORM if file.is_dir() else file for file in files]


def _is_transform(path: Path) -> bool:
    with reading(path), path.open("rb") as file:
        return path.suffix.lower() in ITK_SUFFIXES or file.read(len(ITK_MARK)) == ITK_MARK


def _from_transform(path: Path, nodes: Grid) -> Deformation:
    with reading(path, "ITK transform"), itk_files.readable(path) as name:
        transform = sitk.ReadTransform(name)
    if transform.GetDimension() != nodes.ndim:
        raise InputError(f"{path} is a {transform.GetDimension()}D transform, but the images are {nodes.ndim}D")
    direction = (nodes.linear / nodes.spacing)[:, ::-1].ravel()
    where = (nodes.shape[::-1], nodes.affine[:-1, -1].tolist(), nodes.spacing[::-1].tolist(), direction.tolist())
    return field_to_deformation(
        sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *where), nodes.unit
    )


def _through(fixed: np.ndarray, moving: np.ndarray, nodes: Grid) -> Deformation:
    """The nearest similarity, bent toward each point by Gaussians. Too few points to fix a turn give a shift."""
    fixed, moving = (points[:: len(fixed) // MOST_POINTS + 1] for points in (fixed, moving))
    spreads = np.linalg.svd(fixed - fixed.mean(0), compute_uv=False)
    turns = len(spreads) >= nodes.ndim - 1 and spreads[nodes.ndim - 2] > nodes.spacing.min()
    matrix = fitted_matrix(fixed, moving, "similarity" if turns else "shift")
    reach = REACH * nodes.extent.max()

    def bumps(points: np.ndarray) -> np.ndarray:
        squared = (points**2).sum(1)[:, None] - 2 * points @ fixed.T + (fixed**2).sum(1)
        return np.exp(squared / (-2 * reach**2))

    heights = np.linalg.solve(bumps(fixed) + CLICK * np.eye(len(fixed)), moving - transform_points(matrix, fixed))

    def to_moving(points: np.ndarray) -> np.ndarray:
        bends = [bumps(part) @ heights for part in np.array_split(points, len(points) // 4096 + 1)]
        return transform_points(matrix, points) + np.concatenate(bends)

    return Deformation.from_function(to_moving, nodes)


def read_initial(initial: InitialLike, fixed: Grid, moving: Grid, notes: list[str]) -> Deformation:
    """From fixed to moving points, as in ITK."""
    files, nodes = initial_files(initial), node_grid(fixed)
    if isinstance(initial, Deformation):
        if initial.grid.ndim != fixed.ndim:
            raise InputError(f"the initial deformation is {initial.grid.ndim}D, but the images are {fixed.ndim}D")
        found = initial
    elif isinstance(initial, np.ndarray) and initial.ndim == 2:
        if initial.shape != (fixed.ndim + 1,) * 2:
            raise InputError(f"an initial matrix is {fixed.ndim + 1} by {fixed.ndim + 1}, not {initial.shape}")
        found = Deformation.from_matrix(initial, fixed)
    elif len(files) == 1 and _is_transform(files[0]):
        found = _from_transform(files[0], nodes)
    else:
        found = _through(*read_landmarks(initial, fixed, moving, notes=notes), nodes)  # type: ignore[arg-type]
    spread = fixed.resized([12] * fixed.ndim).points()
    if not np.isfinite(found.displacement).all() or np.median(np.abs(found.determinant(spread))) < 1e-3:
        raise InputError("the initial transform is not finite, or flattens the image")
    if not moving.contains(found.to_moving(spread)).any() and not fixed.contains(found.to_fixed(moving.centre)):
        raise InputError(
            f"under the initial transform the scans do not overlap; it must map fixed to moving points, in {fixed.unit}"
        )
    return found
