"""The cross-section of each piece of a vessel, fitted to a scan's own voxels.

For voxels at s along a piece and w across it, both in its sigmas, the fit minimises

    sum(weight * (value - h(A (1 + a s) 2^(-q^p)) - B - b.w)^2) + sum(((parameter - usual) / spread)^2),
    q = x' E x / R^2,  x = w - c - t s,

by damped Gauss-Newton steps. R is the radius at half maximum, E an ellipse of unit area, and p runs from 1, a blurred
vessel, upward to a flat top. h is the mean of a signal under rectified noise. The weights are a Cauchy loss's, so that
a neighbour or the skin has little say. No threshold enters, so R depends on neither the light nor the noise.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pareg.core.filters import scattered
from pareg.core.grid import Grid
from pareg.measurement.pieces import Pieces

WINDOW, HALF_LENGTH = 3.6, 3.0
"""The fitted cylinder, in sigmas. A vessel that has widened by half still has background around it."""
SAMPLES = {2: 128, 3: 256}
"""Of a cylinder with more voxels, this many are fitted, more of them near the axis."""
STEPS, BATCH = 8, 256
MISFIT, OUTLIER = 0.1, 3.0
"""A real profile differs from the model by this share of its height. A voxel this many deviations off counts half."""
A, B, LOG_R, LOG_P, SLOPE = range(5)
SPREADS = {"A": 10.0, "B": 10.0, "log R": 0.7, "log p": 0.15, "a": 0.1, "c": 0.7, "t": 0.15, "b": 0.1, "E": 0.25}
"""How far each parameter usually lies from its start. They decide only where the voxels do not.

That of p is for a sigma of one voxel, and grows with it: only a wide vessel can show a flat top.
"""
FLAT, SHEET = 1.5, 0.35
"""A section this many times as wide as thick is part of a sheet, if this share of its height goes on beside it."""
LN2 = float(np.log(2))


@dataclass(frozen=True)
class NoiseFloor:
    """Clipping and envelope detection turn noise into a mean, which drowns a vessel's flanks and so narrows it."""

    level: float = 0.0
    """The mean where there is no signal, above `bottom`."""
    folding: float = 1.0
    """1 where negative values were set to zero, and 2 where they were mirrored, which also suits an envelope."""
    bottom: float = 0.0
    """The value that stands for zero."""

    RAYLEIGH = 2.2
    """An envelope's noise has a mean of 1.91 deviations. A higher mean is an offset, which distorts nothing."""

    @classmethod
    def of(cls, values: np.ndarray) -> "NoiseFloor":
        """From the darker half of the stretches of 32 voxels that are not blank."""
        rows = values.reshape(-1)[: values.size // 32 * 32].reshape(-1, 32)
        rows = rows[scattered(torch.arange(len(rows)), 8000).numpy()].astype(float)
        rows = rows[np.isfinite(rows).all(1) & (rows != rows[:, :1]).any(1)]
        if not len(rows):
            return cls()
        bottom = float(rows.min())
        rows -= bottom
        # One half of a stretch selects it and the other is measured, or the darkest noise would be taken for typical.
        quiet = rows[rows[:, :14].mean(1) <= np.median(rows[:, :14].mean(1)), 18:]
        level, deviation = float(np.median(quiet.mean(1))), float(np.median(quiet.std(1, ddof=1)))
        clipped = min(2 * float((quiet == 0).mean()), 1)
        return cls(level, 2 - clipped, bottom) if level < cls.RAYLEIGH * deviation else cls()

    def __call__(self, signal: Tensor) -> tuple[Tensor, Tensor | float]:
        """The mean of a signal's values, and its derivative."""
        if not self.level:
            return signal, 1.0
        z = (signal * (self.folding / self.level / np.sqrt(2 * np.pi))).clamp_(0, 6)
        tail = torch.erfc(z / np.sqrt(2)) / 2
        lift = self.level * ((-z * z / 2).exp() - np.sqrt(2 * np.pi) * z * tail)
        return signal + lift, 1 - self.folding * tail

    def surviving(self, signal: np.ndarray) -> np.ndarray:
        """The share of each signal that still stands above the floor."""
        signal = signal.clip(1e-3 * self.level + 1e-30)
        return (self(torch.from_numpy(signal))[0].numpy() - self.level) / signal


@dataclass(frozen=True, eq=False)
class Lumina:
    """A value for each piece, NaN where no tube fits."""

    radii: np.ndarray
    """At half maximum; of an ellipse, that of the circle with its area."""
    variances: np.ndarray
    """Of the radii's logarithms."""
    means: dict[str, np.ndarray]
    """Inside the lumen: `signal`, and each map, weighted by the signal."""


class _Cylinders:
    """The voxels around pieces of one sigma, with their coordinates `s` (n, samples) and `w` (n, d - 1, samples)."""

    def __init__(self, pieces: Pieces, grid: Grid) -> None:
        sigma = float(pieces.sigmas[0])
        strides = np.maximum(sigma / grid.spacing // 2, 1).astype(int)
        counts = np.ceil(np.hypot(WINDOW, HALF_LENGTH) * sigma / grid.spacing / strides).astype(int)
        offsets = (np.indices(2 * counts + 1).reshape(grid.ndim, -1).T - counts) * strides
        reach = np.hypot(WINDOW, HALF_LENGTH) * sigma + np.linalg.norm(grid.spacing) / 2
        offsets = offsets[np.linalg.norm(offsets @ grid.linear.T, axis=1) < reach]
        nearest = np.rint(grid.to_index(pieces.centres)).astype(int)
        frames = np.concatenate([pieces.along[:, None], pieces.across], 1) / sigma
        start = np.einsum("nij,nj->ni", frames, grid.to_points(nearest) - pieces.centres)
        halves = np.linalg.norm(pieces.half_chords, axis=1).clip(sigma) / sigma
        bends = np.einsum("nij,nj->ni", frames[:, 1:], pieces.bends) / halves[:, None] ** 2
        local = _single(frames @ grid.linear) @ _single(offsets.T) + _single(start)[..., None]
        s, w = local[:, 0], local[:, 1:] - _single(bends)[..., None] * local[:, :1] ** 2
        squared = w.square().sum(1)
        lottery = _single(np.random.default_rng(0).random(len(offsets)))
        keys = torch.where((squared < WINDOW**2) & (s.abs() < HALF_LENGTH), lottery * (2 + squared), torch.inf)
        keys, chosen = keys.topk(
            min(SAMPLES[grid.ndim], int(keys.isfinite().sum(1).max())), largest=False, sorted=False
        )
        index = nearest[:, None] + offsets[chosen.numpy()]
        self.index = tuple(np.moveaxis(index.clip(0, np.array(grid.shape) - 1), -1, 0))
        self.valid = keys.isfinite() & torch.from_numpy(((index >= 0) & (index < grid.shape)).all(-1))
        self.s, self.w = s.gather(1, chosen), w.gather(2, chosen[:, None].expand(-1, grid.ndim - 1, -1))


def _single(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32))


def _profile(parameters: Tensor, s: Tensor, w: Tensor) -> tuple[Tensor, list[Tensor]]:
    """2^(-q^p), and its derivatives by log R, log p, then c, t and, in 3D, the two numbers of E."""
    across, p = w.shape[1], parameters[..., None]
    x = w - p[:, 5 : 5 + across] - p[:, 5 + across : 5 + 2 * across] * s[:, None]
    stretched, by_shape = x, []
    if across == 2:
        (u, v), (first, second) = x.unbind(1), p[:, -2:].unbind(1)
        mean = (1 + first**2 + second**2).sqrt()
        stretched = torch.stack([(mean + first) * u + second * v, (mean - first) * v + second * u], 1)
        squared = (u * u + v * v) / mean
        by_shape = [first * squared + u * u - v * v, second * squared + 2 * u * v]
    form = (x * stretched).sum(1).clamp_min_(1e-6)
    power = p[:, LOG_P].exp()
    log_q = form.log() - 2 * p[:, LOG_R]
    exponent = (power * log_q).clamp_(-30, 3.4).exp_().mul_(LN2)
    profile = (-exponent).exp_()
    by_log_q = -profile * exponent * power
    by_form = by_log_q / form
    by_centre = (-2 * by_form[:, None] * stretched).unbind(1)
    by_tilt = [part * s for part in by_centre]
    return profile, [-2 * by_log_q, by_log_q * log_q, *by_centre, *by_tilt, *(by_form * part for part in by_shape)]


def _fit(
    values: Tensor, valid: Tensor, s: Tensor, w: Tensor, floor: NoiseFloor, voxels: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The parameters, the variance of log R, and the profile at each voxel. A sigma has this many `voxels`."""
    across, squared = w.shape[1], w.square().sum(1)
    outer = torch.where(valid & (squared > 0.4 * WINDOW**2), values, torch.nan)
    base = outer.nanmedian(1, True).values.nan_to_num()
    core = (-squared).exp() * valid
    # In units of the first guess at the height, so that the spreads hold at any scale of intensity.
    height = (((values - base) * core).sum(1, True) / core.sum(1, True).clamp_min(1e-6)).abs().clamp_min(1e-30) * 1.5
    values, noise = (values - base) / height, 1.5 * (outer - base).abs().nanmedian(1, True).values.nan_to_num() / height
    beneath = (base - floor.bottom - floor.level).clamp_min(0)
    names = ["A", "B", "log R", "log p", "a", *(name for name in "ctb" for _ in range(across)), *"EE"[: 2 * across - 2]]
    stiffness = torch.tensor([SPREADS[name] ** -2 for name in names])
    stiffness[LOG_P] /= np.clip(voxels, 1, 8) ** 2
    usual = torch.zeros(len(values), len(names))
    usual[:, A], usual[:, LOG_R] = 1.0, 0.1
    parameters, slopes = usual.clone(), slice(5 + 2 * across, 5 + 3 * across)
    for step in range(STEPS):
        profile, (by_radius, by_power, *by_others) = _profile(parameters, s, w)
        taper = 1 + parameters[:, SLOPE, None] * s
        peak = parameters[:, A, None] * taper
        heard, gain = floor(beneath + height * peak * profile)
        background = parameters[:, B, None] + (parameters[:, slopes, None] * w).sum(1)
        misfit = values - (heard - floor(beneath)[0]) / height - background
        by_place = [gain * peak * part for part in (by_radius, by_power, *by_others)]
        columns = [
            gain * taper * profile,
            torch.ones_like(s),
            *by_place[:2],
            gain * parameters[:, A, None] * s * profile,
        ]
        columns += [*by_place[2 : 2 + 2 * across], *w.unbind(1), *by_place[2 + 2 * across :]]
        variance = noise**2 + (MISFIT * (0.3 + profile)) ** 2
        # Outliers count fully at first, when the vessel's own voxels may still be among them.
        weights = valid / (variance + min(step / 3, 1) * (misfit / OUTLIER) ** 2)
        jacobian = torch.stack(columns, 1)
        weighted = jacobian * weights[:, None]
        normal = (weighted @ jacobian.mT + stiffness.diag()).double()
        descent = (weighted @ misfit[..., None])[..., 0] + stiffness * (usual - parameters)
        change = torch.linalg.solve_ex(normal, descent.double())[0].float().nan_to_num_(0, 0, 0)
        parameters += change / (change[:, LOG_R:].abs().amax(1, True) / 0.4).clamp_min(1)
        parameters[:, LOG_P].clamp_(-0.5, 1.8)
    return parameters, torch.linalg.inv_ex(normal)[0][:, LOG_R, LOG_R].float(), profile


def _in_sheets(pieces: Pieces, parameters: np.ndarray, signal: np.ndarray, grid: Grid) -> np.ndarray:
    """Which fits in 3D have taken a patch of skin for a flattened vessel. A vessel ends on at least one side."""
    first, second = parameters[:, -2:].T
    aspects, turn = np.exp(np.arcsinh(np.hypot(first, second))), np.arctan2(second, first) / 2
    sheets, sigmas = aspects > FLAT, pieces.sigmas[:, None, None]
    thin, wide = (np.c_[np.cos(angle), np.sin(angle)][:, None] @ pieces.across for angle in (turn, turn + np.pi / 2))
    reach = sigmas * (np.exp(parameters[:, LOG_R]) * np.sqrt(aspects))[:, None, None]
    axes = pieces.at(np.linspace(-1, 1, 5)) + sigmas * parameters[:, None, 5:7] @ pieces.across

    def level(offsets: np.ndarray) -> np.ndarray:
        index = grid.to_index((axes + offsets)[sheets])
        return ndimage.map_coordinates(signal, np.moveaxis(index, -1, 0), float, order=1, mode="nearest").mean(1)

    floor = np.minimum(*(level(side * 2 * reach * thin) for side in (-1, 1)))
    beside = np.minimum(*(level(side * 2 * reach * wide) for side in (-1, 1)))
    sheets[sheets] = beside - floor > SHEET * (level(0 * axes) - floor)
    return sheets


def _batches(pieces: Pieces) -> Iterator[np.ndarray]:
    for sigma in np.unique(pieces.sigmas):
        numbers = np.flatnonzero(pieces.sigmas == sigma)
        yield from np.array_split(numbers, -(-len(numbers) // BATCH))


def fit_lumina(pieces: Pieces, signal: np.ndarray, grid: Grid, dark: bool, maps: Mapping[str, np.ndarray]) -> Lumina:
    """`signal` and `maps` are a scan's raw values on `grid`, in whose space the pieces lie."""
    floor = NoiseFloor() if dark else NoiseFloor.of(signal)
    radii, variances = np.full((2, len(pieces)), np.nan)
    means = {name: radii.copy() for name in ("signal", *maps)}
    for batch in _batches(pieces):
        around = _Cylinders(pieces[batch], grid)
        raw = _single(signal[around.index])
        valid, values = around.valid & raw.isfinite(), raw.nan_to_num(0, 0, 0)
        voxels = float(pieces.sigmas[batch[0]] / grid.spacing.max())
        parameters, variance, profile = _fit(-values if dark else values, valid, around.s, around.w, floor, voxels)
        radius, offset = parameters[:, LOG_R].exp(), parameters[:, 5 : 4 + grid.ndim].norm(dim=1)
        tube = (parameters[:, A] > 0) & (offset < 2) & (radius < 0.85 * WINDOW)
        if grid.ndim == 3 and not dark:
            tube &= ~torch.from_numpy(_in_sheets(pieces[batch], parameters.numpy(), signal, grid))
        radii[batch] = torch.where(tube, radius, torch.nan).numpy() * pieces.sigmas[batch]
        variances[batch] = variance.numpy()
        inside = ((profile - 0.5) * 20).sigmoid() * valid  # soft, since a thin vessel may hold no voxel's centre
        means["signal"][batch] = ((inside * values).sum(1) / inside.sum(1)).numpy()
        for name, image in maps.items():
            read = _single(image[around.index])
            weights = inside * read.isfinite() * (1.0 if dark else values.clamp_min(0))
            mean = (weights * read.nan_to_num(0, 0, 0)).sum(1) / weights.sum(1)
            means[name][batch] = torch.where((inside * read.isfinite()).sum(1) > inside.sum(1) / 4, mean, torch.nan)
    return Lumina(radii, variances, means)
