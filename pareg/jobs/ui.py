"""`pareg ui`: the MLflow UI on a result's store, for this machine only."""

import json
import subprocess
import sys
from os import PathLike
from pathlib import Path

from pareg.core.errors import InputError


def ui(result: str | PathLike[str], *, port: int = 5000) -> None:
    """Serve the runs logged for the folder `result` until interrupted. The address is printed once it answers.

    The server has a process of its own, since MLflow configures it through the environment.
    """
    if not Path(result).is_dir():
        raise InputError(f"{result} is no folder")
    command = [sys.executable, "-P", "-W", "ignore", "-m", "pareg.jobs.ui_server"]
    command += [str(Path(result).absolute()), str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            answer = json.loads(server.stdout.readline() or "{}")
            if "refusal" in answer:
                raise InputError(answer["refusal"])
            if "elsewhere" in answer:
                print(f"MLflow shows these runs at {answer['elsewhere']}", flush=True)
                return
            if "address" in answer:
                print(f"MLflow is ready at {answer['address']}\nCtrl-C stops it", flush=True)
            server.wait()
            raise OSError("the MLflow server stopped")
        finally:
            server.terminate()
