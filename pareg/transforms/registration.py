"""Registering one image to another inside a `Compose`."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import homogeneous
from pareg.core.resample import resample
from pareg.core.runtime import choose_device
from pareg.core.sampling import Interpolation, is_label_map
from pareg.io.layout import read_image
from pareg.jobs.register import register
from pareg.pipelines.pairs.methods.muvinn import Method
from pareg.pipelines.pairs.scan import prepare_pair
from pareg.transforms.base import as_meta, grid_of, image_of, like
from pareg.transforms.fields import from_warp_field, to_warp_field


class ApplyDeformation(Transform):
    """Resample an image of the moving space, on any grid, onto the grid of `fixed`. Labels stay labels by default."""

    def __init__(self, interpolation: Interpolation | None = None) -> None:
        self.interpolation = interpolation

    def __call__(self, image: Any, deformation: Deformation, fixed: Any) -> MetaTensor:  # type: ignore[override]
        source = image_of(image)
        interpolation = self.interpolation or ("nearest" if is_label_map(source.values) else "linear")
        moved = resample(source, deformation, grid_of(fixed), interpolation, as_meta(image).device)
        result = like(torch.from_numpy(moved.values), as_meta(image), as_meta(fixed).affine)
        result.meta["space"] = as_meta(fixed).meta.get("space", "RAS")
        return result


class RegisterPair(Transform):
    """`pareg.register` with these `options`, on the CPU unless they say otherwise, as loader workers need.

    A result whose verdict is `failed` raises an error, unless `allow_failed`.
    """

    def __init__(self, *, allow_failed: bool = False, **options: Any) -> None:
        self.allow_failed, self.options = allow_failed, {"device": "cpu", **options}

    def estimate(self, moving: Any, fixed: Any) -> Deformation:
        result = register(as_meta(fixed), as_meta(moving), **self.options)
        if result.metrics["verdict"] == "failed" and not self.allow_failed:
            raise InputError(f"the registration failed: {'; '.join(result.metrics['reasons'])}")
        return result.deformation

    def __call__(self, moving: Any, fixed: Any) -> MetaTensor:  # type: ignore[override]
        return ApplyDeformation("linear")(moving, self.estimate(moving, fixed), fixed)


class AffineInitialize(RegisterPair):
    """A rough affine alignment in 2D or 3D: the pose search, then the matrix nearest to a short, stiff fit."""

    def __init__(self, max_rotation: float = 36.0, device: str = "cpu") -> None:
        self.method, self.device = Method(max_rotation=max_rotation, width=96, omega=10.0), device

    def estimate(self, moving: Any, fixed: Any) -> Deformation:
        scans = prepare_pair(read_image(as_meta(fixed)), read_image(as_meta(moving)), choose_device(self.device))
        grid, points = scans[0].image.grid, scans[0].vessel_points
        if len(points) <= 2 * grid.ndim:
            raise InputError("the fixed image shows no vessels to align")
        fit = self.method.fit(*scans, schedule=self.method.schedule()[:4])
        fit.run()
        matrix = np.linalg.lstsq(np.c_[points, np.ones(len(points))], fit.to_moving(points))[0].T
        return Deformation.from_matrix(homogeneous(matrix[:, :-1], matrix[:, -1]), grid)


class RegisterPaird(MapTransform):
    """Estimates on the first of `keys` against `fixed_key`, and moves all `keys`.

    `field_key` gets the deformation as a `Warp` field on the fixed image's voxels, which a loader can collate.
    """

    single: type[RegisterPair] = RegisterPair

    def __init__(
        self,
        keys: KeysCollection,
        fixed_key: str = "fixed",
        *,
        field_key: str | None = "field",
        allow_missing_keys: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.fixed_key, self.field_key, self.transform = fixed_key, field_key, self.single(**options)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        fixed, result = data[self.fixed_key], dict(data)
        deformation = self.transform.estimate(data[self.keys[0]], fixed)
        for key in self.key_iterator(data):
            result[key] = ApplyDeformation("linear" if key == self.keys[0] else None)(data[key], deformation, fixed)
        if self.field_key is not None:
            result[self.field_key] = to_warp_field(deformation, fixed)
        return result


class AffineInitialized(RegisterPaird):
    single = AffineInitialize


class ApplyDeformationd(MapTransform):
    """Moves `keys` by the field that `RegisterPaird` left under `field_key`."""

    def __init__(
        self,
        keys: KeysCollection,
        field_key: str = "field",
        *,
        interpolation: Interpolation | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.field_key, self.transform = field_key, ApplyDeformation(interpolation)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        field = data[self.field_key]
        deformation = from_warp_field(field)
        return {**data, **{key: self.transform(data[key], deformation, field) for key in self.key_iterator(data)}}
