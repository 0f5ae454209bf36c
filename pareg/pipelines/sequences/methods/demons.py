"""The diffeomorphic demons baseline for movies."""

from pydantic import PositiveFloat, PositiveInt

from pareg.core.deformation import Deformation
from pareg.core.fields import DenseField
from pareg.pipelines.peers import demons
from pareg.pipelines.sequences.baseline import Baseline, copy_of, dense_field
from pareg.pipelines.sequences.frames import Frames


class Method(Baseline):
    """A shift, then SimpleITK's diffeomorphic demons on three levels."""

    iterations: PositiveInt = 15
    """At the finest level; each coarser one has twice as many."""
    smoothing: PositiveFloat = 4.0
    """The Gaussian on the field, in each level's pixels."""

    def field(self, reference: Frames, frame: Frames) -> DenseField:
        shift = frame.shifts_from(reference)[0]
        levels = [(copy_of(reference, level), copy_of(frame, level, shift)) for level in (2, 1, 0)]
        counts = [self.iterations * factor for factor in (4, 2, 1)]
        found = demons.register(levels, counts, self.smoothing, Deformation.identity(levels[-1][0].grid))
        return dense_field(found, frame.shape, shift)
