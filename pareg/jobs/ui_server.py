"""The process behind `pareg ui`: MLflow's own server, which opens on pareg's table and shows no folder.

It is the application that MLflow gives to WSGI servers. That lacks the assistant, which would pass runs to a language
model and let it run commands.

The process answers its parent with one line of JSON, and ends when its input does, so it never outlives the parent.
"""

import json
import logging
import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import flask
from jinja2 import Environment, PackageLoader
from mlflow import MlflowClient
from werkzeug.serving import make_server

from pareg.core.errors import InputError
from pareg.evaluation import tracking_database as database
from pareg.evaluation.tracking import server_page
from pareg.evaluation.tracking_view import COMPARISON_TAG, VIEW, table_path, table_view, tag_filter
from pareg.io.comparison_file import read_comparison

HOST = "127.0.0.1"
STORE_VARIABLE, ARTIFACTS_VARIABLE = "_MLFLOW_SERVER_FILE_STORE", "_MLFLOW_SERVER_ARTIFACT_ROOT"
"""As `mlflow server` sets them for its workers."""


def _answer(**content: str) -> None:
    print(json.dumps(content), flush=True)


def _table(client: MlflowClient, folder: Path) -> tuple[str, str | None] | None:
    """The experiment that holds the folder's comparison, and that one's id; else the experiment of the newest run."""
    experiments, record = [found.experiment_id for found in client.search_experiments()], read_comparison(folder)
    for comparison in [record.id, None] if record else [None]:
        wanted = tag_filter(COMPARISON_TAG, comparison) if comparison else ""
        if experiments and (newest := client.search_runs(experiments, wanted, max_results=1)):
            return newest[0].info.experiment_id, comparison
    return None


def _start_script(client: MlflowClient, folder: Path) -> str:
    view, path, experiment = None, "/#/experiments", None
    if found := _table(client, folder):
        experiment, comparison = found
        runs = client.search_runs([experiment])
        ours = [run for run in runs if comparison in (None, run.data.tags.get(COMPARISON_TAG))]
        view, path = table_view(ours, comparison if len(ours) < len(runs) else None), table_path(experiment)
    template = Environment(loader=PackageLoader(__package__, ""), autoescape=True).get_template("ui_start.html")
    return template.render(experiment=experiment, view=view, path=path)


def _application(client: MlflowClient, folder: Path) -> flask.Flask:
    root = database.artifact_root(database.sqlite_file(client.tracking_uri) or folder / database.DATABASE)
    os.environ[STORE_VARIABLE], os.environ[ARTIFACTS_VARIABLE] = client.tracking_uri, root
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = os.environ["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
    from mlflow.server import app as pages  # only with a store in the environment does it refuse other hosts' pages

    @pages.after_request
    def adjusted(response: flask.Response) -> flask.Response:
        if flask.request.path == "/" and response.status_code in (200, 304):
            index = Path(pages.static_folder, "index.html").read_text("utf-8")
            response.close()
            response.direct_passthrough, response.status_code = False, 200
            response.set_data(index.replace("<head>", "<head>" + _start_script(client, folder), 1))
            response.headers["Cache-Control"] = "no-store"
        elif flask.request.path.startswith(("/ajax-api/", "/graphql")) and not response.is_streamed:
            # The pages print where artifacts lie, but fetch them by the run's id.
            response.set_data(response.get_data().replace(root.encode(), f"file:///{database.ARTIFACTS}".encode()))
        return response

    return pages


def _open(folder: Path) -> MlflowClient:
    if (folder / database.DATABASE).is_file():
        return database.open_local(folder)
    if uri := database.given_uri():
        return database.open_given(uri)
    raise InputError(
        f"{folder} has no {database.DATABASE}; compare, batch and --track make one. "
        f"If its runs were logged elsewhere, set {database.URI_VARIABLE} as it was then"
    )


def _serve(folder: Path, port: int) -> None:
    client = _open(folder)
    if database.is_server(client.tracking_uri):
        if not (found := _table(client, folder)):
            raise InputError(f"{database.without_password(client.tracking_uri)} holds no runs")
        _answer(elsewhere=server_page(client.tracking_uri, found[0], found[1] or VIEW))
        return
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError):
        raise InputError(f"port {port} is not free; choose another with --port") from None
    server = make_server(HOST, port, _application(client, folder), threaded=True, fd=listener.fileno())
    for name in ("werkzeug", "mlflow"):  # each request, and each feature for which the pages ask in vain
        logging.getLogger(name).setLevel(logging.CRITICAL)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    _answer(address=f"http://{HOST}:{listener.getsockname()[1]}")
    sys.stdin.read()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        try:
            _serve(Path(sys.argv[1]), int(sys.argv[2]))
        except (InputError, OSError) as error:
            _answer(refusal=str(error))
