"""Small helpers that the configs call."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pareg.bundles.guard import refusing
from pareg.bundles.keys import typed
from pareg.core.errors import InputError
from pareg.core.runtime import choose_device
from pareg.io.weights import Role, read_weights
from pareg.networks.adapters import AnySize
from pareg.networks.unet import AttentionUNet
from pareg.training.datasets import PreparedMovies
from pareg.training.estimators import MovieEstimator, PairEstimator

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


def located(dataset_dir: Any, files: Any) -> Any:
    """Relative paths start at `dataset_dir`, if there is one."""
    if isinstance(files, list | tuple):
        return [located(dataset_dir, file) for file in files]
    return str(Path(str(typed(dataset_dir) or "")) / str(files))


@refusing
def estimator(kind: str, **keys: Any) -> Any:
    """The estimator for `pairs` or for `movies`."""
    return {"pairs": PairEstimator, "movies": MovieEstimator}[kind](**typed(keys))
