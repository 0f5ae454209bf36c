"""The interface of sequence methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pareg.core.fields import Field
from pareg.pipelines.recipe import Recipe
from pareg.pipelines.sequences.followers import FixedReference, Follower
from pareg.pipelines.sequences.followers import Tracker as Tracker
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.line_offsets import estimate_offsets
from pareg.pipelines.sequences.scanner import Flips, Prepared, Scanner
from pareg.pipelines.settings import Settings


@dataclass(frozen=True, kw_only=True, eq=False)
class SequenceRecipe(Recipe):
    """From raw frames to the offsets of their lines, and from the first of them to a follower of the rest."""

    grows: ClassVar[bool] = False
    """Whether its reference grows with the view, so that a canvas can hold all that was seen."""
    averages_reference: ClassVar[bool] = True
    """Whether a fixed reference is denoised by averaging the first frames, once this recipe has aligned them."""
    warms_up: ClassVar[bool] = True
    """Whether a small frame is registered before the first one comes."""

    @property
    def concurrent(self) -> bool:
        """Whether several threads may estimate frames at once, in any order."""
        return self.grows

    def load(self) -> None:
        """Load libraries, so that they delay no frame."""

    def line_offsets(self, frames: Tensor, axis: int) -> Field:
        """`Lines.offsets` for raw (frames, 1, rows, columns)."""
        return estimate_offsets(frames, axis)

    def prepare(self, scanner: Scanner, image: np.ndarray, flips: Flips, device: torch.device) -> Prepared:
        """One raw frame's line correction and features."""
        return scanner.prepare(image, flips)

    def follower(self, scanner: Scanner, first: Prepared, device: torch.device) -> Follower:
        """For a movie of frames like `first`."""
        return FixedReference(scanner, self.tracker, device, self.averages_reference, self.concurrent)

    def tracker(self, reference: Frames) -> Tracker:
        """For a fixed reference."""
        raise NotImplementedError


class SequenceMethod(Settings):
    """Its fields are its settings. It implements `start`, or `build`s a recipe of parts."""

    concurrent: ClassVar[bool] = False
    """Whether several threads may push frames at once, in any order."""
    line_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that bear on the line correction."""

    def build(self, shape: Sequence[int], seed: int) -> SequenceRecipe:
        """A movie's recipe is made before its first frame comes, so `shape` is empty."""
        return SolverRecipe(name=self.name, solver=self)

    def load(self) -> None:
        """Load the libraries that `start` needs."""

    def start(self, reference: Frames) -> Tracker:
        """Begin a movie."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class SolverRecipe(SequenceRecipe):
    """The line correction, then a method that is of one piece, as an outside library is."""

    solver: SequenceMethod
    warms_up: ClassVar[bool] = False

    @property
    def concurrent(self) -> bool:
        return self.solver.concurrent

    def load(self) -> None:
        self.solver.load()

    def tracker(self, reference: Frames) -> Tracker:
        return self.solver.start(reference)
