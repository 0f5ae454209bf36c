"""Where a scan shows tissue, and how deep below the skin a point lies."""

import numpy as np
from scipy.spatial import ConvexHull, KDTree, QhullError

from pareg.core.filters import box_mean, scattered
from pareg.pipelines.pairs.scan import Scan

LAYERS_MM = (0.0, 20.0, 40.0)


class Tissue:
    """The convex hull of what is bright in a scan. Faces that signal covers are skin; at the rest, light ends."""

    def __init__(self, scan: Scan) -> None:
        self.scan, grid = scan, scan.image.grid
        coarse = scan.work.coarsened(2 * scan.step)
        sample = scattered(coarse.values).cpu().numpy()
        low, middle, high = np.percentile(sample, [10, 50, 99.9])
        bright = (coarse.values > middle + max(5 * (middle - low), 0.02 * (high - middle))).float()
        bright *= box_mean(bright, 3, grid.ndim) > 2.5 / 3**grid.ndim  # lone voxels are noise
        points = coarse.grid.to_points(bright.nonzero().cpu().numpy())
        try:
            hull = ConvexHull(points if len(points) > 2 * grid.ndim else grid.corners())
        except QhullError:  # all in one plane
            hull = ConvexHull(grid.corners())
        gaps = KDTree(hull.points).query(hull.points[hull.simplices].mean(1))[0]
        on_skin = gaps < 4 * scan.step
        # Faces that look toward the open side are where the light or the field of view ends, however small they are.
        spans = hull.points[hull.simplices[:, 1:]] - hull.points[hull.simplices[:, :1]]
        areas = np.sqrt(np.abs(np.linalg.det(spans @ spans.swapaxes(1, 2))))
        opening = (areas * ~on_skin) @ hull.equations[:, :-1]
        on_skin &= hull.equations[:, :-1] @ opening <= 0.3 * np.linalg.norm(opening)
        self.faces = np.unique(hull.equations.round(9), axis=0)
        self.skin = np.unique(hull.equations[on_skin].round(9), axis=0) if on_skin.any() else self.faces
        self.open = hull.equations[~on_skin]

    @staticmethod
    def _below(faces: np.ndarray, points: np.ndarray) -> np.ndarray:
        parts = np.array_split(points, len(points) // 4096 + 1)
        return np.concatenate([-(part @ faces[:, :-1].T + faces[:, -1]).max(1, initial=-np.inf) for part in parts])

    def depth(self, points: np.ndarray) -> np.ndarray:
        """Of (n, d) points: from the scan's depth map if it has one. Bright skin is a coarse voxel thick."""
        if self.scan.depth is not None:
            return self.scan.depth.at(points)
        return (self._below(self.skin, points) - self.scan.step).clip(0)

    def lit(self, points: np.ndarray) -> np.ndarray:
        """Which (n, d) points lie in the tissue, and clear of where its light fades."""
        step = self.scan.step
        return (self._below(self.faces, points) > -2 * step) & (self._below(self.open, points) > 8 * step)

    def layers(self) -> tuple[float, ...]:
        """Where layers begin: at 0, 2 and 4 cm in a breast, at thirds of the vessels' depth in a smaller scan."""
        grid, points = self.scan.image.grid, self.scan.vessel_points
        if grid.ndim == 2 or not len(points):
            return (0.0,)
        if grid.unit == "mm" and grid.extent.min() > LAYERS_MM[-1]:
            return LAYERS_MM
        deepest = float(np.percentile(self.depth(points), 98))
        return tuple(dict.fromkeys(float(f"{deepest * third / 3:.2g}") for third in range(3)))
