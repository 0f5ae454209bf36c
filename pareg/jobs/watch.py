"""`pareg stabilize --watch`: correct the frames in a folder while a scanner fills it."""

import time
from collections import deque
from contextlib import suppress
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from pareg.core.errors import InputError
from pareg.core.runtime import library_call, progress
from pareg.io.arrivals import Arrivals
from pareg.io.formats import check_writable
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.motion_file import MOTION
from pareg.io.signals import signal_inputs
from pareg.io.stack import Stack
from pareg.io.stack_writer import STACK_FORMATS
from pareg.jobs.acquisition import Acquisition
from pareg.jobs.live_movie import QUALITY, LiveMovie
from pareg.jobs.movie_case import MEANS, SEEN, MovieCase
from pareg.jobs.movie_totals import MOTION_TABLE
from pareg.jobs.outcome import delivery
from pareg.jobs.stabilization import Stabilization
from pareg.jobs.stabilize import write_movie
from pareg.pipelines.sequences.stabilizer import FIRST_FRAMES, Stabilizer

LIVE = "live"


def _follow(acquisition: Acquisition, idle_seconds: float) -> list[str]:
    """Take files until none has come for a while or Ctrl-C, then those that wait. Returns what a second Ctrl-C left."""
    arrivals, name = acquisition.arrivals, None
    with suppress(KeyboardInterrupt), progress("frames") as bar:
        # A preview that is rewritten for ever keeps nothing waiting, and a frame that is still being written does.
        while (name := arrivals.next()) or time.monotonic() - acquisition.last_activity < idle_seconds:
            if name:
                acquisition.take(name)
            if name and (movie := acquisition.movie) and movie.stabilizer.last is not None:
                bar.set_postfix(quality=float(movie.stabilizer.last.quality[-1]), bad=movie.tally["bad"], refresh=False)
                bar.update(movie.tally["frames"] - bar.n)
    waiting = deque(dict.fromkeys([*filter(None, [name]), *arrivals.rest()]))
    with suppress(KeyboardInterrupt):
        while waiting:
            acquisition.take(waiting[0], last_chance=True)
            waiting.popleft()
    return list(waiting)


def _source(folder: Path, layout: Layout, movie: LiveMovie) -> Input:
    """The folder as the result's input. It can stand for the raw movie only if it holds just the frames that ran."""
    with suppress(InputError):
        if None not in movie.places.values() and len(Stack(folder, layout)) == len(movie.slots()):
            return Input.of("stack", folder, layout)
    return Input(role="stack", path=folder.resolve(), layout=layout, fingerprint="frames that the folder did not keep")


def watch(
    stack: str | PathLike[str],
    out: str | PathLike[str],
    *,
    idle_seconds: float = 60.0,
    reference: str | PathLike[str] | None = None,
    format: str = "tif",
    report: bool = True,
    track: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    **options: Any,
) -> Stabilization:
    """Correct each frame that arrives in the folder `stack` at once, into `out`/live.

    When none has come for `idle_seconds`, or at Ctrl-C, these become the usual result. `reference` is an image;
    `options` are the fields of `Layout` and the arguments of `Stabilizer`.
    """
    source, live, layout = Path(stack), Path(out) / LIVE, Layout.taken_from(options)
    unfit = {name: name in options for name in ("also", "landmarks", "canvas")}
    unfit |= {"interleaved": layout.interleaved > 1, "interleaved-along": layout.interleaved_along is not None}
    if flag := next(filter(unfit.get, unfit), None):
        raise InputError(f"--{flag} does not go with --watch; use pareg apply or stabilize afterwards")
    if not source.is_dir():
        raise InputError(f"{source} is no folder to watch")
    if live.exists() and any(live.iterdir()) and not (overwrite and (live / QUALITY).exists()):
        advice = "give --overwrite or choose" if (live / QUALITY).exists() else "choose"
        raise InputError(f"{live} holds files from before; {advice} another output")
    check_writable(Path(name := f"registered.{format}"), STACK_FORMATS)
    names = [name, MOTION, MOTION_TABLE, SEEN, MEANS["frame"]]
    further = [*signal_inputs(layout), *([] if reference is None else [Input.of("reference", reference)])]
    files = [source, *(other.path for other in further)]

    def new_stabilizer(volumes: bool = False) -> Stabilizer:
        stabilizer = Stabilizer(**options)
        stabilizer.volumes |= volumes
        if reference is not None and not stabilizer.start(Stack(reference).read(0, FIRST_FRAMES), own=True):
            raise InputError("the reference is blank or only noise; choose another")
        return stabilizer

    def begin(first: str, like: Stack) -> LiveMovie:
        stabilizer = ready.pop() if ready and like.depth == 1 else new_stabilizer(volumes=like.depth > 1)
        return LiveMovie(first, like, stabilizer, live, spool)

    with library_call(threads), delivery(out, names, files, report=report, track=track, overwrite=overwrite) as to:
        ready = [new_stabilizer()]  # made beforehand, so that the first frame does not wait for it
        to.resources.enter_context(spool := TemporaryFile(dir=to.folder))  # noqa: SIM115
        with Arrivals(source) as arrivals:
            acquisition = Acquisition(arrivals, layout, begin)
            movie, notes = acquisition.close(_follow(acquisition, idle_seconds))
        case = MovieCase([movie.raw()], None, [_source(source, layout, movie), *further])
        to.outcome = outcome = write_movie(case, movie.stabilizer, movie.replayed(), to.folder, format=format)
        outcome.result.notes += notes
    movie.remove_live_files()
    with suppress(OSError):
        live.rmdir()
    outcome.review = None
    return outcome
