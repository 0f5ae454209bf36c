"""The recipe of `muvinn` and `muvinn-paper`: a coordinate network, fitted on patches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from pareg.core.deformation import NODES, Deformation
from pareg.core.runtime import on_halves
from pareg.pipelines.pairs.base import PairRecipe
from pareg.pipelines.pairs.misfit import misfit_of
from pareg.pipelines.pairs.patch_fit import Level, Optimizer, PatchFit
from pareg.pipelines.pairs.rescue import CLEARLY, UNSURE
from pareg.pipelines.pairs.scan import Scan


def on_vessels(fixed: Scan) -> np.ndarray:
    return fixed.vessel_points


@dataclass(frozen=True, kw_only=True, eq=False)
class NetworkRecipe(PairRecipe):
    start: Callable[[Scan, Scan, int], np.ndarray] | None
    """From both scans and a seed to the fixed-to-moving matrix from which the fit starts; None is the identity."""
    network: nn.Module
    """From normalised coordinates to displacements."""
    loss: Callable[[Tensor, Tensor], Tensor]
    """Of the moved and the fixed (patches, samples)."""
    optimizer: Optimizer
    schedule: Iterable[Level]
    centres: Callable[[Scan], np.ndarray] = on_vessels
    """Where in the fixed scan patches may lie."""
    trainer: Callable[[PatchFit], list[float]] = PatchFit.run
    """Takes the fit through its steps, and returns their losses."""
    rescue: Callable[[Scan, Scan, float, int], Iterable[tuple[Scan, Scan, np.ndarray]]] | None = None
    """From both scans, the low share of vessels that a fit matched, and a seed to other scans and poses to try."""
    refinement: Callable[[Scan, Scan, Deformation, int], Deformation] | None = None
    """From both scans, the network's map and a seed to a better map."""
    stretched: bool = False
    """Whether every axis is normalised to [-1, 1], and not only the longest."""
    nodes: int = NODES
    """At how many points the network is tabulated in the end."""

    def fit(self, fixed: Scan, moving: Scan, seed: int = 0, pose: np.ndarray | None = None) -> PatchFit:
        """A fit, ready for its first step. A `pose` takes the place of the start."""
        if pose is None:
            pose = np.eye(fixed.image.grid.ndim + 1) if self.start is None else self.start(fixed, moving, seed)
        parts = {name: self.parts[name] for name in ("network", "loss", "optimizer", "schedule", "stretched", "nodes")}
        return PatchFit(fixed, moving, centres=self.centres(fixed), pose=pose, seed=seed, **parts)

    def _fitted(self, fit: PatchFit) -> tuple[Deformation, list[float]]:
        losses = self.trainer(fit)
        return fit.deformation(), losses

    def estimate(self, fixed: Scan, moving: Scan, seed: int, losses: list[float]) -> Deformation:
        scans = fixed, moving
        on_halves(lambda scan: scan.probes, scans)  # and with these, all that they rest on
        smooth, curve = self._fitted(self.fit(fixed, moving, seed))
        if self.rescue is not None and (share := misfit_of(fixed, moving, smooth).share) < UNSURE:
            for first, second, pose in self.rescue(fixed, moving, share, seed):
                other = self._fitted(self.fit(first, second, seed, pose))
                if (found := misfit_of(first, second, other[0]).share) > share + CLEARLY:
                    scans, (smooth, curve), share = (first, second), other, found
                if share >= UNSURE:
                    break
        losses.extend(curve)
        return smooth if self.refinement is None else self.refinement(*scans, smooth, seed)
