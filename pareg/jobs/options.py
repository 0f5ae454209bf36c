"""Options that are passed on to `register` or `stabilize` in another process, checked before that starts."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import pareg
from pareg.io.layout import Layout
from pareg.pipelines.registry import DEFAULTS, Kind, make_method


def check_options(verb: str, options: Mapping[str, Any]) -> None:
    """Whatever is neither the verb's nor a `Layout`'s must be a valid setting of the method."""
    kind: Kind = "pairs" if verb == "register" else "sequences"
    taken = {*inspect.signature(getattr(pareg, verb)).parameters, *(field.name for field in fields(Layout))}
    settings = {name: value for name, value in options.items() if name not in taken}
    make_method(kind, options.get("method", DEFAULTS[kind]), settings)
