"""Logging runs to MLflow. Folders carry patients' names, so whatever is logged names only files."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from pareg.core.errors import InputError
from pareg.evaluation import tracking_database as database
from pareg.evaluation.tracking_database import store_call
from pareg.evaluation.tracking_view import COMPARISON_TAG, ERROR, VIEW, VIEW_TAG, table_path, table_view, tag_filter
from pareg.io.file_names import shown_name, without_folders
from pareg.io.inputs import Input
from pareg.io.result import Result
from pareg.io.result_file import METRICS, OVERLAY, REPORT, read_result

EXPERIMENT = "pareg"
CURVE_POINTS = 500
LONGEST_TEXT = 5000
"""Of a parameter or a tag: what every MLflow store accepts."""
Tags = Mapping[str, str] | None


def flattened(content: Any, name: str) -> dict[str, Any]:
    """Nested parts as one parameter for each value, such as `recipe.network.width`."""
    if isinstance(content, list) and any(isinstance(item, dict) for item in content):
        content = dict(enumerate(content))
    if not isinstance(content, dict):
        return {name: content}
    return {key: value for part, inner in content.items() for key, value in flattened(inner, f"{name}.{part}").items()}


def _public(content: Any) -> Any:
    """Nested values with each path cut down to its file's name."""
    if isinstance(content, Mapping):
        return {key: _public(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return list(map(_public, content))
    if isinstance(content, os.PathLike):
        return shown_name(Path(content))
    return without_folders(content) if isinstance(content, str) else content


def _text(value: Any) -> str:
    return str(_public(value))[:LONGEST_TEXT]


def _file_name(source: Input) -> str | None:
    return ":".join(filter(None, (shown_name(source.path), source.variable))) if source.path else None


def input_parameters(inputs: Sequence[Input]) -> dict[str, str | None]:
    """Each file's name and hash by its role, with a number where a role has several."""
    found: dict[str, str | None] = {}
    for role in dict.fromkeys(source.role for source in inputs):
        for number, source in enumerate(source for source in inputs if source.role == role):
            key = f"{role}_{number + 1}" if number else role
            found |= {key: _file_name(source), f"sha256_{key}": source.fingerprint} if source.path else {}
    return found


def _public_metrics(result: Result) -> str:
    content = result.plain(None)
    for plain, source in zip(content["inputs"], result.inputs, strict=True):
        plain |= {"path": source.path, "origin": None}
    return json.dumps(_public(content), indent=1)


def _milliseconds(moment: float | None) -> int:
    return int(1000 * (time.time() if moment is None else moment))


class Store:
    """Opening one creates the database and the experiment, so do that before the work and before parallel writers."""

    @store_call()
    def __init__(self, folder: Path) -> None:
        self.uri = database.given_uri()
        self.client = database.open_given(self.uri) if self.uri else database.open_local(folder)
        file = database.sqlite_file(self.uri) if self.uri else folder / database.DATABASE
        # A server keeps artifacts itself; a bare database would drop them in the working directory.
        self.experiment = self._experiment(database.artifact_root(file) if file else None)

    def _experiment(self, artifacts: str | None) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
        if found := self.client.get_experiment_by_name(name):
            if found.lifecycle_stage == "active":
                return found.experiment_id
            # A deleted experiment keeps its name, and only an active one can be renamed.
            self.client.restore_experiment(found.experiment_id)
            self.client.rename_experiment(found.experiment_id, f"{name} (deleted, {found.experiment_id})")
            self.client.delete_experiment(found.experiment_id)
        tags = {"mlflow.experimentKind": "custom_model_development", VIEW_TAG + VIEW: json.dumps(table_view())}
        return self.client.create_experiment(name, artifacts, tags)

    @store_call()
    def start(self, name: str, parameters: Mapping[str, Any], began: float | None = None, tags: Tags = None) -> "Run":
        """`began` is in seconds since the epoch; by default now."""
        created = self.client.create_run(self.experiment, _milliseconds(began), dict(tags or {}), name)
        self.client.log_batch(created.info.run_id, params=[Param(key, _text(parameters[key])) for key in parameters])
        return Run(self.client, created.info.run_id)

    @store_call()
    def log_folder(self, folder: Path, name: str | None = None, began: float | None = None, tags: Tags = None) -> None:
        """One run from a result's folder. By default it has its method's name, and ended when it was written."""
        result = read_result(folder)
        began = began or (folder / METRICS).stat().st_mtime - result.seconds["total"]
        parameters = {**result.settings, **flattened(result.recipe, "recipe"), **input_parameters(result.inputs)}
        parameters |= {f"version_{library}": version for library, version in result.versions.items()}
        run = self.start(name or result.method, parameters | {"unit": result.unit}, began, tags)
        figures = {ERROR: result.after.get("tre", result.estimated_error), "estimated_error": result.estimated_error}
        figures |= result.after | {f"before_{figure}": value for figure, value in result.before.items()}
        figures |= {f"seconds_{step}": spent for step, spent in result.seconds.items()}
        run.log(figures | {"peak_memory_mb": result.peak_memory_mb})
        run.log_curve("loss", result.losses)
        for file in (OVERLAY, REPORT):
            if (folder / file).exists():
                self.client.log_artifact(run.id, str(folder / file))
        self.client.log_text(run.id, _public_metrics(result), METRICS)
        reasons = "; ".join(map(without_folders, result.reasons))
        status = "FAILED" if result.verdict == "failed" else "FINISHED"
        run.end(status, began + result.seconds["total"], verdict=result.verdict, reasons=reasons)

    def log_unregistered(self, name: str, result: Result, began: float, tags: Tags = None) -> None:
        """A run with the figures of a result's input."""
        run = self.start(name, {"method": name, **input_parameters(result.inputs), "unit": result.unit}, began, tags)
        run.log({ERROR: result.before.get("tre"), **result.before})
        run.end("FINISHED", began)

    @store_call()
    def tagged(self, tag: str, value: str) -> list[Any]:
        return self.client.search_runs([self.experiment], tag_filter(tag, value))

    @store_call()
    def share_view(self, comparison: str) -> str | None:
        """Store the table of one comparison. Returns its address, if the store is a server."""
        view = table_view(self.tagged(COMPARISON_TAG, comparison), comparison)
        self.client.set_experiment_tag(self.experiment, VIEW_TAG + comparison, json.dumps(view))
        return server_page(self.uri, self.experiment, comparison) if self.uri and database.is_server(self.uri) else None


def server_page(uri: str, experiment: str, view: str = VIEW) -> str:
    return f"{database.without_password(uri).rstrip('/')}{table_path(experiment)}&viewStateShareKey={view}"


@contextmanager
def store_of_saved(folder: Path) -> Iterator[Store]:
    """For logging after the work, when a failure must not pass for a lost result."""
    try:
        with store_call():
            yield Store(folder)
    except (InputError, OSError) as error:
        raise OSError(f"{folder} is saved, but not logged: {error}") from None


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id

    @store_call()
    def _log(self, values: Iterable[tuple[str, float | None, int]]) -> None:
        now = _milliseconds(None)
        metrics = [Metric(name, float(value), now, step) for name, value, step in values if value is not None]
        self.client.log_batch(self.id, metrics=metrics)

    def log(self, figures: Mapping[str, float | None], step: int = 0) -> None:
        self._log((name, value, step) for name, value in figures.items())

    def log_curve(self, name: str, values: list[float], first_step: int = 0) -> None:
        self._log((name, values[i], first_step + i) for i in range(0, len(values), len(values) // CURVE_POINTS + 1))

    @store_call()
    def end(self, status: str, ended: float | None = None, **tags: str) -> None:
        self.client.log_batch(self.id, tags=[RunTag(name, _text(value)) for name, value in tags.items()])
        self.client.set_terminated(self.id, status, _milliseconds(ended))
