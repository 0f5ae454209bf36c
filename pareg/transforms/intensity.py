"""The preprocessing of Hong 2024, Section 3.1."""

import numpy as np
from torch import Tensor

from pareg.core.filters import median, median_by_direction, normalise
from pareg.transforms.base import ChannelTransform, Twin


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
        return (
            median_by_direction(values, self.radius) if self.by_direction else median(values, values.ndim, self.radius)
        )


class PercentileNormalized(Twin):
    single = PercentileNormalize


class MedianFilterd(Twin):
    single = MedianFilter
