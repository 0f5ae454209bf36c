"""How MLflow's table shows pareg's runs. Left to itself, it shows no figure."""

from collections.abc import Sequence
from typing import Any

from mlflow.entities import Run

ERROR = "alignment_error"
"""TRE, or else the estimated error. MLflow's Compare page opens on the figure whose name sorts first."""
COMPARISON_TAG, VIEW_TAG = "pareg.comparison", "mlflow.sharedViewState."
VIEW = "figures"
"""The key of the view of all runs. That of one comparison's runs is the comparison's id."""
COLUMN_WIDTHS = {
    "metrics.`tre`": 75,
    "metrics.`estimated_error`": 135,
    "metrics.`width_change`": 125,
    "metrics.`val_loss`": 100,
    "metrics.`loss`": 100,
    "tags.`verdict`": 85,
    "metrics.`folded`": 80,
    "metrics.`seconds_estimate`": 150,
    "metrics.`peak_memory_mb`": 150,
    **{f"metrics.`{name}`": 80 for name in ("dsc", "ncc", "ssim", "psnr")},
    "tags.`error`": 400,
}
"""In pixels, from left to right. Geometry leads and fits a window of 1280; similarity rewards erasing real change."""
RANKED_BY = ("tre", "estimated_error", "val_loss")


def table_view(runs: Sequence[Run] = (), comparison: str | None = None) -> dict[str, Any]:
    """The table's state as the UI stores it: one comparison or all runs, sorted by the best figure that `runs` have."""
    view: dict[str, Any] = {"selectedColumns": list(COLUMN_WIDTHS), "columnWidths": COLUMN_WIDTHS}
    view["columnOrder"] = [*COLUMN_WIDTHS, "duration"]
    if figure := next((name for name in RANKED_BY if any(name in run.data.metrics for run in runs)), None):
        view |= {"orderByKey": f"metrics.`{figure}`", "orderByAsc": True}
    return view | {"searchFilter": tag_filter(COMPARISON_TAG, comparison) if comparison else ""}


def tag_filter(tag: str, value: str) -> str:
    return f"tags.`{tag}` = '{value}'"


def table_path(experiment: str) -> str:
    """Without the workflow, the UI opens on its pages for language models."""
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning"
