"""The map between two scans, which inverts and composes without touching an image."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from pareg.core.deformation import Deformation
from pareg.core.errors import InputError
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.core.resample import resample
from pareg.core.sampling import Interpolation
from pareg.io.formats import ImageLike, write_image
from pareg.io.inputs import Input
from pareg.io.layout import Arranged, Layout, read_image
from pareg.io.points import read_points
from pareg.io.result import Verdict
from pareg.jobs.mover import Mover, report

VERDICTS: tuple[Verdict, ...] = ("ok", "doubtful", "failed")


def _lies_on(scan: Input, grid: Grid) -> bool:
    """Whether a registered scan's file gives this grid today. The release that made a result may have read another."""
    try:
        file = Arranged(scan.located(), scan.layout, movie=False)
        return file.grid("".join(axis for axis in "ZYX" if file.sizes[axis] > 1)).matches(grid)
    except InputError:
        return False


def check_in_space(grid: Grid, scan: Grid, side: str) -> None:
    """Refuse a further image that cannot belong to the `side`'s scan."""
    if (grid.ndim, grid.unit) != (scan.ndim, scan.unit):
        raise InputError(
            f"the input is {grid.shape} in {grid.unit}, but the {side} image was {scan.shape} in {scan.unit}"
        )
    if not scan.contains(grid.resized([8] * scan.ndim).points()).any() and not grid.contains(scan.centre):
        raise InputError(f"the input lies wholly outside the {side} image; check its origin and spacing")


class Alignment(Mover):
    """With `a` from visit 1 to 2 and `b` from 1 to 3, `a.inverse().then(b)` has visit 2 as fixed and 3 as moving."""

    def __init__(
        self, deformation: Deformation, grids: tuple[Grid, Grid], scans: tuple[Input, Input], verdict: Verdict
    ) -> None:
        self.deformation = deformation
        """From fixed to moving points."""
        self.fixed, self.moving = grids
        self.canvas = self.fixed
        """The grid onto which images are moved: the fixed one, or that with a margin."""
        self.scans = scans
        self.verdict = verdict
        """The worst of the registrations that it is made of."""

    @cached_property
    def backward(self) -> Deformation:
        """From moving to fixed points."""
        return self.deformation.inverse(self.moving)

    @cached_property
    def registered(self) -> Image:
        """The moving image on the fixed grid, resampled once from its file."""
        return self.apply(self.scans[1].located(), interpolation="linear")

    def inverse(self) -> "Alignment":
        """The same with the roles of both scans swapped."""
        swapped = Alignment(self.backward, (self.moving, self.fixed), self.scans[::-1], self.verdict)
        swapped.backward = self.deformation
        return swapped

    def then(self, other: "Alignment") -> "Alignment":
        """From this fixed scan to the moving scan of `other`, whose fixed scan is this moving one."""
        (first, middle), (second, last) = ([scan.content for scan in link.scans] for link in (self, other))
        crossed = middle and second and middle != second and ({first, middle} & {second, last}) - {None}
        if crossed or (self.moving.ndim, self.moving.unit) != (other.fixed.ndim, other.fixed.unit):
            raise InputError(
                "the moving scan of the first result is not the fixed scan of the second; "
                "for two results with one fixed scan, use first.inverse().then(second)"
            )
        return Alignment(
            self.deformation.then(other.deformation),
            (self.fixed, other.moving),
            (self.scans[0], other.scans[1]),
            max(self.verdict, other.verdict, key=VERDICTS.index),
        )

    @property
    def protected(self) -> list[Path]:
        return [path for scan in self.scans for path in scan.places]

    def source(self, inverse: bool) -> Input:
        return self.scans[0 if inverse else 1]

    def move_points(self, path: Path, target: Path | None, inverse: bool) -> np.ndarray:
        points = read_points(path, self.fixed if inverse else self.moving)
        report(points.notes)
        moved = (self.deformation.to_moving if inverse else self.deformation.to_fixed)(points.coordinates)
        if target is not None:
            points.write(target, moved)
        return moved

    def move_image(
        self,
        data: ImageLike,
        layout: Layout,
        target: Path | None,
        interpolation: Interpolation | None,
        inverse: bool,
        device: torch.device,
    ) -> Image:
        source, grid = (self.fixed, self.moving) if inverse else (self.moving, self.canvas)
        image = read_image(data, layout, movie=source.ndim == 2)
        source = self.canvas if inverse and image.grid.shape == self.canvas.shape else source
        image = image.placed_like(source)
        side = "fixed" if inverse else "moving"
        if (
            image.grid.shape == source.shape
            and not image.grid.matches(source)
            and _lies_on(self.source(inverse), image.grid)
        ):
            image = replace(image, grid=source)
        check_in_space(image.grid, source, side)
        interpolation = interpolation or ("nearest" if image.kind == "labels" else "linear")
        moved = resample(image, self.backward if inverse else self.deformation, grid, interpolation, device)
        moved = replace(image, values=moved.values, grid=grid)
        if target is not None:
            write_image(target, moved)
        return moved
