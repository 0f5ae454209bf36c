"""A part of a recipe as plain values, read from the object itself, so that what is logged is what runs."""

import hashlib
import inspect
from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from torch import Tensor, nn

DEEPEST = 8
"""Parts nest less deeply than this; objects that refer to each other would nest without end."""
LONGEST_ARRAY = 16
"""Longer arrays are data, not settings, and are given by their shape."""
_PLAIN = bool | int | float | str | None


def _name(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"


def _arguments(part: Any) -> dict[str, Any]:
    """The constructor's arguments as the object holds them now, and its other plain attributes."""
    if isinstance(part, nn.Sequential | nn.ModuleList):
        return {"layers": list(part)}
    names = [name for name in inspect.signature(type(part).__init__).parameters if hasattr(part, name)]
    held = {name: value for name, value in getattr(part, "__dict__", {}).items() if isinstance(value, _PLAIN)}
    found = {name: getattr(part, name) for name in names} | held
    return {name: value for name, value in found.items() if not name.startswith("_") and name != "training"}


def _weights(module: nn.Module) -> dict[str, Any]:
    """How many weights there are, and a hash that tells one set from another."""
    tensors = [tensor.detach().cpu().double().numpy() for tensor in module.state_dict().values()]
    digest = hashlib.sha256(b"".join(tensor.tobytes() for tensor in tensors)).hexdigest()[:16]
    return {"weights": sum(tensor.size for tensor in tensors), "weights_sha256": digest} if tensors else {}


def describe(part: Any, depth: int = 0) -> Any:
    """In the form of a bundle's config: an object is its `_target_` and its arguments.

    An object with a method `described` gives its arguments itself.
    """
    if isinstance(part, _PLAIN):
        return str(part) if isinstance(part, float) and not np.isfinite(part) else part
    if isinstance(part, PathLike):
        return Path(part).name
    if isinstance(part, np.ndarray | np.generic | Tensor):
        return describe(part.tolist()) if np.prod(part.shape) <= LONGEST_ARRAY else f"array {tuple(part.shape)}"
    if inspect.isroutine(part) or inspect.isclass(part):
        return _name(part)
    if depth >= DEEPEST:
        return _name(type(part))
    if isinstance(part, Mapping):
        return {str(key): describe(value, depth + 1) for key, value in part.items()}
    if isinstance(part, list | tuple):
        return [describe(item, depth + 1) for item in part]
    if isinstance(part, partial):
        return {"_target_": describe(part.func), **describe(part.keywords, depth)}
    if hasattr(part, "described"):
        arguments = part.described()
    else:
        arguments = dict(part) if isinstance(part, BaseModel) else _arguments(part)
    weights = _weights(part) if isinstance(part, nn.Module) else {}
    return {"_target_": _name(type(part)), **describe(arguments, depth), **weights}
