"""Finding methods by name. A method's module, and the libraries behind it, load only when it is used."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, Literal

from pareg.core.errors import InputError

Kind = Literal["pairs", "sequences"]
DEFAULTS: dict[Kind, str] = {"pairs": "muvinn", "sequences": "spline"}


def method_names(kind: Kind) -> list[str]:
    """The default first."""
    modules = iter_modules([str(Path(__file__).parent / kind / "methods")])
    return sorted((module.name.replace("_", "-") for module in modules), key=lambda name: name != DEFAULTS[kind])


def method_class(kind: Kind, name: str) -> Any:
    if name not in method_names(kind):
        raise InputError(f"there is no method {name!r} for {kind}; choose from {', '.join(method_names(kind))}")
    return import_module(f"pareg.pipelines.{kind}.methods.{name.replace('-', '_')}").Method


def make_method(kind: Kind, method: Any, settings: dict[str, Any]) -> Any:
    """A method from its name and settings. One that is already made passes through."""
    if isinstance(method, str):
        return method_class(kind, method)(**settings)
    if settings:
        raise InputError(f"{', '.join(settings)}: settings go with a method's name, not with a finished method")
    return method
