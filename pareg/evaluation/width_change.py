"""How much a warp changes the widths of vessels, which is what users go on to measure.

At a point p on a vessel's centre line, let t be its direction, n_i its normals and r its radius, and let f be the map
to the moving image. The vessel's frame there, from wall to wall, is

    T = (f(p + r t) - f(p - r t)) / 2r,    N_i = (f(p + r n_i) - f(p - r n_i)) / 2r.

Its cross-section in the moving image, over that in the fixed one, is s = det(T, N...) / |T|, and its width's ratio is
s^(1 / (d - 1)). The figure is the mean of |ratio - 1|. Shifts, turns and stretching along a vessel leave it at 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from pareg.core.filters import normalise
from pareg.core.image import Volume
from pareg.core.vesselness import VESSEL_LEVEL, frangi

SIGMAS = (1.5, 3.0, 6.0)
"""In voxels of the working copy. A vessel answers most at about its radius."""
WORK_VOXELS = 2_000_000
CANDIDATES = 20_000
OFF_CENTRE = 0.3
"""How far a point may lie from the centre line, in radii."""
FAINTEST = 0.05
"""Of the contrast of the clearest tenth. Fainter ridges are mostly noise, whose direction is chance."""


def _derivatives(volume: Volume, points: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Gradients (n, d) and Hessians (n, d, d) at a scale, per `sigma` of length."""
    ndim = volume.grid.ndim
    stencil = np.array(list(product((-1, 0, 1), repeat=ndim))) / 2
    values = volume.blurred(sigma).patches(points, sigma * stencil).cpu().double().numpy()
    products = (stencil[:, :, None] * stencil[:, None] / 2).reshape(len(stencil), -1)
    # The least-squares quadric of least norm has a symmetric Hessian.
    quadric = values @ np.linalg.pinv(np.c_[np.ones(len(stencil)), stencil, products]).T
    return quadric[:, 1 : 1 + ndim], quadric[:, 1 + ndim :].reshape(-1, ndim, ndim)


@dataclass(frozen=True, eq=False)
class CentreLines:
    """Points along an image's bright vessels, in its physical coordinates. Wider vessels have more of them."""

    points: np.ndarray
    """(n, d)."""
    axes: np.ndarray
    """(n, d, d): the normals and last the direction, as rows."""
    radii: np.ndarray

    @classmethod
    def of(cls, image: Volume) -> "CentreLines":
        step = max(image.grid.spacing_for(WORK_VOXELS), image.grid.spacing.min())
        work = image.coarsened(step)
        work, sigmas = Volume(normalise(work.values, 1, 99.9), work.grid), step * np.array(SIGMAS)
        index = torch.nonzero(frangi(work.values, work.grid.spacing, sigmas.tolist()) > VESSEL_LEVEL).cpu().numpy()
        points = work.grid.to_points(np.random.default_rng(0).permutation(index)[:CANDIDATES])
        gradients, hessians = map(np.array, zip(*(_derivatives(work, points, sigma) for sigma in sigmas), strict=True))
        best = np.trace(hessians, axis1=2, axis2=3).argmin(0), np.arange(len(points))
        curvatures, vectors = np.linalg.eigh(hessians[best])
        axes = vectors.swapaxes(1, 2)
        slopes = np.einsum("nij,nj->ni", axes, gradients[best])
        # Across a ridge, slope over curvature is the distance from its top.
        central = (np.abs(slopes) < -OFF_CENTRE * curvatures)[:, :-1].all(1)
        central &= curvatures[:, 0] < FAINTEST * np.percentile(curvatures[:, 0], 10) if len(points) else False
        # Blurring bends a vessel where it leaves the image.
        reach = 2 * sigmas[best[0], None] * axes[:, -1]
        central &= work.grid.contains(points + reach) & work.grid.contains(points - reach)
        return cls(points[central], axes[central], sigmas[best[0]][central])

    def width_changes(self, to_moving: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """At each point, how much wider the vessel is in the moving image, as a share. Below -1 the map folds."""
        steps, ndim = self.radii[:, None, None] * self.axes, self.points.shape[1]
        ends = to_moving((self.points[:, None] + np.array([steps, -steps])).reshape(-1, ndim)).reshape(
            2, -1, ndim, ndim
        )
        frame = (ends[0] - ends[1]) / (2 * self.radii[:, None, None])
        section = np.linalg.det(frame) * np.linalg.det(self.axes) / np.linalg.norm(frame[:, -1], axis=1).clip(1e-6)
        return np.sign(section) * np.abs(section) ** (1 / (ndim - 1)) - 1
