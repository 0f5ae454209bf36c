"""From a loaded case to its result, by the code that the verbs run."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.runtime import library_call
from pareg.io.formats import check_writable
from pareg.io.stack_writer import STACK_FORMATS
from pareg.jobs.register import register_case
from pareg.jobs.stabilize import stabilize_case
from pareg.pipelines.registry import make_method
from pareg.pipelines.sequences.stabilizer import Stabilizer
from pareg.transforms.cases import LoadMovied, LoadPaird, Row, meta_tensor_of, taken_by


def _keywords(*functions: Callable[..., Any]) -> list[str]:
    parameters = [parameter for function in functions for parameter in inspect.signature(function).parameters.values()]
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def _joined(options: Mapping[str, Any], keys: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    for name in options:
        if name in keys:
            raise InputError(f"{name} in options would have no effect, since the config sets it")
        if name not in known:
            raise InputError(f"options has no key {name!r}; it has {', '.join(n for n in known if n not in keys)}")
    return {**options, **keys}


def _check_network(network: Callable[[Tensor], Tensor], ndim: int) -> None:
    points = torch.zeros(2, ndim, dtype=torch.float32)
    with suppress(RuntimeError, ValueError):
        if network(points).shape == points.shape:
            return
    raise InputError(
        f"network_def does not map {ndim}D coordinates to displacements; check spatial_dims. "
        "A network that takes images goes in the frame_registration bundle"
    )


class PairEstimator:
    """Registers a row's `case`. `options` and `keys` are keywords of `pareg.register`.

    It adds the `result`, and for MONAI's transforms and metrics the registered image as `pred` and the fixed one as
    `label`.
    """

    def __init__(self, method: Any, options: Mapping[str, Any], **keys: Any) -> None:
        self.method = method
        self.options = _joined(options, keys, [*_keywords(register_case), *LoadPaird.option_names()])
        if "format" in options:
            check_writable(Path(f"registered.{options['format']}"))

    def __call__(self, data: Row) -> dict[Any, Any]:
        grid = data["case"].images["fixed"].grid
        if network := make_method("pairs", self.method, {}).recipe(grid.shape).parts.get("network"):
            _check_network(network, grid.ndim)
        result = register_case(data["case"], self.method, **taken_by(register_case, self.options))
        images = {"pred": result.registered, "label": data["case"].images["fixed"]}
        return {**data, "result": result, **{key: meta_tensor_of(image) for key, image in images.items()}}


class MovieEstimator:
    """Stabilizes a row's `case`, and adds the `result`. `options` and `keys` are keywords of `pareg.stabilize`.

    Frames stream into the folder that saving has staged. Without one they stay in memory.
    """

    def __init__(self, method: Any, options: Mapping[str, Any], **keys: Any) -> None:
        self.method = method
        self.options = _joined(options, keys, [*_keywords(Stabilizer, stabilize_case), *LoadMovied.option_names()])
        if "format" in options:
            check_writable(Path(f"registered.{options['format']}"), STACK_FORMATS)

    def __call__(self, data: Row) -> dict[Any, Any]:
        folder = data["delivery"].folder if "delivery" in data else None
        with library_call(self.options.get("threads")):
            stabilizer = Stabilizer(self.method, **taken_by(Stabilizer, self.options))
            result = stabilize_case(data["case"], stabilizer, folder, **taken_by(stabilize_case, self.options))
        return {**data, "result": result}
