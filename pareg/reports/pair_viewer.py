"""What the pair viewer shows: volumes of 8-bit codes, packed into pictures that a browser can decode.

A volume's slices stand one below the other, and that column is cut into sheets. A 2D image is a volume of one slice.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from pareg.core.filters import scattered
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.core.runtime import in_threads
from pareg.core.sampling import to_tensor
from pareg.io.pair_result import Region
from pareg.reports.pair_figures import directions
from pareg.reports.pictures import address, fitted, jpeg, png
from pareg.reports.quantities import LENGTH_UNITS, number
from pareg.reports.summary import cell_name

if TYPE_CHECKING:
    from pareg.evaluation.pair_review import PairReview
    from pareg.pipelines.pairs.scan import Scan

SIGNAL_BYTES, VESSEL_BYTES = 6_000_000, 2_500_000
"""For the three volumes of each kind. As text they take a third more, which leaves the page under 15 MB."""
MOST_VOXELS, LONGEST_SIDE = {2: 6_000_000, 3: 48_000_000}, 8192
"""What a browser on a phone still holds and draws."""
SHEET_PIXELS = 1_000_000
QUALITIES = (90, 75, 55)
"""Of JPEG. Resolution is given up only when the lowest is still too large."""
TRIAL_SLICES = 10
MAP_CELLS = {2: 192, 3: 80}
"""Along the longest side."""
MOST_REGIONS = 6


class Shown(NamedTuple):
    """Values, and those that are to be black and white. `black` is the greater one for dark vessels."""

    values: Tensor
    black: float
    white: float

    def codes(self, values: Tensor) -> np.ndarray:
        """As rows. The square root spends the 8 bits on faint vessels, too."""
        scaled = (values.float() - self.black).div_(self.white - self.black).cpu().numpy().reshape(-1, values.shape[-1])
        return cv2.convertScaleAbs(np.sqrt(np.fmax(scaled, 0, out=scaled), out=scaled), alpha=255)


def _sheets(
    codes: Callable[[slice], np.ndarray], shape: tuple[int, ...], encode: Callable[[np.ndarray], bytes]
) -> dict:
    """`codes` gives some rows of the column of slices."""
    step = min(max(SHEET_PIXELS // shape[-1] // 8, 1) * 8, LONGEST_SIDE)
    parts = [slice(top, top + step) for top in range(0, int(np.prod(shape[:-1])), step)]
    return {"shape": [1, *shape][-3:], "sheets": in_threads(lambda part: address(encode(codes(part))), parts)}


def _exact(codes: np.ndarray) -> dict:
    return _sheets(codes.reshape(-1, codes.shape[-1]).__getitem__, codes.shape, png)


def _packed(shown: Shown, scale: float, quality: int) -> dict:
    """On `scale` times as many voxels along each axis. At full size, no copy of the whole is made."""
    shape, encode = (1, *shown.values.shape)[-3:], partial(jpeg, quality=quality)
    if scale == 1:
        rows = shown.values.reshape(-1, shape[-1])
        return _sheets(lambda part: shown.codes(rows[part]), shape, encode)
    depth, height, width = (max(int(side * scale), 1) for side in shape)
    slices = in_threads(lambda one: fitted(shown.codes(one), width, height).ravel(), list(shown.values.reshape(shape)))
    codes = fitted(np.stack(slices), height * width, depth).reshape(-1, width)
    return _sheets(codes.__getitem__, (depth, height, width), encode)


def _fitting(volumes: dict[str, Shown], grid: Grid, budget: int) -> dict[str, dict]:
    """The volumes at the best quality and resolution that stay within `budget` bytes, going by a few slices."""
    every = max(grid.shape[0] // TRIAL_SLICES, 1) if grid.ndim == 3 else 1
    trial = np.concatenate([shown.codes(shown.values[every // 2 :: every]) for shown in volumes.values()])
    trial = trial[:, :LONGEST_SIDE]
    parts = np.array_split(trial, -(-len(trial) // LONGEST_SIDE))
    for quality in QUALITIES:
        affordable = budget * trial.size / sum(len(jpeg(part, quality)) for part in parts) / len(volumes)
        if affordable >= grid.size:
            break
    voxels = min(affordable, MOST_VOXELS[grid.ndim])
    scale = min((voxels / grid.size) ** (1 / grid.ndim), LONGEST_SIDE / max(grid.shape), 1)
    return {name: _packed(shown, scale, quality) for name, shown in volumes.items()}


def _one_channel(image: Image) -> Tensor:
    channels = to_tensor(image.channels, torch.device("cpu"))
    return channels[0] if len(channels) == 1 else channels.float().nanmean(0)


def _levels(values: Tensor, dark_vessels: bool = False) -> tuple[float, float]:
    """Black and white. In a volume that is mostly noise, black lies above the noise, which would fill the page."""
    sign = -1 if dark_vessels else 1
    sample = sign * scattered(values, 200_000).double().cpu().numpy()
    sample = sample[np.isfinite(sample)]
    if not len(sample) or np.ptp(sample) == 0:
        return 0.0, float(sign)
    black, median, upper = np.percentile(sample, [1, 50, 84]).tolist()
    noise = median + 3 * (upper - median)
    white = float(np.percentile(sample[sample > noise], 99.9) if (sample > noise).any() else sample.max())
    if values.ndim == 3 and noise - black < 0.3 * (white - black):
        black = noise
    return sign * black, sign * white


def _signal(review: "PairReview") -> dict[str, Shown]:
    def shown(image: Image, scan: "Scan", seen: Tensor | None = None) -> Shown:
        values, (black, white) = _one_channel(image), _levels(_one_channel(scan.image), scan.dark_vessels)
        if seen is not None and -black / (white - black) > 0:  # the zeros around a resampled image would shine
            values = torch.where(seen.cpu() | (values != 0), values.float(), black)
        return Shown(values, black, white)

    moved = {"before": review.before, "after": review.after}
    return {"fixed": shown(review.fixed.image, review.fixed)} | {
        stage: shown(overlay.image, review.moving, overlay.shared) for stage, overlay in moved.items()
    }


def _maps(review: "PairReview") -> list[dict[str, Any]]:
    """Each is known in the cells that hold a vessel. Codes 1 to 255 span `low` to `high`; 0 is unknown.

    The error's middle colour is the verdict's tolerance, so that a good result looks good throughout.
    """
    work, deformation = review.fixed.work.grid, review.after.deformation
    grid = work.coarsened(work.extent.max() / MAP_CELLS[work.ndim])
    occupied = np.zeros(grid.shape, bool)
    checked = review.fixed.vessel_mask & (review.after.shared_work.values > 0)
    occupied[tuple((checked.nonzero().cpu().numpy() * grid.shape // work.shape).T)] = True
    if not occupied.any():
        return []
    points, unit = grid.to_points(np.argwhere(occupied)), LENGTH_UNITS.get(grid.unit, grid.unit)

    def layer(name: str, unit: str, values: np.ndarray, low: float, high: float, neutral: float) -> dict[str, Any]:
        codes = np.zeros(grid.shape, np.uint8)
        codes[occupied] = np.nan_to_num(np.rint(1 + 254 * ((values - low) / (high - low)).clip(0, 1)))
        return {"name": name, "unit": unit, "low": low, "high": high, "neutral": neutral, "codes": _exact(codes)}

    shifts = np.linalg.norm(deformation.to_moving(points) - points, axis=1)
    return [
        layer("Estimated error", unit, review.error.at(points), 0, 2 * review.errors.tolerance, 0),
        layer("Displacement", unit, shifts, 0, max(float(shifts.max()), review.fixed.step), 0),
        layer("Expansion (Jacobian)", "×", deformation.determinant(points), 0.5, 1.5, 1),
    ]


def _axes(grid: Grid) -> list[dict[str, Any]]:
    """For each array axis: its length, its coordinate, and that coordinate's values at both ends of the centre line."""
    axes = [{"name": "", "length": 1.0, "voxels": 1, "ends": [0.0, 0.0]}] * (3 - grid.ndim)
    for axis, direction in enumerate(directions(grid)):
        ends = grid.centre[direction] + np.array([-0.5, 0.5]) * grid.linear[direction, axis] * grid.shape[axis]
        length = float(grid.extent[axis])
        axes.append({"name": "xyz"[direction], "length": length, "voxels": grid.shape[axis], "ends": ends.tolist()})
    return axes


def _box(grid: Grid, region: Region) -> dict[str, Any]:
    """A region as shares of the viewer's three axes."""
    sides = np.abs(np.linalg.inv(grid.linear)) @ region.size / grid.shape
    return {
        "name": f"({', '.join(map(number, region.centre))})",
        "centre": [0.5, *((grid.to_index(np.array(region.centre)) + 0.5) / grid.shape).tolist()][-3:],
        "size": [1.0, *sides.tolist()][-3:],
    }


def viewer_data(review: "PairReview", vessels: dict[str, Tensor], regions: list[Region]) -> dict[str, Any]:
    grid, work = review.fixed.image.grid, review.fixed.work.grid
    filtered = {name: Shown(values, 0.0, float(values.max()) or 1.0) for name, values in vessels.items()}
    contents = {
        "signal": _fitting(_signal(review), grid, SIGNAL_BYTES),
        "vessels": _fitting(filtered, work, VESSEL_BYTES),
    }
    coarser = {
        name: (grid.size / np.prod(some["fixed"]["shape"])) ** (1 / grid.ndim) for name, some in contents.items()
    }
    return {
        "axes": _axes(grid),
        "unit": LENGTH_UNITS.get(grid.unit, grid.unit),
        "contents": contents,
        "resolution": {
            name: f"{number(factor, 2)} times coarser than the scan" if factor > 1.05 else f"every {cell_name(grid)}"
            for name, factor in coarser.items()
        },
        "mask": _exact(255 * review.fixed.vessel_mask.cpu().numpy().view(np.uint8)),
        "maps": _maps(review),
        "regions": [_box(grid, region) for region in regions[:MOST_REGIONS]],
    }
