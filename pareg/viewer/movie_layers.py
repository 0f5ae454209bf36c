"""The layers of a stabilized movie. A frame is read when it is shown, so a movie of any length opens at once."""

import logging
import threading
import uuid
from collections.abc import Callable
from typing import Any

import dask.array
import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.motion import SOUND
from pareg.core.runtime import library_call
from pareg.io.motion_file import MotionFile
from pareg.io.stack import Stack
from pareg.jobs.stabilization import Stabilization
from pareg.viewer.layer import ROIS, Layer, channel_name, limits, placement

Frame = Callable[[int], np.ndarray]
"""From a frame's number to its (rows, columns) picture."""
LINE_WIDTH = 2


def _lazy(frame: Frame, count: int, example: np.ndarray) -> dask.array.Array:
    def block(block_id: tuple[int, ...]) -> np.ndarray:
        return frame(block_id[0])[None]

    chunks = ((1,) * count, *((length,) for length in example.shape))
    name = f"pareg-{uuid.uuid4().hex}"  # or Dask would pickle the open files in search of one
    return dask.array.map_blocks(block, chunks=chunks, dtype=example.dtype, meta=example[None, :0, :0], name=name)


class _Movie:
    """Makes layers that share one movie's time and scale."""

    def __init__(self, saved: Stabilization) -> None:
        self.stack = saved.stack(saved.result.outputs_as("registered")[0])
        good = np.setdiff1d(np.arange(saved.result.frames), saved.result.bad_frames)
        self.reference = saved.result.reference_frame or (int(good[0]) if len(good) else 0)
        self.plane, interval = placement(self.stack.grid), self.stack.interval_s
        time = {"scale": interval or 1, "units": "s" if interval else "pixel", "axis_labels": "frame"}
        self.place = {key: [time[key], *values] for key, values in self.plane.items()}
        self.reading = threading.Lock()

    def frames(self, stack: Stack, channel: int = 0) -> Frame:
        """Volumes are shown by their largest value over depth."""

        def frame(number: int) -> np.ndarray:
            with self.reading:
                values = stack.read(number, number + 1)
            return np.fmax.reduce(values.reshape(stack.depth, stack.channels, *stack.shape)[:, channel])

        return frame

    def layer(self, name: str, frame: Frame, **look: Any) -> Layer:
        example = frame(self.reference)
        look = {"name": name, "contrast_limits": limits(example), "visible": False, "cache": False} | look
        return _lazy(frame, len(self.stack), example), self.place | look, "image"

    def layers(self, name: str, stack: Stack, *, shown: bool = False, **look: Any) -> list[Layer]:
        """One for each channel. A stack of one frame, such as the mean, is shown at all times."""
        layers = []
        for channel in range(stack.channels):
            frame, title = self.frames(stack, channel), channel_name(name, channel, stack.channels)
            if len(stack) == len(self.stack):
                layers.append(self.layer(title, frame, visible=shown and not channel, **look))
            else:
                still = {"name": title, "contrast_limits": limits(frame(0)), "visible": False}
                layers.append((frame(0), self.plane | look | still, "image"))
        return layers

    def change(self) -> Layer:
        """Red where a frame is brighter than the reference frame, and blue where it is darker."""
        frame = self.frames(self.stack)
        reference = frame(self.reference).astype(np.float32)
        low, high = limits(reference)
        look = {"colormap": "RdBu_r", "contrast_limits": [low - high, high - low]}
        return self.layer("changes", lambda number: frame(number) - reference, **look)


def _before(saved: Stabilization, movie: _Movie) -> list[Layer]:
    source, (left, top) = saved.result.input("stack"), saved.result.canvas_origin
    translate = [0, *(-movie.stack.grid.spacing * (top, left)).tolist()]
    try:
        return movie.layers("before", Stack(source.located(), source.layout), translate=translate)
    except InputError as error:
        logging.getLogger("pareg").warning("the raw movie is not shown: %s", error)
        return []


def _mismatch(saved: Stabilization, movie: _Movie) -> list[Layer]:
    """A movie's error map: 1 minus the local correlation with the reference, where the method gave one."""

    def frame(number: int) -> np.ndarray:
        with movie.reading, library_call(), MotionFile(saved.motion_place) as log:
            motion, cells = log.read(number, number + 1), log.read_quality(number, number + 1).local[0]
            if not cells.numel():
                return np.empty((0, 0), np.float32)
            sizes = zip(motion.frames.lookup()[0], log.shape, cells.shape, strict=True)
            row, column = (((place + 0.5) * n / length).long().clamp(0, n - 1) for place, length, n in sizes)
            return torch.where(motion.seen()[0, 0] > 0, 1 - cells[row, column], torch.nan).numpy()

    look = {"colormap": "viridis", "contrast_limits": [0, 1], "opacity": 0.6}
    return [movie.layer("mismatch", frame, **look)] if frame(movie.reference).size else []


def movie_layers(saved: Stabilization) -> list[Layer]:
    """ROIs have no time axis, since `measure` follows them through all frames."""
    movie = _Movie(saved)
    layers = movie.layers("after", movie.stack, shown=True) + _before(saved, movie)
    for output in saved.result.outputs:
        if output.role != "registered":
            look: dict[str, Any] = {"contrast_limits": [0, SOUND]} if output.role == "seen" else {}
            layers += movie.layers(output.name.partition(".")[0], saved.stack(output), **look)
    empty = {"name": ROIS, "ndim": 2, "edge_color": "yellow", "face_color": "transparent", "edge_width": LINE_WIDTH}
    return [*layers, *_mismatch(saved, movie), movie.change(), ([], movie.plane | empty, "shapes")]
