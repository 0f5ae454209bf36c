"""Hong 2024 as published: one U-Net for lines and one for frames, each with a dense field."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from pareg.core.errors import InputError
from pareg.core.fields import DenseField, Field
from pareg.core.lines import Lines
from pareg.core.sampling import identity_index, sample
from pareg.core.similarity import correlation
from pareg.pipelines.sequences.affine import AffineStart, affinely_aligned, through_affine
from pareg.pipelines.sequences.base import SequenceMethod, SequenceRecipe
from pareg.pipelines.sequences.followers import line_corrected, rounded
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.learned import DenseInferer, load_network
from pareg.pipelines.sequences.preparation import (
    Preparation,
    interpolate_odd_lines,
    paper_line_preparation,
    paper_preparation,
    prepared,
)
from pareg.pipelines.sequences.scanner import Flips, Prepared, Scanner

BROKEN = 0.5
"""A frame that correlates less with the reference must not become the next one's target."""


class TwoStageTracker:
    """Frames 0, 2, 4..., the paper's odd ones, go to the reference; the others to the registered frame before them."""

    def __init__(self, recipe: "PaperRecipe", network: nn.Module, reference: Frames) -> None:
        self.recipe, self.network, self.reference = recipe, network, reference
        self.first = self.previous = prepared(recipe.preparation, reference.values)
        self.count = 0

    def _register(self, frame: Frames) -> Tensor:
        moving, start = prepared(self.recipe.preparation, frame.values), self.recipe.start
        matrix = np.eye(3)[None] if start is None else start(self.reference, frame)
        pair = torch.cat([self.previous if self.count % 2 else self.first, affinely_aligned(moving, matrix)], 1)
        index = through_affine(matrix, self.recipe.inferer(pair, self.network).lookup())
        moved = sample(moving, index)
        self.previous = moved if correlation(moved.flatten(), self.first.flatten()) > BROKEN else self.first
        self.count += 1
        return index - identity_index(frame.shape, moving.device)

    def push(self, frames: Frames) -> DenseField:
        return DenseField(torch.cat([self._register(frames[[number]]) for number in range(len(frames))]))


@dataclass(frozen=True, kw_only=True, eq=False)
class PaperRecipe(SequenceRecipe):
    preparation: Preparation = paper_preparation
    start: Callable[[Frames, Frames], np.ndarray] | None = AffineStart()  # noqa: RUF009
    """From the reference and frames to matrices, as `affine_between` gives them; None is the identity."""
    network: nn.Module | None = None
    """Only a run that corrects lines alone can do without."""
    inferer: Callable[[Tensor, nn.Module], Field] = DenseInferer()  # noqa: RUF009
    line_preparation: Preparation = paper_line_preparation
    line_network: nn.Module | None = None
    """Without one, lines are corrected as in `spline`."""

    averages_reference: ClassVar[bool] = False
    warms_up: ClassVar[bool] = False

    def prepare(self, scanner: Scanner, image: np.ndarray, flips: Flips, device: torch.device) -> Prepared:
        frame = scanner.prepare(image, flips)
        if self.line_network is None or not scanner.lagging:
            return frame
        values = line_corrected(replace(frame, lines=Lines(scanner.axis, reversed=scanner.reversed_lines)), device)
        with torch.inference_mode():
            offsets = rounded(self.line_offsets(values, scanner.axis)).to("cpu")
        return replace(frame, lines=replace(frame.lines, offsets=offsets))

    def line_offsets(self, frames: Tensor, axis: int) -> Field:
        if self.line_network is None:
            return super().line_offsets(frames, axis)
        moving = prepared(self.line_preparation, frames.mT if axis else frames)  # the network knows lines as columns
        pair = torch.cat([interpolate_odd_lines(moving), moving], 1)
        offsets = self.inferer(pair, self.line_network.to(frames.device).eval()).dense()
        return DenseField(offsets.mT.contiguous() if axis else offsets)

    def tracker(self, reference: Frames) -> TwoStageTracker:
        if self.network is None:
            raise InputError("unet-paper needs --model: make one with pareg train STACK --method unet-paper -o MODEL")
        return TwoStageTracker(self, self.network.to(reference.values.device).eval(), reference)


class Method(SequenceMethod):
    """The published networks, in the parts of `PaperRecipe`."""

    model: Path | None = None
    """Weights from `pareg train --method unet-paper`."""
    line_model: Path | None = None
    """Weights for the line network alone. Without any, lines are corrected as in `spline`."""

    line_settings: ClassVar[tuple[str, ...]] = ("model", "line_model")
    places: ClassVar[Mapping[str, str]] = {"model": "network", "line_model": "line_network"}

    def build(self, shape: Sequence[int], seed: int) -> PaperRecipe:
        network = load_network(self.model, "frames", fast=False) if self.model else None
        path = self.line_model or self.model
        line_network = load_network(path, "lines", fast=False, plain=path is self.line_model) if path else None
        if line_network is not None:
            line_network.line_model = self.line_model  # type: ignore[assignment]
        return PaperRecipe(name=self.name, network=network, line_network=line_network)
