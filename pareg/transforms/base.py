"""What the transforms share: MetaTensor geometry, work channel by channel, and the dictionary twin."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image, Volume
from pareg.io.formats import meta_affine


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


class Twin(MapTransform):
    """Applies the array transform `single`, made from the further arguments, to each of `keys`."""

    single: ClassVar[Callable[..., Transform]]

    def __init__(self, keys: KeysCollection, *, allow_missing_keys: bool = False, **options: Any) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = type(self).single(**options)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}


class OnVolume:
    """Lets a MONAI transform be the `preparation` of a pair method. It sees lengths in working voxels."""

    def __init__(self, transform: Callable[[MetaTensor], Tensor]) -> None:
        self.transform = transform

    def __call__(self, volume: Volume, step: float) -> Volume:
        affine = torch.from_numpy(np.diag([*volume.grid.spacing / step, 1, 1][:4]))
        result = self.transform(MetaTensor(volume.values[None].clone(), affine))[0].as_subclass(Tensor)
        return Volume(result.float(), volume.grid.resized(result.shape))
