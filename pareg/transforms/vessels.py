"""The vessel filters of De Santi 2024, Section 3.1."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import Transform
from torch import Tensor

from pareg.core.vesselness import SIGMAS, depth_adaptive_mask, frangi, modulate
from pareg.transforms.base import ChannelTransform, DictionaryTransform, as_meta, like


class FrangiVesselness(ChannelTransform):
    """Vesselness in [0, 1]. `sigmas` are in the unit of the affine; without a `gamma`, the noise sets it.

    With `sigmas=None` they are those of `register`, which has a third for pictures.
    """

    def __init__(self, sigmas: Sequence[float] | None = (1.0, 2.0), gamma: float | None = None) -> None:
        self.sigmas, self.gamma = sigmas, gamma

    def filter(self, values: Tensor, spacing: np.ndarray) -> Tensor:
        return frangi(values.nan_to_num(0, 0, 0), spacing, self.sigmas or SIGMAS[values.ndim], self.gamma)


class ModulateIntensity(ChannelTransform):
    """Divide by the standard deviation in a box of `width` voxels, at least `floor` of its maximum."""

    def __init__(self, floor: float = 0.2, width: int = 11) -> None:
        self.floor, self.width = floor, width

    def filter(self, values: Tensor, spacing: np.ndarray) -> Tensor:
        return modulate(values.nan_to_num(0, 0, 0), self.floor, self.width)


class SegmentVessels(Transform):
    """The paper's boolean vessel mask, with `sigmas` in voxels. A depth map in mm lowers its threshold."""

    def __init__(self, sigmas: Sequence[float] = (2.0, 3.0, 4.0)) -> None:
        self.sigmas = sigmas

    def __call__(self, image: Any, depth: Any = None, cup: Any = None) -> MetaTensor:
        image = as_meta(image)
        depth, cup = (None if given is None else as_meta(given).as_tensor()[0] for given in (depth, cup))
        channels = image.as_tensor().float().nan_to_num(0, 0, 0)
        masks = torch.stack([depth_adaptive_mask(channel, depth, self.sigmas) for channel in channels])
        return like(masks if cup is None else masks & (cup != 0), image)


class FrangiVesselnessd(DictionaryTransform):
    array_class = FrangiVesselness


class ModulateIntensityd(DictionaryTransform):
    array_class = ModulateIntensity


class SegmentVesselsd(DictionaryTransform):
    array_class = SegmentVessels

    def __init__(
        self, keys: KeysCollection, *, depth_key: str | None = None, cup_key: str | None = None, **options: Any
    ) -> None:
        super().__init__(keys, **options)
        self.depth_key, self.cup_key = depth_key, cup_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        maps = [None if key is None else data[key] for key in (self.depth_key, self.cup_key)]
        return self.each(data, lambda image: self.transform(image, *maps))
