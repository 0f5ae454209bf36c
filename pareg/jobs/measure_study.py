"""`pareg measure COHORT`: every subject's visits in one table."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.runtime import progress
from pareg.io.inputs import Input
from pareg.io.result_file import REPORT
from pareg.io.tables import write_table
from pareg.jobs.cohort import Cohort, Subject, Visit, shared_name
from pareg.jobs.study_rows import COLUMNS, Row, is_overall, movie_rows, scan_rows
from pareg.reports import paper
from pareg.reports.pages import study_page
from pareg.reports.study_figures import over_frames, over_visits

if TYPE_CHECKING:
    from pareg.jobs.movie_tables import Baseline
    from pareg.jobs.movie_views import Colours
    from pareg.jobs.registration import Registration
    from pareg.jobs.stabilization import Stabilization
    from pareg.measurement.courses import Level, MovieCourses

STUDY, CASES = "study.csv", "cases"


@dataclass
class StudyJob:
    cohort: Cohort
    out: Path
    device: torch.device
    rois: str | None = None
    """For the subjects for whom the manifest names none."""
    baseline: "Baseline" = None
    colours: "Colours | None" = None
    notes: list[str] = field(default_factory=list)

    def _further(self, visit: Visit) -> list[Input]:
        if visit.result is not None:
            return visit.result.inputs_as("also")
        return [source for source in visit.row.files if source.role == "also"]

    @cached_property
    def _map_names(self) -> list[str]:
        """Each case's files have names of their own, so the n-th map of all is named by what those share."""
        files = [[source.name or "" for source in self._further(visit)] for visit in self.cohort.visits]
        return [shared_name([some[n] for some in files if len(some) > n]) for n in range(max(map(len, files)))]

    def _folder(self, visit: Visit) -> Path:
        (folder := self.out / CASES / visit.row.id).mkdir(parents=True, exist_ok=True)
        return folder

    def _scans(self, subject: Subject) -> Iterator[tuple[Visit, Row]]:
        from pareg.jobs.measure_pair import measure_scans

        first, *later = subject.visits
        for visit in later:
            try:
                for source in visit.result.inputs if visit.result and not visit.fault else ():
                    if source.role in ("moving", "moving_mask"):
                        source.located()
            except InputError as error:
                visit.fault = str(error)
            if (drawn := visit.row.file("rois")) and drawn != first.row.file("rois"):
                self.notes.append(f"{visit.row.id}: its rois are not used; a subject's are those of its baseline")
        visits = [first, *(visit for visit in later if not visit.fault)]
        if len(visits) == 1:
            raise InputError("no follow-up of this subject can be measured")
        results = [cast("Registration", visit.load()) for visit in visits[1:]]
        maps = [list(zip(self._map_names, self._further(visit), strict=False)) for visit in visits]
        measured = measure_scans(results, first.file("rois") or self.rois, maps, self.device, self.notes)
        for number, visit in enumerate(visits):
            if number:
                measured.write(number, self._folder(visit))
            yield from ((visit, row) for row in scan_rows(measured.places, number))

    def _followed(self, visit: Visit, first: "MovieCourses | None") -> "MovieCourses":
        from pareg.jobs.measure_movie import Rois, follow_movie, mean_image

        saved, file = cast("Stabilization", visit.load()), visit.file("rois") or (None if first else self.rois)
        rois: Rois = Path(file) if file else None
        if first is not None and not file:
            from pareg.jobs.shared_rois import carried

            rois = carried(first.rois, first.mean, mean_image(saved, self.colours, self._map_names), self.device)
        return follow_movie(saved, rois, colours=self.colours, unregistered=False, names=self._map_names)

    def _movies(self, subject: Subject) -> Iterator[tuple[Visit, Row]]:
        from pareg.jobs.movie_tables import write_movie_measurements
        from pareg.jobs.reference import named_frames

        first: MovieCourses | None = None
        means: dict[tuple[str, str], Level] | None = None
        for visit in subject.visits:
            try:
                if visit is not subject.visits[0] and first is None and not visit.row.file("rois"):
                    raise InputError("its subject's first movie, whose places it shares, could not be measured")
                if visit.fault or visit.result is None:
                    raise InputError(visit.fault)
                found = self._followed(visit, first)
                write_movie_measurements(found, self._folder(visit), baseline=self.baseline, plots=False)
            except InputError as error:
                visit.fault, means = visit.fault or str(error), means or {}
                continue
            frames = found.windows(named_frames(self.baseline, len(found.times), "baseline"))[0]
            yield from ((visit, row) for row in movie_rows(found, frames, means))
            if means is None:
                first, means = found, {(course.roi, course.quantity): course.level() for course in found.courses}

    def _rows(self, subject: Subject) -> list[Row]:
        """A visit that cannot be measured has its subject's overall rows, empty, with the reason."""
        rows: dict[Visit, list[Row]] = {visit: [] for visit in subject.visits}
        try:
            for visit, row in (self._movies if self.cohort.movies else self._scans)(subject):
                rows[visit].append(row)
        except InputError as error:
            for visit in subject.visits:
                visit.fault, rows[visit] = visit.fault or str(error), []
        like = [row for row in next(filter(None, rows.values()), []) if is_overall(row)]
        blanks = [{key: row[key] for key in ("region", "quantity", "unit")} for row in like] or [{}]
        labelled = []
        for number, visit in enumerate(subject.visits):
            label = {"subject": subject.name, "id": visit.row.id, "visit": visit.row.visit or str(number + 1)}
            label |= {"group": visit.row.group or subject.visits[0].row.group, "time_unit": self.cohort.study.time_unit}
            about = {"time": visit.row.time, "verdict": visit.result and visit.result.verdict, **label}
            labelled += [about | row for row in rows[visit] or [blank | {"reason": visit.fault} for blank in blanks]]
        return labelled

    def _page(self, rows: Sequence[Row], home: Path) -> str:
        subjects, cases = {row["id"]: row["subject"] for row in rows}, []
        for visit in self.cohort.cases:
            result, report = visit.result, visit.folder / REPORT
            case: dict[str, Any] = {"id": visit.row.id, "subject": subjects[visit.row.id], "report": None}
            if report.is_file() and report.resolve().anchor == home.resolve().anchor:
                case["report"] = Path(os.path.relpath(report.resolve(), home.resolve())).as_posix()
            if result is not None:
                case |= {"verdict": result.verdict, "error": "; ".join(result.reasons), "unit": result.unit}
                case |= {"estimated_error": result.estimated_error, "tre": result.after.get("tre")}
            cases.append(case | ({"verdict": "failed", "error": visit.fault} if visit.fault else {}))
        return study_page(cases, [row for row in rows if "quantity" in row])

    def run(self, home: Path) -> list[Row]:
        """Write everything to `out`, which will lie at `home`. Returns the rows of all depths and frames."""
        # An empty folder here clears what an earlier run wrote for that case.
        for earlier in (home / CASES).glob("*/"):
            (self.out / CASES / earlier.name).mkdir(parents=True)
        rows = [row for subject in progress("subjects", self.cohort.subjects()) for row in self._rows(subject)]
        if all(visit.fault for visit in self.cohort.cases):
            first = self.cohort.cases[0]
            raise InputError(f"no case of {self.cohort.folder} can be measured; {first.row.id}: {first.fault}")
        columns = (*COLUMNS, *(("frame", "time_s") if self.cohort.movies else ("layer", "depth_from", "depth_to")))
        write_table(self.out / STUDY, columns, ([row.get(key) for key in columns] for row in rows))
        overall = [
            {key: None if isinstance(value, float) and np.isnan(value) else value for key, value in row.items()}
            for row in filter(is_overall, rows)
        ]
        paper.save(over_visits(overall), self.out / "study")
        if self.cohort.movies:
            paper.save(over_frames([row for row in rows if not is_overall(row)]), self.out / "courses")
        (self.out / REPORT).write_text(self._page(overall, home), "utf-8")
        return overall
