"""Logging to MLflow: to `MLFLOW_TRACKING_URI` if that is set, else to a database beside the result."""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from pareg.io.result import Result
from pareg.io.result_file import METRICS, OVERLAY, REPORT, read_result

DATABASE, ARTIFACTS, EXPERIMENT = "mlflow.db", "mlflow-artifacts", "pareg"
CURVE_POINTS = 500
VIEW, VIEW_TAG = "figures", "mlflow.sharedViewState.figures"
"""A view of the runs table with these columns. MLflow's own shows no metric."""
COLUMNS = ("tre", "psnr", "ncc", "ssim", "dsc", "seconds_estimate", "peak_memory_mb")


def flattened(content: Any, name: str) -> dict[str, Any]:
    """Nested parts as one parameter for each value, such as `recipe.network.width`."""
    if isinstance(content, list) and any(isinstance(item, dict) for item in content):
        content = dict(enumerate(content))
    if not isinstance(content, dict):
        return {name: content}
    return {key: value for part, inner in content.items() for key, value in flattened(inner, f"{name}.{part}").items()}


def _inputs(result: Result) -> dict[str, str | None]:
    """Each file's name and hash by its role, with a number where a role has several."""
    found: dict[str, str | None] = {}
    for role in dict.fromkeys(source.role for source in result.inputs):
        for number, source in enumerate(result.inputs_as(role)):
            key = f"{role}_{number + 1}" if number else role
            found |= {key: source.name, f"sha256_{key}": source.fingerprint} if source.path else {}
    return found


@contextmanager
def _quietly() -> Iterator[None]:
    """Without MLflow's notes on making its tables."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("mlflow", "alembic"))}
    try:
        for logger in levels:
            logger.setLevel(logging.WARNING)
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def local_uri(folder: Path) -> str:
    # SQLAlchemy reads these two characters as parts of the address.
    return "sqlite:///" + (folder / DATABASE).absolute().as_posix().replace("%", "%25").replace("?", "%3F")


def _follow_move(folder: Path) -> None:
    """MLflow knows artifacts only by absolute address and has no call to change it, so edit those of a moved folder."""
    if not (folder / DATABASE).is_file():
        return
    home = (folder / ARTIFACTS).absolute().as_uri()
    with closing(sqlite3.connect(folder / DATABASE, timeout=60)) as database, database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone():
            return
        for (old,) in database.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
            if old != home and old.startswith("file:") and old.endswith(f"/{ARTIFACTS}"):
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    database.execute(
                        f"UPDATE {table} SET {column} = :home || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        {"home": home, "old": old},
                    )


@_quietly()
def table_page(folder: Path) -> str:
    """The path in the UI at which the runs in a folder's database stand side by side."""
    _follow_move(folder)
    newest = MlflowClient(local_uri(folder)).search_experiments(order_by=["creation_time DESC"], max_results=1)
    if not newest:
        return "/"
    view = f"?viewStateShareKey={VIEW}" if VIEW_TAG in newest[0].tags else ""
    return f"/#/experiments/{newest[0].experiment_id}/runs{view}"


class Store:
    """Opening one creates the database and the experiment, so do that before parallel writers start."""

    @_quietly()
    def __init__(self, folder: Path) -> None:
        given = os.environ.get("MLFLOW_TRACKING_URI")
        folder.mkdir(parents=True, exist_ok=True)
        _follow_move(folder)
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

    def log_folder(self, folder: Path, name: str | None = None) -> None:
        """One finished run from a result's folder, by default under its method's name."""
        result = read_result(folder)
        versions = {f"version_{library}": version for library, version in result.versions.items()}
        parameters = {**result.settings, **flattened(result.recipe, "recipe"), **versions, **_inputs(result)}
        run = self.start(name or result.method, parameters | {"unit": result.unit}, result.seconds["total"])
        figures = {**result.after, **{f"seconds_{step}": spent for step, spent in result.seconds.items()}}
        figures |= {f"before_{figure}": value for figure, value in result.before.items()}
        run.log(figures | {"peak_memory_mb": result.peak_memory_mb, "estimated_error": result.estimated_error})
        run.log_curve("loss", result.losses)
        for file in (OVERLAY, REPORT, METRICS):
            if (folder / file).exists():
                self.client.log_artifact(run.id, str(folder / file))
        run.end("FINISHED", verdict=result.verdict, reasons="; ".join(result.reasons))

    def log_unregistered(self, name: str, result: Result) -> None:
        """A run with the figures of a result's input."""
        run = self.start(name, {"method": name, **_inputs(result)})
        run.log(result.before)
        run.end("FINISHED")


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
