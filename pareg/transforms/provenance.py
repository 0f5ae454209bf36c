"""How a MetaTensor relates to the file that `LoadImage` read it from.

MONAI's readers give (x, y[, z]), except that of `.npy`, which keeps the array's own ([z,] y, x).
"""

from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.utils import TraceKeys

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.transforms.base import grid_of, recorded_grid, space_of

MAX_SLANT = 1e-3
"""The tangent of the largest angle between a scan line and an array axis: a pixel in a thousand."""


def _x_first(image: MetaTensor) -> bool:
    name = str(image.meta["filename_or_obj"]).lower()
    return "original_affine" in image.meta or not name.endswith((".npy", ".npz"))


def _loaded_grid(image: MetaTensor) -> Grid:
    """The grid that the image had when it was read."""
    ndim, sizes = image.ndim - 1, np.ravel(image.meta.get("spatial_shape", ()))
    shape = sizes[:ndim].tolist() if len(sizes) >= ndim else image.shape[1:]
    affine = image.meta.get("original_affine", np.eye(4))
    return recorded_grid({"shape": shape, "affine": affine, "space": space_of(image)})


def file_grid(image: MetaTensor) -> Grid:
    """The ([z,] y, x) grid of the image's file, placed as MONAI places it; without a file, the image's own."""
    from_file = "filename_or_obj" in image.meta
    grid = _loaded_grid(image) if from_file else grid_of(image)
    if from_file and not _x_first(image):
        return grid
    return Grid(grid.shape[::-1], grid.affine[:, [*range(grid.ndim)[::-1], -1]])


def states_no_geometry(image: MetaTensor) -> bool:
    """Whether the image's file has no spacing or origin, as a PNG has none."""
    return "filename_or_obj" in image.meta and "original_affine" not in image.meta


def has_geometry(image: MetaTensor) -> bool:
    """Whether the image's file put it elsewhere than MONAI puts a plain array."""
    return not np.allclose(_loaded_grid(image).affine, grid_of(image.as_tensor()).affine)


def transposes(image: MetaTensor) -> list[dict[str, Any]]:
    """The applied `Transposed`s that swapped spatial axes. They leave the affine as it was."""
    found = [step for step in image.applied_operations if step[TraceKeys.CLASS_NAME] == "Transposed"]
    return [step for step in found if list(step[TraceKeys.EXTRA_INFO]["indices"]) != list(range(image.ndim))]


def _swapped_unannounced(frame: MetaTensor) -> bool:
    """Whether a frame's axes were swapped behind its affine's back, by a transpose or a reader's `reverse_indexing`."""
    if swaps := transposes(frame):
        return len(swaps) % 2 == 1
    stated = [n for n in np.ravel(frame.meta.get("spatial_shape", ())).tolist() if n > 1]
    steps = frame.applied_operations
    first = list(steps[0].get(TraceKeys.ORIG_SIZE, ()) if steps else frame.shape[1:])
    return first != stated and first == stated[::-1]


def line_axis(frame: MetaTensor, lines: str) -> int:
    """The spatial axis along which a frame's `columns` or `rows` run.

    These are the file's, as `pareg stabilize --lines` sees them, however the frame has been turned since.
    A frame that came from no file is (channels, rows, columns).
    """
    axis = {"columns": 0, "rows": 1}[lines]
    if "filename_or_obj" not in frame.meta:
        return axis
    direction = np.abs(np.linalg.solve(grid_of(frame).linear, file_grid(frame).linear[:, axis]))
    if direction.min() > MAX_SLANT * direction.max():
        raise InputError(f"the frame's {lines} lie aslant since it was rotated; work on its lines before that")
    return int(direction.argmax()) ^ _swapped_unannounced(frame)
