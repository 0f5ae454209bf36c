"""The levels of `muvinn`: blurred vesselness first, intensity last."""

from collections.abc import Iterator
from dataclasses import dataclass

from pareg.core.image import Volume
from pareg.pipelines.pairs.patch_fit import Level
from pareg.pipelines.pairs.scan import Scan

COARSEST = 2
"""In working voxels: more blurred copies keep voxels of this size, and are made from the copy that has them."""


@dataclass(frozen=True)
class BlurredVessels:
    """Vesselness under a Gaussian of `sigma` working voxels."""

    sigma: float

    def __call__(self, scan: Scan) -> Volume:
        if self.sigma in scan.blurred_vessels:
            return scan.blurred_vessels[self.sigma]
        if self.sigma > COARSEST:
            blurred = BlurredVessels(COARSEST)(scan).blurred(scan.step * (self.sigma**2 - COARSEST**2) ** 0.5)
        else:
            blurred = scan.vessels.coarsened(scan.step * self.sigma, scan.step * self.sigma)
        scan.blurred_vessels[self.sigma] = blurred
        return scan.blurred_vessels[self.sigma]


def working_intensity(scan: Scan) -> Volume:
    return scan.work


def smooth_intensity(scan: Scan) -> Volume:
    return scan.smooth


def finest_intensity(scan: Scan) -> Volume:
    """Intensity on voxels of half the working size, or on the scan's own if these are not much smaller."""
    return scan.full if scan.full.grid.spacing.min() > scan.step / 2.5 else scan.full.coarsened(scan.step / 2)


@dataclass(frozen=True)
class CoarseToFine:
    """Six levels. `patches` are those of the last, and `stiffness` is a factor on every level's penalty."""

    stiffness: float = 1.0
    patches: int = 6000

    def __iter__(self) -> Iterator[Level]:
        rows = (
            (BlurredVessels(4), 8, 1 / 12, 4.0, 2.0, 5),
            (BlurredVessels(3), 8, 1 / 6, 3.0, 0.6, 5),
            (BlurredVessels(2), 8, 1 / 4, 2.0, 0.2, 5),
            (BlurredVessels(1), 4, 5 / 12, 1.2, 0.08, 5),
            (working_intensity, 4, 1 / 2, 1.0, 0.03, 5),
            (finest_intensity, 4, 1, 0.5, 0.01, 7),
        )
        for features, steps, share, pitch, penalty, side in rows:
            yield Level(features, steps, max(round(share * self.patches), 1), pitch, penalty * self.stiffness, side)
