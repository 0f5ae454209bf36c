"""Logging to MLflow: to `MLFLOW_TRACKING_URI` if that is set, else to a database beside the result."""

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

logging.getLogger("mlflow").setLevel(logging.WARNING)
logging.getLogger("alembic").setLevel(logging.WARNING)


def local_uri(folder: Path) -> str:
    # SQLAlchemy reads these two characters as parts of the address.
    return "sqlite:///" + (folder / DATABASE).absolute().as_posix().replace("%", "%25").replace("?", "%3F")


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
        # Without this tag, the UI opens on its pages for language models.
        kind = {"mlflow.experimentKind": "custom_model_development"}
        self.experiment = (
            experiment.experiment_id if experiment else self.client.create_experiment(name, location, kind)
        )

    def start(self, name: str, parameters: Mapping[str, Any]) -> "Run":
        run = Run(self.client, self.client.create_run(self.experiment, run_name=name).info.run_id)
        self.client.log_batch(run.id, params=[Param(key, str(value)[:5000]) for key, value in parameters.items()])
        return run

    def log_result(self, name: str, metrics: Mapping[str, Any], files: Iterable[Path] = (), **extra: Any) -> None:
        """One finished run from the content of a metrics.json. `extra` are further parameters."""
        versions = {f"version_{library}": version for library, version in metrics["versions"].items()}
        inputs = {role: path for role, path in metrics["inputs"].items() if path}
        run = self.start(name, {**metrics["settings"], **versions, **inputs, "unit": metrics["unit"], **extra})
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
