"""The motion of a run of frames, and what it does to frames and points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pareg.core.fields import cached_identity, expand, expand_part, invert, lookup, moved_points, quickly_moved
from pareg.core.sampling import Interpolation, Resampler, identity_index, inside

BATCH_VALUES = {"cpu": 2_000_000, "cuda": 5_000_000}


def batch_size(frame_shape: Sequence[int], device: torch.device) -> int:
    """How many frames to work on at once: enough to hide the cost of each call, few enough to stay in the cache."""
    return int(np.clip(BATCH_VALUES[device.type] // np.prod(frame_shape), 1, 32))


def sweep_lookup(length: int, sweep: float, *, inverse: bool = False) -> np.ndarray:
    """For evenly spaced places on a line, the samples at which a resonant mirror passed them.

    `sweep` is the share of the mirror's half period that a line covers, centred on its middle.
    """
    place, phase = np.linspace(-1, 1, length), sweep * np.pi / 2
    mapped = np.sin(place * phase) / np.sin(phase) if inverse else np.arcsin(place * np.sin(phase)) / phase
    return (mapped + 1) * (length - 1) / 2


@dataclass(frozen=True)
class Lines:
    """How the lines of a run of frames are put right."""

    axis: int | None = None
    """The image axis along which a line runs: 0 if lines are columns, 1 if rows."""
    offsets: Tensor | None = None
    """A field of one component, which moves lines 1, 3, 5... along themselves."""
    sweep: float | None = None

    @property
    def _odd_part(self) -> tuple[slice, slice]:
        return (slice(None), slice(1, None, 2)) if self.axis == 0 else (slice(1, None, 2), slice(None))

    def _odd(self, values: Tensor) -> Tensor:
        return values[..., *self._odd_part]

    def _along(self, offsets: Tensor) -> Tensor:
        """Offsets as a field of two components."""
        return functional.pad(offsets, (0, 0, 0, 0, 0, 1) if self.axis == 0 else (0, 0, 0, 0, 1, 0))

    def _offset_lookup(self, shape: Sequence[int]) -> Tensor:
        """Into the image of the odd lines alone."""
        assert self.offsets is not None and self.axis is not None
        offsets = expand_part(self.offsets[:, 0], shape, self._odd_part)
        index = cached_identity(tuple(offsets.shape[1:]), offsets.device).expand(len(offsets), -1, -1, -1).clone()
        index[:, self.axis] += offsets
        return index

    def _unsweep(self, frames: Tensor, interpolation: Interpolation, inverse: bool) -> Tensor:
        if self.sweep is None or self.axis is None:
            return frames
        index = identity_index(tuple(frames.shape[2:]), frames.device)
        places = index.new_tensor(sweep_lookup(frames.shape[2 + self.axis], self.sweep, inverse=inverse))
        index[self.axis] = places.unsqueeze(1 - self.axis)
        return Resampler(frames, interpolation)(index.expand(len(frames), -1, -1, -1), border=0)

    def _shift(self, frames: Tensor, interpolation: Interpolation, inverse: bool) -> Tensor:
        if self.offsets is None:
            return frames
        resampler, shape, moved = Resampler(self._odd(frames), interpolation), frames.shape[2:], None
        if not inverse:
            moved = quickly_moved(resampler, self._along(self.offsets), shape, self._odd_part, blank=False)
        if moved is None:
            index = self._offset_lookup(shape)
            moved = resampler(invert(index) if inverse else index, border=0)
        result = frames.to(moved.dtype, copy=True)
        self._odd(result).copy_(moved)
        return result

    def correct(self, frames: Tensor, interpolation: Interpolation = "cubic") -> Tensor:
        """(frames, planes, rows, columns) with each line in its place."""
        return self._unsweep(self._shift(frames, interpolation, False), interpolation, False)

    def restore(self, frames: Tensor, interpolation: Interpolation = "cubic") -> Tensor:
        """The inverse of `correct`."""
        return self._shift(self._unsweep(frames, interpolation, True), interpolation, True)

    def move_points(self, points: Tensor, shape: Sequence[int], *, to_raw: bool) -> Tensor:
        """Move (1, 2, n) indices of a single frame. A point goes with the line nearest to it."""

        def swept(points: Tensor) -> Tensor:
            if self.sweep is None or self.axis is None:
                return points
            table = sweep_lookup(shape[self.axis], self.sweep)
            even = np.arange(len(table), dtype=float)
            old, new = (even, table) if to_raw else (table, even)
            points = points.clone()
            points[0, self.axis] = torch.from_numpy(np.interp(points[0, self.axis].numpy(), old, new))
            return points

        def shifted(points: Tensor) -> Tensor:
            if self.offsets is None:
                return points
            assert self.axis is not None
            along = self._along(expand(self.offsets, shape))
            odd = (points[:, 1 - self.axis] + 0.5).floor() % 2 == 1
            return torch.where(odd, moved_points(along, points, to_raw), points)

        return shifted(swept(points)) if to_raw else swept(shifted(points))


@dataclass(frozen=True)
class Motion:
    """Two passes, since line offsets jump from line to line and one composed lookup would blur fine vessels."""

    lines: Lines
    frames: Tensor
    """A field: where each pixel of the reference lies in the line-corrected frame, less its own index."""

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, frames: slice) -> "Motion":
        offsets = None if self.lines.offsets is None else self.lines.offsets[frames]
        return Motion(replace(self.lines, offsets=offsets), self.frames[frames])

    @classmethod
    def joined(cls, parts: Sequence["Motion"]) -> "Motion":
        offsets = [part.lines.offsets for part in parts if part.lines.offsets is not None]
        lines = replace(parts[0].lines, offsets=torch.cat(offsets) if offsets else None)
        return cls(lines, torch.cat([part.frames for part in parts]))

    def to(self, device: torch.device | str) -> "Motion":
        offsets = None if self.lines.offsets is None else self.lines.offsets.to(device)
        return Motion(replace(self.lines, offsets=offsets), self.frames.to(device))

    @cached_property
    def _reach(self) -> int:
        """More pixels than any place moves: a spline never exceeds its coefficients."""
        return int(self.frames.abs().max()) + 1

    def correct(self, frames: Tensor, interpolation: Interpolation = "cubic", lined: Tensor | None = None) -> Tensor:
        """Raw (frames, planes, rows, columns) in the reference's place. `lined` is the first pass, if already made."""
        lined = self.lines.correct(frames, interpolation) if lined is None else lined
        resampler, shape = Resampler(lined, interpolation), frames.shape[2:]
        result = quickly_moved(resampler, self.frames, shape, (slice(None),) * 2, blank=True)
        if result is None:
            result = resampler(lookup(self.frames, shape), border=self._reach)
        still = ~self.frames.flatten(1).any(1)
        if self.lines.offsets is not None:
            still &= ~self.lines.offsets.flatten(1).any(1)
        if self.lines.sweep is None:  # frames that did not move stay the same to the last bit
            for frame in still.nonzero()[:, 0].tolist():
                result[frame] = frames[frame]
        return result

    def seen(self, shape: Sequence[int]) -> Tensor:
        """(frames, 1, rows, columns): 1 where a corrected frame has data, else 0."""
        seen, identity = self.frames.new_ones(len(self), 1, *shape), cached_identity(tuple(shape), self.frames.device)
        for end in (slice(self._reach), slice(-self._reach, None)):
            for strip in ((end, slice(None)), (slice(None), end)):
                seen[..., *strip] = inside(expand_part(self.frames, shape, strip) + identity[:, *strip], tuple(shape))
        return seen

    def restore(self, frames: Tensor, interpolation: Interpolation = "cubic") -> Tensor:
        """The inverse of `correct`: from the reference's place to where the raw frames were."""
        moved = Resampler(frames, interpolation)(invert(lookup(self.frames, frames.shape[2:])))
        return self.lines.restore(moved, interpolation)

    def move_points(self, index: np.ndarray, shape: Sequence[int], *, to_raw: bool) -> np.ndarray:
        """Move (n, 2) indices (y, x) between a single raw frame and the reference."""
        points, shift = torch.from_numpy(index.T.astype(np.float32))[None], expand(self.frames, shape)
        if to_raw:
            points = self.lines.move_points(moved_points(shift, points, True), shape, to_raw=True)
        else:
            points = moved_points(shift, self.lines.move_points(points, shape, to_raw=False), False)
        return points[0].T.double().numpy()
