"""Vessels as chains of short arcs, which every visit measures at the same places in the tissue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

ALONG = np.linspace(-6 / 7, 6 / 7, 7)
"""Evenly spread positions on a piece, less than a sigma apart."""
PARALLEL = 0.85
"""The cosine of about 30 degrees."""


@dataclass(frozen=True, eq=False)
class Pieces:
    """The pieces of one vessel follow each other, in their order along it."""

    nodes: np.ndarray
    """(n, 3, d): each piece's start, middle and end. It is the parabola through them."""
    sigmas: np.ndarray
    """The scale at which each was found: about 0.4 of its calibre."""
    vessels: np.ndarray
    """The number of each one's vessel."""

    @classmethod
    def joined(cls, parts: Sequence["Pieces"]) -> "Pieces":
        """With the vessels of different parts numbered apart."""
        firsts = np.cumsum([0, *(part.vessels.max(initial=-1) + 1 for part in parts)])
        return cls(
            np.concatenate([part.nodes for part in parts]),
            np.concatenate([part.sigmas for part in parts]),
            np.concatenate([part.vessels + first for part, first in zip(parts, firsts, strict=False)]),
        )

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, chosen: np.ndarray) -> "Pieces":
        return Pieces(self.nodes[chosen], self.sigmas[chosen], self.vessels[chosen])

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Pieces":
        return replace(self, nodes=move(self.nodes))

    def shifted(self, offsets: np.ndarray) -> "Pieces":
        return replace(self, nodes=self.nodes + offsets[:, None])

    @property
    def centres(self) -> np.ndarray:
        return self.nodes[:, 1]

    @property
    def half_chords(self) -> np.ndarray:
        return (self.nodes[:, 2] - self.nodes[:, 0]) / 2

    @property
    def bends(self) -> np.ndarray:
        """From the middle of each arc to that of its chord."""
        return (self.nodes[:, 2] + self.nodes[:, 0]) / 2 - self.centres

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.linalg.norm(np.diff(self.at(np.linspace(-1, 1, 5)), axis=1), axis=2).sum(1)

    @cached_property
    def _frames(self) -> np.ndarray:
        return np.linalg.svd(self.half_chords[:, None])[2]

    @property
    def along(self) -> np.ndarray:
        """(n, d) unit vectors, of either sign."""
        return self._frames[:, 0]

    @property
    def across(self) -> np.ndarray:
        """(n, d - 1, d) unit vectors."""
        return self._frames[:, 1:]

    def at(self, positions: np.ndarray) -> np.ndarray:
        """(n, positions, d): points from each one's start, at -1, to its end, at 1."""
        s = positions[:, None]
        return self.centres[:, None] + s * self.half_chords[:, None] + s**2 * self.bends[:, None]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.at(ALONG).reshape(-1, self.nodes.shape[2]))

    def nearest(self, points: np.ndarray, within: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
        """For (..., d) points, the distance to the nearest piece, infinite beyond `within`, and its number."""
        distances, samples = self._tree.query(points, distance_upper_bound=within)
        return distances, np.minimum(samples // len(ALONG), len(self) - 1)

    def unclaimed(self, points: np.ndarray, vessels: np.ndarray) -> np.ndarray:
        """Which (n, d) points lie in no other vessel than the one given for each."""
        distances, nearest = self.nearest(points)
        return (self.vessels[nearest] == vessels) | (distances > 2 * self.sigmas[nearest])

    def follows(self, others: "Pieces", reach: float = 1.5) -> np.ndarray:
        """Which pieces run along one of the `others`, within `reach` sigmas."""
        if not len(others):
            return np.zeros(len(self), bool)
        distances, nearest = others.nearest(self.centres)
        parallel = np.abs(np.einsum("ni,ni->n", self.along, others.along[nearest])) > PARALLEL
        return parallel & (distances < reach * self.sigmas)

    def crowded(self, strengths: np.ndarray, reach: float) -> np.ndarray:
        """Which pieces pass within `reach` of its sigmas of another vessel that is at least half as strong."""
        crowded = np.zeros(len(self), bool)
        for sigma in np.unique(self.sigmas):
            wide = np.flatnonzero(self.sigmas == sigma)
            axes = KDTree(self[wide].at(ALONG).reshape(-1, self.nodes.shape[2]))
            near = KDTree(self.centres).sparse_distance_matrix(axes, reach * sigma, output_type="ndarray")
            piece, other = near["i"], wide[near["j"] // len(ALONG)]
            rivals = (self.vessels[piece] != self.vessels[other]) & (strengths[other] > strengths[piece] / 2)
            crowded[piece[rivals]] = True
        return crowded

    def stand_ins(self, unfit: np.ndarray) -> np.ndarray:
        """For each piece the nearest along its vessel, up to three away, that is not `unfit`; or else itself."""
        around = self.neighbours(3)[:, [3, 2, 4, 1, 5, 0, 6]]
        return around[np.arange(len(self)), unfit[around].argmin(1)]

    def runs(self, chosen: np.ndarray) -> list[np.ndarray]:
        """The numbers of the `chosen` pieces, split wherever one does not continue the last."""
        numbers = np.flatnonzero(chosen)
        breaks = (np.diff(numbers) > 1) | (np.diff(self.vessels[numbers]) != 0)
        return np.split(numbers, np.flatnonzero(breaks) + 1) if len(numbers) else []

    def neighbours(self, reach: int) -> np.ndarray:
        """(n, 2 reach + 1): the pieces around each one along its vessel, mirrored at the vessel's ends."""
        first, last = (np.searchsorted(self.vessels, self.vessels, side)[:, None] for side in ("left", "right"))
        around = np.arange(len(self))[:, None] + np.arange(-reach, reach + 1)
        around = np.where(around < first, 2 * first - around, np.where(around >= last, 2 * last - 2 - around, around))
        return around.clip(first, last - 1)

    def smoothed(self, values: np.ndarray) -> np.ndarray:
        """The median of each piece's value and its two neighbours', along the last axis."""
        return np.median(values[..., self.neighbours(1)], -1)
