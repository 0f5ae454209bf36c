"""`pareg ui`: the MLflow UI on a result's store, for this machine only."""

import os
import socket
import sys
from os import PathLike
from pathlib import Path

import psutil

from pareg.core.errors import InputError

HOST = "127.0.0.1"


def ui(result: str | PathLike[str], *, port: int = 5000) -> None:
    """Serve the runs logged in the folder `result` until interrupted."""
    from pareg.evaluation.tracking import DATABASE, local_uri, table_page

    folder = Path(result).absolute()
    if not (folder / DATABASE).is_file():
        raise InputError(
            f"{result} has no {DATABASE}; compare, batch and --track make one unless MLFLOW_TRACKING_URI is set"
        )
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        raise InputError(f"port {port} is not free; choose another with --port") from None
    # Bare `mlflow ui` opens another database and starts sixteen processes.
    command = [sys.executable, "-P", "-m", "mlflow", "ui", "--no-serve-artifacts"]
    command += ["--backend-store-uri", local_uri(folder)]
    command += ["--default-artifact-root", folder.as_uri(), "--host", HOST, "--port", str(port), "--workers", "1"]
    print(f"MLflow is starting at http://{HOST}:{port}{table_page(folder)}\nCtrl-C stops it", flush=True)
    server = psutil.Popen(command, env={**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    try:
        if server.wait():
            raise OSError("the MLflow server stopped")
    finally:
        for process in [*server.children(recursive=True), server] if server.poll() is None else ():
            process.terminate()
