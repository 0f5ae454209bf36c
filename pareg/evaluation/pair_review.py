"""Everything that is known about how well a pair was registered."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pareg.core.deformation import Deformation
from pareg.core.filters import gaussian
from pareg.core.image import Image, Volume
from pareg.core.resample import field_of_view, resample, resample_volume
from pareg.core.sampling import to_tensor
from pareg.core.similarity import correlation
from pareg.core.vesselness import VESSEL_LEVEL
from pareg.evaluation.metrics import dice, jacobian_spread, similarity, target_errors
from pareg.evaluation.verdict import PAIR_CHECKS, verdict
from pareg.pipelines.pairs.scan import Scan

PROBES, PROBE_SIDE = 3000, {2: 11, 3: 7}
MATCH = 0.7
"""The correlation of vesselness from which a patch counts as matched."""
REGION = 0.04
"""The Gaussian over which matches are pooled into confidence, as a share of the image's longest side."""


def _one_channel(image: Image, device: torch.device) -> Tensor:
    channels = to_tensor(image.channels, device).float()
    return channels[0] if len(channels) == 1 else channels.mean(0)


class Overlay:
    """The moving scan laid over the fixed one by some deformation."""

    def __init__(self, fixed: Scan, moving: Scan, deformation: Deformation, moved: Image | None = None) -> None:
        self.fixed, self.moving, self.deformation = fixed, moving, deformation
        self.image = moved or resample(moving.image, deformation, fixed.image.grid, device=fixed.device)
        self.vessels = resample_volume(moving.vessels, deformation, fixed.work.grid)

    def _shared(self, fixed: Volume) -> Tensor:
        seen = field_of_view(self.moving.image.grid, self.deformation, fixed.grid, self.fixed.device)
        for scan, deformation in ((self.fixed, Deformation.identity(fixed.grid)), (self.moving, self.deformation)):
            if scan.allowed is not None:
                seen &= (
                    resample_volume(Volume(scan.allowed.float(), scan.work.grid), deformation, fixed.grid).values > 0.5
                )
        return seen

    @cached_property
    def shared(self) -> Tensor:
        """On the fixed grid: the region that both scans saw, and their masks allow."""
        return self._shared(self.fixed.full)

    @cached_property
    def shared_work(self) -> Volume:
        """The same, as 0 or 1 on the working grid."""
        return Volume(self._shared(self.fixed.work).float(), self.fixed.work.grid)

    @cached_property
    def vessel_images(self) -> tuple[Tensor, Tensor]:
        """The fixed and moving intensity on the working grid; in 3D only on vessels, which skin would hide."""
        fixed = self.fixed.work
        moving = resample_volume(self.moving.work, self.deformation, fixed.grid).values
        if fixed.grid.ndim == 2:
            return fixed.values, moving
        return fixed.values * self.fixed.vessels.values, moving * self.vessels.values

    def distances(self, landmarks: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return np.linalg.norm(self.deformation.to_moving(landmarks[0]) - landmarks[1], axis=1)

    def scores(self, landmarks: tuple[np.ndarray, np.ndarray] | None) -> dict[str, float | None]:
        fixed, moved = (_one_channel(image, self.fixed.device) for image in (self.fixed.image, self.image))
        scores = similarity(fixed, moved, self.shared)
        scores["dsc"] = dice(self.fixed.vessel_mask, self.vessels.values > VESSEL_LEVEL, self.shared_work.values > 0)
        return scores | (target_errors(self.distances(landmarks)) if landmarks else {})


class Matches:
    """Patches on the vessels of either scan, and whether the other scan shows the same there."""

    def __init__(self, overlay: Overlay) -> None:
        fixed, moving = overlay.fixed, overlay.moving
        own = [_thinned(fixed.vessel_points), overlay.deformation.to_fixed(_thinned(moving.vessel_points))]
        grid = fixed.work.grid
        side = PROBE_SIDE[grid.ndim]
        lattice = (np.indices((side,) * grid.ndim).reshape(grid.ndim, -1).T - side // 2) * fixed.step
        blurred = [volume.blurred(0.8 * fixed.step) for volume in (fixed.vessels, overlay.vessels)]
        self.points: list[np.ndarray] = []
        self.matched: list[np.ndarray] = []
        self.overlap = 0.0
        for points in own:
            seen = grid.contains(points) & (overlay.shared_work.at(points) > 0.99)
            first, second = (volume.patches(points[seen], lattice) for volume in blurred)
            self.points.append(points[seen])
            self.matched.append((correlation(first, second) > MATCH).cpu().numpy())
            self.overlap = max(self.overlap, float(seen.mean()) if len(seen) else 0.0)
        self.confidence = self._pooled(overlay.shared_work)

    def _pooled(self, shared: Volume) -> Volume:
        """The local share of matched vessels: that of the scan which fares better, since the other may show more."""
        grid = shared.grid.coarsened(REGION * shared.grid.extent.max() / 4)
        shares = []
        for points, matched in zip(self.points, self.matched, strict=True):
            counts = np.zeros((2, *grid.shape), np.float32)
            index = tuple(np.rint(grid.to_index(points)).astype(int).clip(0, np.array(grid.shape) - 1).T)
            np.add.at(counts[0], index, matched)
            np.add.at(counts[1], index, 1)
            good, count = gaussian(torch.from_numpy(counts), REGION * grid.extent.max() / grid.spacing)
            # Far from any vessel there is no evidence, and confidence fades to 0.
            shares.append(good / (count + 0.003 * count.max() + 1e-12))
        seen = shared.resized(grid.shape).values.cpu() > 0.5
        return Volume(torch.maximum(*shares) * seen, grid)

    def evidence(self) -> dict[str, float]:
        points = np.concatenate(self.points)
        return {
            "vessel_points": min(len(points) for points in self.points),
            "matched": max(float(matched.mean()) if len(matched) else 0.0 for matched in self.matched),
            "unmatched_regions": float((self.confidence.at(points) < 0.3).mean()) if len(points) else 1.0,
            "overlap": self.overlap,
        }


def _thinned(points: np.ndarray) -> np.ndarray:
    return points[:: max(-(-len(points) // PROBES), 1)]


class PairReview:
    """Metrics before and after, the verdict, and the maps behind them."""

    def __init__(
        self,
        fixed: Scan,
        moving: Scan,
        deformation: Deformation,
        registered: Image,
        landmarks: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self.fixed, self.moving, self.landmarks = fixed, moving, landmarks
        self.before = Overlay(fixed, moving, Deformation.identity(fixed.image.grid))
        self.after = Overlay(fixed, moving, deformation, registered)
        self.matches = Matches(self.after)

    def _determinants(self) -> np.ndarray:
        """On vessels and between pairs of them, which covers the tissue and not the water around it."""
        points = self.matches.points[0]
        points = points if len(points) else self.fixed.image.grid.centre[None]
        between = (points + np.roll(points, len(points) // 3, axis=0)) / 2
        return self.after.deformation.determinant(np.concatenate([points, between]))

    def metrics(self) -> dict[str, Any]:
        spread = jacobian_spread(self._determinants())
        evidence = self.matches.evidence() | {"folded": spread["folded"]}
        level, reasons = verdict(PAIR_CHECKS, evidence)
        return {
            "verdict": level,
            "reasons": reasons,
            "evidence": evidence,
            "unit": self.fixed.image.grid.unit,
            "before": self.before.scores(self.landmarks),
            "after": self.after.scores(self.landmarks) | spread,
        }
