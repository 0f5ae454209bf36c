"""What the transforms share: MetaTensor geometry, work channel by channel, undoing, and dictionaries."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform, Transform
from monai.utils import TraceKeys
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image, Volume
from pareg.core.sampling import Interpolation, is_label_map
from pareg.io.formats import meta_affine

MONAI_MODES: dict[Interpolation, str] = {"nearest": "nearest", "linear": "linear", "cubic": "bicubic"}
"""`Invertd(nearest_interp=True)` replaces a record's `mode` only if that is one of MONAI's names."""


def as_meta(image: Any) -> MetaTensor:
    """A channel-first array or tensor as a MetaTensor; without geometry it has MONAI's default, 1 mm RAS."""
    image = image if isinstance(image, MetaTensor) else MetaTensor(torch.as_tensor(image))
    if image.ndim not in (3, 4):
        raise InputError(f"expected a channel-first 2D or 3D image, not one of shape {tuple(image.shape)}")
    return image


def grid_of(image: Any) -> Grid:
    """The grid of a MetaTensor's spatial axes, in their own order."""
    image = as_meta(image)
    return Grid(image.shape[1:], meta_affine(image))


def space_of(image: MetaTensor) -> str:
    """RAS or LPS: the axes that the affine points along."""
    return str(image.meta.get("space", "RAS"))


def image_of(image: Any) -> Image:
    return Image(as_meta(image).detach().cpu().numpy(), grid_of(image))


def like(values: Tensor, model: MetaTensor, affine: Tensor | None = None) -> MetaTensor:
    """Other values with the metadata of `model`."""
    result = MetaTensor(values.to(model.device)).copy_meta_from(model)
    if affine is not None:
        result.affine = affine
    return result


class ChannelTransform(Transform):
    """Filters each channel on its own."""

    @abstractmethod
    def filter(self, values: Tensor, spacing: np.ndarray) -> Tensor: ...

    def __call__(self, image: Any) -> MetaTensor:
        image = as_meta(image)
        spacing = grid_of(image).spacing
        return like(torch.stack([self.filter(channel.float(), spacing) for channel in image.as_tensor()]), image)


class Undoable(InvertibleTransform):
    """Moves pixels, and leaves among an image's applied operations what it takes to move them back.

    That record holds only tensors and plain values, so that a cache on disk does not depend on our classes.
    """

    @abstractmethod
    def undo(self, image: MetaTensor, record: Mapping[str, Any], interpolation: Interpolation) -> Tensor:
        """The values of `image` where they were before."""

    def recorded(self, result: MetaTensor, source: MetaTensor, interpolation: Interpolation, **more: Any) -> MetaTensor:
        """`result`, which was made from `source`, with its record."""
        record = {
            "mode": MONAI_MODES[interpolation],
            "source": placement_of(source),
            "result": placement_of(result),
            **more,
        }
        operation = {TraceKeys.ORIG_SIZE: tuple(source.shape[1:]), TraceKeys.LAZY: False, TraceKeys.EXTRA_INFO: record}
        result.push_applied_operation(self.get_transform_info() | operation)
        return result

    def inverse(self, data: Any) -> MetaTensor:
        image = as_meta(data)
        image = like(image.as_tensor().detach(), image)
        record = self.pop_transform(image)[TraceKeys.EXTRA_INFO]
        if list(image.shape[1:]) != list(record["result"]["shape"]):
            raise InputError(
                f"{type(self).__name__} gave an image of {tuple(record['result']['shape'])}, "
                f"and cannot be undone on one of {tuple(image.shape[1:])}"
            )
        interpolation = next(name for name, mode in MONAI_MODES.items() if mode == record["mode"])
        restored = self.undo(image, record, "nearest" if is_label_map(image.cpu().numpy()) else interpolation)
        result = like(restored, image, record["source"]["affine"].clone())
        result.meta["space"] = record["source"]["space"]
        return result


def placement_of(image: MetaTensor) -> dict[str, Any]:
    """Where an image lies, as a record holds it."""
    return {"shape": list(image.shape[1:]), "affine": image.affine.clone(), "space": space_of(image)}


def placed(values: Any, placement: Mapping[str, Any]) -> MetaTensor:
    """Values at a record's `source` or `result`."""
    return MetaTensor(values, placement["affine"], {"space": placement["space"]})


def recorded_grid(placement: Mapping[str, Any]) -> Grid:
    return grid_of(placed(torch.zeros(()).expand(1, *placement["shape"]), placement))


class DictionaryTransform(MapTransform):
    """Applies an array transform of the class `array_class`, made from the further arguments, to each of `keys`."""

    array_class: ClassVar[Callable[..., Any]]

    def __init__(self, keys: KeysCollection, *, allow_missing_keys: bool = False, **options: Any) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = type(self).array_class(**options)
        vars(self).update(arguments_of(self.transform))

    def described(self) -> dict[str, Any]:
        """The arguments, for the log."""
        return {name: value for name, value in arguments_of(self).items() if name != "transform"}

    def each(self, data: Mapping[Hashable, Any], step: Callable[[Any], Any]) -> dict[Hashable, Any]:
        """`data` with `step` applied to each of `keys`."""
        return {**data, **{key: step(data[key]) for key in self.key_iterator(data)}}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return self.each(data, self.transform)


class UndoableDictionaryTransform(DictionaryTransform, InvertibleTransform):
    """The same around an `Undoable`."""

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return self.each(data, self.transform.inverse)


def arguments_of(transform: Transform) -> dict[str, Any]:
    """A transform's public attributes, which are the arguments that it was made with."""
    return {name: value for name, value in vars(transform).items() if not name.startswith("_")}


class OnVolume:
    """Lets a MONAI transform be the `preparation` of a pair method. It sees lengths in working voxels."""

    def __init__(self, transform: Callable[[MetaTensor], Tensor]) -> None:
        self.transform = transform

    def __call__(self, volume: Volume, step: float) -> Volume:
        affine = torch.from_numpy(np.diag([*volume.grid.spacing / step, 1, 1][:4]))
        result = self.transform(MetaTensor(volume.values[None].clone(), affine))[0].as_subclass(Tensor)
        return Volume(result.float(), volume.grid.resized(result.shape))
