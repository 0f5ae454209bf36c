"""Where MLflow's runs are kept: at `MLFLOW_TRACKING_URI` if that is set, else in a database beside the result."""

import logging
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import sqlalchemy
from alembic.util import CommandError
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.db import utils as schema
from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.rest_utils import http_request

from pareg.core.errors import InputError
from pareg.io.staging import staged_file

DATABASE, ARTIFACTS, URI_VARIABLE = "mlflow.db", "mlflow-artifacts", "MLFLOW_TRACKING_URI"
ANSWER_SECONDS = 5
"""A server that takes longer counts as unreachable. MLflow's own client goes on trying for four minutes."""


def given_uri() -> str | None:
    return os.environ.get(URI_VARIABLE) or None


def local_uri(database: Path) -> str:
    # SQLAlchemy reads these two characters as parts of the address.
    return "sqlite:///" + database.absolute().as_posix().replace("%", "%25").replace("?", "%3F")


def is_server(uri: str) -> bool:
    return urlsplit(uri).scheme in ("http", "https")


def sqlite_file(uri: str) -> Path | None:
    return Path(sqlalchemy.make_url(uri).database or "").absolute() if uri.startswith("sqlite:") else None


def without_password(uri: str) -> str:
    parts = urlsplit(uri)
    return uri.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)


def _ask_server(uri: str) -> None:
    once = {"max_retries": 0, "timeout": ANSWER_SECONDS, "raise_on_status": False, "params": {"max_results": 1}}
    try:
        answer = http_request(get_default_host_creds(uri), "/api/2.0/mlflow/experiments/search", "GET", **once)
    except MlflowException:
        raise InputError("no server answers there") from None
    if not answer.ok or "json" not in answer.headers.get("Content-Type", ""):
        raise InputError(f"the answer is not MLflow's list of experiments ({answer.status_code} {answer.reason})")


def check_given_uri() -> None:
    """Refuse, within seconds, an `MLFLOW_TRACKING_URI` at which nothing could be logged. Call it before the work."""
    if (uri := given_uri()) is None:
        return
    try:
        if is_server(uri):
            _ask_server(uri)
        elif urlsplit(uri).scheme.partition("+")[0] in DATABASE_ENGINES:
            if file := sqlite_file(uri):
                file.parent.mkdir(parents=True, exist_ok=True)
            with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect():
                _client(uri)
        else:
            _client(uri)
    except (sqlalchemy.exc.SQLAlchemyError, ImportError, OSError, ValueError) as error:
        problem = str(error).splitlines()[0].replace(uri, without_password(uri))
        raise InputError(f"{URI_VARIABLE} is {without_password(uri)}: {problem}; correct or unset it") from None


@contextmanager
def store_call() -> Iterator[None]:
    """Without MLflow's notes and tracebacks, and with its errors as one line."""

    def silence(record: logging.LogRecord) -> bool:
        return False

    handlers = {handler for name in ("mlflow", "alembic") for handler in logging.getLogger(name).handlers}
    try:
        for handler in handlers:
            handler.addFilter(silence)
        yield
    except (MlflowException, sqlalchemy.exc.OperationalError, sqlite3.OperationalError) as error:
        raise OSError(f"MLflow: {str(error).splitlines()[0]}") from None
    finally:
        for handler in handlers:
            handler.removeFilter(silence)


@store_call()
def _client(uri: str) -> MlflowClient:
    client = MlflowClient(uri)
    if sqlite_file(uri):
        # MLflow keeps connections by address, and these would follow a file that has since been moved or deleted.
        client._tracking_client.store.engine.dispose()
    return client


def _engine(database: Path) -> sqlalchemy.Engine:
    return sqlalchemy.create_engine(local_uri(database), poolclass=sqlalchemy.NullPool)


@store_call()
def _bring_up_to_date(database: Path) -> None:
    """Create the tables, or migrate those of an older MLflow. That is no transaction, so it is done on a copy."""
    if database.exists() and schema._get_schema_version(_engine(database)) == schema._get_latest_schema_revision():
        return
    with staged_file(database, [], overwrite=True) as copy:
        if database.exists():
            shutil.copyfile(database, copy)
        engine = _engine(copy)
        (schema._initialize_tables if schema._is_empty_database(engine) else schema._upgrade_db)(engine)


def artifact_root(database: Path) -> str:
    return (database.parent / ARTIFACTS).absolute().as_uri()


@store_call()
def _follow_move(database: Path) -> None:
    """MLflow knows artifacts only by absolute address and has no call to change it, so edit those of a moved folder."""
    root, ours = artifact_root(database), f"file:*/{ARTIFACTS}"
    with closing(sqlite3.connect(database, timeout=60)) as tables, tables:
        experiments = "SELECT experiment_id, artifact_location FROM experiments WHERE artifact_location GLOB ?"
        for experiment, old in tables.execute(experiments, [ours]).fetchall():
            if old != root:
                change = "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?"
                tables.execute(change, [root, experiment])
        runs = "SELECT run_uuid, artifact_uri FROM runs WHERE artifact_uri GLOB ?"
        for run, old in tables.execute(runs, [f"{ours}/*/artifacts"]).fetchall():
            # A database that was moved alone leaves its artifacts where they are.
            followed = (database.parent / ARTIFACTS / run).exists() or not Path(local_file_uri_to_path(old)).exists()
            if followed and old != (new := f"{root}/{run}/artifacts"):
                tables.execute("UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", [new, run])


def open_local(folder: Path) -> MlflowClient:
    """The database in a folder, which is made, migrated or told of its move as needed."""
    database = folder / DATABASE
    try:
        _bring_up_to_date(database)
        _follow_move(database)
    except CommandError:
        raise InputError(f"{database} comes from a newer MLflow; upgrade that") from None
    except (sqlalchemy.exc.DatabaseError, sqlite3.DatabaseError) as error:
        raise InputError(f"cannot use {database}: {getattr(error, 'orig', error)}") from None
    return _client(local_uri(database))


def open_given(uri: str) -> MlflowClient:
    """The store at `MLFLOW_TRACKING_URI`. It is the user's, so pareg does not migrate it."""
    check_given_uri()
    if database := sqlite_file(uri):
        _follow_move(database)
    return _client(uri)
