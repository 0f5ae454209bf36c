"""Network weights: a model file from `pareg train`, or a bundle's plain state dictionary."""

from os import PathLike
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from pareg.io.formats import check_version, reading

FORMAT_VERSION = 1
Role = Literal["lines", "frames"]


def read_weights(path: str | PathLike[str], role: Role, *, plain: bool = True) -> dict[str, Tensor] | None:
    """The state dictionary of one network, if the file has it. A bare one counts only if `plain`."""
    with reading(path, "model"):
        content = torch.load(path, map_location="cpu", weights_only=True)
        if "format_version" not in content:
            return dict(content) if plain else None
        check_version(content["format_version"], FORMAT_VERSION)
        return content.get(role)


def write_model(path: Path, networks: dict[str, dict[str, Tensor]], training: dict[str, Any]) -> None:
    """`training` says in plain values how the networks were made."""
    torch.save({"format_version": FORMAT_VERSION, **networks, "training": training}, path)
