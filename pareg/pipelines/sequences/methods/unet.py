"""Hong 2024's U-Net made fast, and bound to a spline so that it cannot change a vessel's width."""

from functools import cached_property
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn

from pareg.core.errors import InputError
from pareg.pipelines.sequences.base import SequenceMethod
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.learned import SplineInferer, load_network
from pareg.pipelines.sequences.preparation import prepared, standardised

SHIPPED = Path(__file__).parents[3] / "bundles" / "frame_registration" / "models" / "model.pt"


class UNetTracker:
    def __init__(self, method: "Method", reference: Frames) -> None:
        self.method, self.reference, self.device = method, reference, reference.values.device
        self.network = method.network.to(self.device).eval()
        self.inferer = method.part("inferer", SplineInferer)
        self.fixed = self._seen(reference)
        self.scale = torch.tensor(reference.shape).div(torch.tensor(self.fixed.shape[2:])).to(self.device)

    def _seen(self, frames: Frames) -> Tensor:
        preparation = self.method.part("preparation", lambda: None)
        return (
            standardised(frames.level(0).to(self.device))
            if preparation is None
            else prepared(preparation, frames.values)
        )

    def push(self, frames: Frames) -> Tensor:
        moving, shift = self._seen(frames), frames.shifts_from(self.reference).to(self.device)
        pair = torch.cat([self.fixed.expand_as(moving), moving], 1)
        return self.inferer(pair, self.network, shift / self.scale) * self.scale[:, None, None]


class Method(SequenceMethod):
    """A small U-Net that predicts a smooth spline. Parts: `preparation`, `network`, `inferer`."""

    concurrent: ClassVar[bool] = True

    model: Path | None = None
    """Weights from `pareg train`, in place of the shipped ones."""

    @cached_property
    def network(self) -> nn.Module:
        network = self.part("network", lambda: load_network(self.model or SHIPPED, "frames", fast=True))
        if network is None:
            raise InputError(f"{self.model} holds no network for frames")
        return network

    def start(self, reference: Frames) -> UNetTracker:
        return UNetTracker(self, reference)
