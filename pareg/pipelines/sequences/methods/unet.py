"""Hong 2024's U-Net made fast, and bound to a spline so that it cannot change a vessel's width."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import nn

from pareg.core.errors import InputError
from pareg.core.fields import Field
from pareg.pipelines.sequences.base import SequenceMethod, SequenceRecipe
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.learned import SplineInferer, load_network
from pareg.pipelines.sequences.preparation import Preparation, clean_frame, prepared

SHIPPED = Path(__file__).with_suffix(".pt")
"""The frame bundle has a copy of its own, so that it can be copied whole."""


@dataclass(frozen=True, kw_only=True, eq=False)
class UNetRecipe(SequenceRecipe):
    preparation: Preparation
    network: nn.Module
    inferer: Callable[..., Any]

    @property
    def concurrent(self) -> bool:
        return True

    def tracker(self, reference: Frames) -> "UNetTracker":
        return UNetTracker(self, reference)


class UNetTracker:
    def __init__(self, recipe: UNetRecipe, reference: Frames) -> None:
        self.recipe, self.reference, self.device = recipe, reference, reference.values.device
        self.network = recipe.network.to(self.device).eval()
        self.fixed = prepared(recipe.preparation, reference.values)
        self.scale = torch.tensor(reference.shape).div(torch.tensor(self.fixed.shape[2:])).to(self.fixed)

    def push(self, frames: Frames) -> Field:
        moving, shift = prepared(self.recipe.preparation, frames.values), frames.shifts_from(self.reference)
        pair = torch.cat([self.fixed.expand_as(moving), moving], 1)
        return self.recipe.inferer(pair, self.network, shift.to(self.device) / self.scale).resized(frames.shape)


class Method(SequenceMethod):
    """A small U-Net that predicts a smooth spline. Parts: `preparation`, `network`, `inferer`."""

    model: Path | None = None
    """Weights from `pareg train`, in place of the shipped ones."""

    places: ClassVar[Mapping[str, str]] = {"model": "network"}

    def build(self, shape: Sequence[int], seed: int) -> UNetRecipe:
        network = load_network(self.model or SHIPPED, "frames", fast=True)
        if network is None:
            raise InputError(f"{self.model} holds no network for frames")
        network.model = self.model
        return UNetRecipe(name=self.name, preparation=clean_frame, network=network, inferer=SplineInferer())
