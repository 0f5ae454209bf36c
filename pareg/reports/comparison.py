"""What a comparison comes to: the method to use, and what speaks against the others."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from pareg.reports.quantities import amount, number
from pareg.reports.summary import changes_widths

Row = Mapping[str, Any]
RANKINGS = {
    "tre": "Methods are ranked by their mean landmark error.",
    "estimated_error": "There are no landmarks, so methods are ranked by their estimated error.",
}


CLOSE_FACTOR, CLOSE_PIXELS = 1.25, 0.1
"""An estimate tells no runs apart that are within this factor of each other, or that are all this well aligned."""
WIDTH_MARGIN = 0.01
"""Runs that undo the same motion in a movie change widths alike, within this share. The rest is a vessel's change."""


class Recommendation(NamedTuple):
    verdict: str
    """That of the method which is recommended, so that another's crash does not colour the page."""
    headline: str
    sentences: list[str]
    method: str | None = None


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _erasing(runs: Sequence[Row], unit: str) -> list[Row]:
    """Those that change widths too much. In a movie without landmarks, that is also more than a sound run needs.

    The figure is a mean over all vessels, so one whose narrowing is erased may leave it under the fixed limit.
    """
    measured = [row for row in runs if row.get("width_change") is not None]
    sound = [row for row in measured if row["verdict"] == "ok" and unit == "pixel" and row.get("tre") is None]
    limit = min((row["width_change"] for row in sound), default=inf) + WIDTH_MARGIN
    return [row for row in measured if changes_widths(row["width_change"]) or row["width_change"] > limit]


def _objections(row: Row, erasing: Sequence[Row]) -> list[str]:
    """Why not to measure on a method's result, beyond its error."""
    found = ["is doubtful"] if row["verdict"] == "doubtful" else []
    if row in erasing:
        found.append(f"changes vessel widths by {number(100 * abs(row['width_change']), 2)}%")
    if row.get("folded") and found:
        found.append(f"folds {amount('folded', row['folded'], '')} of the tissue")
    return found


def _level_with(first: Row, others: Sequence[Row], unit: str) -> list[Row]:
    """The runs whose estimated error is as good as that of `first`."""
    limit = max(CLOSE_FACTOR * first["estimated_error"], CLOSE_PIXELS * (unit == "pixel"))
    estimated = [row for row in others if row.get("estimated_error") is not None]
    return [row for row in estimated if row["estimated_error"] <= limit]


def _gentleness(row: Row) -> tuple[float, float]:
    """The change of widths in whole percent, which is as finely as it is measured, and then the time."""
    change = row.get("width_change")
    return inf if change is None else round(abs(change), 2), row.get("seconds_estimate") or inf


def recommend(methods: Sequence[Row], unit: str) -> Recommendation:
    """Of the ranked `methods` that did not fail, the first that keeps vessel widths, if possible one that is `ok`."""
    crashed = [row["method"] for row in methods if row.get("error")]
    crashes = [f"Did not finish: {_listed(crashed)}."] if crashed else []
    usable = [row for row in methods if row["verdict"] != "failed"]
    if not usable:
        return Recommendation("failed", "No method worked", ["Each method's own report says what to try.", *crashes])
    erasing = _erasing(usable, unit)
    keepers = [row for row in usable if row not in erasing] or usable[:1]
    keepers = [row for row in keepers if row["verdict"] == "ok"] or keepers
    key = next((key for key in RANKINGS if keepers[0].get(key) is not None), None)
    level = _level_with(keepers[0], keepers, unit) if key == "estimated_error" else keepers[:1]
    best = min(level, key=_gentleness)
    name, sentences = best["method"], ["No error is known, so the methods are not ranked. Give landmarks."]
    if key:
        sentences = [f"{RANKINGS[key]} That of {name} is {amount(key, best[key], unit)}."]
    if level[1:]:
        names = _listed([row["method"] for row in level])
        sentences.append(f"The estimate cannot tell {names} apart, so change of widths decides, and then speed.")
    passed = usable[: usable.index(keepers[0])]
    sentences += [f"{row['method']} ranks higher, but {_listed(_objections(row, erasing))}." for row in passed]
    if best.get("width_change") is None:
        sentences.append(f"Whether {name} keeps vessel widths could not be measured.")
    if against := _objections(best, erasing):
        return Recommendation("doubtful", f"{name} does best, but {_listed(against)}", sentences + crashes, name)
    return Recommendation("ok", f"Use {name}", sentences + crashes, name)
