"""Registering one image to another inside a `Compose`."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.runtime import choose_device, library_call
from pareg.evaluation.metrics import target_errors
from pareg.io.layout import Layout, read_image
from pareg.io.points import LandmarksLike, landmark_files, read_landmarks
from pareg.io.result import Result
from pareg.jobs.register import Registration, register
from pareg.pipelines.pairs.scan import prepare_pair
from pareg.pipelines.pairs.start import AffineStart
from pareg.transforms.base import UndoableDictionaryTransform, arguments_of, as_meta, grid_of
from pareg.transforms.deforming import ApplyDeformation, Deforming
from pareg.transforms.fields import move_as_field
from pareg.transforms.moves import Move, beside, moves_of, remainder
from pareg.transforms.provenance import file_grid, states_no_geometry


def _pair(moving: Any, fixed: Any) -> tuple[MetaTensor, MetaTensor]:
    for image in (moving, fixed):
        if 1 in as_meta(image).shape[1:]:
            raise InputError(f"an image of {tuple(image.shape)} has a spatial axis of length 1; use SqueezeDimd first")
    return as_meta(moving), as_meta(fixed)


def _placed_landmarks(landmarks: LandmarksLike, moving: MetaTensor, fixed: MetaTensor) -> list[np.ndarray]:
    """Landmarks of the two files, where they lie in the images as these are now. Those cropped away are left out."""
    grids = [file_grid(image) for image in (fixed, moving)]
    # As in `pareg register`, a file of landmarks gives pixels for an image without a spacing.
    in_pixels = [bool(landmark_files(landmarks)) and states_no_geometry(image) for image in (fixed, moving)]
    stated = [Grid.regular(grid.shape) if pixels else grid for grid, pixels in zip(grids, in_pixels, strict=True)]
    placed = []
    for points, image, old, new in zip(read_landmarks(landmarks, *stated), (fixed, moving), stated, grids, strict=True):
        points = new.to_points(old.to_index(points))
        for move in moves_of(image):
            points = move.deformation.to_fixed(points)
        placed.append(points)
    seen = grid_of(fixed).contains(placed[0])
    if not seen.any():
        raise InputError("no landmark lies inside the fixed image as it is cropped")
    return [points[seen] for points in placed]


def collatable(result: Result) -> dict[str, Any]:
    """A result's scores with the same keys and types for every pair: texts, and floats that are NaN where unknown."""

    def floats(figures: Mapping[str, Any]) -> dict[str, float]:
        return {name: math.nan if value is None else float(value) for name, value in figures.items()}

    unscored = dict.fromkeys(target_errors(np.zeros(1)))
    return {
        "verdict": result.verdict,
        "reasons": "; ".join(result.reasons),
        **floats({"estimated_error": result.estimated_error}),
        "before": floats(unscored | result.before),
        "after": floats(unscored | result.after),
        "evidence": floats(result.evidence),
    }


class RegisterPair(Deforming):
    """`pareg.register` with these `options`, on the CPU unless they say otherwise, as loader workers need.

    A result whose verdict is `failed` raises an error, unless `allow_failed`.
    The moved image has the `verdict` and its `reasons` in its metadata.
    """

    def __init__(self, *, allow_failed: bool = False, **options: Any) -> None:
        if layout := [part.name for part in fields(Layout) if part.name in options]:
            raise InputError(f"{layout[0]} is no option here: a MetaTensor's affine and shape say what its axes are")
        self.allow_failed, self.device, self.interpolation = allow_failed, "cpu", "linear"
        vars(self).update(options)

    def described(self) -> dict[str, Any]:
        """The arguments, for the log."""
        return arguments_of(self)

    def register(self, moving: Any, fixed: Any, **inputs: Any) -> Registration:
        """The whole result. `inputs` are this pair's masks and landmarks."""
        moving, fixed = _pair(moving, fixed)
        options = arguments_of(self) | inputs
        del options["allow_failed"]
        if options.get("landmarks") is not None:
            options["landmarks"] = _placed_landmarks(options["landmarks"], moving, fixed)
        registration = register(fixed, moving, **options)
        if registration.result.verdict == "failed" and not self.allow_failed:
            raise InputError(f"the registration failed: {'; '.join(registration.result.reasons)}")
        return registration

    def estimate(self, moving: Any, fixed: Any, **inputs: Any) -> Deformation:
        return self.register(moving, fixed, **inputs).deformation

    def __call__(self, moving: Any, fixed: Any, **inputs: Any) -> MetaTensor:  # type: ignore[override]
        registration = self.register(moving, fixed, **inputs)
        moved = self.moved(moving, Move.of(registration.deformation), fixed, self.interpolation)  # type: ignore[arg-type]
        moved.meta |= {name: collatable(registration.result)[name] for name in ("verdict", "reasons")}
        return moved


class AffineInitialize(Deforming):
    """A rough affine alignment in 2D or 3D: the pose search, then the matrix nearest to a short, stiff fit."""

    def __init__(self, max_rotation: float = AffineStart.max_rotation, device: str | torch.device = "cpu") -> None:
        if not 0 <= max_rotation <= 180:
            raise InputError(f"max_rotation is from 0 to 180 degrees, not {max_rotation}")
        self.max_rotation, self.device = max_rotation, device

    @library_call()
    def estimate(self, moving: Any, fixed: Any, **masks: Any) -> Deformation:
        """`masks` are `fixed_mask` and `moving_mask`."""
        moving, fixed = _pair(moving, fixed)
        images: dict[str, Any] = {"fixed": fixed, "moving": moving, **masks}
        images = {role: read_image(image) for role, image in images.items()}
        scans = prepare_pair(**images, device=choose_device(self.device))
        return Deformation.from_matrix(AffineStart(self.max_rotation)(*scans), images["fixed"].grid)

    def __call__(self, moving: Any, fixed: Any, **masks: Any) -> MetaTensor:  # type: ignore[override]
        return self.moved(moving, Move.of(self.estimate(moving, fixed, **masks)), fixed, "linear")


def _caught_up(mask: Any, image: MetaTensor) -> MetaTensor:
    """A mask of `image` after those moves of the image that it has not made itself."""
    mask = beside(mask, image)
    rest = remainder(moves_of(image), mask, grid_of(image))
    return ApplyDeformation().moved(mask, rest, image, "nearest") if rest.stages else mask


class AlignPaird(UndoableDictionaryTransform):
    """Estimates on the first of `keys` against `fixed_key`, and moves all `keys`.

    `field_key` gets a `Warp` field on the fixed image's voxels. If the first key was moved before, the field includes
    that, and so do the moves of the keys and masks that were left behind.
    """

    def __init__(
        self,
        keys: KeysCollection,
        fixed_key: str = "fixed",
        *,
        field_key: str | None = "field",
        fixed_mask_key: str | None = None,
        moving_mask_key: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(keys, **options)
        self.fixed_key, self.field_key = fixed_key, field_key
        self.fixed_mask_key, self.moving_mask_key = fixed_mask_key, moving_mask_key

    def optional(self, data: Mapping[Hashable, Any], key: str | None) -> Any:
        """The item under a key that may be unset or, with `allow_missing_keys`, absent."""
        return None if key is None or (self.allow_missing_keys and key not in data) else data[key]

    def masks(self, data: Mapping[Hashable, Any]) -> dict[str, MetaTensor]:
        roles = {
            "fixed_mask": (self.fixed_mask_key, self.fixed_key),
            "moving_mask": (self.moving_mask_key, self.keys[0]),
        }
        given = {role: (self.optional(data, mask), data[image]) for role, (mask, image) in roles.items()}
        return {role: _caught_up(mask, as_meta(image)) for role, (mask, image) in given.items() if mask is not None}

    def aligned(
        self, data: Mapping[Hashable, Any], deformation: Deformation, interpolation: Any
    ) -> dict[Hashable, Any]:
        """`data` with all `keys` moved, and the field. `interpolation` is that of the first key."""
        moving, fixed, move = as_meta(data[self.keys[0]]), data[self.fixed_key], Move.of(deformation)
        route, result = [*moves_of(moving), move], dict(data)
        for key in self.key_iterator(data):
            if key == self.keys[0]:
                result[key] = self.transform.moved(moving, move, fixed, interpolation)
            else:
                image = beside(data[key], moving)
                result[key] = self.transform.moved(image, remainder(route, image, grid_of(fixed)), fixed)
        if self.field_key is not None:
            result[self.field_key] = move_as_field(Move.chained(route), fixed)
        return result


class AffineInitialized(AlignPaird):
    array_class = AffineInitialize

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        deformation = self.transform.estimate(data[self.keys[0]], data[self.fixed_key], **self.masks(data))
        return self.aligned(data, deformation, "linear")


class RegisterPaird(AlignPaird):
    """Also adds `KEY_verdict` and `KEY_metrics`, named after the first key. `landmarks_key` scores the result."""

    array_class = RegisterPair

    def __init__(
        self, keys: KeysCollection, fixed_key: str = "fixed", *, landmarks_key: str | None = None, **options: Any
    ) -> None:
        super().__init__(keys, fixed_key, **options)
        self.landmarks_key = landmarks_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        inputs: dict[str, Any] = self.masks(data)
        if (landmarks := self.optional(data, self.landmarks_key)) is not None:
            inputs["landmarks"] = landmarks
        name = self.keys[0]
        registration = self.transform.register(data[name], data[self.fixed_key], **inputs)
        metrics = collatable(registration.result)
        judged: dict[Hashable, Any] = {f"{name}_verdict": metrics["verdict"], f"{name}_metrics": metrics}
        return self.aligned(data, registration.deformation, self.transform.interpolation) | judged
