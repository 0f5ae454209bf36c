"""Everything that is known about how well a pair was registered."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pareg.core.deformation import Deformation
from pareg.core.grid import Grid
from pareg.core.image import Image, Volume
from pareg.core.lazy import lazy
from pareg.core.resample import field_of_view, resample, resample_volume
from pareg.core.runtime import on_halves
from pareg.core.sampling import to_tensor
from pareg.core.vesselness import VESSEL_LEVEL
from pareg.evaluation.error_map import ErrorMap
from pareg.evaluation.metrics import dice, jacobian_spread, similarity, target_errors
from pareg.evaluation.verdict import PAIR_CHECKS, advice, verdict
from pareg.io.pair_result import Region
from pareg.pipelines.pairs.misfit import misfit_of
from pareg.pipelines.pairs.rescue import UNSURE, Mirrors, telling_copies
from pareg.pipelines.pairs.scan import Scan

CHANCE_LEAD, EXACT = 1.1, 0.25
"""A pose with less lead over mirror images may be chance, unless the error is below this share of the tolerance."""
NAMED_REGIONS = 3
"""So many are named among the reasons; the result lists all."""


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

    @lazy
    def shared(self) -> Tensor:
        """On the fixed grid: the region that both scans saw, and their masks allow."""
        return self._shared(self.fixed.full)

    @lazy
    def shared_work(self) -> Volume:
        """The same, as 0 or 1 on the working grid."""
        return Volume(self._shared(self.fixed.work).float(), self.fixed.work.grid)

    @lazy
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


def _described(region: Region, unit: str) -> str:
    centre, size = (", ".join(f"{value:.3g}" for value in values) for values in (region.centre, region.size))
    return f"the region at ({centre}), of size ({size}), is about {region.error:.2g} {unit} off"


def _mirroring(pose: np.ndarray, fixed: Grid, moving: Grid) -> str:
    """Which flip or swap of the moving array's axes comes nearest to a pose, if one does."""
    turn = np.linalg.inv(moving.linear / moving.spacing) @ pose[:-1, :-1] @ (fixed.linear / fixed.spacing)
    nearest, names = np.abs(turn).argmax(0), np.array(list("ZYX"[-fixed.ndim :]))
    swapped, flipped = nearest != np.arange(fixed.ndim), np.diag(turn) < 0
    if swapped.sum() == 2:
        return f", with its axes {' and '.join(names[swapped])} swapped"
    return "" if swapped.any() else f", flipped along {', '.join(names[flipped])}"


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
        self.copies = telling_copies(fixed, moving, deformation)
        self.misfit = misfit_of(*self.copies, deformation)
        self.errors = ErrorMap(self.misfit, deformation, fixed.work.grid)

    @property
    def error(self) -> Volume:
        """The estimated error by place, on a coarse grid over the fixed scan."""
        return self.errors.volume

    @lazy
    def confidence(self) -> Volume:
        """The local share of matched vessels: that of the scan which fares better, since the other may show more."""
        misfit, cells = self.misfit, self.errors.cells
        of_fixed = np.arange(len(misfit.points)) < len(misfit.sides[0].points)
        shares = [self.errors.pooled(misfit.matched, misfit.weights * side, 0) for side in (of_fixed, ~of_fixed)]
        return Volume(torch.maximum(*shares) * (self.after.shared_work.resized(cells.shape).values.cpu() > 0.5), cells)

    def _determinants(self) -> np.ndarray:
        """On vessels and between pairs of them, which covers the tissue and not the water around it."""
        points = self.misfit.sides[0].points
        points = points if len(points) else self.fixed.image.grid.centre[None]
        between = (points + np.roll(points, len(points) // 3, axis=0)) / 2
        found = self.after.deformation.determinant(np.concatenate([points, between]))
        return -found if (found < 0).mean() > 0.5 and self.misfit.share > UNSURE else found  # the user's start mirrors

    def metrics(self) -> dict[str, Any]:
        spread, unit, regions = jacobian_spread(self._determinants()), self.fixed.image.grid.unit, self.errors.regions
        mirrors = Mirrors(*self.copies, self.after.deformation, self.misfit.share)
        mirror = mirrors.true_pose()
        evidence = {
            "mirrored": float(mirror is not None),
            "vessel_points": min(len(side.points) for side in self.misfit.sides),
            "matched": self.misfit.share,
            "by_chance": float(mirrors.lead < CHANCE_LEAD and self.errors.mean > EXACT * self.errors.tolerance),
            "relative_error": self.errors.mean / self.errors.tolerance,
            "wrong_regions": sum(region.share for region in regions),
            "overlap": max(side.overlap for side in self.misfit.sides),
            "folded": spread["folded"],
        }
        level, reasons = verdict(PAIR_CHECKS, evidence)
        if mirror is not None:
            reasons[0] += _mirroring(mirror, self.fixed.image.grid, self.moving.image.grid)
        if level != "failed":
            reasons += [_described(region, unit) for region in regions[:NAMED_REGIONS]]
        self.after.shared  # noqa: B018 - on all threads, or one half would have far more to do than the other
        before, after = on_halves(lambda overlay: overlay.scores(self.landmarks), (self.before, self.after))
        return {
            "verdict": level,
            "reasons": reasons,
            "advice": advice(PAIR_CHECKS, evidence),
            "estimated_error": self.errors.mean,
            "regions": regions,
            "evidence": evidence,
            "unit": unit,
            "before": before,
            "after": after | spread,
        }
