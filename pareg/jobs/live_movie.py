"""The frames of an acquisition so far: corrected as they come, and kept on disk so that memory stays flat."""

import pickle
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from pareg.io.arrivals import in_natural_order
from pareg.io.frame_names import missing_after, were_dropped
from pareg.io.source import Source, listing
from pareg.io.stack import Stack
from pareg.io.stack_writer import stack_writer
from pareg.io.staging import staged_file
from pareg.io.tables import append_row
from pareg.pipelines.sequences.stabilizer import Corrected, Estimated, Stabilizer

QUALITY = "quality.csv"


def series_of(name: str) -> str:
    """A file's name without its counters. The number of a channel is no counter."""
    return re.sub(
        r"(?<![a-z])(?:ch|chan|channel)[ _-]?\d+|(\d+)", lambda found: "#" if found[1] else found[0], name.lower()
    )


def _counted(names: list[str], what: str) -> list[str]:
    return [f"{len(names)} {what}: {listing(names)}"] if names else []


class LiveMovie:
    """The files of one series. In the end they stand in the order of their names, whatever the order of arrival."""

    def __init__(self, name: str, like: Stack, stabilizer: Stabilizer, live: Path, spool: IO[bytes]) -> None:
        self.series, self.like, self.stabilizer = series_of(name), like, stabilizer
        self.live, self.spool = live, spool
        self.places: dict[str, int | None] = {}
        """Where each file's raw and corrected frame lie in the spool; None for a file that held no frame."""
        self.tally: Counter[str] = Counter()
        self.usual_margin: int | None = None
        """The fewest empty lines with which a frame has ended."""

    def fits(self, frame: Stack) -> bool:
        return (len(frame), frame.frame_shape, frame.dtype) == (1, self.like.frame_shape, self.like.dtype)

    def add(self, name: str, values: np.ndarray) -> Corrected:
        corrected = self.stabilizer.correct(values)
        with (
            staged_file(self._live_file(name), [], overwrite=True) as path,
            stack_writer(path, self.like) as append,
        ):
            append(corrected.frames)
        append_row(self.live / QUALITY, {"file": name, "quality": corrected.quality[0], "bad": int(corrected.bad[0])})
        place = self.spool.seek(0, 2)
        # A frame from before there was a reference is corrected again in the end, so that all have one kind of motion.
        pickle.dump((values, corrected if self.stabilizer.reference is not None else None), self.spool)
        self.places[name] = place
        self.tally.update(frames=1, bad=int(corrected.bad[0]))
        return corrected

    def _live_file(self, name: str) -> Path:
        return self.live / f"{Path(name).stem}.tif"

    def remove_live_files(self) -> None:
        for name in self.places:
            self._live_file(name).unlink(missing_ok=True)
        (self.live / QUALITY).unlink(missing_ok=True)

    def _record(self, place: int | None) -> tuple[np.ndarray, Any]:
        if place is None:
            return np.zeros((1, *self.like.frame_shape), self.like.dtype), None
        self.spool.seek(place)
        return pickle.load(self.spool)

    def names(self) -> list[str]:
        return sorted(self.places, key=in_natural_order)

    def slots(self) -> list[int | None]:
        """The `places` in the order of time, with None also for each file that never came."""
        names = self.names()
        missing = missing_after(list(map(Path, names)))
        if self.like.layout.close_gaps or not were_dropped(missing):
            missing = [0] * len(names)
        return [
            slot for name, count in zip(names, missing, strict=True) for slot in (self.places[name], *[None] * count)
        ]

    def raw(self) -> Stack:
        """The whole movie as it was read, with zeros for the broken frames."""
        like, slots = self.like, self.slots()

        def read(index: tuple[slice, ...]) -> np.ndarray:
            return np.concatenate([self._record(place)[0] for place in slots[index[0]]])[:, *index[1:]]

        affine = (like.volume_grid or like.grid).affine if like.grid.unit == "mm" else None
        axes = "T" + like.plane_axes.replace("C", "S" if like.colour else "C") + "YX"
        source = Source((len(slots), *like.frame_shape), like.dtype, read, axes, affine, like.interval_s)
        return Stack(source, replace(like.layout, axes=None))

    def _corrected(self, place: int | None) -> Corrected:
        values, corrected = self._record(place)
        return corrected or self.stabilizer.correct(values)

    def replayed(self) -> Iterator[Estimated]:
        return (partial(self._corrected, place) for place in self.slots())

    def notes(self, ignored: list[str], unfilled: list[str], unread: list[str]) -> list[str]:
        names = self.names()
        gaps = [name for name, count in zip(names[1:], missing_after(list(map(Path, names))), strict=False) if count]
        return [
            *_counted([name for name in names if self.places[name] is None], "file(s) held no whole frame"),
            *_counted(unfilled, "frame(s) end in empty lines"),
            *_counted(gaps, "gap(s) in the files' numbers, before"),
            *_counted(ignored, f"file(s) are not of the series {self.series} and were left out"),
            *_counted(unread, "file(s) were left unread by a second interrupt"),
        ]
