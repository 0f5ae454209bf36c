"""The one resampler: values at fractional indices, in 2D or 3D, on any device."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Literal, get_args

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pareg.core.errors import InputError
from pareg.core.labels import is_label_map as is_label_map
from pareg.core.runtime import in_threads
from pareg.core.separable import apply_bands, kernel_band

Interpolation = Literal["nearest", "linear", "cubic"]

# The inverse of the cubic B-spline's (1, 4, 1) / 6, cut where it falls below float32 precision.
_POLE = np.sqrt(3) - 2
_PREFILTER = tuple((np.sqrt(3) * _POLE ** np.abs(np.arange(-12, 13))).tolist())
_SPLINE_MARGIN = 2
_REMAP_LIMIT = 2**15 - 1
_REMAP_IS_EXACT = not cv2.__version__.startswith(("3.", "4."))
"""Before version 5, OpenCV rounds positions to a 32nd of a pixel. Another package can put that in pareg's place."""
COMPILED_VOXELS = 3_000_000
"""In a volume of this size, the compiled lookup saves more than the half second that loading numba takes."""
_PART = 1 << 17
_EDGE_SAMPLES = 4096


def to_tensor(values: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    """Share an array's memory where torch can; copy it where it is strided, read-only or byte-swapped."""
    return torch.from_numpy(np.require(values, values.dtype.newbyteorder("="), ["C", "W"])).to(device)


def identity_index(shape: tuple[int, ...], device: torch.device | str = "cpu") -> Tensor:
    """(d, *shape): every voxel's own index."""
    axes = [torch.arange(n, dtype=torch.float32, device=device) for n in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))


def inside(index: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(batch, 1, ...): which of the (batch, d, ...) indices fall within a voxel of the image, as in ITK."""
    # Kept as floats, which torch multiplies several times faster than it combines booleans.
    parts = [(index[:, axis, None] - (n - 1) / 2).abs_().le_(n / 2) for axis, n in enumerate(shape)]
    return reduce(Tensor.mul_, parts)


def _nearest(values: Tensor, index: Tensor) -> Tensor:
    flat = torch.zeros_like(index[:, 0], dtype=torch.int64)
    for axis, n in enumerate(values.shape[2:]):
        flat = flat * n + (index[:, axis] + 0.5).floor_().clamp_(0, n - 1).long()
    # Seen as plain integers of the same width, every type can be gathered, and nothing is rounded.
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[values.element_size()]
    found = values.view(bits).flatten(2).gather(2, flat.flatten(1)[:, None].expand(-1, values.shape[1], -1))
    return found.view(values.dtype).view(*values.shape[:2], *index.shape[2:])


def _remap(values: Tensor, index: Tensor, mode: str) -> Tensor:
    """OpenCV's equivalent of `_grid_sample` for frames on a CPU, at over twice the speed."""
    found = values.new_empty(*values.shape[:2], *index.shape[2:])
    flag = cv2.INTER_CUBIC if mode == "bicubic" else cv2.INTER_LINEAR
    for planes, (y, x), targets in zip(values.numpy(), index.numpy(), found.numpy(), strict=True):
        for plane, target in zip(planes, targets, strict=True):
            cv2.remap(plane, x, y, flag, target, cv2.BORDER_REPLICATE)
    return found


def _grid_sample(values: Tensor, index: Tensor, mode: str) -> Tensor:
    batch, ndim, *shape = index.shape
    count = int(np.prod(shape))
    # torch gives each thread one item of a batch, so a lone image is looked up as several items.
    items = torch.get_num_threads() if batch == 1 and not values.is_cuda and not values.requires_grad else 1
    items = int(np.gcd(items, count))
    grid = values.new_empty(batch, ndim, count)
    for axis, n in enumerate(values.shape[2:]):
        source, target, step = index[:, axis].reshape(batch, -1), grid[:, ndim - 1 - axis], 2 / max(n - 1, 1)
        if index.requires_grad:
            target.copy_(source * step - 1)
        else:
            torch.add(grid.new_full((), -1.0), source, alpha=step, out=target)
    grid = grid.view(batch, ndim, items, -1).permute(0, 2, 3, 1).reshape(batch * items, *[1] * (ndim - 1), -1, ndim)
    spread = values.expand(items, *values.shape[1:]) if items > 1 else values
    found = functional.grid_sample(spread, grid, mode, "border", align_corners=True)
    return found.view(batch, items, values.shape[1], -1).transpose(1, 2).reshape(batch, -1, *shape)


def _compiles(values: Tensor, index: Tensor) -> bool:
    """Whether `_trilinear` covers a linear lookup, and the volume is so large that it pays to load it."""
    plain = values.is_cpu and not (values.requires_grad or index.requires_grad)
    large = values.ndim == 5 and len(values) == 1 and values.numel() >= COMPILED_VOXELS and min(values.shape[2:]) > 1
    return plain and large and values.dtype == index.dtype == torch.float32


def _trilinear(values: Tensor, index: Tensor, limits: Sequence[Sequence[float]] = ()) -> Tensor:
    """Each channel may have the `limits` of `look_up`."""
    from pareg.core.trilinear import look_up

    places = index.reshape(3, -1).contiguous().numpy()
    found, count = values.new_empty(values.shape[1], places.shape[1]), places.shape[1]
    parts = [(start, min(start + _PART, count)) for start in range(0, count, _PART)]
    for channel, volume in enumerate(values[0].contiguous().numpy()):
        out, bounds = found.numpy()[channel], tuple(limits[channel]) if limits else (-np.inf, np.inf, np.nan)
        in_threads(lambda part: look_up(volume, places, out, *part, bounds), parts)  # noqa: B023
    return found.view(1, len(found), *index.shape[2:])


def load_lookup(voxels: int, device: torch.device) -> None:
    """Load now what a volume of this size will need, so that this is not timed as estimation."""
    if device.type == "cpu" and voxels >= COMPILED_VOXELS:
        _trilinear(torch.zeros(1, 1, 2, 2, 2), torch.zeros(1, 3, 1))


def _spline_coefficients(values: Tensor) -> Tensor:
    padded = functional.pad(values, (_SPLINE_MARGIN,) * 6, mode="replicate")
    return apply_bands(padded, [kernel_band(n, _PREFILTER) for n in padded.shape[2:]])


def _spline(coefficients: Tensor, index: Tensor) -> Tensor:
    """A cubic B-spline as eight linear lookups, each of which stands for two taps an axis."""
    index = index + _SPLINE_MARGIN
    whole = index.floor()
    t = index - whole
    first, last = (1 - t) ** 3 / 6, t**3 / 6
    low = first + (3 * t**3 - 6 * t**2 + 4) / 6
    weights, places = (low, 1 - low), (whole - first / low, whole + 1 + last / (1 - low))
    total = torch.zeros((), device=index.device)
    for i, j, k in product((0, 1), repeat=3):
        where = torch.stack([places[i][:, 0], places[j][:, 1], places[k][:, 2]], 1)
        weight = weights[i][:, :1] * weights[j][:, 1:2] * weights[k][:, 2:]
        total = total + weight * _grid_sample(coefficients, where, "bilinear")
    return total


def sample(values: Tensor, index: Tensor, interpolation: Interpolation = "linear") -> Tensor:
    """Look (batch, channels, *image) up at (batch, d, ...) indices. Beyond the edge, the edge repeats.

    Differentiable. Cubic is cubic convolution in 2D and, as torch has none in 3D, a B-spline there.
    """
    if interpolation == "nearest":
        return _nearest(values, index)
    if interpolation == "cubic" and index.shape[1] == 3:
        return _spline(_spline_coefficients(values), index)
    if _compiles(values, index):
        return _trilinear(values, index)
    plain = not (values.is_cuda or values.requires_grad or index.requires_grad) and values.dtype == torch.float32
    frames = values.ndim == index.ndim == 4 and max(*values.shape, *index.shape) < _REMAP_LIMIT
    backend = _remap if plain and frames and _REMAP_IS_EXACT else _grid_sample
    return backend(values, index, "bicubic" if interpolation == "cubic" else "bilinear")


def warp(values: Tensor, displacement: Tensor, interpolation: Interpolation = "linear") -> Tensor:
    """`values` at each voxel plus its (batch, d, *image) displacement in voxels (Hong 2024, Eq. 1)."""
    return sample(values, displacement + identity_index(displacement.shape[2:], values.device), interpolation)


def _negative_background(values: Tensor) -> Tensor | None:
    """(batch, channels, 1...): the median of each image's edge where three quarters of that are negative, else 0.

    There a margin of 0 would be brighter than the background, and often than the vessels. None if no image is so.
    """
    faces = [values.select(axis, end).flatten(2) for axis in range(2, values.ndim) for end in (0, -1)]
    edge = torch.cat([face[..., :: max(face.shape[-1] // _EDGE_SAMPLES, 1)] for face in faces], -1)
    negative = 4 * (edge < 0).sum(-1) >= 3 * edge.shape[-1]
    if not negative.any():
        return None
    return (edge.nan_to_num(0, 0, 0).median(-1).values * negative).view(*values.shape[:2], *[1] * (values.ndim - 2))


class Resampler:
    """Looks up measured data, (batch, channels, *image), and invents no values.

    Results stay within each channel's range. A gap (NaN or infinity) keeps its size, and its neighbours
    are interpolated linearly from the values that exist.
    """

    def __init__(self, values: Tensor, interpolation: Interpolation) -> None:
        if interpolation not in get_args(Interpolation):
            raise InputError(f"interpolation must be nearest, linear or cubic, not {interpolation!r}")
        self.interpolation, self.shape = interpolation, tuple(values.shape[2:])
        self.values, self.gaps = values, None
        self.fill = _negative_background(values) if values.dtype.is_signed else None
        """What lies outside, where that is not 0."""
        if interpolation == "nearest" and not values.is_floating_point():
            return
        wide = values.element_size() > (4 if values.is_floating_point() else 2)
        self.values = self.source = values.to(torch.float64 if wide else torch.float32).contiguous()
        axes = tuple(range(2, values.ndim))
        self.low, self.high = self.values.amin(axes, keepdim=True), self.values.amax(axes, keepdim=True)
        if values.is_floating_point() and not (self.high - self.low).isfinite().all():
            self.gaps = ~(self.high - self.low).isfinite()
            self.known = self.values.isfinite().to(self.values.dtype)
            self.source = self.values.nan_to_num(0, 0, 0)
            self.low = self.values.nan_to_num(torch.inf, torch.inf, torch.inf).amin(axes, keepdim=True)
            self.high = self.values.nan_to_num(-torch.inf, -torch.inf, -torch.inf).amax(axes, keepdim=True)
        self.splined = interpolation == "cubic" and len(self.shape) == 3
        self.coefficients = _spline_coefficients(self.source) if self.splined else self.source

    def __call__(self, index: Tensor, *, border: int | None = None) -> Tensor:
        """Outside the image the result is 0, a negative background, or NaN in a channel with gaps.

        With a `border`, only that many results from each edge can fall outside; with 0, the edge repeats instead.
        """
        if self.interpolation == "linear" and self.gaps is None and border is None and _compiles(self.values, index):
            limits = self.low, self.high, torch.zeros_like(self.low) if self.fill is None else self.fill.float()
            return _trilinear(self.values, index, torch.stack(limits).flatten(1).T.tolist())
        if self.interpolation == "nearest":
            found = _nearest(self.values, index)
        else:
            index = index.to(self.values.dtype)
            found = (
                _spline(self.coefficients, index) if self.splined else sample(self.source, index, self.interpolation)
            )
            if self.gaps is not None:
                found = torch.where(self.gaps, sample(self.source, index) / sample(self.known, index), found)
            torch.minimum(torch.maximum(found, self.low, out=found), self.high, out=found)  # clamp is 6x slower
            if self.gaps is not None:
                nearest = _nearest(self.values, index)
                found = torch.where(nearest.isfinite(), found, nearest)
        strips: list[tuple] = [(...,)]
        if (border is not None and not found.is_cuda) or border == 0:
            ends = (slice(border), slice(-border, None)) if border else ()
            strips = [(*[slice(None)] * axis, end) for axis in range(2, found.ndim) for end in ends]
        for strip in strips:
            seen = inside(index[strip], self.shape)
            if self.gaps is None and self.fill is None:
                found[strip].mul_(seen.to(found.dtype))
            else:
                fill = found.new_zeros(()) if self.fill is None else self.fill.to(found.dtype)
                fill = fill if self.gaps is None else torch.where(self.gaps, torch.nan, fill)
                found[strip] = torch.where(seen.bool(), found[strip], fill)
        return found


def to_array(values: Tensor, dtype: np.dtype) -> np.ndarray:
    """Resampled values in the user's type again, rounded, in place, where that is an integer."""
    if dtype.kind != "f" and values.is_floating_point():
        values.round_()
    kind = torch.from_numpy(np.empty(0, dtype.newbyteorder("="))).dtype
    return values.to(kind).cpu().numpy()
