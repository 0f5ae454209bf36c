"""The motion of a run of frames, and what it does to frames and points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pareg.core.fields import DenseField, Field, PerFrame, SplineField, combined
from pareg.core.sampling import Interpolation, Resampler, identity_index, inside
from pareg.core.separable import spline_taps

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


def quickly_moved(resampler: Resampler, field: Field, part: Sequence[slice], *, blank: bool) -> Tensor | None:
    """A `part` of frames along a field by the compiled loop, or None if that does not cover the case."""
    values = resampler.values
    if (
        not isinstance(field, SplineField)
        or (resampler.interpolation, values.dtype, values.device.type) != ("cubic", torch.float32, "cpu")
        or resampler.gaps is not None
        or values.requires_grad
        or field.coefficients.requires_grad
        # The loop checks no index, so a damaged motion file must not reach it.
        or field.coefficients.shape[1] != 2
        or min(field.knots) < 4
        or not float(field.coefficients.abs().max()) < min(field.shape) <= max(field.shape) < 2**14
    ):
        return None
    from pareg.core.spline_warp import warp_frames  # numba takes a fifth of a second to import

    down, across = (spline_taps(*size).every(some) for *size, some in zip(field.knots, field.shape, part, strict=True))
    return warp_frames(resampler, field.coefficients.float(), down, across, blank=blank)


@dataclass(frozen=True, eq=False)
class Lines(PerFrame):
    """How the lines of a run of frames are put right."""

    axis: int | None = None
    """The image axis along which a line runs: 0 if lines are columns, 1 if rows."""
    offsets: Field | None = None
    """A field of one component, which moves lines 1, 3, 5... along themselves."""
    sweep: float | None = None

    @property
    def _odd_part(self) -> tuple[slice, slice]:
        return (slice(None), slice(1, None, 2)) if self.axis == 0 else (slice(1, None, 2), slice(None))

    def _odd(self, values: Tensor) -> Tensor:
        return values[..., *self._odd_part]

    def _along(self) -> Field:
        """The offsets as a field of two components."""
        padding = (0, 0, 0, 0, 0, 1) if self.axis == 0 else (0, 0, 0, 0, 1, 0)
        return combined(lambda values: functional.pad(values, padding), self.offsets)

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
        resampler, along = Resampler(self._odd(frames), interpolation), self._along()
        moved = None if inverse else quickly_moved(resampler, along, self._odd_part, blank=False)
        if moved is None:
            field = DenseField(along.part(*self._odd_part))
            moved = resampler((field.inverse() if inverse else field).lookup(), border=0)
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
            odd = (points[:, 1 - self.axis] + 0.5).floor() % 2 == 1
            return torch.where(odd, (self._along().map if to_raw else self._along().unmap)(points), points)

        return shifted(swept(points)) if to_raw else swept(shifted(points))


@dataclass(frozen=True, eq=False)
class Motion(PerFrame):
    """Two passes, since line offsets jump from line to line and one composed lookup would blur fine vessels."""

    lines: Lines
    frames: Field
    """From each place in the reference to that place in the line-corrected frame."""

    @classmethod
    def none(cls, count: int, shape: tuple[int, int]) -> "Motion":
        return cls(Lines(), SplineField.zero(count, shape))

    def correct(self, frames: Tensor, interpolation: Interpolation = "cubic", lined: Tensor | None = None) -> Tensor:
        """Raw (frames, planes, rows, columns) in the reference's place. `lined` is the first pass, if already made."""
        lined = self.lines.correct(frames, interpolation) if lined is None else lined
        resampler = Resampler(lined, interpolation)
        result = quickly_moved(resampler, self.frames, (slice(None),) * 2, blank=True)
        if result is None:
            result = resampler(self.frames.lookup())
        if self.lines.sweep is None:  # frames that did not move stay the same to the last bit
            for frame in self.is_zero().nonzero()[:, 0].tolist():
                result[frame] = frames[frame]
        return result

    def seen(self, shape: Sequence[int]) -> Tensor:
        """(frames, 1, rows, columns): 1 where a corrected frame has data, else 0."""
        return inside(self.frames.lookup(), tuple(shape))

    def restore(self, frames: Tensor, interpolation: Interpolation = "cubic") -> Tensor:
        """The inverse of `correct`: from the reference's place to where the raw frames were."""
        moved = Resampler(frames, interpolation)(DenseField(self.frames.dense()).inverse().lookup())
        return self.lines.restore(moved, interpolation)

    def move_points(self, index: np.ndarray, shape: Sequence[int], *, to_raw: bool) -> np.ndarray:
        """Move (n, 2) indices (y, x) between a single raw frame and the reference."""
        points = torch.from_numpy(index.T.astype(np.float32))[None]
        if to_raw:
            points = self.lines.move_points(self.frames.map(points), shape, to_raw=True)
        else:
            points = self.frames.unmap(self.lines.move_points(points, shape, to_raw=False))
        return points[0].T.double().numpy()
