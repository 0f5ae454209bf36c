"""Options that are passed on to `register` or `stabilize` in another process, checked before that starts."""

import inspect
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pareg
from pareg.io.layout import Layout
from pareg.pipelines.registry import DEFAULTS, Kind, make_method


def completed_options(verb: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """With every default. Whatever is neither the verb's nor a `Layout`'s must be a valid setting of the method."""
    kind: Kind = "pairs" if verb == "register" else "sequences"
    parameters = inspect.signature(getattr(pareg, verb)).parameters
    defaults = {name: given.default for name, given in parameters.items() if given.default is not given.empty}
    defaults |= asdict(Layout())
    settings = {name: value for name, value in options.items() if name not in {*parameters, *defaults}}
    method = make_method(kind, options.get("method", DEFAULTS[kind]), settings)
    return {**defaults, **options, **(method.model_dump() if hasattr(method, "model_dump") else {})}
