"""From an inference config's keys to the method that runs.

A part that stands as it was packaged is the chosen method's own, so `method` can name any. A part that the user has
changed takes the place of the method's, or is refused by the name of its key if the method has no such part.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from monai.transforms import Compose, MapTransform

from pareg.bundles import ROOT
from pareg.bundles.guard import refusing
from pareg.bundles.keys import read_config, typed
from pareg.bundles.parts import MODEL_IN_BUNDLE, with_weights
from pareg.core.errors import InputError
from pareg.io.weights import Role, read_weights
from pareg.pipelines.description import describe
from pareg.pipelines.registry import make_method, method_class
from pareg.pipelines.settings import Settings
from pareg.training.step import adapted_loss
from pareg.transforms.base import OnVolume

PART_NAMES = {"preprocessing": "preparation", "network_def": "network"}
"""The recipe's names for the keys that MONAI names otherwise."""
NOT_PACKAGED = object()
ANY_SIDE = 64
"""The side of the image for which a config's parts are made before a case is read."""
MOVIE_BUNDLES: dict[Role, tuple[str, str]] = {
    "frames": ("frame_registration", ""),
    "lines": ("line_correction", "line_"),
}
"""Each network's bundle, and the prefix of its parts and of its `model` setting."""


def _arguments(part: Any) -> Any:
    """Without a network's weights, which are random until they are loaded."""
    described = describe(part)
    return {**described, "weights_sha256": None} if isinstance(described, dict) else described


@cache
def _packaged(bundle: str, key: str) -> Any:
    parser = read_config(ROOT / bundle / "configs" / "inference.yaml", {})
    with torch.random.fork_rng([]):
        return _arguments(parser.get_parsed_content(key)) if key in parser else NOT_PACKAGED


def _changed(bundle: str, **parts: Any) -> dict[str, Any]:
    """The parts that differ from those under the same keys in the packaged inference.yaml."""
    preprocessing = parts["preprocessing"]
    steps = preprocessing.flatten().transforms if isinstance(preprocessing, Compose) else [preprocessing]
    if keyed := [type(step).__name__ for step in steps if isinstance(step, MapTransform)]:
        raise InputError(f"preprocessing sees one channel-first image; {keyed[0]} goes in loading")
    if not callable(preprocessing):
        raise InputError(f"preprocessing must be a transform, not {preprocessing!r}")
    return {key: part for key, part in parts.items() if _arguments(part) != _packaged(bundle, key)}


def _with_parts(method: Settings, shape: Sequence[int], parts: Mapping[str, tuple[str, Any]]) -> Any:
    """`parts` holds for each key the name of the part that it replaces, and the replacement."""
    recipe = method.recipe(shape)
    for key, (name, part) in parts.items():
        try:
            recipe.with_parts(**{name: part})
        except InputError as error:
            raise InputError(f"{key} would have no effect: {error}") from None
    method = method.with_parts(**dict(parts.values()))
    method.recipe(shape)  # refuses a setting that one of the parts overrides
    return method


class PairParts:
    """The parts that a pair method's settings make, so that a config states no default of its own.

    `further` are settings that have keys of their own, and None where they are not given.
    """

    @refusing
    def __init__(self, method: str, settings: Mapping[str, Any], spatial_dims: int, seed: int, **further: Any) -> None:
        given = {name: value for name, value in typed(further).items() if value is not None}
        if twice := [name for name in given if name in settings]:
            raise InputError(f"{twice[0]} is given both as a key and in settings")
        if spatial_dims not in (2, 3):
            raise InputError(f"spatial_dims is 2 or 3, not {spatial_dims!r}")
        self.settings: Settings = make_method("pairs", method, {**typed(settings), **given})
        self.shape = (ANY_SIDE,) * spatial_dims
        self.parts: dict[str, Any] = self.settings.recipe(self.shape, seed).parts

    def maker(self, key: str) -> Callable[..., Any]:
        """The `_target_` of a key: it gives the method's part, with any arguments that stand beside it."""
        part = self.parts.get(PART_NAMES.get(key, key))

        @refusing
        def make(**changes: Any) -> Any:
            if not changes:
                return part
            if part is None:
                raise InputError(
                    f"{key}::{next(iter(changes))} would have no effect: {self.settings.name} has no {key}"
                )
            names = inspect.signature(type(part)).parameters
            if unknown := [name for name in changes if name not in names]:
                raise InputError(f"{key} has no key {unknown[0]!r}; it has {', '.join(names)}")
            return type(part)(**{name: getattr(part, name) for name in names if hasattr(part, name)} | typed(changes))

        return make

    @refusing
    def method(self, preprocessing: Any, inferer: Any, **keys: Any) -> Any:
        """The method with a config's parts, by their keys."""
        parts = {key: (PART_NAMES.get(key, key), typed(part)) for key, part in keys.items()}
        parts = {key: (name, part) for key, (name, part) in parts.items() if part is not self.parts.get(name)}
        if "loss" in parts:
            parts["loss"] = "loss", adapted_loss(keys["loss"])
        changed = _changed("volume_registration", preprocessing=preprocessing, inferer=inferer)
        if "preprocessing" in changed:
            parts["preprocessing"] = "preparation", OnVolume(preprocessing)
        if "inferer" in changed or "trainer" in self.parts:
            parts["inferer"] = "trainer", inferer
        return _with_parts(self.settings, self.shape, parts)


@refusing
def movie_method(
    method: str,
    settings: Mapping[str, Any],
    role: Role,
    model: Any,
    bundle_root: Any,
    line_model: Any = None,
    **keys: Any,
) -> Any:
    """The method with a config's parts, by their keys. The `model` `auto` is the bundle's own, if it takes one."""
    (bundle, prefix), settings = MOVIE_BUNDLES[role], typed(dict(settings))
    setting, changed = f"{prefix}model", _changed(bundle, **{key: typed(part) for key, part in keys.items()})
    if model == "auto":
        takes_one = setting in method_class("sequences", method).model_fields
        model = Path(bundle_root, MODEL_IN_BUNDLE) if takes_one and setting not in settings else None
    for name, path in ((setting, typed(model)), ("line_model", typed(line_model))):
        if path is not None and settings.setdefault(name, str(path)) != str(path):
            raise InputError(f"{name} is given both as a key and in settings")
    parts = {key: (prefix + PART_NAMES[key] if key in PART_NAMES else key, part) for key, part in changed.items()}
    if "network_def" in parts and setting in method_class("sequences", method).model_fields:
        # As a setting, the file would be read as one of pareg's own networks.
        if (path := settings.pop(setting, None)) is None:
            raise InputError("give --model")
        network = with_weights(changed["network_def"], path, role)
        setattr(network, setting, network.model)
        parts["network_def"] = f"{prefix}network", network.eval()
        if method == "unet-paper" and role == "frames" and read_weights(path, "lines", plain=False):
            settings.setdefault("line_model", path)
    return _with_parts(make_method("sequences", method, settings), (), parts)
