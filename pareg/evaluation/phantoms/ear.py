"""A mouse ear under a resonant-mirror microscope, while an artery constricts."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pareg.core.fields import SplineField
from pareg.core.filters import gaussian
from pareg.core.grid import Grid
from pareg.core.motion import Motion
from pareg.core.sampling import identity_index, sample
from pareg.core.splines import knot_count
from pareg.evaluation.phantoms.anatomy import draw, grow_tree

MARGIN = 48
ARTERY_SO2, BED_SO2 = 0.96, 0.8
VEIN_WIDTH = 18.0
HEARTBEAT_LINES, HEARTBEAT = 237.3, (0.6, 0.35)
"""Lines from beat to beat, and the (y, x) pixels by which each kicks the tissue."""
QUIVER, QUIVER_WAVES = 0.025, (9.0, 40.0)
"""The size in pixels of the tissue's quiver on each axis, and the range of its wavelengths."""


def _unmodelled(pixel: Tensor, frame: int, rng: np.random.Generator) -> Tensor:
    """Motion that no spline holds exactly: a heartbeat in scan time, which rises at once and then dies away, and a
    quiver that is finer than any method's knots."""
    phase = (frame * pixel.shape[2] + pixel[1, 0]) % HEARTBEAT_LINES / 22
    shift = (torch.tensor(HEARTBEAT)[:, None, None] * phase * (1 - phase).exp()).expand_as(pixel).clone()
    for component in shift:
        for wave, angle, start in rng.uniform([QUIVER_WAVES[0], 0, 0], [QUIVER_WAVES[1], 7, 7], (2, 3)).tolist():
            component += (
                QUIVER * (2 * np.pi / wave * (pixel[0] * np.sin(angle) + pixel[1] * np.cos(angle)) + start).sin()
            )
    return shift


@dataclass(frozen=True)
class EarMovie:
    """Frames whose lines are columns, with their truth. Arrays are (frames, rows, columns) unless stated."""

    frames: np.ndarray
    so2: np.ndarray
    """NaN outside vessels."""
    tissue: np.ndarray
    """(frames, 2, rows, columns): the (y, x) of the tissue that each raw pixel saw."""
    artery_width: np.ndarray
    """Per frame: the full width at half maximum in pixels."""
    vein_so2: np.ndarray
    """Per frame."""
    ear: "Ear"

    def corrected_tissue(self, motion: Motion) -> Tensor:
        """`tissue` after `motion`: the same in every frame if that is right. NaN where there is no data."""
        motion = motion.to("cpu")
        moved = motion.correct(torch.from_numpy(self.tissue), "linear")
        return torch.where(motion.seen().bool(), moved, torch.nan)

    def error(self, motion: Motion) -> float:
        """The mean distance in pixels between the tissue that a pixel shows and what it usually shows, on vessels."""
        tissue = self.corrected_tissue(motion)[..., ::2, ::3]
        usual = tissue.nanmedian(0).values
        clear = (-torch.nn.functional.max_pool2d(-tissue.isfinite().all(0).float(), 9, 1, 4))[0] > 0
        clear[:4] = clear[-4:] = clear[:, :4] = clear[:, -4:] = False
        on_vessels = clear & (self.ear.bed_at(usual.nan_to_num())[0] > 0.1)
        return float((tissue - usual).square().sum(1).sqrt()[:, on_vessels].mean())


class Ear:
    """A bed of small vessels, crossed by an artery and a vein at `angle_degrees` to the rows."""

    def __init__(
        self, seed: int = 0, shape: tuple[int, int] = (320, 1024), *, density: float = 1.0, angle_degrees: float = 6.0
    ) -> None:
        self.seed, self.shape, self.angle = seed, shape, np.radians(angle_degrees)
        rng = np.random.default_rng([seed, 4])
        canvas = Grid.regular([n + 2 * MARGIN for n in shape])
        vessels = [
            vessel
            for tree in range(max(round(density * canvas.size / 15_000), 2))
            for vessel in grow_tree(
                rng, rng.uniform(0, canvas.shape[::-1]), rng.normal(size=2), (260, 75, 26), 0.5, tree
            )
        ]
        bed = np.zeros(canvas.shape, np.float32)
        for generation, (sigma, brightness) in enumerate(((2.8, 0.5), (1.7, 0.36), (1.15, 0.24))):
            own = [vessel.points for vessel in vessels if vessel.generation == generation]
            gains = np.repeat(brightness * rng.lognormal(0, 0.35, len(own)), [len(points) for points in own])
            bed += draw(canvas, np.concatenate(own), gains, sigma, 0.5)
        texture = gaussian(torch.from_numpy(rng.standard_normal(canvas.shape, np.float32)), [2.5, 2.5])
        self._bed = torch.from_numpy(bed).div(0.9).tanh().mul(0.9) + 0.015 * (texture / texture.std()).clamp_min(0)

    def across(self, tissue: Tensor) -> tuple[Tensor, Tensor]:
        """The signed distances of (2, ...) tissue coordinates from the artery's and the vein's centre."""
        y, x = tissue[0] - (self.shape[0] - 1) / 2, tissue[1] - (self.shape[1] - 1) / 2
        side, gap = y * np.cos(self.angle) - x * np.sin(self.angle), max(0.14 * min(self.shape), 22)
        return side + gap, side - gap

    def bed_at(self, tissue: Tensor) -> Tensor:
        """(1, ...): the small vessels, which keep clear of the large ones."""
        nearest = torch.minimum(*(distance.abs() for distance in self.across(tissue)))
        return sample(self._bed[None, None], tissue[None] + MARGIN, "cubic")[0] * (nearest - 17).sigmoid()

    def movie(
        self,
        frames: int = 80,
        *,
        lag: float | tuple[float, float] = (2.4, 3.4),
        motion: float = 1.0,
        constriction: float = 0.7,
        artery_width: float = 14.0,
        noise: float = 1.0,
    ) -> EarMovie:
        """`lag` is the mid-line offset of return lines, or its first and last value. `motion` and `noise` scale."""
        rng = np.random.default_rng([self.seed, 5])
        random = torch.Generator().manual_seed(self.seed)
        quiver = np.random.default_rng([self.seed, 6])
        rows, columns = self.shape
        pixel = identity_index(self.shape)
        sweep, line, returning = pixel[0, :, :1] / (rows - 1) * 2 - 1, pixel[1, 0], pixel[1, 0] % 2

        def smooth(spacing: float, components: int) -> Tensor:
            knots = [knot_count(max(n, round(spacing)), spacing) for n in self.shape]
            return 2 * SplineField(torch.randn(1, components, *knots, generator=random), self.shape).dense()[0]

        progress = np.linspace(0, 1, frames)
        widths = artery_width * (
            1 + (constriction - 1) * (0.5 - 0.5 * np.cos(np.pi * ((progress - 0.2) / 0.55).clip(0, 1)))
        )
        vein_so2 = 0.6 + 0.2 * np.sin(np.pi * progress) ** 2
        lags, shading, drift = np.interp(progress, [0, 1], np.broadcast_to(lag, 2)), smooth(260, 1)[0], np.zeros(2)
        movie = EarMovie(
            np.empty((frames, rows, columns), np.uint16),
            np.empty((frames, rows, columns), np.float32),
            np.empty((frames, 2, rows, columns), np.float32),
            widths,
            vein_so2,
            self,
        )
        for t in range(frames):
            drift = 0.9 * drift + rng.normal(0, 2.2, 2)
            shift = torch.tensor(drift, dtype=torch.float32)[:, None, None] + 1.3 * smooth(170, 2)
            # A breath lifts the tissue while a few dozen lines are scanned.
            shift[0] += rng.normal(0, 2.5) / (1 + ((line - rng.uniform(0, columns)) / 34) ** 2) ** 2
            if t % 2:  # the stage runs backward, with backlash, and is still gathering speed at the far edge
                shift[1] += 4 + 6 / (1 + (columns - 1 - line) / 110) ** 2
            tissue = pixel + motion * (shift + _unmodelled(pixel, t, quiver))
            wander = 1 + 0.12 * torch.sin(line / 180 + rng.uniform(0, 2 * np.pi))
            tissue[0] += returning * wander * lags[t] * (torch.cos(1.05 * sweep) + 0.12 * sweep)

            distances = zip(self.across(tissue), (widths[t], VEIN_WIDTH), strict=True)
            artery, vein = (((width / 2 - distance.abs()) * 1.6).sigmoid() for distance, width in distances)
            bed = self.bed_at(tissue)[0].clamp_min(0)
            clean = bed + 0.75 * artery + 0.6 * vein
            light = (0.2 * progress[t] * shading + rng.normal(0, 0.04)).exp() * (1 - 0.08 * returning)
            speckle, hiss, jitter = noise * torch.randn(3, rows, columns, generator=random)
            amplitude = (clean * light * (1 + 0.13 * speckle) + 0.022 * hiss).abs()
            so2 = (BED_SO2 * bed + 0.75 * ARTERY_SO2 * artery + 0.6 * vein_so2[t] * vein) / clean + 0.015 * jitter
            movie.frames[t] = (amplitude * 30_000).clamp_max(65_535).numpy()
            movie.so2[t] = torch.where(clean > 0.12, so2.clamp(0, 1), torch.nan).numpy()
            movie.tissue[t] = tissue.numpy()
        return movie
