"""MONAI transforms on channel-first data. Each keeps MetaTensor geometry, and has a dictionary form ending in `d`."""

from pareg.transforms.cases import ApplyResultd, LoadFramesd, LoadMovied, LoadPaird, SaveResultd
from pareg.transforms.deforming import ApplyDeformation, ApplyDeformationd
from pareg.transforms.fields import ReorientField, ReorientFieldd, as_warp_field, from_warp_field, to_warp_field
from pareg.transforms.intensity import MedianFilter, MedianFilterd, PercentileNormalize, PercentileNormalized
from pareg.transforms.lines import (
    CleanFrame,
    CleanFramed,
    CorrectLines,
    CorrectLinesd,
    InterpolateOddLines,
    InterpolateOddLinesd,
)
from pareg.transforms.registration import AffineInitialize, AffineInitialized, RegisterPair, RegisterPaird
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
    "ApplyResultd",
    "CleanFrame",
    "CleanFramed",
    "CorrectLines",
    "CorrectLinesd",
    "FrangiVesselness",
    "FrangiVesselnessd",
    "InterpolateOddLines",
    "InterpolateOddLinesd",
    "LoadFramesd",
    "LoadMovied",
    "LoadPaird",
    "MedianFilter",
    "MedianFilterd",
    "ModulateIntensity",
    "ModulateIntensityd",
    "PercentileNormalize",
    "PercentileNormalized",
    "RegisterPair",
    "RegisterPaird",
    "ReorientField",
    "ReorientFieldd",
    "SaveResultd",
    "SegmentVessels",
    "SegmentVesselsd",
    "as_warp_field",
    "from_warp_field",
    "to_warp_field",
]
