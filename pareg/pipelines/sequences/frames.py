"""The cleaned copies of frames on which methods estimate."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.similarity import correlation

WORK_PIXELS = (16_000, 330_000)
"""The finest copy has a quarter of a frame's pixels, but within these bounds."""
COARSEST_SIDE = 24


def blur(values: np.ndarray, down: float, across: float) -> np.ndarray:
    """A Gaussian blur of one small image; a sigma of 0 skips that axis."""
    size = (2 * round(2.5 * across) + 1, 2 * round(2.5 * down) + 1)
    return cv2.GaussianBlur(values, size, sigmaX=across, sigmaY=down, borderType=cv2.BORDER_REPLICATE)


def rescaled(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """One small image on more or fewer pixels."""
    # For halving, linear interpolation is the area mean, and faster.
    linear = all(new >= old or 2 * new == old for old, new in zip(values.shape, shape, strict=True))
    return cv2.resize(values, shape[::-1], interpolation=cv2.INTER_LINEAR if linear else cv2.INTER_AREA)


def compress(values: np.ndarray) -> np.ndarray:
    """The logarithm of an image, free of its scale and pedestal.

    It turns changes of illumination into offsets and gives speckle the same size everywhere.
    """
    few = values[:: max(values.shape[0] // 24, 1), :: max(values.shape[1] // 48, 1)].ravel()
    floor = np.partition(few, len(few) // 20)[len(few) // 20]
    above = cv2.threshold(values - floor, 0, 0, cv2.THRESH_TOZERO)[1]
    level = np.float32(cv2.mean(above)[0])
    if level <= 1e-5 * abs(floor):
        return np.zeros_like(values)
    above /= level
    above += 1
    return cv2.log(above, above)


def _pyramid(frame: np.ndarray) -> list[np.ndarray]:
    factor = np.sqrt(max(frame.size / np.clip(frame.size / 4, *WORK_PIXELS), 1))
    shape = tuple(max(round(n / factor), 8) for n in frame.shape)
    sigma = max(0.45, 0.8 / factor)
    levels = [compress(blur(rescaled(frame, shape), sigma, sigma))]
    while len(levels) < 3 or min(shape) >= 2 * COARSEST_SIDE:
        shape = tuple(n // 2 if min(shape) >= COARSEST_SIDE else n for n in shape)
        levels.append(blur(rescaled(levels[-1], shape), 0.55, 0.55))
    light = blur(levels[2], 2.0, 2.0)
    return [np.subtract(level, rescaled(light, level.shape), out=level) for level in levels]


class Frames:
    """A batch of single-channel, finite frames, (frames, 1, rows, columns), with their smaller copies."""

    def __init__(self, values: Tensor) -> None:
        self.values, self.shape = values, (values.shape[2], values.shape[3])

    @cached_property
    def pyramids(self) -> list[list[np.ndarray]]:
        """For each frame, compressed and high-passed copies, the finest first, each half as wide as the last."""
        return [_pyramid(frame) for frame in self.values[:, 0].cpu().numpy()]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, numbers: Sequence[int]) -> "Frames":
        return Frames(self.values[list(numbers)])

    def level(self, number: int) -> Tensor:
        """One copy of every frame, (frames, 1, rows, columns), on the CPU."""
        return torch.from_numpy(np.stack([pyramid[number] for pyramid in self.pyramids])[:, None])

    @cached_property
    def _spectra(self) -> Tensor:
        return torch.fft.rfft2(self.level(1)[:, 0])

    def shifts_from(self, reference: "Frames") -> Tensor:
        """Each frame's (y, x) shift in pixels, by partly whitened correlation."""
        shape = self.pyramids[0][1].shape
        cross = self._spectra.numpy() * reference._spectra[0].numpy().conj()
        cross *= 1 / np.sqrt(np.abs(cross) + 1e-12)
        scores, sizes = torch.fft.irfft2(torch.from_numpy(cross), shape).numpy(), np.array(shape)
        peaks = np.stack(np.unravel_index(scores.reshape(len(self), -1).argmax(1), shape), 1)
        return torch.from_numpy(((peaks + sizes // 2) % sizes - sizes // 2) * self.shape / sizes).float()

    def structure(self) -> np.ndarray:
        """How much each frame resembles itself a few pixels further: near 0 for noise or a blank frame."""
        level = self.level(0)
        down = correlation(level[..., 2:, :].flatten(1), level[..., :-2, :].flatten(1))
        return torch.maximum(down, correlation(level[..., 2:].flatten(1), level[..., :-2].flatten(1))).numpy()


def projection(planes: Tensor, channel: int | None = None) -> Tensor:
    """(frames, 1, rows, columns): the maximum amplitude over the planes of frames, or one `channel` of them."""
    if planes.shape[1] == 1:
        return planes
    if channel is not None and not 0 <= channel < planes.shape[1]:
        raise InputError(f"there is no channel {channel}: frames have {planes.shape[1]}, counted from 0")
    return planes.abs().amax(1, keepdim=True) if channel is None else planes[:, channel, None]
