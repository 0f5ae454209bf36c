"""The field of frames that a scanner recorded line by line, in which its motion and the tissue's stay apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from pareg.core.fields import Field, SplineField

if TYPE_CHECKING:
    from pareg.core.scan_map import ScanMap


@dataclass(frozen=True, eq=False)
class ScanField(Field):
    """From the reference to the frames: the inverse of each frame's `ScanMap`, which is what is estimated and kept.

    Its tensors are in the order (line, sample) whichever way the lines run, and are all zero for no motion.
    """

    scanner: Tensor
    """(frames, 2, knots)."""
    tissue: Tensor
    """(frames, 2, knots, knots)."""
    pose: Tensor
    """(frames, 2, 3), less the identity."""
    axis: int
    """The image axis along which a line runs: 0 if lines are columns, 1 if rows."""
    frame_shape: tuple[int, int]
    shape: tuple[int, int]
    """Of the corrected frames."""

    @classmethod
    def of(cls, motion: "ScanMap", axis: int) -> "ScanField":
        """One frame's, on a canvas of its own shape."""
        parts = (motion.scanner, motion.tissue, motion.pose - np.eye(2, 3))
        shape = motion.shape if axis else motion.shape[::-1]
        scanner, tissue, pose = (torch.from_numpy(np.array(part[None], np.float32, order="C")) for part in parts)
        return cls(scanner, tissue, pose, axis, shape, shape)

    @property
    def _order(self) -> slice:
        """Between (y, x) and (line, sample)."""
        return slice(None, None, 1 if self.axis else -1)

    def maps(self) -> list["ScanMap"]:
        from pareg.core.scan_map import ScanMap  # numba takes a fifth of a second to import

        parts = zip(*(values.cpu().numpy() for values in (self.scanner, self.tissue, self.pose)), strict=True)
        shape = self.frame_shape if self.axis else self.frame_shape[::-1]
        return [ScanMap(scanner, tissue, pose + np.eye(2, 3), shape) for scanner, tissue, pose in parts]

    def _each(self, places: Tensor, back: bool) -> Tensor:
        given = np.moveaxis(places.detach().cpu().numpy(), 1, -1)[..., self._order]
        moved = [(one.to_reference if back else one.to_frame)(at) for one, at in zip(self.maps(), given, strict=True)]
        return torch.from_numpy(np.moveaxis(np.array(moved)[..., self._order], -1, 1).copy()).to(places)

    def at(self, places: Tensor) -> Tensor:
        return self._each(places, False) - places

    def unmap(self, targets: Tensor) -> Tensor:
        return self._each(targets, True)

    def splines(self) -> list[SplineField]:
        """Each frame's field as one fine spline, which is what frames are resampled along."""
        found = [one.inverse_spline(self.shape if self.axis else self.shape[::-1]) for one in self.maps()]
        found = found if self.axis else [values[::-1].swapaxes(1, 2) for values in found]
        return [SplineField(torch.from_numpy(values.copy())[None].to(self.device), self.shape) for values in found]

    def dense(self, samples: Sequence[int] | None = None) -> Tensor:
        return torch.cat([spline.dense(samples) for spline in self.splines()])

    def without_tissue(self) -> "ScanField":
        """The scanner's share alone."""
        return replace(self, tissue=torch.zeros_like(self.tissue), pose=torch.zeros_like(self.pose))

    def bounds(self) -> np.ndarray:
        """(frames, 2, 2): the least and the greatest (y, x) of the reference that each frame saw."""
        outlines = [one.outline()[:, self._order] for one in self.maps()]
        return np.array([[outline.min(0), outline.max(0)] for outline in outlines])

    def on_canvas(self, corner: Sequence[int], shape: tuple[int, int]) -> "ScanField":
        """For corrected frames of `shape` that begin at `corner` of the present ones."""
        pose = self.pose.clone()
        pose[..., 2] -= pose.new_tensor(list(corner)[self._order])
        return replace(self, pose=pose, shape=shape)
