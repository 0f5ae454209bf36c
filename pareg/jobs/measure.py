"""`pareg measure`: from a registered result, or a cohort of them, to tables and plots."""

import logging
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch

from pareg.core.errors import InputError
from pareg.core.runtime import choose_device, library_call
from pareg.io.formats import split_variable
from pareg.io.staging import MEASUREMENTS, staged_folder
from pareg.io.study_file import is_cohort
from pareg.jobs.load import load

if TYPE_CHECKING:
    from pareg.jobs.movie_tables import Baseline
    from pareg.jobs.movie_views import Colours
    from pareg.jobs.registration import Registration
    from pareg.jobs.stabilization import Stabilization


@dataclass(frozen=True)
class Measurements:
    folder: Path
    summary: list[dict[str, Any]]
    """A row for each place and quantity of a movie, or for each region and layer of a pair.

    For a cohort, the rows of study.csv that are of all depths and all frames.
    """
    unmeasured: dict[str, str] = field(default_factory=dict)
    """By id, why a case of a cohort has no values."""


def measure(
    result: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    rois: str | PathLike[str] | None = None,
    baseline: "Baseline" = None,
    colours: "Colours | None" = None,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    threads: int | None = None,
) -> Measurements:
    """Measure the result of `register`, `stabilize` or `batch`, into `out`, by default `result`/measurements.

    `baseline` names a movie's frames before the change, and `colours` the colour maps of its colour stacks.
    """
    from pareg.jobs.cohort import Cohort

    folder, chosen, regions = Path(result), choose_device(device), None if rois is None else str(rois)
    target, notes = folder / MEASUREMENTS if out is None else Path(out), list[str]()
    source = Cohort(folder) if is_cohort(folder) else load(folder)
    if not isinstance(source, Cohort) and source.result.verdict == "failed":
        raise InputError(f"the verdict on {folder} is failed, so any change would be false: {source.result.reasons[0]}")
    movies = source.movies if isinstance(source, Cohort) else source.result.kind == "movie"
    if not movies and (baseline is not None or colours):
        raise InputError(f"baseline and colours are for movies, and {folder} holds scans")
    results = [folder, *(visit.folder for visit in source.cases)] if isinstance(source, Cohort) else [folder]
    if target.resolve() in [place.resolve() for place in results]:
        raise InputError("measurements need a folder of their own")
    protected = [split_variable(regions)[0] if regions else None, *source.protected]
    with library_call(threads), staged_folder(target, [], protected, overwrite) as staging:
        if isinstance(source, Cohort):
            from pareg.jobs.measure_study import StudyJob

            rows = StudyJob(source, staging, chosen, regions, baseline, colours, notes).run(target)
        elif movies:
            from pareg.jobs.measure_movie import follow_movie
            from pareg.jobs.movie_tables import write_movie_measurements

            courses = follow_movie(cast("Stabilization", source), Path(regions) if regions else None, colours=colours)
            rows = write_movie_measurements(courses, staging, baseline=baseline)
        else:
            from pareg.jobs.measure_pair import measure_pair

            rows = measure_pair(cast("Registration", source), regions, staging, chosen, notes)
    cases = source.cases if isinstance(source, Cohort) else []
    judged = {case.row.id: case.result for case in cases} if isinstance(source, Cohort) else {folder: source.result}
    for name, found in judged.items():
        if found and found.verdict == "doubtful":
            notes.append(f"the verdict on {name} is doubtful, and so are its values: {'; '.join(found.reasons)}")
    for note in dict.fromkeys(notes):
        logging.getLogger("pareg").warning(note)
    return Measurements(target, rows, {visit.row.id: visit.fault for visit in cases if visit.fault})
