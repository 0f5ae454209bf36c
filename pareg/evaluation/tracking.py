"""Logging to MLflow: to `MLFLOW_TRACKING_URI` if that is set, else to a database beside the result."""

import json
import logging
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

DATABASE, ARTIFACTS, EXPERIMENT = "mlflow.db", "mlflow-artifacts", "pareg"
CURVE_POINTS = 500
VIEW, VIEW_TAG = "figures", "mlflow.sharedViewState.figures"
"""A view of the runs table with these columns. MLflow's own shows no metric."""
COLUMNS = ("tre", "psnr", "ncc", "ssim", "dsc", "seconds_estimate", "peak_memory_mb")

logging.getLogger("mlflow").setLevel(logging.WARNING)
logging.getLogger("alembic").setLevel(logging.WARNING)


def local_uri(folder: Path) -> str:
    # SQLAlchemy reads these two characters as parts of the address.
    return "sqlite:///" + (folder / DATABASE).absolute().as_posix().replace("%", "%25").replace("?", "%3F")


def table_page(folder: Path) -> str:
    """The path in the UI at which the runs in a folder's database stand side by side."""
    newest = MlflowClient(local_uri(folder)).search_experiments(order_by=["creation_time DESC"], max_results=1)
    if not newest:
        return "/"
    view = f"?viewStateShareKey={VIEW}" if VIEW_TAG in newest[0].tags else ""
    return f"/#/experiments/{newest[0].experiment_id}/runs{view}"


class Store:
    """Opening one creates the database and the experiment, so do that before parallel writers start."""

    def __init__(self, folder: Path) -> None:
        given = os.environ.get("MLFLOW_TRACKING_URI")
        folder.mkdir(parents=True, exist_ok=True)
        self.client = MlflowClient(given or local_uri(folder))
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
        experiment = self.client.get_experiment_by_name(name)
        # A server keeps artifacts itself; a bare database would drop them in the working directory.
        local = not given or given.startswith("sqlite:")
        location = (folder / ARTIFACTS).absolute().as_uri() if local else None
        view = {"selectedColumns": [*(f"metrics.`{name}`" for name in COLUMNS), "tags.`verdict`"]}
        # Without the kind, the UI opens on its pages for language models.
        tags = {"mlflow.experimentKind": "custom_model_development", VIEW_TAG: json.dumps(view)}
        self.experiment = (
            experiment.experiment_id if experiment else self.client.create_experiment(name, location, tags)
        )

    def start(self, name: str, parameters: Mapping[str, Any], seconds_ago: float = 0.0) -> "Run":
        began = int((time.time() - seconds_ago) * 1000)
        run = Run(self.client, self.client.create_run(self.experiment, began, run_name=name).info.run_id)
        self.client.log_batch(run.id, params=[Param(key, str(value)[:5000]) for key, value in parameters.items()])
        return run

    def log_result(self, name: str, metrics: Mapping[str, Any], files: Iterable[Path] = (), **extra: Any) -> None:
        """One finished run from the content of a metrics.json. `extra` are further parameters."""
        versions = {f"version_{library}": version for library, version in metrics["versions"].items()}
        inputs = {role: path for role, path in metrics["inputs"].items() if path}
        parameters = {**metrics["settings"], **versions, **inputs, "unit": metrics["unit"], **extra}
        run = self.start(name, parameters, metrics["seconds"]["total"])
        figures = {**metrics["after"], **{f"seconds_{step}": spent for step, spent in metrics["seconds"].items()}}
        figures |= {f"before_{figure}": value for figure, value in metrics["before"].items()}
        run.log(figures | {"peak_memory_mb": metrics.get("peak_memory_mb")})
        run.log_curve("loss", metrics.get("losses", []))
        for file in files:
            if file.exists():
                self.client.log_artifact(run.id, str(file))
        run.end("FINISHED", verdict=metrics["verdict"], reasons="; ".join(metrics["reasons"]))


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id

    def _log(self, values: Iterable[tuple[str, float | None, int]]) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(name, float(value), now, step) for name, value, step in values if value is not None]
        self.client.log_batch(self.id, metrics=metrics)

    def log(self, figures: Mapping[str, float | None], step: int = 0) -> None:
        self._log((name, value, step) for name, value in figures.items())

    def log_curve(self, name: str, values: list[float], first_step: int = 0) -> None:
        self._log((name, values[i], first_step + i) for i in range(0, len(values), len(values) // CURVE_POINTS + 1))

    def end(self, status: str, **tags: str) -> None:
        for name, value in tags.items():
            self.client.set_tag(self.id, name, value[:5000])
        self.client.set_terminated(self.id, status)
