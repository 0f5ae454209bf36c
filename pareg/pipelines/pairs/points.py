"""Where patches lie: along the vessels' centrelines, and on the strongest structure of the tissue between them."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from pareg.core.image import Volume

RAY = np.array([0, 0.75, 1.5, 2.25, 3, 4, 5, 6.5, 8, 10, 13, 17, 23])
"""Where a ray from a point is sampled, in working voxels. It crosses a vessel of radius 10 from wall to wall."""
WALL = 0.6
"""The share of a point's height above its surroundings at which a ray has reached the wall."""
PATCH_PER_RADIUS = 1.5
"""A patch reaches this far beyond its vessel's middle, so that it holds the walls even if they move apart."""
THIN = 1.3
"""Up to this radius in working voxels, the most vessel-like voxel is the middle already."""


def rank_in_box(index: np.ndarray, cell: int) -> np.ndarray:
    """For each of (n, d) voxel indices, how many earlier ones lie in its box of `cell` voxels."""
    if not len(index):
        return np.zeros(0, int)
    cells = np.floor(index / cell).astype(int)
    cells -= cells.min(0)
    boxes = np.ravel_multi_index(tuple(cells.T), cells.max(0) + 1)
    order = np.argsort(boxes, kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(boxes[order], boxes[order])
    return rank


def _lines(ndim: int) -> np.ndarray:
    """(lines, d) unit vectors, one of each opposite pair: 8 in a plane and 13 in space."""
    if ndim == 2:
        angles = np.arange(8) * np.pi / 8
        return np.c_[np.cos(angles), np.sin(angles)]
    steps = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
    return steps / np.linalg.norm(steps, axis=1, keepdims=True)


def _walls(volume: Volume, points: np.ndarray, lines: np.ndarray, step: float) -> np.ndarray:
    """(n, lines, 2): how many working voxels lie between each point and the wall, forward and backward."""
    offsets = step * lines[:, None, None] * np.array([1, -1])[:, None, None] * RAY[:, None]
    rays = volume.patches(points, offsets.reshape(-1, points.shape[1])).view(len(points), *offsets.shape[:-1])
    ground = rays.amin(-1).amax(-1).median(-1).values[:, None, None, None]
    above = rays - torch.lerp(ground, rays[..., :1], WALL)
    # Each step counts as far as it lies above the wall's level, up to the first that falls below it.
    inside = above.cummin(-1).values
    shares = (inside[..., :-1] / (inside[..., :-1] - above[..., 1:]).clamp_min(1e-12)).clamp(0, 1)
    return (shares * (inside[..., :-1] > 0)).cpu().numpy() @ np.diff(RAY)


def centred_on_vessels(volume: Volume, points: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Points in bright vessels, moved across these to their middle, and the vessels' radii there.

    A patch that sees one wall follows that wall, and so would erase a change in width. One in the middle sees both.
    A vessel that runs along the image's border has no known middle, and counts as thin.
    """
    lines, given, points = _lines(points.shape[1]), points, points.copy()
    radii, wide = np.zeros(len(points)), np.arange(len(points))
    cut = np.zeros(len(points), bool)
    for _ in range(3):
        if not len(wide):
            break
        walls = _walls(volume, points[wide], lines, step)
        chords, middles = walls.sum(-1) + 1e-3, (walls[..., 0] - walls[..., 1]) / 2
        # Least squares on the chords' midpoints. Short chords run across the vessel, and have the say.
        weights = (chords.min(1, keepdims=True) / chords) ** 4
        normal = np.einsum("nl,li,lj->nij", weights, lines, lines) + 0.1 * np.eye(lines.shape[1])
        moves = np.linalg.solve(normal, ((weights * middles) @ lines)[..., None])[..., 0]
        radii[wide] = np.sort(chords, 1)[:, 1] / 2
        # Rays repeat the border's values, so one that leaves the image inside the vessel finds no wall.
        ends = points[wide, None, None] + step * (radii[wide, None, None, None] + 1) * np.stack([lines, -lines], 1)
        lost = (~volume.grid.contains(ends) & (walls > RAY[-2])).any(-1)
        cut[wide] = (lost & (walls.min(-1) < 1.5 * radii[wide, None])).any(1)
        moving = radii[wide] > THIN
        points[wide[moving]] += step * moves[moving]
        wide = wide[moving]
    cut |= ~volume.grid.contains(points)
    return np.where(cut[:, None], given, points), np.where(cut, radii.clip(max=THIN), radii) * step


def enlargements(radii: np.ndarray, half_side: float) -> np.ndarray:
    """The factors by which patches must grow to hold both walls of vessels with these radii."""
    return np.maximum(PATCH_PER_RADIUS * radii / half_side, 1)


def strongest_in_cells(strength: Tensor, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (n, d) index and the value of the largest voxel in each box of `cell` voxels."""
    pool = torch.nn.functional.max_pool3d if strength.ndim == 3 else torch.nn.functional.max_pool2d
    values, flat = pool(strength[None], cell.tolist(), ceil_mode=True, return_indices=True)
    return np.transpose(np.unravel_index(flat.cpu().numpy().ravel(), strength.shape)), values.cpu().numpy().ravel()
