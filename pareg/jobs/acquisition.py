"""Deciding, file by file, what a scanner has put into its folder: a frame, one still being written, or a stray."""

import heapq
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from pareg.core.errors import InputError
from pareg.io.arrivals import SETTLE_SECONDS, Arrivals, in_natural_order
from pareg.io.layout import Layout
from pareg.io.stack import Stack
from pareg.jobs.live_movie import LiveMovie, series_of


def _empty_margin(values: np.ndarray) -> int:
    """With how many lines of zeros a frame ends, as one does whose file was made at full size before it was filled."""
    filled = np.flatnonzero(values.reshape(-1, values.shape[-1]).any(1))
    return values.size // values.shape[-1] - 1 - (int(filled[-1]) if len(filled) else -1)


class Acquisition:
    """The movie is the series, by name, size and type, that has the most files. `begin` starts one on its first."""

    def __init__(self, arrivals: Arrivals, layout: Layout, begin: Callable[[str, Stack], LiveMovie]) -> None:
        self.arrivals, self.layout, self.begin = arrivals, layout, begin
        self.movie: LiveMovie | None = None
        self.others: dict[str, tuple | None] = {}
        """The files that are no frame of the movie, with their series, size and type if they could be read."""
        self.partial: set[str] = set()
        self.last_activity = time.monotonic()
        """When a file of the movie's series was last new or changed."""
        self._rivals: Counter[tuple | None] = Counter()
        self._unfinished: list[tuple[tuple, str]] = []
        self._waits: dict[str, float] = {}

    def _read(self, name: str) -> tuple[Stack, np.ndarray] | None:
        with suppress(InputError):
            frame = Stack(self.arrivals.folder / name, self.layout)
            return (frame, frame.read(0, 1)) if len(frame) == 1 else None
        return None

    def _set_aside(self, name: str, kind: tuple | None) -> None:
        self._rivals[self.others.get(name)] -= name in self.others
        self.others[name] = kind
        self._rivals[kind] += 1

    def _change_series(self, kind: tuple) -> None:
        """The first files were strays, such as a preview or a frame cut short."""
        assert self.movie is not None
        self.movie.remove_live_files()
        names, strays, self.movie = [name for name, other in self.others.items() if other == kind], self.movie, None
        for name in sorted(names, key=in_natural_order):
            self.take(name, last_chance=True)
        for name in strays.places:
            self._set_aside(name, (strays.series, strays.like.frame_shape, strays.like.dtype))

    def take(self, name: str, *, last_chance: bool = False) -> None:
        """Correct the file's frame, unless it is none or, but for its `last_chance`, may still be filled."""
        if self.movie is None or series_of(name) == self.movie.series:
            self.last_activity = max(self.last_activity, self.arrivals.last_change)
        if (read := self._read(name)) is None:
            if self.movie is None or name not in self.movie.places:
                self._set_aside(name, None)
            return
        frame, values = read
        movie = self.movie = self.movie or self.begin(name, frame)
        if series_of(name) != movie.series or not movie.fits(frame):
            self._set_aside(name, kind := (series_of(name), frame.frame_shape, frame.dtype))
            if self._rivals[kind] > 2 * len(movie.places):
                self._change_series(kind)
            return
        margin, key = _empty_margin(values), in_natural_order(name)
        while values.any() and self._unfinished and self._unfinished[0][0] < key:  # the scanner has moved on
            if (earlier := heapq.heappop(self._unfinished)[1]) in self._waits:
                self.take(earlier, last_chance=True)
        if margin > (movie.usual_margin or 0) and not last_chance:
            if name not in self._waits:
                heapq.heappush(self._unfinished, (key, name))
            self._waits[name] = 2 * self._waits.get(name, SETTLE_SECONDS / 2)
            self.arrivals.put_off(name, self._waits[name])
            return
        self._waits.pop(name, None)
        movie.add(name, values)
        self._rivals[self.others.get(name)] -= name in self.others
        self.others.pop(name, None)
        self.partial.discard(name)
        if values.any():
            if movie.usual_margin is not None and margin > movie.usual_margin + 1:
                self.partial.add(name)
            movie.usual_margin = margin if movie.usual_margin is None else min(margin, movie.usual_margin)
        self.last_activity = time.monotonic()

    def close(self, unread: list[str]) -> tuple[LiveMovie, list[str]]:
        """The movie, in which a file of its series that held no frame keeps its place, and what was amiss."""
        if self.movie is None or not self.movie.places:
            raise InputError(f"no readable frame arrived in {self.arrivals.folder}")
        ignored = []
        for name in sorted(self.others, key=in_natural_order):
            if series_of(name) == self.movie.series:
                self.movie.places.setdefault(name, None)
            else:
                ignored.append(name)
        return self.movie, self.movie.notes(ignored, sorted(self.partial, key=in_natural_order), unread)
