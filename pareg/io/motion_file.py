"""motion.h5: each frame's line offsets, motion and quality. docs/movie-methods.md describes the layout."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from types import TracebackType
from typing import Any

import h5py
import numpy as np
import torch
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.fields import DenseField, Field, SplineField, field_of
from pareg.core.motion import SOUND, Axial, Lines, Motion
from pareg.core.quality import Quality
from pareg.core.scan_field import ScanField
from pareg.io.formats import check_version, reading
from pareg.io.hdf5 import created

FORMAT_VERSION = 2
MOTION = "motion.h5"
CHUNK_BYTES = 2**16
"""Small enough that reading one frame's values is quick."""
UNKNOWN_IS_NAN = ("error", "local")


@contextmanager
def _in_memory(buffer: BytesIO) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    with h5py.File(buffer, "w") as file:
        yield file, lambda: None


class MotionFile:
    """Open for reading or, given the raw frames' `shape`, new and open for appending."""

    def __init__(self, path: Path | BytesIO, shape: tuple[int, int] | None = None, interleaved: int = 1) -> None:
        self._resources = ExitStack()
        if shape is not None:
            opening = created(path) if isinstance(path, Path) else _in_memory(path)
            self._file, self._check = self._resources.enter_context(opening)
            self._file.attrs.update(format_version=FORMAT_VERSION, frame_shape=shape, interleaved=interleaved)
        else:
            with reading(path, "motion"):
                self._file = self._resources.enter_context(h5py.File(path))
                check_version(self._file.attrs["format_version"], FORMAT_VERSION)
        self._notes: dict[str, Any] = {name: np.asarray(value).tolist() for name, value in self._file.attrs.items()}
        self._datasets: dict[str, h5py.Dataset] = dict(self._file)
        self.shape, self.interleaved = tuple(self._notes["frame_shape"]), self._notes["interleaved"]

    def __enter__(self) -> "MotionFile":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._resources.__exit__(kind, error, trace)

    def __len__(self) -> int:
        return len(self._datasets.get("quality", ()))

    @property
    def canvas(self) -> tuple[int, int]:
        """The shape of the corrected frames."""
        return tuple(self._notes.get("canvas_shape", self.shape))

    def _note(self, **notes: Any) -> None:
        if new := {name: value for name, value in notes.items() if value is not None and name not in self._notes}:
            self._notes |= new
            self._file.attrs.update(new)

    def _put(self, name: str, tensor: Tensor | None, start: int) -> None:
        """A dataset begins with the first frames that have such values. Before, it reads as zeros or as unknown."""
        if tensor is None or not tensor.numel():
            return
        values = tensor.cpu().numpy()
        if name not in self._datasets:
            if name in ("jitter", "flips", "damaged") and not values.any():
                return
            item = values.shape[1:]
            chunks = (max(min(CHUNK_BYTES // values[0].nbytes, 1024), 1), *item)
            self._datasets[name] = self._file.create_dataset(
                name,
                (0, *item),
                values.dtype,
                maxshape=(None, *item),
                chunks=chunks,
                fillvalue=np.nan if name in UNKNOWN_IS_NAN else None,
            )
        self._datasets[name].resize(start + len(values), 0)
        self._datasets[name][start:] = values

    def _put_field(self, name: str, field: Field | None, start: int) -> None:
        if isinstance(field, ScanField):
            self._note(frames_kind="scan", scan_axis=field.axis, canvas_shape=field.shape)
            for part in ("scanner", "tissue", "pose"):
                self._put(part, getattr(field, part), start)
        elif field is not None and (name == "lines" or not field.is_zero().all()):
            spline = isinstance(field, SplineField)
            self._note(**{f"{name}_kind": "spline" if spline else "dense"})
            self._put(name, field.coefficients if isinstance(field, SplineField) else field.dense(), start)

    def append(self, motion: Motion, quality: Quality) -> None:
        start, lines = len(self), motion.lines
        self._note(line_axis=lines.axis, sweep=lines.sweep, reversed_lines=lines.reversed or None)
        self._put_field("frames", motion.frames, start)
        self._put_field("lines", lines.offsets, start)
        if motion.axial is not None:
            self._note(depths=motion.axial.depths)
            self._put("axial", motion.axial.shifts.coefficients, start)
        self._note(quality_axis=quality.axis if quality.damaged.numel() else None)
        tensors = {
            "jitter": lines.jitter,
            "flips": lines.flips,
            "damaged": quality.damaged,
            "local": quality.local.half(),
        }
        for name, values in (tensors | {"error": quality.error, "bad": quality.bad, "quality": quality.match}).items():
            self._put(name, values, start)
        for dataset in self._datasets.values():
            if len(dataset) < len(self):
                dataset.resize(len(self), 0)
        self._check()

    def _get(self, name: str, start: int = 0, stop: int | None = None) -> Any:
        if name not in self._datasets:
            return None
        with reading(self._file.filename, "motion"):
            return torch.from_numpy(self._datasets[name][start:stop])

    @property
    def bad(self) -> np.ndarray:
        return self._get("bad").numpy()

    @property
    def quality(self) -> np.ndarray:
        """Each frame's correlation with the reference."""
        return self._get("quality").numpy()

    @property
    def error(self) -> np.ndarray:
        return self._get("error").numpy() if "error" in self._datasets else np.full(len(self), np.nan, np.float32)

    def _field(self, name: str, start: int, stop: int) -> Field | None:
        kind, values = self._notes.get(f"{name}_kind"), self._get(name, start, stop)
        if kind == "scan":
            scanner, tissue, pose = (self._get(part, start, stop) for part in ("scanner", "tissue", "pose"))
            field: Field = ScanField(scanner, tissue, pose, self._notes["scan_axis"], self.shape, self.canvas)
            whole = scanner.shape[1] == tissue.shape[1] == 2 and min(*scanner.shape[2:], *tissue.shape[2:]) >= 4
        elif values is None:
            return None
        else:  # version 1 names no kind
            made = {"spline": SplineField(values, self.shape), "dense": DenseField(values)}
            field = made[kind] if kind else field_of(values, self.shape)
            whole = values.shape[1] == (1 if name == "lines" else 2) and min(values.shape[2:]) >= 4
        if not whole or not all(part.isfinite().all() for part in field.tensors()):
            raise InputError(f"{self._file.filename} is damaged: its motion is incomplete or not finite")
        return field

    def read(self, start: int, stop: int) -> Motion:
        notes, count = self._notes, min(stop, len(self)) - start
        jitter, flips, axial = (self._get(name, start, stop) for name in ("jitter", "flips", "axial"))
        offsets, frames = self._field("lines", start, stop), self._field("frames", start, stop)
        return Motion(
            Lines(notes.get("line_axis"), offsets, notes.get("sweep"), jitter, "reversed_lines" in notes, flips),
            SplineField.zero(count, self.shape) if frames is None else frames,
            None if axial is None else Axial(SplineField(axial, self.canvas), notes["depths"]),
        )

    def read_quality(self, start: int, stop: int) -> Quality:
        known = Quality.of_frames(self._get("quality", start, stop), self._get("bad", start, stop))
        error, damaged, local = (
            self._get(name, start, stop) if name in self._datasets else getattr(known, name)
            for name in ("error", "damaged", "local")
        )
        return Quality(known.match, known.bad, error, damaged, local.float(), self._notes.get("quality_axis", 0))

    def usable(self, start: int, stop: int) -> np.ndarray:
        """(frames, *canvas): where the corrected frames have data that is neither damaged nor of a bad frame."""
        return self.read(start, stop).coverage(self.read_quality(start, stop)) == SOUND
