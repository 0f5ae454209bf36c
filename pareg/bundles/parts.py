"""Small helpers that the configs call."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pareg.bundles.guard import refusing
from pareg.bundles.keys import typed
from pareg.cli import summaries
from pareg.core.errors import InputError
from pareg.core.runtime import choose_device
from pareg.io.weights import Role, read_weights
from pareg.networks.adapters import AnySize
from pareg.networks.unet import AttentionUNet
from pareg.pipelines.registry import Kind, make_method
from pareg.training.datasets import PreparedMovies

MODEL_IN_BUNDLE = Path("models", "model.pt")


@refusing
def flag(value: Any) -> bool:
    """A switch, which the command line gives as the text `true` or `false`."""
    if typed(value) not in (True, False):
        raise InputError(f"a switch is true or false, not {value!r}")
    return bool(typed(value))


device = refusing(choose_device)


def _fits(network: nn.Module, weights: Mapping[str, Tensor]) -> bool:
    shapes = [{name: tensor.shape for name, tensor in state.items()} for state in (network.state_dict(), weights)]
    return shapes[0] == shapes[1]


@refusing
def with_weights(network: nn.Module, path: Any, role: Role, bundle_root: Any = None) -> nn.Module:
    """The network, with the weights of a file if one is named, and inside its adapter if it is not pareg's.

    The `path` `auto` is the bundle's own weights if the network is the one that they belong to, and else none.
    """
    bare = network.network if isinstance(network, AnySize) else network
    if path == "auto":
        shipped = Path(bundle_root or "", MODEL_IN_BUNDLE)
        path = shipped if bundle_root and _fits(bare, read_weights(shipped, role) or {}) else None
    if (path := typed(path)) is not None:
        path = Path(str(path))
        if not _fits(bare, weights := read_weights(path, role) or {}):
            raise InputError(f"{path} does not hold the weights of this network_def for {role}")
        bare.load_state_dict(weights)
    if not isinstance(network, AttentionUNet | AnySize):
        network = AnySize(network, outputs=1 if role == "lines" else 2)
    network.model = path
    return network.float()


@refusing
def prepared_movies(stacks: Any, dataset_dir: str, layout: dict[str, Any], **options: Any) -> PreparedMovies:
    """`PreparedMovies` of the files `stacks`."""
    return PreparedMovies(located(dataset_dir, stacks or []), layout=typed(layout), **options)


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
    return str(Path(str(dataset_dir)) / str(files))


def summarise(results: Sequence[Any], verb: str, output_dir: str) -> None:
    """Print what the command prints, and fail if it would."""
    if not all(getattr(summaries, verb)(result, {"out": output_dir}) for result in results):
        raise SystemExit(3)
