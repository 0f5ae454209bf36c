"""Resampling an image through a deformation, and back."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from torch import Tensor

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.image import Image
from pareg.core.resample import resample
from pareg.core.sampling import Interpolation, is_label_map
from pareg.transforms.base import (
    Undoable,
    UndoableDictionaryTransform,
    as_meta,
    grid_of,
    image_of,
    like,
    recorded_grid,
    space_of,
)
from pareg.transforms.fields import field_as_move
from pareg.transforms.moves import Move, remainder
from pareg.transforms.provenance import has_geometry


class Deforming(Undoable):
    """Takes an image of the moving space, on any grid, to the grid of a fixed image."""

    def moved(self, image: Any, move: Move, fixed: Any, interpolation: Interpolation | None = None) -> MetaTensor:
        """Without an `interpolation`, labels stay labels and other values are interpolated linearly."""
        image, fixed = as_meta(image), as_meta(fixed)
        if image.ndim != fixed.ndim:
            raise InputError(f"a {image.ndim - 1}D image cannot follow a {fixed.ndim - 1}D deformation")
        source = image_of(image)
        interpolation = interpolation or ("nearest" if is_label_map(source.values) else "linear")
        values = resample(source, move.deformation, grid_of(fixed), interpolation, image.device).values
        result = like(torch.from_numpy(values), image, fixed.affine.clone())
        result.meta["space"] = space_of(fixed)
        return self.recorded(result, image, interpolation, move=move.as_record())

    def undo(self, image: MetaTensor, record: Mapping[str, Any], interpolation: Interpolation) -> Tensor:
        moved, source = Image(image.cpu().numpy(), recorded_grid(record["result"])), recorded_grid(record["source"])
        backwards = Move.from_record(record["move"]).deformation.inverse(source)
        return torch.from_numpy(resample(moved, backwards, source, interpolation, image.device).values)


class ApplyDeformation(Deforming):
    """Resample an image of the moving space, on any grid, onto the grid of `fixed`. Labels stay labels by default."""

    def __init__(self, interpolation: Interpolation | None = None) -> None:
        self.interpolation = interpolation

    def __call__(self, image: Any, deformation: Deformation, fixed: Any) -> MetaTensor:  # type: ignore[override]
        return self.moved(image, Move.of(deformation), fixed, self.interpolation)


class ApplyDeformationd(UndoableDictionaryTransform):
    """Moves `keys` by the field under `field_key`. An image that has had some of its stages gets the others."""

    array_class = ApplyDeformation

    def __init__(self, keys: KeysCollection, field_key: str = "field", **options: Any) -> None:
        super().__init__(keys, **options)
        self.field_key = field_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        field = data[self.field_key]
        route, target = [field_as_move(field)], grid_of(field)

        def follow(image: Any) -> MetaTensor:
            if not isinstance(image, MetaTensor) and has_geometry(as_meta(field)):
                raise InputError("a plain array has no place in the scans' space; give a MetaTensor with its affine")
            rest = remainder(route, as_meta(image), target)
            return self.transform.moved(image, rest, field, self.transform.interpolation)

        return self.each(data, follow)
