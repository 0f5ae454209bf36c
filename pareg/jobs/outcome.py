"""What `register` and `stabilize` return, and the one way in which that gets into a folder."""

import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from pareg.core.errors import InputError
from pareg.core.runtime import library_call
from pareg.io.result import Result
from pareg.io.result_file import METRICS, OVERLAY, REPORT, write_result
from pareg.io.staging import listed_files, staged_folder

STREAMED = ("stack", "also")
"""Inputs that are read all through a run, so that a change meanwhile would mix two contents."""
COMPARED = ContextVar("compared", default=False)
"""Whether runs are part of a comparison, to whose page their reports then link."""


class Outcome(ABC):
    """A result with its images, in memory or in a folder."""

    result: Result
    folder: Path | None
    """Where it is saved."""

    @property
    def metrics(self) -> dict[str, Any]:
        """As in metrics.json."""
        return self.result.plain(self.folder)

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Write what is in memory, but for the report and metrics.json."""

    @abstractmethod
    def report(self) -> tuple[str, bytes] | None:
        """The page and its first picture, while the inputs are at hand."""

    def _repr_html_(self) -> str:
        """In a notebook: the verdict and the overlay."""
        from pareg.reports.pages import notebook_html

        if self.folder and (self.folder / OVERLAY).exists():
            return notebook_html(self.result, (self.folder / OVERLAY).read_bytes())
        with library_call():
            page = self.report()
        return notebook_html(self.result, page[1] if page else None)

    def save(
        self, out: str | PathLike[str], *, report: bool = True, track: bool = False, overwrite: bool = False
    ) -> None:
        """Write the folder that the verb writes. A result that has a folder already is copied."""
        names, protected = [output.name for output in self.result.outputs], [self.folder, *self.result.input_files]
        with (
            library_call(),
            delivery(out, names, protected, report=report and not self.folder, track=track, overwrite=overwrite) as to,
        ):
            assert to.folder is not None
            if self.folder is None:
                self.write(to.folder)
            else:
                # A folder that was copied without its hidden files has no list.
                files = listed_files(self.folder) or {path.name for path in self.folder.iterdir() if path.is_file()}
                for name in files - (set() if report else {REPORT, OVERLAY}):
                    shutil.copyfile(self.folder / name, to.folder / name)
            to.began -= self.result.seconds.get("total", 0.0)
            to.outcome = self


@dataclass
class Delivery:
    """A run on its way to a folder. The verb writes its images into `folder`, if there is one, and sets `outcome`."""

    folder: Path | None = None
    outcome: Outcome = field(init=False)
    began: float = field(default_factory=time.perf_counter)
    resources: ExitStack = field(default_factory=ExitStack)
    """What must stay open for the report, and be closed before the swap."""

    def close(self) -> None:
        for source in self.outcome.result.inputs:
            if source.role in STREAMED:
                source.check_untouched()
        self.outcome.result.seconds["total"] = time.perf_counter() - self.began


@contextmanager
def delivery(
    out: str | PathLike[str] | None,
    names: Sequence[str],
    inputs: Sequence[Path | None],
    *,
    report: bool,
    track: bool,
    overwrite: bool,
) -> Iterator[Delivery]:
    """Refuses a clash of `names` before the work. After it, adds the report and metrics.json, swaps, and logs."""
    if track:
        from pareg.evaluation.tracking_database import check_given_uri

        if out is None:
            raise InputError("track would have no effect without an output folder")
        check_given_uri()
    run = Delivery()
    if out is None:
        yield run
        run.close()
        return
    with (
        staged_folder(Path(out), [*names, METRICS, *[REPORT, OVERLAY] * report], inputs, overwrite) as run.folder,
        run.resources,
    ):
        yield run
        if COMPARED.get():
            run.outcome.result.settings["compared"] = True
        if page := report and run.outcome.report():
            (run.folder / REPORT).write_text(page[0], "utf-8")
            (run.folder / OVERLAY).write_bytes(page[1])
        run.close()
        write_result(run.folder, run.outcome.result, home=Path(out))
    run.outcome.folder = Path(out).absolute()
    if track:
        from pareg.evaluation.tracking import store_of_saved

        with store_of_saved(Path(out)) as store:
            store.log_folder(Path(out))


@contextmanager
def timed(seconds: dict[str, float], step: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    seconds[step] = time.perf_counter() - began
