"""A discrete search for the shift of each region, in compiled loops.

Every node n of a coarse lattice picks one of (2 reach + 1)^d whole shifts s_n, to minimise

    sum_n cost_n(s_n) + stiffness * sum_(n, m) |s_n - s_m|_1

over neighbouring nodes. The cost is minus the squared positive NCC of the node's patch. An L1 penalty charges a jump
no more than a slope of the same height, so tissue may slide. On a tree the minimum is exact, by passing messages up and
down; the mean over a few random spanning trees stands for the lattice. A picture is a volume with one slice.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from pareg.core.compiled import compiled

NODE_STRIDE = 3
PATCH_REACH = {2: 3, 3: 2}
"""Patches of 7 x 7 or 5 x 5 x 5 voxels: each overlaps its neighbours, and has enough samples for a correlation."""
TREES = 4
FAINT = 0.25
"""Of the contrast that a tenth of the patches exceed. A patch with less counts for less, as it may be noise."""
HOME = 0.04
"""Of the stiffness: the cost of each voxel of a shift itself, which keeps empty regions where they are."""


@compiled
def _add_costs(
    costs: np.ndarray, fixed: np.ndarray, moving: np.ndarray, lengths: np.ndarray, nodes: np.ndarray, sides: np.ndarray
) -> None:
    """`nodes` are the patches' first voxels. `moving` is padded by the reach, and its patches have these `lengths`."""
    _, depth, height, width = costs.shape
    row = np.empty(width, np.float32)
    for n in range(len(nodes)):
        z, y, x = nodes[n]
        patch = fixed[z : z + sides[0], y : y + sides[1], x : x + sides[2]].copy()
        patch -= patch.mean()
        energy = (patch * patch).sum()
        if energy < 0.02:
            continue
        patch /= np.sqrt(energy + 1)
        for a in range(depth):
            for b in range(height):
                row[:] = 0
                for i in range(sides[0]):
                    for j in range(sides[1]):
                        line = moving[z + a + i, y + b + j, x:]
                        for k in range(sides[2]):
                            weight = patch[i, j, k]
                            for c in range(width):
                                row[c] += weight * line[np.uint32(k + c)]
                for c in range(width):
                    costs[n, a, b, c] -= (max(row[c], np.float32(0)) / lengths[z + a, y + b, x + c]) ** 2


@compiled
def _relax(values: np.ndarray, step: np.float32) -> None:
    """Along the middle axis of three: the least of each value and any other plus `step` times their distance."""
    outer, count, inner = values.shape
    for o in range(outer):
        for i in range(1, count):
            for k in range(inner):
                values[o, i, k] = min(values[o, i, k], values[o, i - 1, k] + step)
        for i in range(count - 2, -1, -1):
            for k in range(inner):
                values[o, i, k] = min(values[o, i, k], values[o, i + 1, k] + step)


@compiled
def _to_message(belief: np.ndarray, steps: np.ndarray) -> None:
    depth, height, width = belief.shape
    _relax(belief.reshape(1, depth, height * width), steps[0])
    _relax(belief, steps[1])
    _relax(belief.reshape(depth * height, width, 1), steps[2])
    belief -= belief[depth // 2, height // 2, width // 2]


@compiled
def _add_marginals(
    total: np.ndarray, costs: np.ndarray, order: np.ndarray, parents: np.ndarray, steps: np.ndarray
) -> None:
    """For each node and shift, the least objective of the whole tree, up to a constant."""
    beliefs, upward = costs.copy(), np.empty_like(costs)
    for n in order[:0:-1]:
        upward[n] = beliefs[n]
        _to_message(upward[n], steps)
        beliefs[parents[n]] += upward[n]
    for n in order[1:]:
        downward = beliefs[parents[n]] - upward[n]
        _to_message(downward, steps)
        beliefs[n] += downward
    total += beliefs


def _spanning_tree(shape: Sequence[int], blank: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The nodes from the root outward, and each one's parent. Nodes that show something join each other first."""
    numbers = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    first, second = (
        np.concatenate([np.delete(numbers, end, axis).ravel() for axis in range(len(shape))]) for end in (-1, 0)
    )
    lengths = 1 + rng.random(len(first)) + blank[first] + blank[second]
    tree = minimum_spanning_tree(sparse.coo_array((lengths, (first, second)), (numbers.size,) * 2))
    return breadth_first_order(tree, 0, directed=False)


def _energies(values: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The summed squares about its mean of the patch that begins at each voxel."""
    mean, squares = (ndimage.uniform_filter(part, sides, origin=-(sides // 2)) for part in (values, values * values))
    return (squares - mean * mean).clip(0) * np.float32(sides.prod())


def search_shifts(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]], reach: int, stiffness: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(d, *nodes) shifts in voxels, for every `NODE_STRIDE`-th voxel from the first on.

    Each pair is one feature of the fixed and the moving scan; the moving one is `reach` voxels wider on all sides.
    `stiffness` has a value for each axis.
    """
    ndim = pairs[0][0].ndim
    flat = [1] * (3 - ndim)
    sides, labels = np.array(flat + [2 * PATCH_REACH[ndim] + 1] * ndim), flat + [2 * reach + 1] * ndim
    shape = flat + [-(-n // NODE_STRIDE) for n in pairs[0][0].shape]
    nodes = np.ascontiguousarray(NODE_STRIDE * np.indices(shape).reshape(3, -1).T)
    costs = np.zeros((len(nodes), *labels), np.float32)
    for pair in pairs:
        fixed, moving = (np.pad(part, PATCH_REACH[ndim]) for part in pair)
        fixed, moving = (part.reshape(*flat, *part.shape) for part in (fixed, moving))
        energies = [_energies(part, sides) for part in (fixed, moving)]
        floors = [np.float32(FAINT**2 * np.percentile(part, 90) + 1e-4 * part.max() + 1e-20) for part in energies]
        _add_costs(costs, fixed / np.sqrt(floors[0]), moving, np.sqrt(energies[1] + floors[1]), nodes, sides)
    blank = 1 + costs.reshape(len(nodes), -1).min(1) / len(pairs)
    steps = np.array([*flat, *stiffness], np.float32)
    shifts = np.indices(labels) - np.array(labels).reshape(3, 1, 1, 1) // 2
    costs += (HOME * np.tensordot(steps, np.abs(shifts), 1)).astype(np.float32)
    total = np.zeros_like(costs)
    for _ in range(TREES):
        _add_marginals(total, costs, *_spanning_tree(shape, blank, rng), steps)
    best = shifts.reshape(3, -1)[-ndim:, total.reshape(len(nodes), -1).argmin(1)].reshape(ndim, *shape[-ndim:])
    return ndimage.median_filter(best, (1, *[3] * ndim), mode="nearest").astype(np.float32)
