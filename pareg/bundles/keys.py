"""What MONAI leaves unchecked in a config: keys that have no effect, and values that arrive as text."""

import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pydoc import locate
from typing import Any

from monai.bundle import ComponentLocator, ConfigComponent, ConfigParser, ReferenceResolver

from pareg.bundles import ROOT
from pareg.core.errors import InputError

ENTRY_POINTS = ("initialize", "run", "finalize")
ALWAYS_KNOWN = ("_meta_", "imports", "bundle_root", "dataset_dir", *ENTRY_POINTS)
SECTIONS = ("train", "validate")
"""Their entries are keys in their own right."""
_LOCATOR = ComponentLocator()
"""Shared, since each one searches all of MONAI once."""
WORDS = {"true": True, "false": False, "null": None}


def typed(value: Any) -> Any:
    """The command line's `false` and YAML's `1e-3` both arrive as text."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?e-\d+", value):
        return float(value)
    return WORDS.get(value, value) if isinstance(value, str) else value


def _entries(config: Mapping[str, Any]) -> dict[str, Any]:
    sections = [name for name in SECTIONS if isinstance(config.get(name), dict)]
    inner = {f"{name}::{key}": value for name in sections for key, value in config[name].items()}
    return {key: value for key, value in config.items() if key not in sections} | inner


def _entry_of(reference: str) -> str:
    steps = ReferenceResolver.split_id(reference)
    return "::".join(steps[: 2 if steps[0] in SECTIONS else 1])


def _reached(entries: Mapping[str, Any], starts: Collection[str]) -> set[str]:
    """The keys to which references lead from `starts`."""
    reached, waiting = set(), list(starts)
    while waiting:
        if (key := waiting.pop()) not in reached:
            reached.add(key)
            waiting += map(_entry_of, re.findall(r"[@%](\w+(?:(?:::|#)\w+)*)", str(entries.get(key))))
    return reached


@cache
def _packaged_entries() -> list[tuple[str, Any]]:
    files = ROOT.glob("*/configs/*.yaml")
    return [entry for file in files for entry in _entries(ConfigParser.load_config_file(file)).items()]


def _components(node: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if ConfigComponent.is_instantiable(node) and not str(node["_target_"]).startswith(("$", "@", "%")):
        yield name, node
    if isinstance(node, dict | list):
        for _, inner_name, inner in ReferenceResolver.iter_subconfigs(name, node):
            yield from _components(inner, inner_name)


def _check_arguments(name: str, component: dict[str, Any]) -> None:
    arguments = ConfigComponent(component, locator=_LOCATOR)
    target = locate(str(arguments.resolve_module_name()))
    # A bundle's own `scripts` cannot be imported yet, and MONAI names a target that it cannot find.
    parameters = inspect.signature(target).parameters if callable(target) else {}
    takes_any = not parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for key, value in arguments.resolve_args().items():
        if key not in parameters and not takes_any:
            raise InputError(f"{name} has no key {key!r}; it has {', '.join(parameters)}")
        if isinstance(value, str) and value in WORDS:
            raise InputError(f"{name}::{key} would get {value!r} as text; write '${WORDS[value]}'")


def check_keys(parser: ConfigParser, overridden: Collection[str], starts: Collection[str] = ENTRY_POINTS) -> None:
    """Refuse a key that the user has set, by an override or in a file, and that a run from `starts` would not use.

    A key that stands as it was packaged may be left unused: that is what replacing a part does to its arguments.
    """
    entries = _entries(parser.get())
    used, given = _reached(entries, starts), set(map(_entry_of, overridden))
    for key, value in entries.items():
        if key in used:
            for name, component in _components(value, key):
                _check_arguments(name, component)
        elif key not in ALWAYS_KNOWN and (key in given or (key, value) not in _packaged_entries()):
            if all(key != packaged for packaged, _ in _packaged_entries()):
                known = ", ".join(name for name in entries if name in used and name not in ALWAYS_KNOWN)
                raise InputError(f"this config has no key {key!r}; it has {known}")
            if typed(value) is not False:  # what is switched off and absent is as the user wants it
                raise InputError(f"the key {key!r} would have no effect: nothing that runs refers to it")


def read_config(files: Any, overrides: Mapping[str, Any]) -> ConfigParser:
    """Config files with overrides, as MONAI merges them. Nothing is built yet."""
    parser = ConfigParser()
    parser.locator = _LOCATOR
    parser.read_config(files)
    parser.update(dict(overrides))
    return parser
