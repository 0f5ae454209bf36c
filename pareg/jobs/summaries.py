"""What each command prints. A function has its command's name, and returns whether all went well."""

import sys
from collections.abc import Sequence
from typing import Any

FIGURES = ("psnr", "ncc", "ssim", "dsc", "tre")


def cause(error: Exception) -> str:
    """Why a command could not finish."""
    if isinstance(error, OSError):
        return f"could not finish: {error.strerror or error}"
    return f"could not finish: {type(error).__name__}: {error}"


def table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [
        ["-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value) for value in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _result(metrics: dict[str, Any], out: str) -> bool:
    names = [name for name in FIGURES if name in metrics["after"]]
    titles = [f"tre ({metrics['unit']})" if name == "tre" else name for name in names]
    if names:
        table([["", *titles], *([stage, *(metrics[stage][name] for name in names)] for stage in ("before", "after"))])
    if metrics.get("bad_frames"):
        print(f"{len(metrics['bad_frames'])} blank or broken frame(s) left as they were; metrics.json lists them")
    seconds = metrics["seconds"]
    print(f"{out}: estimated in {seconds['estimate']:.1f} s, {seconds['total']:.1f} s in all")
    failed = metrics["verdict"] == "failed"
    print("; ".join([f"verdict: {metrics['verdict']}", *metrics["reasons"]]), file=sys.stderr if failed else sys.stdout)
    return not failed


def register(result: Any, options: dict[str, Any]) -> bool:
    return _result(result.metrics, options["out"])


stabilize = register


def apply(result: Any, options: dict[str, Any]) -> bool:
    print(f"wrote {options['out']}")
    return True


def demo(result: Any, options: dict[str, Any]) -> bool:
    rows = [[row.job, row.before, row.after, row.unit, row.seconds, row.verdict, row.picture] for row in result]
    table([["job", "error before", "after", "unit", "seconds", "verdict", "picture"], *rows])
    return all(row.verdict != "failed" for row in result)


def train(result: Any, options: dict[str, Any]) -> bool:
    table(
        [["network", "validation loss at first", "at best"], *([name, *own] for name, own in result["losses"].items())]
    )
    return apply(result, options)
