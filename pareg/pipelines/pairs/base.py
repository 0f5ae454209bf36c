"""The interface of pair methods."""

from abc import abstractmethod

import torch

from pareg.core.deformation import Deformation
from pareg.core.image import Volume
from pareg.pipelines.pairs.scan import Scan, enhance_vessels
from pareg.pipelines.settings import Settings


class PairMethod(Settings):
    """Takes two scans and returns a deformation. Its fields are its settings."""

    def load(self, device: torch.device) -> None:
        """Do what is needed once in a process, so that it is not timed as estimation: load libraries, wake the GPU."""
        torch.linalg.inv(torch.eye(2, device=device) @ torch.eye(2, device=device))

    def enhance(self, volume: Volume, step: float) -> Volume:
        """The vesselness that the method and the metrics use."""
        return self.part("preparation", lambda: enhance_vessels)(volume, step)

    @abstractmethod
    def estimate(self, fixed: Scan, moving: Scan, seed: int, losses: list[float]) -> Deformation:
        """The map from fixed to moving points. A method that has a loss curve appends it to `losses`."""
