"""A registered pair, fresh or loaded from its folder."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pareg.core.deformation import Deformation
from pareg.core.grid import Grid
from pareg.core.image import Image
from pareg.core.sampling import Interpolation
from pareg.io.formats import write_image
from pareg.io.layout import read_image
from pareg.io.pair_result import PairResult
from pareg.io.result import Output
from pareg.io.transform_file import GRIDS, INVERSE, TRANSFORM, read_grids, read_transform, write_grids, write_transform
from pareg.jobs.alignment import Alignment
from pareg.jobs.outcome import Outcome

if TYPE_CHECKING:
    from pareg.evaluation.pair_review import PairReview


class Registration(Alignment, Outcome):
    """What `register` and `load` return. A loaded one reads each image when it is first asked for."""

    result: PairResult

    def __init__(self, result: PairResult, deformation: Deformation, grids: tuple[Grid, Grid]) -> None:
        super().__init__(deformation, grids, (result.input("fixed"), result.input("moving")), result.verdict)
        self.result, self.folder = result, None
        self.canvas = self.fixed.padded(result.margins) if result.margins else self.fixed
        self.images: dict[str, Image] = {}
        """The outputs that are in memory, by their files' names."""
        self.review: PairReview | None = None
        """The working copies behind the scores. A loaded result has none."""

    @classmethod
    def load(cls, folder: Path, result: PairResult) -> "Registration":
        grids = read_grids(folder / GRIDS)
        loaded = cls(result, read_transform(folder / TRANSFORM, grids[0].unit), grids)
        loaded.folder = folder.absolute()
        return loaded

    @cached_property
    def backward(self) -> Deformation:
        if self.folder is None:
            return self.deformation.inverse(self.moving)
        return read_transform(self.folder / INVERSE, self.fixed.unit)

    def image(self, output: Output) -> Image:
        if output.name not in self.images:
            assert self.folder is not None
            image = read_image(self.folder / output.name, output.layout)
            known = [grid for grid in (self.canvas, self.fixed) if grid.shape == image.grid.shape]
            self.images[output.name] = replace(
                image, grid=known[0] if known else replace(image.grid, unit=self.fixed.unit)
            )
        return self.images[output.name]

    @cached_property
    def registered(self) -> Image:
        """The moving image on the `canvas`."""
        return self.image(self.result.outputs_as("registered")[0])

    @property
    def also(self) -> list[Image]:
        """The further images, moved alike."""
        return list(map(self.image, self.result.outputs_as("also")))

    @property
    def error(self) -> Image | None:
        """The estimated error by place, on a coarse grid in the fixed image's space. Format version 1 has none."""
        return next(map(self.image, self.result.outputs_as("error")), None)

    @property
    def dark_vessels(self) -> tuple[bool, bool]:
        """Whether the fixed and the moving scan have dark vessels, as `prepare_pair` takes it."""
        return self.result.found_dark_vessels or (self.result.settings["dark_vessels"],) * 2

    @property
    def confidence(self) -> Image:
        """The local share of matched vessels, on a coarse grid in the fixed image's space."""
        return self.image(self.result.outputs_as("confidence")[0])

    @property
    def overlap(self) -> Image:
        """On the `canvas`: 1 where both scans have data."""
        return self.image(self.result.outputs_as("overlap")[0])

    @property
    def protected(self) -> list[Path]:
        return self.result.input_files

    def own_interpolation(self) -> Interpolation:
        return self.result.settings["interpolation"]

    def write(self, folder: Path) -> None:
        write_transform(folder / TRANSFORM, self.deformation)
        write_transform(folder / INVERSE, self.backward)
        write_grids(folder / GRIDS, self.fixed, self.moving)
        for output in self.result.outputs:
            write_image(folder / output.name, self.image(output))

    def report(self) -> tuple[str, bytes] | None:
        from pareg.reports.pages import pair_page

        return pair_page(self.review, self.result) if self.review else None
