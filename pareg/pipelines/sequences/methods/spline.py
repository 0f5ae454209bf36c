"""Training-free registration: motion in scan time beside a smooth field, by Gauss-Newton."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import Field, PositiveFloat

from pareg.pipelines.sequences.base import SequenceMethod, SequenceRecipe
from pareg.pipelines.sequences.followers import GrowingReference
from pareg.pipelines.sequences.scan_fit import fit_fully
from pareg.pipelines.sequences.scan_model import KNOT_SPACING, scan_model
from pareg.pipelines.sequences.scan_tracker import ScanTracker
from pareg.pipelines.sequences.scanner import Prepared, Scanner


@dataclass(frozen=True, kw_only=True, eq=False)
class SplineRecipe(SequenceRecipe):
    solver: "Method"
    grows: ClassVar[bool] = True

    def follower(self, scanner: Scanner, first: Prepared, device: torch.device) -> GrowingReference:
        model = scan_model(first.features.shape, scanner.grain, self.solver.knot_spacing)
        return GrowingReference(scanner, ScanTracker(model, fit_fully, self.solver.stiffness))


class Method(SequenceMethod):
    """The scanner's motion from line to line and the tissue's smooth one, fitted to each frame without training."""

    knot_spacing: float = Field(default=KNOT_SPACING, ge=16)
    """Pixels between the knots of the tissue's motion. Keep it above the width of any vessel whose change matters."""
    stiffness: PositiveFloat = 1.0
    """A factor on the penalty for the tissue's bending, whose weight is learned from each frame."""

    def build(self, shape: Sequence[int], seed: int) -> SplineRecipe:
        return SplineRecipe(name=self.name, solver=self)
