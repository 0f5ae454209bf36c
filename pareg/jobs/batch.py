"""`pareg batch`: a cohort on Dask distributed."""

import hashlib
import json
import logging
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask
import psutil
from distributed import Client, KilledWorker, LocalCluster, as_completed, get_worker

import pareg
from pareg.core.errors import InputError, cause
from pareg.core.runtime import available_cores, progress
from pareg.io.formats import path_of
from pareg.io.manifest import read_manifest
from pareg.io.result_file import METRICS, read_result
from pareg.io.staging import PARTIAL, staged_file
from pareg.io.tables import write_rows

SUMMARY, STATES = "summary.csv", ".cases"
BYTES_PER_WORKER = 4e9
UNIMPORTANT = ("threads", "device", "overwrite")


def stamp(path: Path | None) -> list[int] | None:
    """Size and modification time, by which a change to a file or folder shows."""
    return [path.stat().st_size, path.stat().st_mtime_ns] if path is not None and path.exists() else None


@dataclass(frozen=True)
class Case:
    """One row of a manifest. Its state file says for which inputs and options it was last begun, and how it ended."""

    id: str
    out: Path
    arguments: dict[str, Any]
    fingerprint: str

    @classmethod
    def of(cls, name: str, out: Path, files: dict[str, str], options: Mapping[str, Any]) -> "Case":
        relevant = {key: value for key, value in options.items() if key not in UNIMPORTANT}
        stamps = {role: stamp(path_of(file)) for role, file in files.items()}
        text = json.dumps([files, stamps, relevant], sort_keys=True, default=str)
        return cls(name, out / name, {**files, **options}, hashlib.sha256(text.encode()).hexdigest())

    @property
    def _file(self) -> Path:
        return self.out.parent / STATES / f"{self.id}.json"

    @property
    def state(self) -> dict[str, Any]:
        saved = json.loads(self._file.read_text("utf-8")) if self._file.exists() else {}
        return saved if saved.get("fingerprint") == self.fingerprint else {}

    def note(self, **news: Any) -> None:
        state = {**self.state, "fingerprint": self.fingerprint, **news}
        with staged_file(self._file, [], overwrite=True) as path:
            path.write_text(json.dumps(state), "utf-8")

    @property
    def done(self) -> bool:
        """Whether the result there is another than the one found at the start, so that it comes from this case."""
        found, state = stamp(self.out / METRICS), self.state
        return found is not None and "earlier" in state and state["earlier"] != found


def run_case(case: Case, neighbours: Mapping[str, int]) -> None:
    """On a worker. `neighbours` counts the task slots on each host, which share its cores."""
    if case.done:  # a worker that was lost had finished it
        return
    threads = case.arguments.get("threads") or max(available_cores() // neighbours.get(get_worker().ip, 1), 1)
    case.note(earlier=stamp(case.out / METRICS), error=None, final=False, logged=False)
    try:
        job: Callable[..., Any] = pareg.stabilize if "stack" in case.arguments else pareg.register
        job(out=case.out, **case.arguments | {"threads": threads})
    except Exception as error:
        # Bad input stays bad until it changes; anything else, and an output in the way, is worth another try.
        case.note(error=cause(error), final=isinstance(error, InputError) and not (case.out / METRICS).exists())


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
    """Each case as it ends. Dask gives a lost worker's case to another, and gives up one that keeps killing them."""
    neighbours: Counter[str] = Counter()
    for worker in client.scheduler_info(n_workers=-1)["workers"].values():
        neighbours[worker["host"]] += worker["nthreads"]
    futures = {client.submit(run_case, case, dict(neighbours), pure=False): case for case in cases}
    for future in as_completed(list(futures), loop=client.loop):
        if error := future.exception():
            futures[future].note(
                error="it killed each worker that ran it" if isinstance(error, KilledWorker) else cause(error)
            )
        yield futures[future]


def _row(case: Case, fresh: bool) -> dict[str, Any]:
    if not case.done:
        return {"id": case.id, "verdict": "failed", "state": "error", "error": case.state.get("error")}
    result = read_result(case.out)
    row = {"id": case.id, "verdict": result.verdict, "state": "computed" if fresh else "kept", **result.after}
    return row | {"seconds": result.seconds["total"], "error": "; ".join(result.reasons)}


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
    cases = [Case.of(name, folder, files, options) for name, files in read_manifest(Path(manifest)).items()]
    if (folder / SUMMARY).exists() and (not (folder / STATES).exists() or (folder / SUMMARY).samefile(manifest)):
        raise InputError(f"{folder / SUMMARY} is not from pareg batch; choose another output")
    pending, store = [case for case in cases if not case.done and not case.state.get("final")], Store(folder)

    def log(case: Case) -> None:
        if case.state.get("logged"):
            return
        if case.done:
            store.log_folder(case.out, case.id)
        else:
            store.start(case.id, case.arguments).end("FAILED", error=str(case.state.get("error")))
        case.note(logged=True)

    if pending:
        with _client(scheduler, workers, len(pending)) as client:
            for case in progress("cases", _compute(client, pending), total=len(pending)):
                log(case)
        for leftover in folder.glob(PARTIAL + "*"):
            shutil.rmtree(leftover, ignore_errors=True)
    for case in cases:
        log(case)
    fresh = {case.id for case in pending}
    rows = [_row(case, case.id in fresh) for case in cases]
    with staged_file(folder / SUMMARY, [], overwrite=True) as path:
        write_rows(path, rows)
    return rows
