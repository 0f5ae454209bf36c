"""What MONAI leaves unchecked in a running bundle: mistyped overrides, and errors buried in tracebacks."""

import inspect
import re
import sys
from types import TracebackType
from typing import Any

from monai.bundle import ConfigWorkflow

from pareg.core.errors import InputError

ENTRY_POINTS = {"_meta_", "imports", "initialize", "run", "finalize", "bundle_root", "dataset_dir"}
SECTIONS = ("train", "validate")
WORDS = {"true": True, "false": False, "null": None}


def _running_workflow() -> Any:
    """A config cannot refer to its own workflow, and plain `monai.bundle run` takes no other, so ask the call stack."""
    frame = inspect.currentframe()
    while frame is not None and not isinstance(frame.f_locals.get("self"), ConfigWorkflow):
        frame = frame.f_back
    if frame is None:
        raise RuntimeError("check() belongs in the initialize section of a bundle's config")
    return frame.f_locals["self"]


def _typed(value: Any) -> Any:
    """`--amp false` and YAML's `1e-3` both arrive as text."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?e-\d+", value):
        return float(value)
    return WORDS.get(value, value) if isinstance(value, str) else value


def root_cause(error: BaseException) -> BaseException:
    """The error that MONAI has wrapped."""
    while error.__cause__ is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    cause = root_cause(error)
    bad_input = isinstance(cause, InputError) or (isinstance(cause, TypeError) and "keyword argument" in str(cause))
    if not bad_input:
        sys.__excepthook__(kind, error, trace)
    print(f"pareg: {cause}", file=sys.stderr)
    sys.exit(2 if bad_input else 1)


def check() -> None:
    """Refuse keys that nothing in the config refers to."""
    workflow = _running_workflow()
    if getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__":
        sys.excepthook = _report
    parser = workflow.parser
    parser.config = config = _typed(parser.config)
    used = set(re.findall(r"[@%](\w+(?:::\w+)?)", str(config).replace("#", "::")))
    used |= {name.partition("::")[0] for name in used} | ENTRY_POINTS | {workflow.run_id}
    keys = [*config, *(f"{section}::{key}" for section in SECTIONS for key in config.get(section, ()))]
    if unknown := [key for key in keys if key not in used]:
        known = ", ".join(key for key in config if key in used - ENTRY_POINTS)
        raise InputError(f"this config has no key {unknown[0]!r}; it has {known}")
    parser.parse(reset=True)


def require(*keys: str) -> None:
    """Refuse to run while one of these keys has no value."""
    if missing := [key for key in keys if _running_workflow().parser.config[key] is None]:
        raise InputError(f"give --{missing[0]}")


def parameters() -> dict[str, Any]:
    """The running config as written and overridden, without what only says where and how it runs."""
    config = _running_workflow().parser.config
    left_out = ENTRY_POINTS | {"output_dir", "overwrite", "track", "device", "checkpoints", "parameters", *SECTIONS}
    return {key: value for key, value in config.items() if key not in left_out}
