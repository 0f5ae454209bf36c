"""Small helpers that the configs call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from pareg.cli import summaries
from pareg.core.errors import InputError
from pareg.io.weights import Role, read_weights
from pareg.pipelines.registry import Kind, make_method


def with_weights(network: nn.Module, path: str | None, role: Role) -> nn.Module:
    """The network, with the weights of a file if one is named."""
    if path is not None:
        try:
            network.load_state_dict(read_weights(path, role) or {})
        except RuntimeError:
            raise InputError(f"{path} does not hold the weights of this network for {role}") from None
        network.model = Path(path)  # type: ignore[assignment]
    return network


def method(kind: Kind, name: str, settings: dict[str, Any], parts_for: str, **parts: Any) -> Any:
    """The named method; if it is the one that a config's `parts` are for, it uses them."""
    made = make_method(kind, name, dict(settings))
    return made.with_parts(**parts) if name == parts_for else made


def cases(dataset_dir: str, output_dir: str, **inputs: Any) -> list[dict[str, Any]]:
    """The item of a dataset with these input files, and its output folder."""
    return [{role: located(dataset_dir, files) for role, files in inputs.items() if files} | {"out": str(output_dir)}]


def located(dataset_dir: str, files: str | Sequence[str]) -> Any:
    """Relative paths start at `dataset_dir`."""
    if isinstance(files, list | tuple):
        return [located(dataset_dir, file) for file in files]
    return str(Path(dataset_dir) / str(files))


def summarise(results: Sequence[Any], verb: str, output_dir: str) -> None:
    """Print what the command prints, and fail if it would."""
    if not all(getattr(summaries, verb)(result, {"out": output_dir}) for result in results):
        raise SystemExit(3)
