"""motion.h5: each frame's line offsets and motion. docs/formats.md describes the layout."""

from io import BytesIO
from pathlib import Path
from types import TracebackType

import h5py
import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.fields import SplineField, field_of
from pareg.core.motion import Lines, Motion
from pareg.io.formats import reading

FORMAT_VERSION = 1
MOTION = "motion.h5"


class MotionFile:
    """Open for reading or, given the frames' `shape`, new and open for appending."""

    def __init__(self, path: Path | BytesIO, shape: tuple[int, int] | None = None, interleaved: int = 1) -> None:
        if shape is not None:
            self._file = h5py.File(path, "w")
            self._file.attrs.update(format_version=FORMAT_VERSION, frame_shape=shape, interleaved=interleaved)
        else:
            with reading(path, "motion"):
                self._file = h5py.File(path)
                if self._file.attrs["format_version"] > FORMAT_VERSION:
                    raise InputError("its format comes from a newer pareg; upgrade")
        self.shape = tuple(self._file.attrs["frame_shape"].tolist())
        self.interleaved = int(self._file.attrs["interleaved"])

    def __enter__(self) -> "MotionFile":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._file["quality"]) if "quality" in self._file else 0

    def _extend(self, name: str, values: np.ndarray, start: int) -> None:
        """Frames before the first one that has such values read as zeros."""
        item = values.shape[1:]
        if name not in self._file:
            rows = max(min(2**18 // values[0].nbytes, 1024), 1)
            self._file.create_dataset(name, (0, *item), values.dtype, maxshape=(None, *item), chunks=(rows, *item))
            if values.ndim == 4 and item[1:] != self.shape:
                self._file[name].attrs["knot_spacing"] = (np.array(self.shape) - 1) / (np.array(item[1:]) - 3)
        self._file[name].resize(start + len(values), 0)
        self._file[name][start:] = values

    def append(self, motion: Motion, quality: np.ndarray, bad: np.ndarray) -> None:
        start = len(self)
        self._extend("frames", motion.frames.tensors()[0].cpu().numpy(), start)
        if motion.lines.offsets is not None:
            self._extend("lines", motion.lines.offsets.tensors()[0].cpu().numpy(), start)
        notes = {"line_axis": motion.lines.axis, "sweep": motion.lines.sweep}
        self._file.attrs.update({name: value for name, value in notes.items() if value is not None})
        self._extend("bad", bad, start)
        self._extend("quality", quality.astype(np.float32), start)

    def skip_to(self, count: int) -> None:
        """Fill up to `count` frames with bad ones that did not move."""
        if (missing := count - (start := len(self))) > 0:
            for name in {"frames", "lines"} & set(self._file):
                self._file[name].resize(count, 0)
            self._extend("bad", np.ones(missing, bool), start)
            self._extend("quality", np.zeros(missing, np.float32), start)

    @property
    def bad(self) -> np.ndarray:
        return self._file["bad"][:]

    @property
    def quality(self) -> np.ndarray:
        return self._file["quality"][:]

    def read(self, start: int, stop: int) -> Motion:
        notes, count = self._file.attrs, min(stop, len(self)) - start
        with reading(self._file.filename, "motion"):
            offsets, frames = (
                field_of(torch.from_numpy(self._file[name][start:stop]), self.shape) if name in self._file else None
                for name in ("lines", "frames")
            )
        axis = int(notes["line_axis"]) if "line_axis" in notes else None
        sweep = float(notes["sweep"]) if "sweep" in notes else None
        return Motion(Lines(axis, offsets, sweep), SplineField.zero(count, self.shape) if frames is None else frames)
