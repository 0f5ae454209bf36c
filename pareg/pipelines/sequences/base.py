"""The interface of sequence methods."""

from abc import abstractmethod
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from pareg.core.motion import Lines
from pareg.pipelines.sequences.frames import Frames
from pareg.pipelines.sequences.line_offsets import estimate_offsets
from pareg.pipelines.settings import Settings


class Tracker(Protocol):
    """A method at work on one movie."""

    def push(self, frames: Frames) -> Tensor:
        """The field (see `pareg.core.fields`) of the next line-corrected frames, one or many."""


class SequenceMethod(Settings):
    """Registers frames to a reference. Its fields are its settings."""

    averages_reference: ClassVar[bool] = True
    """Whether the reference is denoised by averaging the first frames, once this method has aligned them."""
    concurrent: ClassVar[bool] = False
    """Whether several threads may push frames at once, in any order."""

    def load(self, device: torch.device) -> None:
        """Do what is needed once in a process, so that it delays no frame: load libraries, compile loops."""
        frame = torch.rand(1, 1, 64, 64, generator=torch.Generator().manual_seed(0)).to(device)
        Lines(0, self.line_offsets(frame, 0)).correct(frame)
        self.start(Frames(frame)).push(Frames(frame))

    def line_offsets(self, frames: Tensor, axis: int) -> Tensor:
        """`Lines.offsets` for raw (frames, 1, rows, columns)."""
        return estimate_offsets(frames, axis)

    @abstractmethod
    def start(self, reference: Frames) -> Tracker:
        """Begin a movie."""
