"""Hong 2024 as published: one U-Net for lines and one for frames, each with a dense field."""

from functools import cached_property
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn

from pareg.core.errors import InputError
from pareg.core.sampling import identity_index, sample
from pareg.core.similarity import correlation
from pareg.pipelines.sequences.affine import affine_between, affinely_aligned, through_affine
from pareg.pipelines.sequences.base import SequenceMethod
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.learned import DenseInferer, load_network
from pareg.pipelines.sequences.preparation import (
    interpolate_odd_lines,
    paper_line_preparation,
    paper_preparation,
    prepared,
)


class TwoStageTracker:
    """Frames 0, 2, 4..., the paper's odd ones, go to the reference; the others to the registered frame before them."""

    def __init__(self, method: "Method", network: nn.Module, reference: Frames) -> None:
        self.method, self.network, self.reference = method, network, reference
        self.first = self.previous = method.seen(reference.values)
        self.count = 0

    def _register(self, frame: Frames) -> Tensor:
        moving, matrix = self.method.seen(frame.values), affine_between(self.reference, frame)
        pair = torch.cat([self.previous if self.count % 2 else self.first, affinely_aligned(moving, matrix)], 1)
        identity = identity_index(frame.shape, moving.device)
        index = through_affine(matrix, identity + self.method.part("inferer", DenseInferer)(pair, self.network))
        moved = sample(moving, index)
        # A broken frame must not become the next one's target.
        self.previous = moved if correlation(moved.flatten(), self.first.flatten()) > 0.5 else self.first
        self.count += 1
        return index - identity

    def push(self, frames: Frames) -> Tensor:
        return torch.cat([self._register(frames[[number]]) for number in range(len(frames))])


class Method(SequenceMethod):
    """The published networks. Parts: `preparation`, `network`, `inferer`, `line_preparation`, `line_network`."""

    averages_reference: ClassVar[bool] = False

    model: Path | None = None
    """Weights from `pareg train --method unet-paper`."""
    line_model: Path | None = None
    """Weights for the line network alone. Without any, lines are corrected as in `spline`."""

    def seen(self, frames: Tensor) -> Tensor:
        return prepared(self.part("preparation", lambda: paper_preparation), frames)

    @cached_property
    def line_network(self) -> nn.Module | None:
        path = self.line_model or self.model
        return self.part(
            "line_network", lambda: path and load_network(path, "lines", fast=False, plain=path is self.line_model)
        )

    def load(self, device: torch.device) -> None:
        self.line_offsets(torch.zeros(1, 1, 64, 64, device=device), 0)

    def line_offsets(self, frames: Tensor, axis: int) -> Tensor:
        if self.line_network is None:
            return super().line_offsets(frames, axis)
        preparation = self.part("line_preparation", lambda: paper_line_preparation)
        moving = prepared(preparation, frames.mT if axis else frames)  # the network knows lines as columns
        pair = torch.cat([interpolate_odd_lines(moving), moving], 1)
        field = self.part("inferer", DenseInferer)(pair, self.line_network.to(frames.device).eval())
        return field.mT.contiguous() if axis else field

    def start(self, reference: Frames) -> TwoStageTracker:
        network = self.part("network", lambda: self.model and load_network(self.model, "frames", fast=False))
        if network is None:
            raise InputError("unet-paper needs --model: make one with pareg train STACK --method unet-paper -o MODEL")
        return TwoStageTracker(self, network.to(reference.values.device).eval(), reference)
