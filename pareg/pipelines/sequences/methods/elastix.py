"""The Elastix baseline for movies."""

from pathlib import Path

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from pareg.core.fields import DenseField
from pareg.core.image import Volume
from pareg.pipelines.peers import elastix
from pareg.pipelines.sequences.baseline import Baseline, copy_of, dense_field
from pareg.pipelines.sequences.frames import Frames


class Method(Baseline):
    """A shift, then rigid and B-spline stages on normalised correlation with bending energy."""

    knot_spacing: PositiveFloat = 32.0
    """The B-spline's, in pixels."""
    iterations: PositiveInt = 100
    """At each of four levels of both stages."""
    samples: PositiveInt = 4096
    """Drawn anew at each iteration."""
    bending: NonNegativeFloat = 300.0
    """The weight of the bending energy."""
    parameter_files: tuple[Path, ...] = ()
    """Your own Elastix parameter files, one for each stage and in pixels, in place of all the above."""

    def load(self) -> None:
        elastix.load()

    def field(self, reference: Frames, frame: Frames) -> DenseField:
        shift, fixed = frame.shifts_from(reference)[0], copy_of(reference, 0)
        if not frame.pyramids[0][0].any():
            return DenseField(torch.zeros(1, 2, *frame.shape, dtype=torch.float32))
        stages = elastix.Stages(self.knot_spacing, self.iterations, self.samples, self.bending, ndim=2)
        maps = elastix.read_parameters(self.parameter_files) or [stages.rigid(centred=False), stages.spline()]
        everywhere = Volume(torch.ones(fixed.grid.shape), fixed.grid)
        found = elastix.register(fixed, copy_of(frame, 0, shift), everywhere, maps, fixed.grid)
        return dense_field(found, frame.shape, shift)
