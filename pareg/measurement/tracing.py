"""From points on ridges to vessels, and from the vessels of several visits to one set."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from pareg.measurement.pieces import ALONG, Pieces
from pareg.measurement.ridges import RidgePoints

GAP = 5.0
"""In sigmas. A ridge fails for about this long at a fork or a crossing."""
ALIGNED = 0.75
"""The least cosine between two points that are joined, and between each and the link."""
SHORTEST = 10.0
"""In sigmas. Noise and speckle make ridges of up to two thirds of this."""
PIECE = 5.0
"""In sigmas: long enough to average noise, and short enough to be an arc."""


def _links(points: RidgePoints) -> coo_array:
    """Between points that continue each other, weighted so that a tree prefers short links."""
    places, count = points.places, len(points.places)
    distances, others = KDTree(places).query(places, 12, distance_upper_bound=GAP * points.sigmas.max())
    i, k = np.nonzero(distances[:, 1:] <= GAP * points.sigmas[:, None])
    j, length = others[i, k + 1], distances[i, k + 1]
    link, ends = places[j] - places[i], (points.directions[i], points.directions[j])
    sideways = np.sqrt((length**2 - np.minimum(*(np.einsum("ni,ni->n", link, end) ** 2 for end in ends))).clip(0))
    slack = np.maximum(np.sqrt(1 - ALIGNED**2) * length, 0.6 * points.sigmas[i])
    good = (np.abs(np.einsum("ni,ni->n", *ends)) > ALIGNED) & (sideways < slack)
    pairs = np.array([i[good], j[good]], np.int32)  # older releases of SciPy's graph functions take no wider index
    return coo_array((length[good] + 1e-6 * points.sigmas[i[good]], tuple(pairs)), (count, count))


def _paths(links: coo_array) -> Iterator[list[int]]:
    """The spanning trees as paths: each tree's longest, then the longest that leaves a path, and so on."""
    forest = csgraph.minimum_spanning_tree(links)
    trees = csgraph.connected_components(forest, directed=False)[1]
    roots = np.unique(trees, return_index=True)[1]
    for _ in range(2):  # the point farthest from any other ends a tree's longest path
        heights, parents, _ = csgraph.dijkstra(forest, False, roots, return_predecessors=True, min_only=True)
        order = np.argsort(-heights, kind="stable")
        roots = order[np.unique(trees[order], return_index=True)[1]]
    parent, taken = parents.tolist(), [False] * len(trees)
    for point in order.tolist():
        path = []
        while point >= 0 and not taken[point]:
            taken[point] = True
            path.append(point)
            point = parent[point]
        if len(path) > 5:
            yield path


def _arc_lengths(line: np.ndarray) -> np.ndarray:
    return np.r_[0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()]


def _resampled(line: np.ndarray, along: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(wanted, along, coordinate) for coordinate in line.T], -1)


def _cut(line: np.ndarray, sigmas: np.ndarray) -> Pieces | None:
    """One path in pieces, unless it is too short for a vessel. Lengths count in the local sigma."""
    along = np.r_[0, (np.diff(_arc_lengths(line)) / np.maximum(sigmas[1:], sigmas[:-1])).cumsum()]
    if along[-1] < SHORTEST:
        return None
    even = np.linspace(0, along[-1], round(2 * along[-1]))
    line, octaves = _resampled(line, along, even), np.interp(even, along, np.log2(sigmas / sigmas[0]))
    # Mirrored through its ends, the line keeps them when its zigzag is smoothed away.
    padded = np.pad(line, ((8, 8), (0, 0)), "reflect", reflect_type="odd")
    line = ndimage.gaussian_filter1d(padded, 2, axis=0)[8:-8]
    count = round(along[-1] / PIECE)
    marks = np.linspace(0, along[-1], 2 * count + 1)
    nodes = _resampled(line, even, marks)[2 * np.arange(count)[:, None] + np.arange(3)]
    octaves = np.interp(marks[1::2], even, ndimage.uniform_filter1d(octaves, round(4 * PIECE)))
    return Pieces(nodes, sigmas[0] * 2 ** np.rint(octaves), np.zeros(count, int))


def trace(points: RidgePoints) -> Pieces:
    """The vessels that the points form."""
    none = Pieces(np.empty((0, 3, points.places.shape[1])), np.empty(0), np.empty(0, int))
    paths = _paths(_links(points)) if len(points.places) > 1 else ()
    return Pieces.joined([none, *filter(None, (_cut(points.places[path], points.sigmas[path]) for path in paths))])


def united(known: Pieces, found: Pieces, tolerance: np.ndarray) -> Pieces:
    """`known`, and the stretches of `found` that lie farther from all of it than its width and their `tolerance`."""
    if not len(known) or not len(found):
        return Pieces.joined([known, found])
    distances, nearest = known.nearest(found.at(ALONG))
    widths = np.maximum(known.sigmas[nearest], found.sigmas[:, None])
    new = (distances > 1.5 * widths + tolerance[:, None]).mean(1) > 0.5
    runs = [found[run] for run in found.runs(new) if len(run) > 1]
    return Pieces.joined([known, *(replace(run, vessels=0 * run.vessels) for run in runs)])
