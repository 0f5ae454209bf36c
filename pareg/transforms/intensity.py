"""The preprocessing of Hong 2024, Section 3.1."""

from typing import Any

import numpy as np
from monai.data import MetaTensor
from torch import Tensor

from pareg.core.filters import median, median_by_direction, normalise
from pareg.transforms.base import ChannelTransform, DictionaryTransform, as_meta, like
from pareg.transforms.provenance import line_axis


class PercentileNormalize(ChannelTransform):
    """Clip to two percentiles and scale to [0, 1]. NaN becomes 0; a very sparse image scales by its peak."""

    def __init__(self, lower: float = 1.0, upper: float = 99.0) -> None:
        self.lower, self.upper = lower, upper

    def filter(self, values: Tensor, spacing: np.ndarray) -> Tensor:
        return normalise(values, self.lower, self.upper)


class MedianFilter(ChannelTransform):
    """The median over a box of 2 * radius + 1 voxels a side; with `by_direction`, of every second column."""

    def __init__(self, radius: int = 1, by_direction: bool = False) -> None:
        self.radius, self.by_direction = radius, by_direction

    def filter(self, values: Tensor, spacing: np.ndarray) -> Tensor:
        return median(values, values.ndim, self.radius)

    def __call__(self, image: Any) -> MetaTensor:
        if not self.by_direction:
            return super().__call__(image)
        image = as_meta(image)
        values = image.as_tensor().float()
        if image.ndim == 3 and line_axis(image, "columns") == 1:
            return like(median_by_direction(values.mT, self.radius).mT, image)
        return like(median_by_direction(values, self.radius), image)


class PercentileNormalized(DictionaryTransform):
    array_class = PercentileNormalize


class MedianFilterd(DictionaryTransform):
    array_class = MedianFilter
