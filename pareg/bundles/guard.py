"""`python -m monai.bundle run` as a command: its keys are checked, and bad input ends it with one line.

A config cannot refer to its own keys, so `check` reads the command line once more. In a program, `Workflow` does
the same check, and errors are raised as usual.
"""

import inspect
import json
import re
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import fire
import monai.bundle
from monai.bundle import ConfigWorkflow, update_kwargs
from monai.bundle.utils import DEFAULT_MLFLOW_SETTINGS

from pareg.bundles import ROOT
from pareg.bundles.keys import ENTRY_POINTS, check_keys, read_config, typed
from pareg.core.errors import InputError
from pareg.training.evaluator import root_cause

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
BAD_INPUT, FAILED = 2, 3
"""The exit statuses of the `pareg` command."""
MONAI_FLAGS = {"workflow_name", *inspect.signature(ConfigWorkflow).parameters} - {"override"}


def is_command() -> bool:
    """Whether this process is `python -m monai.bundle run`."""
    return sys.argv[1:2] == ["run"] and bool(re.search(r"(^|monai[./\\])bundle([/\\]__main__\.py)?$", sys.argv[0]))


def refusing(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """In the command, bad input to `function` gives one line, which MONAI would bury under a hundred."""

    @wraps(function)
    def guarded(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            if not (is_command() and isinstance(cause := root_cause(error), InputError)):
                raise
            print(f"pareg: {cause}", file=sys.stderr)
            raise SystemExit(BAD_INPUT) from None

    return guarded


def _check(flags: dict[str, Any]) -> None:
    overrides = {key: value for key, value in flags.items() if key not in MONAI_FLAGS}
    starts = [*ENTRY_POINTS, *(flags[name] for name in ("init_id", "run_id", "final_id") if flags.get(name))]
    if flags.get("tracking"):
        starts += cast(dict, DEFAULT_MLFLOW_SETTINGS["configs"])
    check_keys(read_config(flags["config_file"], overrides), overrides, starts)


@refusing
def check() -> None:
    """Refuse the command's keys that would have no effect."""

    def checked(*positional: Any, args_file: str | None = None, **flags: Any) -> None:
        named = dict(zip(inspect.signature(monai.bundle.run).parameters, positional, strict=False))
        _check(update_kwargs(args_file, **named, **flags))

    if is_command():
        fire.Fire(checked, sys.argv[2:])


@refusing
def require(**values: Any) -> None:
    """Refuse to run while one of these keys has no value."""
    if missing := [key for key, value in values.items() if not typed(value)]:
        raise InputError(f"give --{missing[0]}")


@refusing
def run(engine: Any) -> None:
    engine.run()


def bundle_root(name: str) -> str:
    """The folder of the running copy of the packaged bundle `name`.

    MONAI does not set `bundle_root`, but a run puts the folder second on the import path, for a bundle's scripts.
    """
    metadata = Path(*sys.path[1:2], "configs", "metadata.json")
    if metadata.is_file():
        found = json.loads(metadata.read_text("utf-8"))
        another = found.get("name") in {folder.name for folder in ROOT.iterdir()} - {name}
        if "pareg" in found.get("required_packages_version", ()) and not another:
            return str(metadata.absolute().parents[1])
    return str(ROOT / name)


class Workflow(ConfigWorkflow):
    """MONAI's workflow for use in a program, with the command's check of keys."""

    def __init__(self, config_file: str | Sequence[str], **flags: Any) -> None:
        _check({"config_file": config_file, **typed(flags)})
        super().__init__(config_file, **typed(flags))
        if "guard.bundle_root" in str(self.parser.get("bundle_root")) and self.config_root_path.name == "configs":
            self.parser["bundle_root"] = self.config_root_path.absolute().parent
