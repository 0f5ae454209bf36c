"""What a comparison comes to: the method to use, and what speaks against the others."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pareg.reports.quantities import amount
from pareg.reports.summary import changes_widths

Row = Mapping[str, Any]
RANKINGS = {
    "tre": "Methods are ranked by their mean landmark error.",
    "estimated_error": "There are no landmarks, so methods are ranked by their estimated error.",
}


class Recommendation(NamedTuple):
    verdict: str
    """That of the method which is recommended, so that another's crash does not colour the page."""
    headline: str
    sentences: list[str]
    method: str | None = None


def objections(row: Row) -> list[str]:
    """Why not to measure on a method's result, beyond its error."""
    found = ["is doubtful"] if row["verdict"] == "doubtful" else []
    if changes_widths(row.get("width_change")):
        found.append(f"changes vessel widths by {abs(row['width_change']):.0%}")
    if row.get("folded") and found:
        found.append(f"folds {amount('folded', row['folded'], '')} of the tissue")
    return found


def recommend(methods: Sequence[Row], unit: str) -> Recommendation:
    """Of the ranked `methods` that did not fail, the first that keeps vessel widths; else the first."""
    crashed = [row["method"] for row in methods if row.get("error")]
    crashes = [f"Did not finish: {', '.join(crashed)}."] if crashed else []
    usable = [row for row in methods if row["verdict"] != "failed"]
    if not usable:
        return Recommendation("failed", "No method worked", ["Each method's own report says what to try.", *crashes])
    best = next((row for row in usable if not changes_widths(row.get("width_change"))), usable[0])
    name, key = best["method"], next((key for key in RANKINGS if best.get(key) is not None), None)
    sentences = ["No error is known, so the methods are not ranked. Give landmarks."]
    if key:
        sentences = [f"{RANKINGS[key]} That of {name} is {amount(key, best[key], unit)}."]
    sentences += [
        f"{row['method']} ranks higher, but {' and '.join(objections(row))}." for row in usable[: usable.index(best)]
    ]
    if best.get("width_change") is None:
        sentences.append(f"Whether {name} keeps vessel widths could not be measured.")
    if against := objections(best):
        return Recommendation("doubtful", f"{name} does best, but {' and '.join(against)}", sentences + crashes, name)
    return Recommendation("ok", f"Use {name}", sentences + crashes, name)
