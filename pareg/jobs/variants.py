"""What the runs of a comparison must share, and a name for each that says how it differs."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import fields
from itertools import count
from os import PathLike
from typing import Any

import numpy as np

from pareg.io.file_names import shown_name
from pareg.io.formats import path_of
from pareg.io.inputs import Input
from pareg.io.layout import Layout

CASE_FILES = ("fixed", "moving", "stack", "landmarks", "fixed_mask", "moving_mask", "depth_map")
CASE = (*CASE_FILES, "reference", "channel", "dark_vessels", *(field.name for field in fields(Layout)))
"""These decide the figures of the unregistered input, so runs that differ in one cannot be compared."""
OUTPUT = ("out", "report", "track", "overwrite")
LONGEST_NAME = 80


def plain(value: Any) -> Any:
    """As JSON holds it, in one spelling. A file stands for its name and its content."""
    if isinstance(value, list | tuple | np.ndarray):
        items = list(map(plain, value))
        return items[0] if len(items) == 1 else items
    if isinstance(value, str | PathLike) and (path := path_of(value)) and path.is_file():
        return {"file": shown_name(path), "content": list(Input.of("setting", value).content or ())}
    return json.loads(json.dumps(value.item() if isinstance(value, np.generic) else value, default=str))


def _content(value: Any) -> Any:
    return value["content"] if isinstance(value, dict) and "content" in value else value


def case_inputs(options: Mapping[str, Any]) -> list[Input]:
    given = {role: options[role] for role in CASE_FILES if options.get(role) is not None}
    listed = {role: files if isinstance(files, list | tuple) else [files] for role, files in given.items()}
    return [Input.of(role, file) for role, files in listed.items() for file in files]


def case_of(options: Mapping[str, Any], inputs: Collection[Input]) -> dict[str, Any]:
    """Files count by their content alone, so a study may be moved or renamed."""
    case = {name: _content(plain(options[name])) for name in CASE if name in options and name not in CASE_FILES}
    if isinstance(case.get("reference"), int):  # the command gives a frame's number as text
        case["reference"] = str(case["reference"])
    files = {role: [list(source.content or ()) for source in inputs if source.role == role] for role in CASE_FILES}
    return {name: value for name, value in (files | case).items() if value not in (None, [])}


def choices_of(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: plain(value) for name, value in options.items() if name not in (*CASE, *OUTPUT)}


def differences(new: Mapping[str, Any], old: Mapping[str, Any]) -> list[str]:
    return [name for name in {**new, **old} if _content(new.get(name)) != _content(old.get(name))]


def label(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(label, value)) or "none"
    if isinstance(value, dict) and "file" in value:
        return value["file"]
    if isinstance(value, str):
        return re.split(r"[/\\]", value)[-1]
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def variant_name(choices: Mapping[str, Any], first: Mapping[str, Any], taken: Collection[str]) -> str:
    """Such as `dis_preset=fast`: the method, and what differs from its `first` run. It suits every file system."""
    parts = [choices["method"], *(f"{name}={label(choices.get(name))}" for name in differences(choices, first))]
    stem = re.sub(r"[^A-Za-z0-9.,=+_-]+", "-", "_".join(parts))[:LONGEST_NAME].rstrip(".")
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name.casefold() not in map(str.casefold, taken))
