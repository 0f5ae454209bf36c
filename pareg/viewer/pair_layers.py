"""The layers of a registered pair.

napari cannot slice an oblique volume, so the viewer's axes are those of the fixed image, and a place there is a voxel's
index times its size. Everything else is laid into that space as its header says.
"""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.core.resample import resample
from pareg.io.formats import format_for
from pareg.io.layout import read_image
from pareg.io.staging import MEASUREMENTS
from pareg.viewer.layer import FIXED_POINTS, MOVING_POINTS, ROIS, Layer, channel_name, limits, placement

if TYPE_CHECKING:
    from pareg.jobs.registration import Registration

CHANGE_COLOURS = {None: "transparent", 0: "transparent", 1: "#e69f00", 2: "#56b4e9"}
"""Lost vessels are orange and gained ones blue, which stay apart under colour blindness."""
POINT_SIZE = 0.02
"""As a share of the image's longest side."""
ALIGNED = 1e-4
"""Axes that differ by less than this many voxels for each voxel count as the same."""


def _placed(image: Image, fixed: Grid) -> tuple[Image, dict[str, Any]]:
    """An image whose axes are not those of `fixed` is resampled, whole, onto such axes."""
    to_fixed = np.linalg.inv(fixed.affine) @ image.grid.affine
    steps = np.diag(to_fixed)[:-1]
    if np.abs(to_fixed[:-1, :-1] - np.diag(steps)).max() > ALIGNED:
        spacing = max(image.grid.spacing.min(), image.grid.spacing_for(2 * image.grid.size))
        upright = fixed.covering(image.grid.corners(), spacing)
        return _placed(resample(image, Deformation.identity(upright), upright), fixed)
    where = {"scale": (steps * fixed.spacing).tolist(), "translate": (to_fixed[:-1, -1] * fixed.spacing).tolist()}
    return image, placement(fixed) | where


def _scan(name: str, image: Image, fixed: Grid, colour: str, visible: bool = True) -> list[Layer]:
    image, where = _placed(image, fixed)
    look = where | {"colormap": colour, "blending": "additive"}
    return [
        (values, look | {"contrast_limits": limits(values), "visible": visible and not channel} | named, "image")
        for channel, values in enumerate(image.channels)
        for named in [{"name": channel_name(name, channel, len(image.channels))}]
    ]


def _original(saved: "Registration", role: str, colour: str, visible: bool) -> list[Layer]:
    source = saved.result.input(role)
    try:
        image = read_image(source.located(), source.layout)
    except InputError as error:
        logging.getLogger("pareg").warning("the %s scan is not shown: %s", role, error)
        return []
    return _scan(role, image, saved.fixed, colour, visible)


def _map(name: str, image: Image, fixed: Grid) -> Layer:
    image, where = _placed(image, fixed)
    look = {"colormap": "viridis", "opacity": 0.6, "blending": "translucent_no_depth", "visible": False}
    return image.channels[0], where | look | {"name": name, "contrast_limits": limits(image.values, (0, 99))}, "image"


def changes_layer(saved: "Registration") -> list[Layer]:
    """Once the result has been measured."""
    assert saved.folder is not None
    if not (file := saved.folder / MEASUREMENTS / f"changes.{format_for('nii.gz', saved.fixed)}").exists():
        return []
    image = read_image(file)
    image, where = _placed(replace(image, grid=replace(image.grid, unit=saved.fixed.unit)), saved.fixed)
    return [(image.channels[0].astype(np.uint8), where | {"name": "changes", "colormap": CHANGE_COLOURS}, "labels")]


def pair_layers(saved: "Registration") -> list[Layer]:
    """Fixed in green and registered in magenta, so that what agrees is grey."""
    fixed = saved.fixed
    layers = _original(saved, "fixed", "green", visible=True) + _original(saved, "moving", "magenta", visible=False)
    layers += _scan("registered", saved.registered, fixed, "magenta")
    for output in saved.result.outputs:
        if output.role == "also":
            layers += _scan(output.name.partition(".")[0], saved.image(output), fixed, "gray", visible=False)
        elif output.role not in ("registered", "overlap"):
            name = f"error ({fixed.unit})" if output.role == "error" else output.role
            layers.append(_map(name, saved.image(output), fixed))
    layers += changes_layer(saved)
    points = placement(fixed) | {"size": POINT_SIZE * max(fixed.shape), "face_color": "transparent"}
    for name, colour in ((FIXED_POINTS, "lime"), (MOVING_POINTS, "magenta")):
        layers.append((np.empty((0, fixed.ndim)), points | {"name": name, "border_color": colour}, "points"))
    return [*layers, (np.zeros(fixed.shape, np.uint8), placement(fixed) | {"name": ROIS}, "labels")]
