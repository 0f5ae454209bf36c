"""A cohort's folder as subjects with their visits, wherever it lies now."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pareg.core.errors import InputError
from pareg.io.inputs import Input
from pareg.io.result import Result
from pareg.io.result_file import read_result
from pareg.io.study_file import StudyRow, read_study
from pareg.jobs.cohort_case import result_mark
from pareg.jobs.load import load

if TYPE_CHECKING:
    from pareg.jobs.registration import Registration
    from pareg.jobs.stabilization import Stabilization


@dataclass(eq=False)
class Visit:
    row: StudyRow
    folder: Path
    result: Result | None = None
    fault: str = ""
    """Why it cannot be measured."""

    def load(self) -> "Registration | Stabilization":
        assert self.result is not None
        saved = load(self.folder)
        saved.result.inputs[:] = self.result.inputs
        return saved

    def file(self, role: str) -> str | None:
        """One that the manifest names, as it is now."""
        source = self.row.file(role)
        if source is not None and not any(path.exists() for path in source.places):
            raise InputError(f"{source.path}, which the manifest names as {role}, is missing")
        return source.located() if source else None


@dataclass
class Subject:
    name: str
    visits: list[Visit]
    """The baseline first. That of scans has no result of its own."""


def _places_now(source: Input, folder: Path, named: Sequence[Input]) -> Iterator[Path]:
    """Where an input may lie: where the manifest last said, or as near to the result as it was, if both moved."""
    yield from (path for other in (source, *named) for path in other.places)
    if source.path is not None and source.fingerprint is not None:
        parts = source.path.parts[1:]
        yield from (
            parent.joinpath(*parts[start:]) for parent in folder.resolve().parents for start in range(len(parts))
        )


def _found_again(source: Input, folder: Path, named: Sequence[Input]) -> Input:
    """pareg 0.1.0 stored absolute paths. Only a file with the input's fingerprint takes its place."""
    if source.fingerprint is not None and not any(path.exists() for path in source.places):
        for path in _places_now(source, folder, named):
            with suppress(OSError):
                if source.is_in(path):
                    return source.model_copy(update={"path": path})
    return source


def shared_name(names: Sequence[str]) -> str:
    """`so2`, of the files `a1_so2.nii` and `b2_so2.nii`: the words that all have."""
    words = [re.findall(r"[^\W_]+", name.partition(":")[2] or name.partition(".")[0]) for name in names]
    common = (
        [word for word in words[0] if all(word.lower() in map(str.lower, other) for other in words)] if words else []
    )
    return "so2" if "so2" in map(str.lower, common) else "_".join(common) or "also"


class Cohort:
    def __init__(self, folder: Path) -> None:
        self.folder, self.study = folder, read_study(folder)
        self.visits = [Visit(row, folder / row.id) for row in self.study.rows]
        baselines = {row.subject: row for row in self.study.rows if not row.is_case}
        for visit in self.cases:
            try:
                if visit.row.error and visit.row.stale == result_mark(visit.folder):
                    raise InputError(visit.row.error)
                visit.result = result = read_result(visit.folder)
            except (InputError, OSError) as error:
                visit.fault = visit.row.error or str(error)
                continue
            named = [*visit.row.files, *baselines.get(visit.row.subject, visit.row).files]
            result.inputs[:] = [_found_again(source, visit.folder, named) for source in result.inputs]
            if result.verdict == "failed":
                visit.fault = f"the verdict is failed: {'; '.join(result.reasons)}"
        if all(visit.fault for visit in self.cases):
            raise InputError(f"no case of {folder} can be measured; {self.cases[0].row.id}: {self.cases[0].fault}")
        self.movies = any(visit.result and visit.result.kind == "movie" for visit in self.visits)

    @cached_property
    def cases(self) -> list[Visit]:
        return [visit for visit in self.visits if visit.row.is_case]

    @property
    def protected(self) -> list[Path]:
        files = [path for visit in self.cases if visit.result for path in visit.result.input_files]
        return list({*files, *(path for row in self.study.rows for file in row.files for path in file.places)})

    def subjects(self) -> list[Subject]:
        """Without a column for them, each movie is a subject, and so is each fixed scan."""
        groups: dict[Any, list[Visit]] = {}
        named_baselines = len(self.cases) < len(self.visits)
        for visit in self.visits:
            fixed = None if self.movies or named_baselines else self._fixed(visit)
            key = (visit.row.subject, fixed and (fixed.path, fixed.variable))
            groups.setdefault(key if any(key) else visit.row.id, []).append(visit)
        if self.movies or named_baselines:
            return [Subject(visits[0].row.subject or visits[0].row.id, visits) for visits in groups.values()]
        subjects = []
        for visits in groups.values():
            first = visits[0].row
            files = [file for visit in visits if (file := visit.row.file("rois"))][:1]
            row = StudyRow(
                id=f"baseline of {first.id}", visit="baseline", group=first.group, files=files, is_case=False
            )
            row.time = None if first.time is None else 0.0
            subjects.append(Subject(first.subject or first.id, [Visit(row, self.folder), *visits]))
        return subjects

    @staticmethod
    def _fixed(visit: Visit) -> Input | None:
        return visit.row.file("fixed") or (visit.result.input("fixed") if visit.result else None)
