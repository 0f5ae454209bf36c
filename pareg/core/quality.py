"""How far each frame of a run, and each place in it, can be trusted."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pareg.core.fields import PerFrame


@dataclass(frozen=True, eq=False)
class Quality(PerFrame):
    """Places are those of the line-corrected frames."""

    match: Tensor
    """Each frame's correlation with the reference, on their features."""
    bad: Tensor
    """Which frames are blank or broken. These are left where they were."""
    error: Tensor
    """The estimated mean error in pixels; NaN if unknown or blank, and infinite if the frame was not found."""
    damaged: Tensor
    """(frames, lines): dropouts, dead lines and torn strips. It may have no lines."""
    local: Tensor
    """(frames, a, b): the correlation in equal cells; NaN where the reference shows nothing. It may have no cells."""
    axis: int = 0
    """The image axis along which a line runs: 0 if lines are columns, 1 if rows."""

    @classmethod
    def of_frames(cls, match: Tensor, bad: Tensor) -> "Quality":
        """With nothing known by place."""
        count, match = len(match), match.float()
        return cls(match, bad, match * torch.nan, bad.new_zeros(count, 0), match.new_zeros(count, 0, 0))

    def sound(self, shape: tuple[int, int]) -> Tensor:
        """(frames, 1, rows, columns): 1 on what is neither damaged nor part of a bad frame, else 0."""
        sound = (~self.bad).float().view(-1, 1, 1, 1).expand(-1, 1, *shape)
        return sound * (~self.damaged)[:, None].unsqueeze(2 + self.axis) if self.damaged.numel() else sound.clone()
