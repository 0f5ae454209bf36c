"""All of one level's Gauss-Newton steps in a single compiled call.

A thread that comes back from compiled code may have to sleep until it gets Python's lock again. With a call for each
part of each step, that costs two threads a quarter of their time.
"""

from typing import NamedTuple

import numpy as np

from pareg.core.compiled import compiled
from pareg.pipelines.sequences.scan_model import Prior, Scale, Unknowns
from pareg.pipelines.sequences.scan_step import normal_equations, step
from pareg.pipelines.sequences.scan_tiles import (
    FX,
    FY,
    HXX,
    HYX,
    HYY,
    distrust_walls,
    places,
    share_of_tiles_above,
    tile_sums,
    tile_terms,
)

SLACK, OUTLIER = 0.1, 6.0
"""See `tile_terms`; the slack is in each level's pixels."""
WALL_REACH, WALL_WEIGHT, WALL_BEND, WALL_NOISE, WALL_TRUST = 64, 300.0, 0.007, 0.08, 1e-5
"""See `distrust_walls`; lengths are in grains. With the trust that is left, walls alone can only shift a frame."""
STRICT_WALL_WEIGHT, STRICT_WALL_BEND = 3.0, 0.06
FAINT = 0.3
"""With less structure, the direction of a frame's noise would pass for a wall's, and walls are too weak to harm."""
FAINT_SPREAD, FAINT_TILES = 0.1, 0.4
"""In a faint frame, more than the second share of the tiles has the first share of the best one's curvature. A lone
vessel that runs nearly along the lines has little structure too, but all of it in a few tiles."""
LEARNING_STEPS, LEARNED = 3, 3.0
"""A step at the finest level is solved up to this often, until no variance changes by the second factor."""


class Images(NamedTuple):
    """One level of a frame and of the view in which it is sought."""

    frame: np.ndarray
    reference: np.ndarray
    margin: int
    jitter: np.ndarray
    """As in `places`."""
    grain: int
    structure: float
    """The frame's."""
    strict: bool
    """Whether walls get the strict limits."""


class Steps(NamedTuple):
    """When to stop. With none at `most`, the images are only compared."""

    least: int
    most: int
    settled: float = 0.0
    """The steps end once the scanner's motion changes by less than this share of the level's pixel."""


@compiled
def descend(
    images: Images,
    scale: Scale,
    unknowns: Unknowns,
    prior: Prior,
    steps: Steps,
    x: np.ndarray,
    variances: np.ndarray,
    least_variances: np.ndarray,
    stiffness: float,
    asked: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Move x and learn the variances in place. Returns the tiles' last sums and terms, and the degrees of freedom.

    `asked` is empty, or a displacement for each tile, (rows, columns, 2) in pixels, in place of what its slopes ask.
    """
    pixel, grain, freedom, count = scale.pixel, images.grain, 0.0, 0
    reach = -(-WALL_REACH * grain // (pixel * scale.tile[0])), -(-WALL_REACH * grain // (pixel * scale.tile[1]))
    weight, bend = (STRICT_WALL_WEIGHT, STRICT_WALL_BEND) if images.strict else (WALL_WEIGHT, WALL_BEND)
    while True:
        at = places(x, unknowns, scale, images.margin, images.jitter)
        sums = tile_sums(images.frame, images.reference, at, scale.tile)
        terms = tile_terms(sums, pixel, SLACK * pixel, OUTLIER)
        faint = images.structure <= FAINT and share_of_tiles_above(terms, FAINT_SPREAD) > FAINT_TILES
        distrust_walls(terms, reach, (weight, bend, WALL_NOISE / grain**2, 1.0 if faint else WALL_TRUST))
        if not steps.most:
            return sums, terms, freedom
        for row in range(len(asked)):
            for column in range(asked.shape[1]):
                term, down, along = terms[row, column], asked[row, column, 0], asked[row, column, 1]
                term[FY], term[FX] = term[HYY] * down + term[HYX] * along, term[HYX] * down + term[HXX] * along
        band, force = normal_equations(terms, scale.at_tiles, unknowns)
        finest, moved, change = pixel == grain, x, 0.0
        for _ in range(LEARNING_STEPS if finest else 1):
            moved, before, learning = x.copy(), variances.copy(), False
            freedom, change = step(
                moved, band.copy() if finest else band, force.copy(), unknowns, prior, variances, stiffness
            )
            for group in range(len(variances)):
                learning |= not 1 / LEARNED < variances[group] / before[group] < LEARNED
            if not learning:
                break
        for i in range(len(x)):
            x[i] = moved[i]
        for group in range(len(least_variances)):
            variances[group] = max(variances[group], least_variances[group])
        count += 1
        if count == steps.most or (change < steps.settled * pixel and count >= steps.least):
            return sums, terms, freedom
