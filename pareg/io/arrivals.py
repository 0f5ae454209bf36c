"""The files that appear in a folder while a scanner fills it, at a cost that does not grow with their number."""

import heapq
import os
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self

from natsort import natsort_keygen, ns
from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from pareg.io.folder import FRAME_SUFFIXES

POLL_SECONDS = 0.02
SETTLE_SECONDS = 0.1
"""A file is offered once it has not changed for this long."""
LISTING_SHARE = 0.02
"""Network drives send no events, so the folder is also listed, for at most this share of the time."""
in_natural_order = natsort_keygen(lambda name: Path(name).stem, alg=ns.IGNORECASE)


class Arrivals(FileSystemEventHandler):
    """Offers each file's name once it has settled, and again whenever it changes or is `put_off`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.last_change = time.monotonic()
        self._events: SimpleQueue[str] = SimpleQueue()
        self._stamps: dict[str, int | None] = {}
        """For each name, a hash of its size and time when it was last looked at; None once it is gone."""
        self._due: list[tuple[float, tuple, str]] = []
        self._due_at: dict[str, float] = {}
        self._next_listing = 0.0

    def __enter__(self) -> Self:
        self._observer = Observer()
        self._observer.schedule(self, str(self.folder))
        self._observer.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._observer.stop()
        self._observer.join()

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type in ("created", "modified", "moved", "closed") and not event.is_directory:
            self._events.put(Path(os.fsdecode(event.dest_path or event.src_path)).name)

    def put_off(self, name: str, seconds: float) -> None:
        """Offer it again after this time, even if it has not changed."""
        self._due_at[name] = due = time.monotonic() + seconds
        heapq.heappush(self._due, (due, in_natural_order(name), name))

    def _changed(self, name: str) -> bool:
        """Look at a file; if it is new or has changed, it is due once it has settled."""
        if name.startswith(".") or not name.lower().endswith(FRAME_SUFFIXES):
            return False
        stamp, age = None, SETTLE_SECONDS
        with suppress(OSError):
            status = (self.folder / name).stat()
            stamp, age = hash((status.st_size, status.st_mtime_ns)), time.time() - status.st_mtime
        known = name in self._stamps
        if known and stamp in (None, self._stamps[name]):
            return False
        self._stamps[name], self.last_change = stamp, time.monotonic()
        self.put_off(name, min(max(SETTLE_SECONDS - age, 0), SETTLE_SECONDS))
        return True

    def _listing(self, known_too: bool) -> list[str]:
        with suppress(OSError), os.scandir(self.folder) as entries:  # a drive may be away for a moment
            names = [entry.name for entry in entries if known_too or entry.name not in self._stamps]
            return sorted((name for name in names if name.lower().endswith(FRAME_SUFFIXES)), key=in_natural_order)
        return []

    def next(self) -> str | None:
        """A name that is due or, after a moment's wait, None."""
        if time.monotonic() >= self._next_listing and not self._due_now():
            began = time.monotonic()
            names = self._listing(known_too=False)
            self._next_listing = began + (time.monotonic() - began) / LISTING_SHARE
            for name in names:
                self._changed(name)
        with suppress(Empty):
            while True:
                self._changed(self._events.get_nowait())
        while self._due_now():
            due, _, name = heapq.heappop(self._due)
            if self._due_at.get(name) == due and not self._changed(name):
                del self._due_at[name]
                return name
        time.sleep(POLL_SECONDS)
        return None

    def _due_now(self) -> bool:
        return bool(self._due) and self._due[0][0] <= time.monotonic()

    def rest(self) -> list[str]:
        """At the end: every file that has not been offered as it is now."""
        for name in self._listing(known_too=True):
            self._changed(name)
        return sorted(self._due_at, key=in_natural_order)
