"""Transforms for single frames of a raster scan, (channels, rows, columns)."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from torch import Tensor

from pareg.core.errors import InputError
from pareg.core.motion import Lines
from pareg.core.sampling import is_label_map, to_array
from pareg.pipelines.sequences.frames import Frames, projection
from pareg.pipelines.sequences.line_offsets import estimate_offsets, find_line_axis
from pareg.pipelines.sequences.preparation import interpolate_odd_lines, standardised
from pareg.pipelines.sequences.stabilizer import LINE_AXES, MIN_SIDE
from pareg.transforms.base import ChannelTransform, Twin, as_meta, like


def _axis(lines: str) -> int:
    axis = LINE_AXES.get(lines)
    if axis is None:
        raise InputError(f"lines must be columns or rows, not {lines!r}")
    return axis


def _frame(image: Any) -> MetaTensor:
    image = as_meta(image)
    if image.ndim != 3 or min(image.shape[1:]) < MIN_SIDE:
        raise InputError(
            f"expected a frame (channels, rows, columns) of {MIN_SIDE} pixels or more, not {tuple(image.shape)}"
        )
    return image


class InterpolateOddLines(ChannelTransform):
    """Keep the first, third... line, and put their means in between: the target of the paper's line network."""

    def __init__(self, lines: str = "columns") -> None:
        self.axis = _axis(lines)

    def filter(self, values: Tensor, spacing: np.ndarray) -> Tensor:
        return interpolate_odd_lines(values, self.axis)


class CorrectLines(Transform):
    """Shift return lines along themselves onto the forward ones, every channel alike."""

    def __init__(self, lines: str = "auto") -> None:
        self.axis = None if lines == "auto" else _axis(lines)

    def estimate(self, image: Any) -> Lines:
        values = projection(_frame(image).as_tensor().float().nan_to_num(0, 0, 0)[None])
        axis = find_line_axis(values) if self.axis is None else self.axis
        return Lines() if axis is None else Lines(axis, estimate_offsets(values, axis))

    def __call__(self, image: Any, lines: Lines | None = None) -> MetaTensor:
        """`lines`, from `estimate` on another image, replaces this image's own offsets."""
        image = _frame(image)
        raw = image.detach().cpu().numpy()
        interpolation = "nearest" if lines is not None and is_label_map(raw) else "cubic"
        corrected = (lines or self.estimate(image)).correct(image.as_tensor()[None], interpolation)[0]  # type: ignore[arg-type]
        return like(torch.from_numpy(to_array(corrected, raw.dtype)), image)


class CleanFrame(Transform):
    """What `unet` sees of a frame: half the size, logarithmic, high-passed, with unit spread."""

    def __call__(self, image: Any) -> MetaTensor:
        image = _frame(image)
        copies = standardised(Frames(image.as_tensor().float().nan_to_num(0, 0, 0)[:, None]).level(0)[:, 0])
        step, shrink = (
            torch.tensor(image.shape[1:]) / torch.tensor(copies.shape[1:]),
            torch.eye(len(image.affine)).double(),
        )
        shrink[:2, :2], shrink[:2, -1] = step.diag(), (step - 1) / 2
        return like(copies, image, image.affine @ shrink)


class InterpolateOddLinesd(Twin):
    single = InterpolateOddLines


class CleanFramed(Twin):
    single = CleanFrame


class CorrectLinesd(MapTransform):
    """The offsets of `source_key`, by default the first key, go to all `keys`."""

    def __init__(
        self,
        keys: KeysCollection,
        *,
        source_key: str | None = None,
        lines: str = "auto",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.source_key, self.transform = source_key or self.keys[0], CorrectLines(lines)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        lines = self.transform.estimate(data[self.source_key])
        return {**data, **{key: self.transform(data[key], lines) for key in self.key_iterator(data)}}
