"""What the layers of pairs and of movies have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pareg.core.grid import Grid

Layer = tuple[Any, dict[str, Any], str]
"""As napari's readers give one: the data, the layer's arguments and its type."""
FOLDER, ROLE = "pareg_folder", "pareg_role"
"""Keys of a layer's metadata: its result, and its name at first, since users may rename it."""
ROIS, FIXED_POINTS, MOVING_POINTS = "ROIs", "points on fixed", "points on moving"
SAMPLED_VALUES = 1_000_000


def placement(grid: Grid) -> dict[str, Any]:
    """For a layer on this grid's voxels, with the first of them at 0."""
    return {
        "scale": grid.spacing.tolist(),
        "units": ["mm" if grid.unit == "mm" else "pixel"] * grid.ndim,
        "axis_labels": list("zyx"[-grid.ndim :]),
    }


def limits(values: np.ndarray, percentiles: Sequence[float] = (1, 99.9)) -> list[float]:
    """Contrast limits that a few spikes or gaps do not spoil."""
    few = values.flat[:: values.size // SAMPLED_VALUES | 1].astype(float)
    low, high = np.percentile(few[np.isfinite(few)], percentiles).tolist() if np.isfinite(few).any() else (0, 1)
    return [low, high if high > low else max(low + 1, float(np.nanmax(few, initial=low)))]


def channel_name(name: str, channel: int, channels: int) -> str:
    return f"{name}, channel {channel}" if channels > 1 else name
