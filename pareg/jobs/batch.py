"""`pareg batch`: a cohort on Dask distributed."""

import logging
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import dask
import psutil
from distributed import Client, KilledWorker, LocalCluster, as_completed, get_worker

import pareg
from pareg.core.errors import InputError
from pareg.core.runtime import available_cores, progress
from pareg.io.manifest import read_manifest
from pareg.io.result import Result
from pareg.io.result_file import METRICS, REPORT
from pareg.io.staging import PARTIAL, staged_file
from pareg.io.study_file import STATES, STUDY, SUMMARY, Study, write_study
from pareg.io.tables import write_rows
from pareg.jobs.cohort_case import Case, content_of, result_mark
from pareg.jobs.options import completed_options

if TYPE_CHECKING:
    from pareg.evaluation.tracking import Store

BYTES_PER_WORKER = 4e9


def run_case(case: Case, neighbours: Mapping[str, int]) -> None:
    """On a worker. `neighbours` counts the task slots on each host, which share its cores."""
    if case.result:  # a worker that was lost had finished it
        return
    threads = case.options.get("threads") or max(available_cores() // neighbours.get(get_worker().ip, 1), 1)
    case.begin()
    try:
        job: Callable[..., Any] = pareg.stabilize if "stack" in case.files else pareg.register
        job(out=case.out, **case.files | case.options | {"threads": threads})
    except Exception as error:
        case.fail(error)


@contextmanager
def _client(scheduler: str | None, workers: int | None, cases: int) -> Iterator[Client]:
    if scheduler is not None:
        try:
            client = Client(scheduler, timeout=20, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from None
        with client:
            client.wait_for_workers(1)
            yield client
        return
    fitting = min(cases, available_cores(), max(int(psutil.virtual_memory().available / BYTES_PER_WORKER), 1))
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None, "silence_logs": logging.CRITICAL}
    with (
        # Dask puts its workers' environment into ours. Its trim threshold makes them fault in every array anew.
        patch.dict(os.environ),
        dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}),
        LocalCluster(n_workers=workers or fitting, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _compute(client: Client, cases: list[Case]) -> Iterator[Case]:
    """Each case as it ends. Dask gives up on all that waited on lost workers, so each of those runs again, alone."""
    neighbours: Counter[str] = Counter()
    for worker in client.scheduler_info(n_workers=-1)["workers"].values():
        neighbours[worker["host"]] += worker["nthreads"]
    rounds = [cases]
    for number, group in enumerate(rounds):
        futures = {client.submit(run_case, case, dict(neighbours), pure=False): case for case in group}
        for future in as_completed(list(futures), loop=client.loop):
            case, error = futures[future], future.exception()
            if isinstance(error, KilledWorker) and not number:
                rounds.append([case])
                continue
            if isinstance(error, KilledWorker):
                case.note(error="it killed each worker that ran it")
            elif error:
                case.fail(error)
            yield case


def _error_row(name: str, error: str) -> dict[str, Any]:
    return {"id": name, "verdict": "failed", "state": "error", "error": error}


def _row(case: Case, fresh: bool) -> dict[str, Any]:
    if (result := case.result) is None:
        return _error_row(case.id, case.state.get("error") or "an input changed while the cohort ran; run it again")
    row = {"id": case.id, "verdict": result.verdict, "state": "computed" if fresh else "kept", **result.after}
    row["estimated_error"] = result.estimated_error
    return row | {"seconds": result.seconds["total"], "error": "; ".join(result.reasons)}


def _log(store: "Store", case: Case) -> None:
    """Once for each way in which a case has ended."""
    ending = "result" if case.result else _row(case, True)["error"]
    if case.state.get("logged") == ending:
        return
    if ending == "result":
        store.log_folder(case.out, case.id)
    else:
        store.start(case.id, case.files | case.options).end("FAILED", error=ending)
    case.note(logged=ending)


def _write_page(folder: Path, rows: list[dict[str, Any]], study: Study, results: Mapping[str, Result | None]) -> None:
    from pareg.reports.pages import study_page

    subjects, cases = {entry.id: entry.subject for entry in study.rows}, []
    for row in rows:
        name, result = row["id"], results.get(row["id"])
        report = f"{name}/{REPORT}" if result and (folder / name / REPORT).is_file() else None
        cases.append(row | {"subject": subjects[name], "unit": result and result.unit, "report": report})
    with staged_file(folder / REPORT, [], overwrite=True) as path:
        path.write_text(study_page(cases), "utf-8")


def batch(
    manifest: str | PathLike[str],
    out: str | PathLike[str],
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Run every case of the manifest that is not done yet into `out`/<id>. Returns the rows of summary.csv.

    `settings` and `options` go to `register` or `stabilize`. Workers must see the files under the same paths.
    """
    from pareg.evaluation.tracking import Store

    folder, options = Path(out).absolute(), {**options, **(settings or {})}
    if workers is not None and workers < 1:
        raise InputError("workers must be at least 1")
    table, content = read_manifest(Path(manifest)), cache(content_of)
    roles = {role for files in table.cases.values() for role in files}
    if twice := roles & set(options):
        raise InputError(f"{twice.pop()} is both a column of the manifest and an option; give it once")
    completed_options("stabilize" if "stack" in roles else "register", options)  # refuses bad ones before the work
    if (folder / SUMMARY).exists() and (not (folder / STATES).exists() or (folder / SUMMARY).samefile(manifest)):
        raise InputError(f"{folder / SUMMARY} is not from pareg batch; choose another output")
    if (folder / REPORT).exists() and not (folder / STUDY).exists() and options.get("report", True):
        raise InputError(f"{folder / REPORT} is not from pareg batch; choose another output, or give --no-report")
    for note in [*table.notes, *(f"{name}: {fault}" for name, fault in table.faults.items())]:
        logging.getLogger("pareg").warning("%s: %s", manifest, note)
    named = {name: files for name, files in table.cases.items() if name not in table.faults}
    cases = {name: Case.of(name, folder, files, options, content) for name, files in named.items()}
    for case in cases.values():
        case.adopt_version_1()
    faults = table.faults | {
        name: f"{case.out} holds a result of other files or options; give --overwrite to replace it"
        for name, case in cases.items()
        if (case.out / METRICS).exists() and not case.result and not options.get("overwrite")
    }
    cases = {name: case for name, case in cases.items() if name not in faults}
    pending = {name: case for name, case in cases.items() if not case.result and not case.hopeless}
    store = Store(folder)
    (folder / STATES).mkdir(exist_ok=True)
    if pending:
        with _client(scheduler, workers, len(pending)) as client:
            for case in progress("cases", _compute(client, list(pending.values())), total=len(pending)):
                _log(store, case)
        for place in (folder, *(case.out for case in pending.values())):
            for leftover in place.glob(PARTIAL + "*"):
                shutil.rmtree(leftover, ignore_errors=True)
    if unwritten := [case for case in pending.values() if case.state.get("unwritten")]:
        raise OSError(f"the result of {unwritten[0].id} could not be written; a rerun goes on from here")
    for case in cases.values():
        _log(store, case)
    rows = [
        _row(cases[name], name in pending) if name in cases else _error_row(name, faults[name]) for name in table.cases
    ]
    with staged_file(folder / SUMMARY, [], overwrite=True) as path:
        write_rows(path, rows)
    errors = {row["id"]: row["error"] for row in rows if row["state"] == "error"}
    for entry in table.study.rows:
        if entry.id in errors:
            entry.error = errors[entry.id]
            entry.stale = None if entry.id in table.faults else result_mark(folder / entry.id)
    write_study(folder, table.study)
    if options.get("report", True):
        _write_page(folder, rows, table.study, {name: case.result for name, case in cases.items()})
    return rows
