"""What each command prints. A function has its command's name, and returns whether all went well."""

import re
import shlex
import sys
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pareg.io.result import Result

FIGURES = ("psnr", "ncc", "ssim", "dsc", "tre")
OF_A_PAIR = re.compile(r"region|depth_.*|((fixed|moving)_)?(volume|area)_.*|share_seen")
OF_A_STUDY = ("subject", "id", "region", "quantity", "value", "unit", "percent_change", "percent_low", "percent_high")
MOST_LINES = 30


def table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [
        ["-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value) for value in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _result(result: "Result", out: str) -> bool:
    names = [name for name in FIGURES if name in result.after]
    titles = [f"tre ({result.unit})" if name == "tre" else name for name in names]
    if names:
        table(
            [
                ["", *titles],
                *([stage, *(getattr(result, stage)[name] for name in names)] for stage in ("before", "after")),
            ]
        )
    if bad := getattr(result, "bad_frames", None):
        print(f"{len(bad)} blank or broken frame(s) left as they were; metrics.json lists them")
    for note in result.notes:
        print(f"note: {note}")
    if result.estimated_error is not None:
        print(f"estimated error: {result.estimated_error:.3f} {result.unit}")
    seconds = result.seconds
    print(f"{out}: estimated in {seconds['estimate']:.1f} s, {seconds['total']:.1f} s in all")
    failed = result.verdict == "failed"
    verdict = "; ".join([f"verdict: {result.verdict}", *result.reasons])
    advice = [f"try: {step}" for step in result.advice]
    print(verdict, *advice, sep="\n", file=sys.stderr if failed else sys.stdout)
    return not failed


def register(result: Any, options: dict[str, Any]) -> bool:
    return _result(result.result, options["out"])


stabilize = watch = register


def apply(result: Any, options: dict[str, Any]) -> bool:
    print(f"wrote {options['out']}")
    return True


def demo(result: Any, options: dict[str, Any]) -> bool:
    rows = [[row.job, row.before, row.after, row.unit, row.seconds, row.verdict, row.picture] for row in result]
    table([["job", "error before", "after", "unit", "seconds", "verdict", "picture"], *rows])
    return all(row.verdict != "failed" for row in result)


def train(result: Any, options: dict[str, Any]) -> bool:
    table(
        [
            ["network", "validation loss at first", "at best"],
            *([name, *pair] for name, pair in result["losses"].items()),
        ]
    )
    for name, losses in result["test_losses"].items():
        if losses:
            outcome = "beat" if result["improved"][name] else "do NOT beat"
            print(
                f"New weights for {name} {outcome} the old on held-out frames: {losses[1]:.4g} against {losses[0]:.4g}."
            )
        else:
            print(f"Too few frames to hold any out: nothing says whether the new weights for {name} are better.")
    return apply(result, options)


export = apply


def ui(result: Any, options: dict[str, Any]) -> bool:
    return True


view = ui


def _rows(
    rows: Sequence[dict[str, Any]], name: str, columns: Sequence[str], judged: Container[str] | None = None
) -> bool:
    """A table of methods or cases, and a line for each that failed: of those that are `judged`, by default of all."""
    shown = [key for key in (name, "verdict", *columns) if any(row.get(key) is not None for row in rows)]
    table([shown, *([row.get(key) for key in shown] for row in rows)])
    failed = [row for row in rows if row.get("verdict") == "failed" and (judged is None or row[name] in judged)]
    for row in failed:
        print(f"pareg: {row[name]} failed: {row.get('error') or 'see its report'}", file=sys.stderr)
    return not failed


def compare(result: Any, options: dict[str, Any]) -> bool:
    from pareg.reports.comparison import recommend

    columns = ("tre", "estimated_error", "width_change", "folded", "ncc", "dsc", "seconds_estimate", "peak_memory_mb")
    good = _rows(result.rows, "method", columns, result.names.values())
    advice = recommend([row for row in result.rows if "verdict" in row], result.unit)
    print(f"{advice.headline}.", *advice.sentences)
    print(f"{result.address or 'pareg ui ' + shlex.quote(str(options['out']))} shows these runs in MLflow")
    return good


def batch(result: Any, options: dict[str, Any]) -> bool:
    good = _rows(result, "id", ("state", "estimated_error", "tre", "ncc", "dsc"))
    for row in result:
        if row["verdict"] == "doubtful":
            print(f"{row['id']} is doubtful: {row['error']}")
    return good


def _shown_measurements(rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """With its header: all of a movie's summary, a pair's volumes, and a study's first quantity."""
    columns: Sequence[str] = list(rows[0]) if rows else []
    if "subject" in columns:
        first = next(row["quantity"] for row in rows if "quantity" in row)
        columns, rows = OF_A_STUDY, [row for row in rows if row.get("quantity") == first]
        rows = rows if len(rows) <= MOST_LINES else [*rows[:MOST_LINES], dict.fromkeys(columns, "...")]
    elif "share_seen" in columns:
        columns = [name for name in columns if OF_A_PAIR.fullmatch(name)]
    return [
        [name.removeprefix("volume_").removeprefix("area_") for name in columns],
        *([row.get(name) for name in columns] for row in rows),
    ]


def measure(result: Any, options: dict[str, Any]) -> bool:
    table(_shown_measurements(result.summary))
    print(f"wrote {result.folder}")
    for name, reason in result.unmeasured.items():
        print(f"pareg: {name} is not measured: {reason}", file=sys.stderr)
    return not result.unmeasured
