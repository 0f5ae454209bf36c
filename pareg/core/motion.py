"""The motion of a run of frames, and what it does to frames and points."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from pareg.core.fields import DenseField, Field, PerFrame, SplineField, cached_identity
from pareg.core.lines import Lines as Lines
from pareg.core.lines import suits_compiled_loops
from pareg.core.quality import Quality
from pareg.core.runtime import in_threads
from pareg.core.sampling import Interpolation, Resampler, inside, sample, to_array, to_tensor
from pareg.core.scan_field import ScanField

BATCH_VALUES = {"cpu": 2_000_000, "cuda": 5_000_000}
_OPENCV_DEPTHS = {"uint8": cv2.CV_8U, "uint16": cv2.CV_16U, "int16": cv2.CV_16S}
"""OpenCV rounds to these types several times sooner than torch."""
UNSEEN, DAMAGED, SOUND = range(3)


def batch_size(frame_shape: Sequence[int], device: torch.device) -> int:
    """How many frames to work on at once: enough to hide the cost of each call, few enough to stay in the cache."""
    return int(np.clip(BATCH_VALUES[device.type] // np.prod(frame_shape), 1, 32))


def batches(shape: Sequence[int], device: torch.device) -> list[slice]:
    """The parts of (frames, ...) that the threads take one at a time."""
    shared = -(-shape[0] // torch.get_num_threads()) if device.type == "cpu" else shape[0]
    size = max(min(batch_size(shape[1:], device), shared), 1)
    return [slice(start, start + size) for start in range(0, shape[0], size)]


def run_length(frame_shape: Sequence[int], device: torch.device) -> int:
    """How many frames to hold at once so that every thread stays busy."""
    return batch_size(frame_shape, device) * min(torch.get_num_threads() * (4 if device.type == "cpu" else 1), 32)


@dataclass(frozen=True, eq=False)
class Axial(PerFrame):
    """The third pass, for volumes: each A-line of the corrected frames is shifted along itself."""

    shifts: SplineField
    """One component: a depth plus this is where the volume shows that depth of the reference."""
    depths: int

    def moved(self, frames: Tensor, interpolation: Interpolation, sign: int = 1) -> Tensor:
        """(frames, depths x channels, rows, columns). The first and last depth repeat."""
        count, _, rows, columns = frames.shape
        # Each column of each channel is an image of its own, in which A-lines are rows.
        volumes = frames.view(count, self.depths, -1, rows * columns).permute(0, 2, 3, 1)
        shifts, moved = sign * self.shifts.dense().view(count, 1, -1, 1), []
        for part, shift in zip(volumes.split(2**14, 2), shifts.split(2**14, 2), strict=True):
            index = cached_identity(tuple(part.shape[2:]), frames.device).repeat(count, 1, 1, 1)
            index[:, 1:] += shift
            moved.append(Resampler(part.contiguous(), interpolation)(index, border=0))
        return torch.cat(moved, 2).permute(0, 3, 1, 2).reshape(frames.shape)


@dataclass(frozen=True, eq=False)
class Motion(PerFrame):
    """Lines and frames are separate passes: offsets jump from line to line, and one lookup would blur fine vessels."""

    lines: Lines
    frames: Field
    """From each place in the reference to that place in the line-corrected frame. Its shape is the canvas."""
    axial: Axial | None = None

    @classmethod
    def none(cls, count: int, shape: tuple[int, int]) -> "Motion":
        return cls(Lines(), SplineField.zero(count, shape))

    @property
    def frame_shape(self) -> tuple[int, int]:
        """Of the raw frames."""
        return self.frames.frame_shape if isinstance(self.frames, ScanField) else self.frames.shape

    def _splines(self, axis: int | None) -> list[np.ndarray] | None:
        """Each frame's coefficients, with lines along `axis` as rows, if its field is a whole spline."""
        field = self.frames
        if isinstance(field, ScanField) and field.axis == (1 if axis is None else axis):
            return [one.inverse_spline(field.shape[::-1] if axis == 0 else field.shape) for one in field.maps()]
        parts = field.splines() if isinstance(field, ScanField) else [field]
        if not all(isinstance(part, SplineField) and min(part.knots) >= 4 for part in parts):
            return None
        found = [values for part in parts for values in part.tensors()[0].detach().numpy()]
        return [values[::-1].swapaxes(1, 2) for values in found] if axis == 0 else found

    def _compiled(self, frames: Tensor, interpolation: Interpolation) -> Tensor | None:
        """Both passes by the compiled loops, or None if these do not cover the case."""
        axis = self.lines.axis
        if not (self.lines.compiles and suits_compiled_loops(frames, interpolation)) or not (
            splines := self._splines(axis)
        ):
            return None
        from pareg.core.spline_warp import as_rows, warp_image  # numba takes a fifth of a second to import

        planes, shape = frames.numpy(), self.frames.shape
        depth = _OPENCV_DEPTHS.get(planes.dtype.name)
        found = np.empty((*planes.shape[:2], *shape), np.float32 if depth is None else planes.dtype)
        for frame, plane in np.ndindex(planes.shape[:2]):
            rows = self.lines.corrected_rows(planes[frame, plane], frame)
            bounds = rows.min(), rows.max()
            fill = (
                Resampler(torch.from_numpy(as_rows(rows, axis))[None, None], "nearest").fill if bounds[0] < 0 else None
            )
            moved = warp_image(
                rows, splines[frame], shape[::-1] if axis == 0 else shape, bounds, 0.0 if fill is None else float(fill)
            )
            moved = moved if depth is None else cv2.add(moved, 0.0, dtype=depth)
            found[frame, plane] = cv2.transpose(moved) if axis == 0 else moved
        return torch.from_numpy(found)

    def _is_axial(self, frames: Tensor) -> bool:
        """A map or a projection has no depths to move."""
        return self.axial is not None and frames.shape[1] % self.axial.depths == 0

    def correct(self, frames: Tensor, interpolation: Interpolation = "cubic") -> Tensor:
        """Raw (frames, planes, rows, columns) in the reference's place."""
        result = self._compiled(frames, interpolation)
        if result is None:
            result = Resampler(self.lines.correct(frames, interpolation), interpolation)(self.frames.lookup())
        if not self.lines.changes_all and result.shape == frames.shape:
            for frame in Motion(self.lines, self.frames).is_zero().nonzero()[:, 0].tolist():
                result[frame] = frames[frame]  # frames that did not move stay the same to the last bit
        return self.axial.moved(result, interpolation) if self.axial and self._is_axial(frames) else result

    def restore(self, frames: Tensor, interpolation: Interpolation = "cubic") -> Tensor:
        """The inverse of `correct`: from the reference's place to where the raw frames were."""
        if self.axial and self._is_axial(frames):
            frames = self.axial.moved(frames, interpolation, -1)
        field = self.frames if isinstance(self.frames, ScanField) else DenseField(self.frames.dense())
        index = field.unmap(cached_identity(self.frame_shape, frames.device).expand(len(frames), -1, -1, -1))
        return self.lines.restore(Resampler(frames, interpolation)(index), interpolation)

    def coverage(self, quality: Quality | None = None) -> np.ndarray:
        """(frames, *canvas), uint8: what is `UNSEEN`, what is `DAMAGED` or part of a bad frame, and what is `SOUND`."""
        if quality is None:
            quality = Quality.of_frames(torch.ones(len(self)), torch.zeros(len(self), dtype=torch.bool))
        axis, motion = quality.axis if quality.damaged.numel() else self.lines.axis or 0, self.to("cpu")
        if (splines := motion._splines(axis)) is None:
            index = motion.frames.lookup()
            sound = sample(quality.sound(self.frame_shape), index) > 0.999
            return (inside(index, self.frame_shape) * (DAMAGED + sound))[:, 0].byte().numpy()
        from pareg.core.spline_warp import covered

        (lines, samples), shape = (size if axis else size[::-1] for size in (self.frame_shape, self.frames.shape))
        grades = DAMAGED + quality.sound((lines, 1) if axis else (1, lines)).flatten(1).byte().numpy()
        found = [covered(grade, samples, spline, shape) for grade, spline in zip(grades, splines, strict=True)]
        return np.array(found if axis else [cv2.transpose(image) for image in found])

    def seen(self, shape: Sequence[int] | None = None) -> Tensor:
        """(frames, 1, *canvas): 1 where a corrected frame has data, else 0. It knows the raw frames' `shape` itself."""
        return torch.from_numpy(self.coverage() > UNSEEN)[:, None].to(self.frames.device, torch.float32)

    def usable(self, quality: Quality) -> Tensor:
        """`seen`, less bad frames and all that a damaged line enters."""
        return torch.from_numpy(self.coverage(quality) == SOUND)[:, None].to(self.frames.device, torch.float32)

    def without_scanner(self, places: Tensor) -> Tensor:
        """From (frames, 2, ...) places in the line-corrected frames to where these would lie had each frame been taken
        in one instant. The tissue's motion stays. Only a `ScanField` tells the two apart."""
        return self.frames.without_tissue().unmap(places) if isinstance(self.frames, ScanField) else places

    def move_points(self, index: np.ndarray, shape: Sequence[int], *, to_raw: bool) -> np.ndarray:
        """Move (n, 2) indices (y, x) between a single raw frame of `shape` and the reference."""
        points = torch.from_numpy(index.T.astype(np.float32))[None]
        if to_raw:
            points = self.lines.move_points(self.frames.map(points), shape, to_raw=True)
        else:
            points = self.frames.unmap(self.lines.move_points(points, shape, to_raw=False))
        return points[0].T.double().numpy()

    def mean_shifts(self) -> np.ndarray:
        """(frames, 5): the mean shift along y and x, the return lines' offset, the jitter, the shift in depth."""
        shifts, lines, places = np.zeros((len(self), 5)), self.lines, cached_identity((8, 8), self.frames.device)
        places = ((places + 0.5) * places.new_tensor(self.frame_shape)[:, None, None] / 8 - 0.5).expand(
            len(self), -1, -1, -1
        )
        shifts[:, :2] = (places - self.frames.unmap(places)).mean((2, 3)).cpu()
        if lines.offsets is not None:
            shifts[:, 2] = lines.offsets.dense((8, 8)).mean((1, 2, 3)).cpu()
        if lines.jitter is not None:
            shifts[:, 3] = lines.jitter.square().mean(1).sqrt().cpu()
        if self.axial is not None:
            shifts[:, 4] = self.axial.shifts.dense((8, 8)).mean((1, 2, 3)).cpu()
        return shifts


def move_frames(
    frames: np.ndarray, motion: Motion, interpolation: Interpolation, device: torch.device, *, inverse: bool = False
) -> np.ndarray:
    """(n, [planes,] rows, columns) corrected by their `motion`, or with that undone, in their own type."""
    shape = motion.frame_shape if inverse else motion.frames.shape
    out = np.empty((*frames.shape[:-2], *shape), frames.dtype.newbyteorder("="))

    @torch.inference_mode()
    def move(part: slice) -> None:
        some = motion[part].to(device)
        planes = to_tensor(frames[part], device).view(len(out[part]), -1, *frames.shape[-2:])
        moved = (some.restore if inverse else some.correct)(planes, interpolation)
        out[part] = to_array(moved, frames.dtype).reshape(out[part].shape)

    in_threads(move, batches(out.shape, device))
    return out
