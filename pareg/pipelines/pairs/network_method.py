"""What `muvinn` and `muvinn-paper` share: making a `PatchFit` from parts, and running it."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from pareg.core.deformation import Deformation
from pareg.pipelines.pairs.base import PairMethod
from pareg.pipelines.pairs.patch_fit import Level, Optimizer, PatchFit
from pareg.pipelines.pairs.scan import Scan


class NetworkMethod(PairMethod):
    """Parts: `network`, `loss`, `optimizer`, `schedule`, and a `trainer` that takes the fit through its steps."""

    @abstractmethod
    def network(self, ndim: int, seed: int) -> nn.Module: ...

    @abstractmethod
    def loss(self) -> nn.Module: ...

    @abstractmethod
    def optimizer(self) -> Optimizer: ...

    @abstractmethod
    def schedule(self) -> list[Level]: ...

    @abstractmethod
    def centres(self, fixed: Scan) -> np.ndarray:
        """Where patches may lie."""

    @abstractmethod
    def pose(self, fixed: Scan, moving: Scan, seed: int) -> np.ndarray:
        """The fixed-to-moving matrix from which the fit starts."""

    def fit(self, fixed: Scan, moving: Scan, seed: int = 0, **given: Any) -> PatchFit:
        """A fit, ready for its first step. What is `given` goes to `PatchFit` in place of the method's own."""
        makers: dict[str, Callable[[], Any]] = {
            "network": lambda: self.network(fixed.image.grid.ndim, seed),
            "loss": self.loss,
            "optimizer": self.optimizer,
            "schedule": self.schedule,
            "centres": lambda: self.centres(fixed),
            "pose": lambda: self.pose(fixed, moving, seed),
        }
        made = {name: self.part(name, make) for name, make in makers.items() if name not in given}
        return PatchFit(fixed, moving, seed=seed, **made, **given)

    def estimate(self, fixed: Scan, moving: Scan, seed: int, losses: list[float]) -> Deformation:
        fit = self.fit(fixed, moving, seed)
        losses.extend(self.part("trainer", lambda: PatchFit.run)(fit))
        return fit.deformation()
