"""The first pass over a frame: each scan line is put right, and nothing is resampled across the lines."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pareg.core.fields import DenseField, Field, PerFrame, SplineField, combined
from pareg.core.sampling import Interpolation, Resampler, identity_index


def sweep_lookup(length: int, sweep: float, *, inverse: bool = False) -> np.ndarray:
    """For evenly spaced places on a line, the samples at which a resonant mirror passed them.

    `sweep` is the share of the mirror's half period that a line covers, centred on its middle.
    """
    place, phase = np.linspace(-1, 1, length), sweep * np.pi / 2
    mapped = np.sin(place * phase) / np.sin(phase) if inverse else np.arcsin(place * np.sin(phase)) / phase
    return (mapped + 1) * (length - 1) / 2


def suits_compiled_loops(frames: Tensor, interpolation: Interpolation) -> bool:
    """Whether these give what `Resampler` does: they are cubic, in float32 on a CPU, and know no gaps."""
    exact = frames.element_size() <= 2 or frames.dtype == torch.float32
    plain = interpolation == "cubic" and frames.device.type == "cpu" and not frames.requires_grad
    return exact and plain and (not frames.is_floating_point() or bool(frames.sum(dtype=torch.float32).isfinite()))


@dataclass(frozen=True, eq=False)
class Lines(PerFrame):
    """How the lines of a run of frames are put right: reversed, shifted, linearised and flipped, in this order."""

    axis: int | None = None
    """The image axis along which a line runs: 0 if lines are columns, 1 if rows."""
    offsets: Field | None = None
    """A field of one component, which moves lines 1, 3, 5... along themselves."""
    sweep: float | None = None
    jitter: Tensor | None = None
    """(frames, lines): a further offset of each line."""
    reversed: bool = False
    """Whether lines 1, 3, 5... are stored backwards."""
    flips: Tensor | None = None
    """(frames, 2): whether a frame is stored backwards along y, and along x."""

    @property
    def changes_all(self) -> bool:
        """Whether even a frame for which all is zero is changed."""
        return self.reversed or self.sweep is not None

    @property
    def _odd_part(self) -> tuple[slice, slice]:
        return (slice(None), slice(1, None, 2)) if self.axis == 0 else (slice(1, None, 2), slice(None))

    def _along(self, offsets: Field) -> Field:
        """Offsets as a field of two components."""
        padding = (0, 0, 0, 0, 0, 1) if self.axis == 0 else (0, 0, 0, 0, 1, 0)
        return combined(lambda values: functional.pad(values, padding), offsets)

    def _reverse(self, frames: Tensor) -> Tensor:
        if not self.reversed or self.axis is None:
            return frames
        values = frames.cpu().numpy().copy()  # torch cannot flip unsigned integers
        values[..., *self._odd_part] = np.flip(values[..., *self._odd_part], 2 + self.axis)
        return torch.from_numpy(values).to(frames.device)

    def _flip(self, frames: Tensor) -> Tensor:
        if self.flips is None or not self.flips.any():
            return frames
        pairs = zip(frames.cpu().numpy(), self.flips.cpu().numpy(), strict=True)
        flipped = [np.flip(frame, tuple(1 + np.flatnonzero(flips))) for frame, flips in pairs]
        return torch.from_numpy(np.array(flipped)).to(frames.device)

    def _unsweep(self, frames: Tensor, interpolation: Interpolation, inverse: bool) -> Tensor:
        if self.sweep is None or self.axis is None:
            return frames
        index = identity_index(tuple(frames.shape[2:]), frames.device)
        places = index.new_tensor(sweep_lookup(frames.shape[2 + self.axis], self.sweep, inverse=inverse))
        index[self.axis] = places.unsqueeze(1 - self.axis)
        return Resampler(frames, interpolation)(index.expand(len(frames), -1, -1, -1), border=0)

    def _shift(self, frames: Tensor, interpolation: Interpolation, inverse: bool) -> Tensor:
        jittered = self.jitter is not None and bool(self.jitter.any())
        if self.axis is None or (self.offsets is None and not jittered):
            return frames
        part = (slice(None), slice(None)) if jittered else self._odd_part
        shifts = torch.zeros(len(frames), 1, *frames.shape[2:], dtype=torch.float32, device=frames.device)
        if self.offsets is not None:
            shifts[..., *self._odd_part] = self.offsets.part(*self._odd_part)
        if self.jitter is not None:
            shifts += self.jitter[:, None].unsqueeze(2 + self.axis)
        field = self._along(DenseField(shifts[..., *part]))
        moved = Resampler(frames[..., *part], interpolation)((field.inverse() if inverse else field).lookup(), border=0)
        result = frames.to(moved.dtype, copy=True)
        result[..., *part] = moved
        return result

    @property
    def compiles(self) -> bool:
        """Whether `corrected_rows` covers these."""
        return self.offsets is None or (isinstance(self.offsets, SplineField) and min(self.offsets.knots) >= 4)

    def put_right(self, rows: np.ndarray, frame: int) -> np.ndarray:
        """What follows the reversal in `correct`, by compiled loops, on one float32 image whose rows are its lines."""
        from pareg.core.spline_warp import slide_rows  # numba takes a fifth of a second to import

        offsets = self.offsets.coefficients.numpy()[frame, 0] if isinstance(self.offsets, SplineField) else None
        jitter = None if self.jitter is None else self.jitter.numpy()[frame]
        jitter = jitter if jitter is not None and np.count_nonzero(jitter) else None
        if offsets is not None or jitter is not None:
            slide_rows(rows, offsets.T if offsets is not None and self.axis == 0 else offsets, jitter)
        if self.sweep is not None and self.axis is not None:
            x, y = np.meshgrid(sweep_lookup(rows.shape[1], self.sweep), np.arange(len(rows)))
            even = cv2.remap(rows, x.astype("f4"), y.astype("f4"), cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
            rows = even.clip(np.fmin.reduce(rows, None), np.fmax.reduce(rows, None))
        if self.flips is not None:
            flips = self.flips.numpy()[frame, :: -1 if self.axis == 0 else 1]
            rows = np.ascontiguousarray(rows[:: -1 if flips[0] else 1, :: -1 if flips[1] else 1])
        return rows

    def corrected_rows(self, image: np.ndarray, frame: int) -> np.ndarray:
        """One plane of one frame, corrected and with its lines as rows."""
        from pareg.core.spline_warp import as_rows

        return self.put_right(as_rows(image, self.axis, self.reversed), frame)

    def correct(self, frames: Tensor, interpolation: Interpolation = "cubic") -> Tensor:
        """(frames, planes, rows, columns) with each line in its place."""
        if self.offsets is not None and self.compiles and suits_compiled_loops(frames, interpolation):
            from pareg.core.spline_warp import as_rows

            found = np.empty(frames.shape, np.float32)
            for frame, plane in np.ndindex(frames.shape[:2]):
                found[frame, plane] = as_rows(self.corrected_rows(frames[frame, plane].numpy(), frame), self.axis)
            return torch.from_numpy(found)
        return self._flip(self._unsweep(self._shift(self._reverse(frames), interpolation, False), interpolation, False))

    def restore(self, frames: Tensor, interpolation: Interpolation = "cubic") -> Tensor:
        """The inverse of `correct`."""
        return self._reverse(self._shift(self._unsweep(self._flip(frames), interpolation, True), interpolation, True))

    def move_points(self, points: Tensor, shape: Sequence[int], *, to_raw: bool) -> Tensor:
        """Move (1, 2, n) indices of a single frame. A point goes with the line nearest to it."""
        last = points.new_tensor(list(shape))[:, None] - 1
        along = torch.arange(2)[:, None] == (-1 if self.axis is None else self.axis)

        def line_of(points: Tensor) -> Tensor:
            return (points[:, 1 - (self.axis or 0)] + 0.5).floor().long()

        def reversed_(points: Tensor) -> Tensor:
            return torch.where(along & (line_of(points) % 2 == 1) & self.reversed, last - points, points)

        def shifted(points: Tensor) -> Tensor:
            odd, jitter = line_of(points) % 2 == 1, torch.zeros(())
            if self.jitter is not None:
                jitter = along * self.jitter[0, line_of(points).clamp(0, self.jitter.shape[1] - 1)]
            if self.offsets is None:
                return points + jitter if to_raw else points - jitter
            if to_raw:
                return torch.where(odd, self._along(self.offsets).map(points), points) + jitter
            return torch.where(odd, self._along(self.offsets).unmap(points - jitter), points - jitter)

        def swept(points: Tensor) -> Tensor:
            if self.sweep is None or self.axis is None:
                return points
            table = sweep_lookup(shape[self.axis], self.sweep)
            even = np.arange(len(table), dtype=float)
            old, new = (even, table) if to_raw else (table, even)
            return torch.where(along, points.new_tensor(np.interp(points[0, self.axis].numpy(), old, new)), points)

        def flipped(points: Tensor) -> Tensor:
            return points if self.flips is None else torch.where(self.flips[0, :, None], last - points, points)

        for move in (reversed_, shifted, swept, flipped)[:: -1 if to_raw else 1]:
            points = move(points)
        return points
