"""Whole images through a deformation, slab by slab."""

from collections import deque
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from pareg.core.deformation import NODES, Deformation, node_grid
from pareg.core.grid import Grid
from pareg.core.image import Image, Volume
from pareg.core.runtime import progress, side_by_side
from pareg.core.sampling import Interpolation, Resampler, inside, to_array, to_tensor
from pareg.core.separable import apply_bands, linear_band

SLAB_VOXELS = {"cpu": 1 << 19, "cuda": 1 << 25}


def _node_positions(nodes: Grid, target: Grid) -> list[np.ndarray] | None:
    """Per axis, where the target's voxels lie among the nodes; None unless these align with and cover them."""
    matrix = np.linalg.inv(nodes.affine) @ target.affine
    steps = np.diag(matrix)[:-1]
    positions = [matrix[axis, -1] + steps[axis] * np.arange(n) for axis, n in enumerate(target.shape)]
    aligned = np.allclose(matrix[:-1, :-1], np.diag(steps), rtol=0, atol=1e-6)
    covered = all(p.min() > -1e-3 and p.max() < n - 0.999 for p, n in zip(positions, nodes.shape, strict=True))
    return positions if aligned and covered else None


def for_each_slab(
    work: Callable[[slice, Tensor], object], deformation: Deformation, source: Grid, target: Grid, device: torch.device
) -> None:
    """`work` on each slab of the target's first axis, and the (1, d, *slab) source indices that it shows."""
    positions = _node_positions(deformation.grid, target)
    if positions is None:
        nodes = node_grid(target, max(NODES, deformation.grid.size))
        return for_each_slab(work, Deformation.from_function(deformation.to_moving, nodes), source, target, device)
    nodes = deformation.grid
    at_nodes = source.to_index(nodes.points() + deformation.displacement)
    field = to_tensor(np.moveaxis(at_nodes, -1, 0).astype(np.float32), device)
    across = [linear_band(p, n) for p, n in zip(positions[1:], nodes.shape[1:], strict=True)]
    thickness = max(SLAB_VOXELS[device.type] * target.shape[0] // target.size, 1)
    slabs = [slice(start, start + thickness) for start in range(0, target.shape[0], thickness)]

    def one(slab: slice) -> None:
        work(slab, apply_bands(field, [linear_band(positions[0][slab], nodes.shape[0]), *across])[None])

    with side_by_side(one, slabs) if device.type == "cpu" else nullcontext(map(one, slabs)) as done:
        deque(progress("resampling", done, total=len(slabs)), 0)


def source_indices(deformation: Deformation, source: Grid, target: Grid) -> Tensor:
    """(d, *target.shape): the index in the source that each voxel of the target shows."""
    whole = torch.empty(target.ndim, *target.shape, dtype=torch.float32)
    for_each_slab(lambda slab, index: whole[:, slab].copy_(index[0]), deformation, source, target, whole.device)
    return whole


def resample(
    image: Image,
    deformation: Deformation,
    target: Grid,
    interpolation: Interpolation = "linear",
    device: torch.device | str = "cpu",
) -> Image:
    """The moving `image` on the fixed grid `target`, every channel alike, in its own type."""
    device = torch.device(device)
    if image.grid.matches(target) and not deformation.displacement.any():
        return Image(image.values, target)
    resampler = Resampler(to_tensor(image.channels, device)[None], interpolation)
    result = np.empty((len(image.channels), *target.shape), image.values.dtype.newbyteorder("="))

    def fill(slab: slice, index: Tensor) -> None:
        result[:, slab] = to_array(resampler(index)[0], result.dtype)

    for_each_slab(fill, deformation, image.grid, target, device)
    return Image(result if image.values.ndim > target.ndim else result[0], target)


def resample_volume(volume: Volume, deformation: Deformation, target: Grid) -> Volume:
    """`resample` for a working copy, which stays on its device."""
    if volume.grid.matches(target) and not deformation.displacement.any():
        return volume
    resampler = Resampler(volume.values[None, None], "linear")
    result = volume.values.new_empty(target.shape)
    for_each_slab(
        lambda slab, index: result[slab].copy_(resampler(index)[0, 0]), deformation, volume.grid, target, result.device
    )
    return Volume(result, target)


def field_of_view(source: Grid, deformation: Deformation, target: Grid, device: torch.device) -> Tensor:
    """Which voxels of `target` the moving image, on `source`, has seen."""
    if source.matches(target) and not deformation.displacement.any():
        return torch.ones(target.shape, dtype=torch.bool, device=device)
    seen = torch.empty(target.shape, dtype=torch.bool, device=device)
    for_each_slab(
        lambda slab, index: seen[slab].copy_(inside(index, source.shape)[0, 0]), deformation, source, target, device
    )
    return seen
