"""MONAI transforms on channel-first data. Each has a dictionary twin ending in `d`, and keeps MetaTensor geometry."""

from pareg.transforms.fields import from_warp_field, to_warp_field
from pareg.transforms.intensity import MedianFilter, MedianFilterd, PercentileNormalize, PercentileNormalized
from pareg.transforms.lines import (
    CleanFrame,
    CleanFramed,
    CorrectLines,
    CorrectLinesd,
    InterpolateOddLines,
    InterpolateOddLinesd,
)
from pareg.transforms.registration import (
    AffineInitialize,
    AffineInitialized,
    ApplyDeformation,
    ApplyDeformationd,
    RegisterPair,
    RegisterPaird,
)
from pareg.transforms.vessels import (
    FrangiVesselness,
    FrangiVesselnessd,
    ModulateIntensity,
    ModulateIntensityd,
    SegmentVessels,
    SegmentVesselsd,
)

__all__ = [
    "AffineInitialize",
    "AffineInitialized",
    "ApplyDeformation",
    "ApplyDeformationd",
    "CleanFrame",
    "CleanFramed",
    "CorrectLines",
    "CorrectLinesd",
    "FrangiVesselness",
    "FrangiVesselnessd",
    "InterpolateOddLines",
    "InterpolateOddLinesd",
    "MedianFilter",
    "MedianFilterd",
    "ModulateIntensity",
    "ModulateIntensityd",
    "PercentileNormalize",
    "PercentileNormalized",
    "RegisterPair",
    "RegisterPaird",
    "SegmentVessels",
    "SegmentVesselsd",
    "from_warp_field",
    "to_warp_field",
]
