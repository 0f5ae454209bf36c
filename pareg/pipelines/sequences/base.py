"""The interface of sequence methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from pareg.core.fields import Field
from pareg.core.motion import Lines
from pareg.pipelines.recipe import Recipe
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.line_offsets import estimate_offsets
from pareg.pipelines.settings import Settings


class Tracker(Protocol):
    """A method at work on one movie."""

    def push(self, frames: Frames) -> Field | Tensor:
        """The field of the next line-corrected frames, one or many. A bare tensor is read by `field_of`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SequenceRecipe(Recipe):
    """From raw frames to the offsets of their lines, and from a reference to a tracker."""

    @property
    def averages_reference(self) -> bool:
        """Whether the reference is denoised by averaging the first frames, once this recipe has aligned them."""
        return True

    @property
    def concurrent(self) -> bool:
        """Whether several threads may push frames at once, in any order."""
        return False

    def load(self, device: torch.device) -> None:
        """Do what is needed once in a process, so that it delays no frame: load libraries, compile loops."""
        frame = torch.rand(1, 1, 64, 64, generator=torch.Generator().manual_seed(0), dtype=torch.float32).to(device)
        Lines(0, self.line_offsets(frame, 0)).correct(frame)
        self.warm_up(Frames(frame))

    def warm_up(self, frame: Frames) -> None:
        self.tracker(frame).push(frame)

    def line_offsets(self, frames: Tensor, axis: int) -> Field:
        """`Lines.offsets` for raw (frames, 1, rows, columns)."""
        return estimate_offsets(frames, axis)

    def tracker(self, reference: Frames) -> Tracker:
        """Begin a movie."""
        raise NotImplementedError


class SequenceMethod(Settings):
    """Its fields are its settings. It implements `start`, or `build`s a recipe of parts."""

    concurrent: ClassVar[bool] = False
    """Whether several threads may push frames at once, in any order."""

    def build(self, shape: Sequence[int], seed: int) -> SequenceRecipe:
        """A movie's recipe is made before its first frame comes, so `shape` is empty."""
        return SolverRecipe(name=self.name, solver=self)

    def warm_up(self, frame: Frames) -> None:
        """Load the libraries and loops that `start` needs, by registering a small frame to itself."""
        self.start(frame).push(frame)

    def start(self, reference: Frames) -> Tracker:
        """Begin a movie."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class SolverRecipe(SequenceRecipe):
    """The line correction, then a method that is of one piece, as an outside library is."""

    solver: SequenceMethod

    @property
    def concurrent(self) -> bool:
        return self.solver.concurrent

    def warm_up(self, frame: Frames) -> None:
        self.solver.warm_up(frame)

    def tracker(self, reference: Frames) -> Tracker:
        return self.solver.start(reference)
