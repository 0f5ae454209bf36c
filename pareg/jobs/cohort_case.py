"""One case of a cohort, and whether the result in its folder answers it."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pareg import __version__
from pareg.core.errors import InputError, cause
from pareg.io.formats import split_variable
from pareg.io.inputs import fingerprint
from pareg.io.result import Result
from pareg.io.result_file import METRICS, read_result
from pareg.io.staging import staged_file
from pareg.io.study_file import STATES
from pareg.pipelines.registry import DEFAULTS

UNIMPORTANT = ("threads", "device", "overwrite", "report", "track")
"""Options that leave a case's figures as they are."""
Content = tuple[str, str | None] | None


def content_of(file: str | PathLike[str]) -> Content:
    """As `Input.content`; None for a file that cannot be read."""
    with suppress(InputError):
        return fingerprint(file), split_variable(file)[1]
    return None


def result_mark(folder: Path) -> str | None:
    """Tells one result in a folder from the next."""
    return fingerprint(folder / METRICS) if (folder / METRICS).exists() else None


@dataclass(frozen=True)
class Case:
    """Its state file says for which contents and options it was last begun, and how that ended. It holds no path."""

    id: str
    out: Path
    files: dict[str, str]
    options: dict[str, Any]
    contents: dict[str, Content]
    key: str

    @classmethod
    def of(
        cls, name: str, out: Path, files: dict[str, str], options: Mapping[str, Any], content: Callable[[Any], Content]
    ) -> "Case":
        relevant = {
            option: content(value) if isinstance(value, str | PathLike) and Path(value).is_file() else value
            for option, value in options.items()
            if option not in UNIMPORTANT
        }
        contents = {role: content(file) for role, file in files.items()}
        text = json.dumps([contents, relevant], sort_keys=True, default=str)
        return cls(name, out / name, files, dict(options), contents, hashlib.sha256(text.encode()).hexdigest())

    @property
    def _file(self) -> Path:
        return self.out.parent / STATES / f"{self.id}.json"

    def _saved(self) -> dict[str, Any]:
        return json.loads(self._file.read_text("utf-8")) if self._file.exists() else {}

    @property
    def state(self) -> dict[str, Any]:
        saved = self._saved()
        return saved if saved.get("key") == self.key else {}

    def note(self, **news: Any) -> None:
        state = {**self.state, "key": self.key, **news}
        with staged_file(self._file, [], overwrite=True) as path:
            path.write_text(json.dumps(state), "utf-8")

    def begin(self) -> None:
        self.note(earlier=result_mark(self.out), error=None, refused_by=None, unwritten=False)

    def fail(self, error: Exception) -> None:
        """A file that this version cannot read stays so until it changes; anything else is worth another try."""
        paths = tuple(str(split_variable(file)[0]) for file in self.files.values())
        damaged = isinstance(error, InputError) and str(error).startswith(paths) and all(self.contents.values())
        self.note(error=cause(error), refused_by=__version__ if damaged else None, unwritten=isinstance(error, OSError))

    @property
    def hopeless(self) -> bool:
        return self.state.get("refused_by") == __version__ and not self.options.get("overwrite")

    @property
    def result(self) -> Result | None:
        """That in its folder, if it is another than the one found at the start and read what the files hold now."""
        with suppress(InputError):
            found, state = read_result(self.out), self.state
            read = {source.role: source.content for source in found.inputs}
            fresh = "earlier" in state and state["earlier"] != result_mark(self.out)
            if fresh and (state.get("adopted") or self.contents.items() <= read.items()):
                return found
        return None

    def adopt_version_1(self) -> None:
        """Its states knew inputs by path and date. Keep a result that tells of these files and options itself."""
        saved = self._saved()
        if "fingerprint" not in saved or not (self.out / METRICS).exists():
            return
        found = read_result(self.out)
        files = {role: split_variable(file) for role, file in self.files.items() if role != "landmarks"}
        same_files = {source.role for source in found.inputs} == set(files) and all(
            source.is_in(files[source.role][0]) and source.variable == files[source.role][1] for source in found.inputs
        )
        ran = found.settings | asdict(found.inputs[0].layout)
        wanted = {"method": DEFAULTS["sequences" if "stack" in files else "pairs"], **self.options}
        same_options = all(
            np.array_equal(np.ravel(ran[option]), np.ravel(value))
            for option, value in wanted.items()
            if option in ran and option not in UNIMPORTANT
        )
        if same_files and same_options:
            self.note(earlier=None, adopted=True, logged="result" if saved.get("logged") else None)
