"""Vessel volume, signal and change in a registered pair."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from pareg.core.deformation import Deformation
from pareg.core.filters import dilate
from pareg.core.image import Image, Volume
from pareg.core.resample import resample_volume
from pareg.core.vesselness import VESSEL_LEVEL
from pareg.evaluation.tissue import Tissue
from pareg.pipelines.pairs.scan import Scan

LOST, GAINED = 1, 2
SMALLEST_CHANGE = 12
"""Working voxels."""
Selector = Callable[[np.ndarray], np.ndarray]
"""Which of (n, d) fixed points belong to a region."""


def _local_peak(volume: Volume, reach: float) -> Volume:
    """The maximum within about `reach`, on cells of half that size."""
    pool = functional.max_pool3d if volume.grid.ndim == 3 else functional.max_pool2d
    cells = np.maximum(np.rint(reach / 2 / volume.grid.spacing), 1).astype(int).tolist()
    pooled = pool(volume.values[None], cells, ceil_mode=True)[0]
    peaks = torch.from_numpy(ndimage.maximum_filter(pooled.cpu().numpy(), 5))  # separable, as torch's pooling is not
    return Volume(peaks, volume.grid.resized(peaks.shape))


def vessel_voxels(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """The points and raw values of the scan's own voxels that lie at a vessel and above half of its local peak."""
    grid = scan.image.grid
    near = functional.interpolate(
        dilate(scan.vessel_mask, [1] * grid.ndim)[None, None].byte(), grid.shape, mode="nearest-exact"
    )
    index = near[0, 0].nonzero()
    points = grid.to_points(index.cpu().numpy())
    inside = scan.full.values[tuple(index.T)].cpu().numpy() > _local_peak(scan.full, 2 * scan.step).at(points) / 2
    return points[inside], scan.image.channels[(slice(None), *index.cpu().numpy()[inside].T)].mean(0, float)


class PairChange:
    """Each scan is measured on its own voxels, since a warp changes volumes; the deformation only places them."""

    def __init__(self, fixed: Scan, moving: Scan, deformation: Deformation) -> None:
        self.fixed, self.moving, self.deformation = fixed, moving, deformation
        self.tissues = Tissue(fixed), Tissue(moving)

    def shared(self, points: np.ndarray) -> np.ndarray:
        """Which (n, d) fixed points both scans saw and lit."""
        seen = np.ones(len(points), bool)
        for tissue, own in zip(self.tissues, (points, self.deformation.to_moving(points)), strict=True):
            seen &= tissue.scan.allows(own) & tissue.lit(own)
        return seen

    def table(self, regions: dict[str, Selector]) -> Iterator[dict[str, Any]]:
        """A row for each region and depth layer."""
        unit, starts = self.fixed.image.grid.unit, self.tissues[0].layers()
        size = f"{'volume' if self.fixed.image.grid.ndim == 3 else 'area'}_{unit}{self.fixed.image.grid.ndim}"
        found = {}
        for name, scan in (("fixed", self.fixed), ("moving", self.moving)):
            points, values = vessel_voxels(scan)
            points = points if scan is self.fixed else self.deformation.to_fixed(points)
            seen = self.shared(points)
            found[name] = scan.image.grid.voxel_volume, points[seen], values[seen], self.tissues[0].depth(points[seen])
        layers = [(0.0, np.inf), *zip(starts, [*starts[1:], np.inf], strict=True)]
        for region, select in regions.items():
            for low, high in dict.fromkeys(layers):
                row: dict[str, Any] = {"region": region, f"depth_from_{unit}": low, f"depth_to_{unit}": high}
                for name, (voxel, points, values, depth) in found.items():
                    own = values[select(points) & (depth.clip(0) >= low) & (depth < high)]
                    row |= {f"{name}_{size}": len(own) * voxel, f"{name}_mean_signal": own.mean() if len(own) else None}
                yield row

    @cached_property
    def changes(self) -> Image:
        """On the fixed working grid: `LOST` or `GAINED` where one scan has a clear vessel and the other no trace."""
        grid = self.fixed.work.grid
        pairs = [
            (scan.vessels, scan.work.blurred(0.7 * scan.step).values - scan.work.blurred(2 * scan.step).values)
            for scan in (self.fixed, self.moving)
        ]
        ways = Deformation.identity(grid), self.deformation
        vessels, contrast = zip(
            *(
                [resample_volume(Volume(values, own.grid), way, grid).values for values in (own.values, ridges)]
                for (own, ridges), way in zip(pairs, ways, strict=True)
            ),
            strict=True,
        )
        both = (vessels[0] > VESSEL_LEVEL) & (vessels[1] > VESSEL_LEVEL)
        typical = [own[both].median() if both.any() else torch.nan for own in contrast]
        result = np.zeros(grid.shape, np.uint8)
        for code, own, other in ((LOST, 0, 1), (GAINED, 1, 0)):
            nearby = dilate(vessels[other] > VESSEL_LEVEL, [1] * grid.ndim)
            # Fainter is not gone: light and wavelength change a vessel's brightness severalfold.
            absent = contrast[other] / typical[other] < 0.4 * contrast[own] / typical[own]
            index = ((vessels[own] > 1.25 * VESSEL_LEVEL) & absent & ~nearby).nonzero().cpu().numpy()
            mask = np.zeros(grid.shape, bool)
            mask[tuple(index[self.shared(grid.to_points(index))].T)] = True
            parts, _ = ndimage.label(mask, np.ones((3,) * grid.ndim))
            result[mask & (np.bincount(parts.ravel()) >= SMALLEST_CHANGE)[parts]] = code
        return Image(result, grid)

    def change_table(self) -> list[dict[str, Any]]:
        """A row for each connected piece of `changes`, the longest first."""
        grid, rows = self.changes.grid, []
        for code, name in ((LOST, "lost"), (GAINED, "gained")):
            parts, _ = ndimage.label(self.changes.values == code, np.ones((3,) * grid.ndim))
            for index in ndimage.value_indices(parts, ignore_value=0).values():
                points = grid.to_points(np.transpose(index))
                centre = points[np.linalg.norm(points - points.mean(0), axis=1).argmin()]
                place = dict(zip("xyz", centre.tolist(), strict=False))
                rows.append(
                    {"change": name, f"span_{grid.unit}": float(np.linalg.norm(np.ptp(points, axis=0))), **place}
                )
        return sorted(rows, key=lambda row: -row[f"span_{grid.unit}"])
