"""Transforms for single frames of a raster scan. `provenance.line_axis` says what their columns and rows are."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import Transform
from torch import Tensor

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.fields import DenseField
from pareg.core.image import Image
from pareg.core.motion import Lines
from pareg.core.resample import resample
from pareg.core.sampling import Interpolation, is_label_map, to_array
from pareg.pipelines.sequences.frames import projection
from pareg.pipelines.sequences.line_offsets import estimate_offsets, find_line_axis
from pareg.pipelines.sequences.preparation import clean_frame, interpolate_odd_lines
from pareg.pipelines.sequences.stabilizer import MIN_SIDE
from pareg.transforms.base import (
    DictionaryTransform,
    Undoable,
    UndoableDictionaryTransform,
    as_meta,
    like,
    recorded_grid,
)
from pareg.transforms.provenance import line_axis


def _checked(lines: str, *choices: str) -> str:
    if lines not in choices:
        raise InputError(f"lines must be {' or '.join(choices)}, not {lines!r}")
    return lines


def _frame(image: Any, min_side: int = MIN_SIDE) -> MetaTensor:
    image = as_meta(image)
    if image.ndim != 3 or min(image.shape[1:]) < min_side:
        raise InputError(f"expected a channel-first 2D frame of {min_side} pixels or more, not {tuple(image.shape)}")
    return image


def _in_type_of(frame: MetaTensor, values: Tensor) -> Tensor:
    return torch.from_numpy(to_array(values, frame.detach().cpu().numpy().dtype))


class InterpolateOddLines(Transform):
    """Keep the first, third... line, and put their means in between: the target of the paper's line network."""

    def __init__(self, lines: str = "columns") -> None:
        self.lines = _checked(lines, "columns", "rows")

    def __call__(self, image: Any) -> MetaTensor:
        image = _frame(image, min_side=2)
        return like(interpolate_odd_lines(image.as_tensor().float(), line_axis(image, self.lines)), image)


class CorrectLines(Undoable):
    """Shift return lines along themselves onto the forward ones, every channel alike."""

    def __init__(self, lines: str = "auto") -> None:
        self.lines = _checked(lines, "auto", "columns", "rows")

    def estimate(self, image: Any) -> Lines:
        image = _frame(image)
        values = projection(image.as_tensor().float().nan_to_num(0, 0, 0)[None])
        axis = find_line_axis(values) if self.lines == "auto" else line_axis(image, self.lines)
        return Lines() if axis is None else Lines(axis, estimate_offsets(values, axis))

    def __call__(self, image: Any, lines: Lines | None = None) -> MetaTensor:
        """`lines`, from `estimate` on another image, replaces this image's own offsets."""
        image = _frame(image)
        labels = lines is not None and is_label_map(image.detach().cpu().numpy())
        interpolation: Interpolation = "nearest" if labels else "cubic"
        lines = lines or self.estimate(image)
        corrected = _in_type_of(image, lines.correct(image.as_tensor()[None], interpolation)[0])
        shifts = {} if lines.offsets is None else {"axis": lines.axis, "offsets": lines.offsets.dense().cpu()}
        return self.recorded(like(corrected, image), image, interpolation, **shifts)

    def undo(self, image: MetaTensor, record: Mapping[str, Any], interpolation: Interpolation) -> Tensor:
        lines = Lines(record["axis"], DenseField(record["offsets"])) if "offsets" in record else Lines()
        return _in_type_of(image, lines.restore(image.as_tensor().cpu()[None], interpolation)[0])


class CleanFrame(Undoable):
    """What `unet` sees of a frame: half the size, logarithmic, band-passed along the first axis, with unit spread.

    The inverse restores the frame's pixels, not its intensities.
    """

    def __call__(self, image: Any) -> MetaTensor:
        image = _frame(image)
        copies = clean_frame(image.as_tensor().float().nan_to_num(0, 0, 0))
        step = torch.tensor(image.shape[1:]).double() / torch.tensor(copies.shape[1:])
        shrink = torch.eye(len(image.affine)).double()
        shrink[:2, :2], shrink[:2, -1] = step.diag(), (step - 1) / 2
        return self.recorded(like(copies, image, image.affine @ shrink), image, "linear")

    def undo(self, image: MetaTensor, record: Mapping[str, Any], interpolation: Interpolation) -> Tensor:
        small, full = Image(image.cpu().numpy(), recorded_grid(record["result"])), recorded_grid(record["source"])
        return torch.from_numpy(resample(small, Deformation.identity(full), full, interpolation).values)


class InterpolateOddLinesd(DictionaryTransform):
    array_class = InterpolateOddLines


class CleanFramed(UndoableDictionaryTransform):
    array_class = CleanFrame


class CorrectLinesd(UndoableDictionaryTransform):
    """The offsets of `source_key`, by default the first key, go to all `keys`."""

    array_class = CorrectLines

    def __init__(self, keys: KeysCollection, *, source_key: str | None = None, **options: Any) -> None:
        super().__init__(keys, **options)
        self.source_key = source_key or self.keys[0]

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        source = _frame(data[self.source_key])
        for key in self.key_iterator(data):
            if (shape := tuple(data[key].shape[1:])) != source.shape[1:]:
                raise InputError(f"{key} is {shape}, but its lines are those of a frame of {tuple(source.shape[1:])}")
        lines = self.transform.estimate(source)
        return self.each(data, lambda image: self.transform(image, lines))
