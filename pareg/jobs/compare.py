"""`pareg compare`: several methods on one input, side by side."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any

from pareg.core.errors import InputError
from pareg.core.runtime import library_call, progress
from pareg.io.comparison_file import COMPARISON, ComparedRun, ComparisonRecord, read_comparison, write_comparison
from pareg.io.formats import path_of
from pareg.io.result import Result
from pareg.io.result_file import METRICS, REPORT, read_result, write_result
from pareg.io.staging import PARTIAL, check_folder, listed_files, staged_folder
from pareg.io.tables import write_rows
from pareg.jobs import variants
from pareg.jobs.isolated import Ending, run_isolated
from pareg.jobs.load import load
from pareg.jobs.options import completed_options
from pareg.jobs.widths import width_change
from pareg.pipelines.registry import Kind, method_names

RESULTS, UNREGISTERED = "results.csv", "unregistered"
GEOMETRY, SIMILARITY = ("tre", "estimated_error", "width_change", "folded"), ("psnr", "ncc", "ssim", "dsc")
LEADING = ("method", "verdict", *GEOMETRY, *SIMILARITY, "seconds_estimate", "peak_memory_mb")


@dataclass(frozen=True)
class Comparison:
    rows: list[dict[str, Any]]
    """As in results.csv: the best first, and `unregistered` last. A run that crashed has an `error`."""
    names: dict[str, str]
    """For each method of this call, the name of its row and its folder."""
    unit: str
    """Of the errors; empty if every run crashed."""
    address: str | None
    """Of the table on an MLflow server, if the runs went to one."""


def _chosen(kind: Kind, methods: str | Sequence[str] | None, settings: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The papers' methods take hours or need training, so they run only if named or given settings."""
    if methods is None:
        methods = [name for name in method_names(kind) if not name.endswith("-paper") or name in settings]
    names = list(dict.fromkeys(name.strip() for name in (methods.split(",") if isinstance(methods, str) else methods)))
    if not names:
        raise InputError("name at least one method")
    if unused := set(settings) - set(names):
        raise InputError(f"there are settings for {unused.pop()}, which is not among the methods {', '.join(names)}")
    for name, given in settings.items():
        if shared := set(given) & {*variants.CASE, *variants.OUTPUT, "method"}:
            raise InputError(f"{shared.pop()} must be the same for all methods, so it cannot be set for {name} alone")
    return names


def _continued(out: Path, case: dict[str, Any], overwrite: bool) -> ComparisonRecord | None:
    """The comparison in `out` without the runs whose folders are gone, or with `overwrite` an empty successor."""
    if (record := read_comparison(out)) is None:
        return None
    if other := variants.differences(case, record.case):
        if not overwrite and any(run.error is None for run in record.runs.values()):
            raise InputError(
                f"the runs in {out} differ from these in their {other[0]}, so the two cannot be compared; "
                "choose another output, or give --overwrite to start anew"
            )
        ids = [record.id, *record.withdrawn, *(run.id for run in record.runs.values())]
        return ComparisonRecord(case=case, withdrawn=ids)
    for name in [name for name, run in record.runs.items() if run.error is None]:
        if METRICS not in listed_files(out / name) or not read_result(out / name).settings.get("compared"):
            record.withdraw(name)
    return record


def _name(choices: dict[str, Any], defaults: dict[str, Any], record: ComparisonRecord | None) -> str:
    """That of the same run if it is there, else the method's if that is free. A crash holds on to no name."""
    runs = {name: run for name, run in record.runs.items() if run.error is None} if record else {}
    kin = {name: defaults | run.choices for name, run in runs.items() if run.choices["method"] == choices["method"]}
    same = next((name for name, earlier in kin.items() if not variants.differences(choices, earlier)), None)
    if same or choices["method"] not in runs:
        return same or choices["method"]
    return variants.variant_name(choices, kin[choices["method"]], runs)


def _run(verb: str, folder: Path, home: Path, options: dict[str, Any]) -> Ending:
    """One run into `folder`, which will become `home`, with the figures that only a comparison has."""
    ending = run_isolated(verb, options | {"out": folder})
    if ending.error is None:
        saved = load(folder)
        with library_call(options.get("threads")):
            saved.result.after["width_change"] = width_change(saved)
        saved.result.peak_memory_mb = ending.peak_memory_mb
        write_result(folder, saved.result, home)
    for leftover in folder.parent.glob(PARTIAL + "*"):  # of a process that was killed
        shutil.rmtree(leftover)
    return ending


def _enter(record: ComparisonRecord, name: str, choices: dict[str, Any], ending: Ending) -> None:
    """A run takes the place of its namesake, and of its method's crashes."""
    for other, run in list(record.runs.items()):
        if other == name or (run.error and run.choices["method"] == choices["method"]):
            record.withdraw(other)
    record.runs[name] = ComparedRun(
        choices=choices,
        began=ending.began,
        ended=ending.ended,
        peak_memory_mb=ending.peak_memory_mb,
        error=ending.error,
    )


def ranked_rows(runs: Mapping[str, ComparedRun], results: Mapping[str, Result]) -> list[dict[str, Any]]:
    """By TRE, or else by estimated error. Runs that failed come after the others, whatever their figures."""
    rows: list[dict[str, Any]] = []
    for name, run in runs.items():
        rows.append({"method": name, "verdict": "failed", "peak_memory_mb": run.peak_memory_mb, "error": run.error})
        if result := results.get(name):
            rows[-1] |= {"verdict": result.verdict, **result.after, "estimated_error": result.estimated_error}
            rows[-1] |= {f"seconds_{step}": seconds for step, seconds in result.seconds.items()}

    def rank(row: dict[str, Any]) -> tuple[bool, bool, float]:
        error = row.get("tre", row.get("estimated_error"))
        return row["verdict"] == "failed", row["error"] is not None, inf if error is None else error

    return sorted(rows, key=rank) + [{"method": UNREGISTERED, **result.before} for result in [*results.values()][:1]]


def _write_tables(folder: Path, out: Path, record: ComparisonRecord, report: bool) -> list[dict[str, Any]]:
    """New runs lie in `folder`, and earlier ones in `out`."""

    def place(name: str) -> Path:
        return folder / name if (folder / name).exists() else out / name

    results = {name: read_result(place(name)) for name, run in record.runs.items() if run.error is None}
    rows = ranked_rows(record.runs, results)
    write_comparison(folder, record)
    write_rows(folder / RESULTS, rows, LEADING)
    if report:
        from pareg.reports.pages import comparison_page

        (folder / REPORT).write_text(comparison_page(rows, results, place), "utf-8")
    return rows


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

    `settings` are by method, and `options` are those of `register` or `stabilize`. Where `out` holds a comparison of
    the same inputs, new runs join it; those that it has already are made again only with `overwrite`.
    """
    from pareg.evaluation.tracking_database import check_given_uri
    from pareg.jobs.comparison_log import log_comparison

    files, settings = [inputs] if isinstance(inputs, str | PathLike) else list(inputs), settings or {}
    if len(files) not in (1, 2) or None in map(path_of, files):
        raise InputError("compare takes the files FIXED MOVING, or one STACK")
    verb, roles = ("register", ("fixed", "moving")) if len(files) == 2 else ("stabilize", ("stack",))
    chosen, out = _chosen("pairs" if len(files) == 2 else "sequences", methods, settings), Path(out)
    if verb == "stabilize" and isinstance(options.get("landmarks"), list):
        if len(options["landmarks"]) != 1:
            raise InputError("a movie's landmarks are one table")
        options["landmarks"] = options["landmarks"][0]
    options |= {"report": report, **dict(zip(roles, files, strict=True))}
    orders = {method: {**options, **settings.get(method, {}), "method": method} for method in chosen}
    complete = {method: completed_options(verb, order) for method, order in orders.items()}
    check_given_uri()

    sources = variants.case_inputs(options)
    case, protected = variants.case_of(complete[chosen[0]], sources), [source.path for source in sources]
    record = _continued(out, case, overwrite)
    choices = {method: variants.choices_of(complete[method]) for method in chosen}
    defaults = {method: variants.choices_of(completed_options(verb, {"method": method})) for method in chosen}
    names = {method: _name(choices[method], defaults[method], record) for method in chosen}
    done = [name for name, run in record.runs.items() if run.error is None] if record and not overwrite else []
    due = [method for method in chosen if names[method] not in done]
    if record and not due:  # MLflow may have been out of reach the first time
        log_comparison(out, record, sources, UNREGISTERED)
        raise InputError(f"{out / names[chosen[0]]} exists; give --overwrite to make it again, or other settings")
    for method in due:
        check_folder(out / names[method], [METRICS], protected, overwrite)

    with staged_folder(out, [COMPARISON, RESULTS, *[REPORT] * report], protected, overwrite or bool(record)) as folder:
        endings = {
            method: _run(verb, folder / names[method], out / names[method], orders[method])
            for method in progress("comparing", due)
        }
        if all(ending.bad_input and ending.error == endings[due[0]].error for ending in endings.values()):
            raise InputError(endings[due[0]].error)
        for source in sources:
            source.check_untouched()
        record = _continued(out, case, overwrite) or ComparisonRecord(case=case)  # another call may have added to it
        for method, ending in endings.items():
            check_folder(out / names[method], [METRICS], protected, overwrite)
            _enter(record, names[method], choices[method], ending)
        rows = _write_tables(folder, out, record, report)
    unit = next((read_result(out / name).unit for name, run in record.runs.items() if run.error is None), "")
    return Comparison(rows, names, unit, log_comparison(out, record, sources, UNREGISTERED))
