"""`pareg compare`: several methods on one input, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from pareg.core.errors import InputError
from pareg.core.runtime import progress
from pareg.io.formats import path_of
from pareg.io.result import Result
from pareg.io.result_file import METRICS, OVERLAY, REPORT, read_result, write_result
from pareg.io.staging import check_folder, staged_folder
from pareg.io.tables import write_rows
from pareg.jobs.isolated import Ending, run_isolated
from pareg.jobs.options import check_options
from pareg.pipelines.registry import Kind, method_names

RESULTS, UNREGISTERED = "results.csv", "unregistered"
LEADING = ("method", "verdict", "tre", "psnr", "ncc", "ssim", "dsc", "seconds_estimate", "peak_memory_mb")


@dataclass(frozen=True)
class Comparison:
    rows: list[dict[str, Any]]
    """As in results.csv. A method that crashed has an `error`."""


def _chosen(kind: Kind, methods: str | Sequence[str] | None, settings: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The papers' methods take hours or need training, so they run only if named or given settings."""
    if methods is None:
        methods = [name for name in method_names(kind) if not name.endswith("-paper") or name in settings]
    names = list(dict.fromkeys(name.strip() for name in (methods.split(",") if isinstance(methods, str) else methods)))
    if unused := set(settings) - set(names):
        raise InputError(f"there are settings for {unused.pop()}, which is not among the methods {', '.join(names)}")
    return names


def _rows(results: Mapping[str, Result], endings: dict[str, Ending]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{"method": UNREGISTERED, **result.before} for result in list(results.values())[:1]]
    for name, ending in endings.items():
        row = {"method": name, "verdict": "failed", "peak_memory_mb": ending.peak_memory_mb, "error": ending.error}
        if result := results.get(name):
            row |= {"verdict": result.verdict, **result.after}
            row |= {f"seconds_{step}": seconds for step, seconds in result.seconds.items()}
        rows.append(row)
    return rows


def _track(out: Path, results: Mapping[str, Result], endings: dict[str, Ending]) -> None:
    from pareg.evaluation.tracking import Store

    store = Store(out)
    for result in list(results.values())[:1]:
        store.log_unregistered(UNREGISTERED, result)
    for name, ending in endings.items():
        if ending.error is None:
            store.log_folder(out / name)
        else:
            store.start(name, {"method": name}).end("FAILED", error=ending.error)


def compare(
    inputs: str | PathLike[str] | Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    *,
    methods: str | Sequence[str] | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    report: bool = True,
    overwrite: bool = False,
    **options: Any,
) -> Comparison:
    """Run each method, in a process of its own, on the files (fixed, moving) or on one stack, and log to MLflow.

    `settings` are by method, and `options` are those of `register` or `stabilize`.
    """
    files, settings = [inputs] if isinstance(inputs, str | PathLike) else list(inputs), settings or {}
    if len(files) not in (1, 2) or None in map(path_of, files):
        raise InputError("compare takes the files FIXED MOVING, or one STACK")
    verb, roles = ("register", ("fixed", "moving")) if len(files) == 2 else ("stabilize", ("stack",))
    names = _chosen("pairs" if len(files) == 2 else "sequences", methods, settings)
    for name in names:
        check_options(verb, {"method": name, **options, **settings.get(name, {})})
    if verb == "stabilize" and isinstance(options.get("landmarks"), list):
        options["landmarks"] = options["landmarks"][0]
    options |= dict(zip(roles, files, strict=True))

    protected = list(map(path_of, files))
    for name in names:
        check_folder(Path(out) / name, [METRICS], protected, overwrite)
    with staged_folder(Path(out), [RESULTS, *[REPORT] * report], protected, overwrite) as folder:
        endings = {
            name: run_isolated(
                verb, {"out": folder / name, "method": name, "report": report, **options, **settings.get(name, {})}
            )
            for name in progress("comparing", names)
        }
        first = endings[names[0]]
        if all(ending.bad_input and ending.error == first.error for ending in endings.values()):
            raise InputError(first.error)
        results = {name: read_result(folder / name) for name, ending in endings.items() if ending.error is None}
        for name, result in results.items():
            result.peak_memory_mb = endings[name].peak_memory_mb
            write_result(folder / name, result, home=Path(out) / name)
        rows = _rows(results, endings)
        write_rows(folder / RESULTS, rows, LEADING)
        if report:
            from pareg.reports.pages import comparison_page

            overlays = {name: folder / name / OVERLAY for name in results}
            (folder / REPORT).write_text(comparison_page(rows, LEADING, results, overlays), "utf-8")
    _track(Path(out), results, endings)
    return Comparison(rows)
