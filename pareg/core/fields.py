"""Displacement fields of frames.

A field belongs to a run of frames of one `shape`, and sends each place (y, x) to that place plus a displacement. Places
and displacements are in pixels, counted from the centre of the first pixel. Places come as (frames, 2, ...) tensors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pareg.core.filters import resize
from pareg.core.grid import Grid
from pareg.core.sampling import identity_index, sample
from pareg.core.separable import apply_bands, spline_band
from pareg.core.splines import basis

cached_identity = lru_cache(16)(identity_index)

INVERSE_STEPS, INVERSE_TOLERANCE = 30, 1e-3
"""Newton's method stops after this many steps, or when no place is further off than this many pixels."""
LEAST_DETERMINANT = 0.1
"""Where a map folds, Newton's step would turn back or run away; it is taken as if the map only squeezed this much."""


def combined(work: Callable[..., Tensor], *items: Any) -> Any:
    """The first of several like dataclasses, with `work` of their corresponding tensors in place of its own."""
    first = items[0]
    if isinstance(first, Tensor):
        return work(*items)
    if not isinstance(first, PerFrame):
        return first
    parts = {part.name: combined(work, *(getattr(item, part.name) for item in items)) for part in fields(first)}
    return replace(first, **parts)


@dataclass(frozen=True, eq=False)
class PerFrame:
    """A record whose tensors all have one entry for each frame."""

    def __getitem__(self, frames: slice) -> Self:
        return combined(lambda values: values[frames], self)

    def to(self, device: torch.device | str) -> Self:
        return combined(lambda values: values.to(device), self)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Consecutive runs of frames as one."""
        return parts[0] if len(parts) == 1 else combined(lambda *values: torch.cat(values), *parts)

    def tensors(self) -> list[Tensor]:
        found = [getattr(self, part.name) for part in fields(self)]
        nested = [values for part in found if isinstance(part, PerFrame) for values in part.tensors()]
        return [values for values in found if isinstance(values, Tensor)] + nested

    def __len__(self) -> int:
        return len(self.tensors()[0])

    def only(self, kept: Tensor) -> Self:
        """With zeros for the frames that are not `kept`."""
        return combined(lambda values: values * kept.to(values).view(-1, *[1] * (values.ndim - 1)), self)

    def is_zero(self) -> Tensor:
        """For each frame, whether all of its values are."""
        found = [values.detach().cpu().numpy().reshape(len(values), -1).any(1) for values in self.tensors()]
        return torch.from_numpy(~np.any(found, 0))


class Field(PerFrame):
    """The interface of fields. A subclass gives `shape` and `at`, and may have quicker ways to the rest."""

    shape: tuple[int, int]
    unit = "pixel"

    @property
    def grid(self) -> Grid:
        return replace(Grid.regular(self.shape), unit=self.unit)

    @property
    def device(self) -> torch.device:
        return self.tensors()[0].device

    def at(self, places: Tensor) -> Tensor:
        """The displacements at any places."""
        raise NotImplementedError

    def map(self, places: Tensor) -> Tensor:
        """Where the field sends these places."""
        return places + self.at(places)

    def unmap(self, targets: Tensor) -> Tensor:
        """The places that the field sends to these."""
        steps = torch.eye(2).to(targets).view(2, 1, 2, *[1] * (targets.ndim - 2))
        found = targets - self.at(targets)
        for _ in range(INVERSE_STEPS):
            here = self.map(found)
            y, x = (targets - here).unbind(1)
            if torch.maximum(y.abs(), x.abs()).max() < INVERSE_TOLERANCE:
                break
            (yy, xy), (yx, xx) = ((self.map(found + step) - here).unbind(1) for step in steps)
            determinant = (yy * xx - yx * xy).clamp_min(LEAST_DETERMINANT)
            found = found + torch.stack([xx * y - yx * x, yy * x - xy * y], 1) / determinant[:, None]
        return found

    def dense(self, samples: Sequence[int] | None = None) -> Tensor:
        """(frames, components, ...): the displacements at every pixel, or at the centres of fewer `samples`."""
        samples = tuple(samples or self.shape)
        step = (torch.tensor(self.shape) / torch.tensor(samples)).to(self.device, torch.float32)[:, None, None]
        places = (cached_identity(samples, self.device) + 0.5) * step - 0.5
        return self.at(places.expand(len(self), -1, -1, -1))

    def part(self, rows: slice, columns: slice) -> Tensor:
        """`dense` at some rows and columns only."""
        return self.at(cached_identity(self.shape, self.device)[:, rows, columns].expand(len(self), -1, -1, -1))

    def lookup(self, samples: Sequence[int] | None = None) -> Tensor:
        """`map` of every pixel; with `samples`, from and to the pixels of a copy of that size."""
        index, samples = self.dense(samples), tuple(samples or self.shape)
        if samples != self.shape:
            index = index * index.new_tensor([samples[0] / self.shape[0], samples[1] / self.shape[1]])[:, None, None]
        return index + cached_identity(samples, self.device)

    def then(self, second: "Field") -> "Chain":
        return Chain(self, second)

    def inverse(self) -> "Field":
        return Inverse(self)


@dataclass(frozen=True, eq=False)
class DenseField(Field):
    """Given at every pixel, and linear in between. Beyond the edge, the edge's value holds."""

    values: Tensor
    """(frames, components, rows, columns)."""

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return self.values.shape[2], self.values.shape[3]

    def at(self, places: Tensor) -> Tensor:
        return sample(self.values, places)

    def dense(self, samples: Sequence[int] | None = None) -> Tensor:
        return resize(self.values, samples or self.shape)

    def part(self, rows: slice, columns: slice) -> Tensor:
        return self.values[..., rows, columns]

    def resized(self, shape: tuple[int, int]) -> "DenseField":
        """The same motion on more or fewer pixels over the same view."""
        return DenseField(self.dense(shape) * _ratio(shape, self.shape, self.values))


@dataclass(frozen=True, eq=False)
class SplineField(Field):
    """A cubic B-spline. Of n coefficients along an axis of m pixels, number k sits at pixel (k - 1)(m - 1) / (n - 3).

    Beyond the edge, the edge's value holds.
    """

    coefficients: Tensor
    """(frames, components, 4 or more, 4 or more)."""
    shape: tuple[int, int]

    @classmethod
    def shifts(cls, shifts: Tensor, shape: tuple[int, int]) -> "SplineField":
        """Frames that move as a whole, by (frames, components)."""
        return cls(shifts.float()[..., None, None].repeat(1, 1, 4, 4), shape)

    @classmethod
    def zero(cls, count: int, shape: tuple[int, int], components: int = 2) -> "SplineField":
        return cls.shifts(torch.zeros(count, components), shape)

    @property
    def knots(self) -> tuple[int, int]:
        return self.coefficients.shape[2], self.coefficients.shape[3]

    def at(self, places: Tensor) -> Tensor:
        taps, weights = [], []
        for place, knots, length in zip(places.flatten(2).unbind(1), self.knots, self.shape, strict=True):
            position = (place * ((knots - 3) / (length - 1))).clamp(0, knots - 3)
            index = position.floor().clamp_max(knots - 4)[..., None] + torch.arange(4, device=places.device)
            distance = (index - 1 - position[..., None]).abs()
            taps.append(index.long())
            weights.append(((2 - distance).clamp_min(0) ** 3 - 4 * (1 - distance).clamp_min(0) ** 3) / 6)
        flat = (taps[0][..., None] * self.knots[1] + taps[1][..., None, :]).flatten(1)[:, None]
        near = self.coefficients.flatten(2).gather(2, flat.expand(-1, self.coefficients.shape[1], -1))
        weight = (weights[0][..., None] * weights[1][..., None, :]).flatten(2)[:, None]
        return (near.unflatten(2, (-1, 16)) * weight).sum(3).unflatten(2, places.shape[2:])

    def dense(self, samples: Sequence[int] | None = None) -> Tensor:
        sizes = zip(self.knots, self.shape, samples or self.shape, strict=True)
        return apply_bands(self.coefficients, [spline_band(*size) for size in sizes])

    def part(self, rows: slice, columns: slice) -> Tensor:
        sizes = zip(self.knots, self.shape, (rows, columns), strict=True)
        down, across = (basis(knots, length, device=self.device)[some] for knots, length, some in sizes)
        values = self.coefficients
        return down @ values @ across.T if len(down) < len(across) else down @ (values @ across.T)

    def resized(self, shape: tuple[int, int]) -> "SplineField":
        """The same motion on more or fewer pixels over the same view."""
        return SplineField(self.coefficients * _ratio(shape, self.shape, self.coefficients), shape)


def _ratio(new: Sequence[int], old: Sequence[int], like: Tensor) -> Tensor:
    return like.new_tensor([new[0] / old[0], new[1] / old[1]])[:, None, None]


@dataclass(frozen=True, eq=False)
class Chain(Field):
    """One field and then another, so that frames are resampled once for both."""

    first: Field
    second: Field

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return self.first.shape

    def at(self, places: Tensor) -> Tensor:
        return self.second.map(self.first.map(places)) - places

    def unmap(self, targets: Tensor) -> Tensor:
        return self.first.unmap(self.second.unmap(targets))


@dataclass(frozen=True, eq=False)
class Inverse(Field):
    """Sends back what another field has moved."""

    of: Field

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return self.of.shape

    def at(self, places: Tensor) -> Tensor:
        return self.of.unmap(places) - places

    def unmap(self, targets: Tensor) -> Tensor:
        return self.of.map(targets)

    def inverse(self) -> Field:
        return self.of


def field_of(values: Tensor, shape: tuple[int, int]) -> DenseField | SplineField:
    """A bare (frames, components, a, b) tensor from outside: dense if it has the frames' shape, else a spline."""
    return DenseField(values) if tuple(values.shape[2:]) == tuple(shape) else SplineField(values, shape)
