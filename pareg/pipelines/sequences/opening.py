"""From a movie's first frames to what is known of its scanner, and to a follower with a reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np
import torch

from pareg.core.errors import InputError
from pareg.core.motion import move_frames
from pareg.core.runtime import in_threads
from pareg.pipelines.sequences.base import SequenceRecipe
from pareg.pipelines.sequences.features import MIN_EVIDENCE, Features
from pareg.pipelines.sequences.fixed_pattern import TESTED, fixed_pattern, suspect_part
from pareg.pipelines.sequences.followers import Follower, GrowingReference
from pareg.pipelines.sequences.scan_fit import fit_fully
from pareg.pipelines.sequences.scan_model import BEND, KNOT_SPACING, scan_model
from pareg.pipelines.sequences.scan_tracker import Placement, ScanTracker
from pareg.pipelines.sequences.scanner import (
    ALIKE,
    FORWARD,
    Prepared,
    Reversal,
    Scanner,
    backward_flips,
    examine,
    likeness,
)

EXAMINED, COMPARED = 5, 3
"""So many of the first frames are examined for the scanner, and so many are compared with the first good one."""
FAINTEST_SEED = 0.6
"""The reference begins with a frame that has at least this share of the usual structure."""
PATTERN_GAIN, PROMISING = 0.8, 0.95
"""A fixed pattern is taken out if less than this share of the misfit is then left. It is sought in whole frames only if
less than the second share is left in the part that is suspect."""
OTHER_AXIS = 0.5
"""Time is taken to run the unusual way if the tissue then bends with less than this share of the variance."""


@dataclass(frozen=True)
class Wishes:
    """A `Stabilizer`'s options."""

    lines: str
    lines_only: bool
    reversal: Reversal
    sweep: float | None
    device: torch.device


@dataclass(frozen=True)
class Opened:
    scanner: Scanner
    follower: Follower
    first: Prepared
    """The frame at whose place the reference lies."""
    index: int
    """Which of the frames that is."""
    compared: bool
    """Whether a forward frame was compared with one that may be backward."""
    numbered: dict[int, Prepared]
    """Frames of the movie that need not be prepared again."""


def _spread(images: list[np.ndarray]) -> list[np.ndarray]:
    """A few from all over the list, the middle first: the first frames are the likeliest to be unlike the rest."""
    chosen = np.rint(np.array([0.5, 1, 0.25, 0.75, 0])[:EXAMINED] * (len(images) - 1)).astype(int)
    return [images[number] for number in dict.fromkeys(chosen.tolist())]


def _shown(frames: Sequence[Prepared]) -> list[int]:
    """Which frames show enough to begin a reference with."""
    evidence = np.array([frame.features.evidence for frame in frames])
    shown = evidence >= MIN_EVIDENCE
    if not shown.any() and evidence.mean() * np.sqrt(len(frames)) > 2 * MIN_EVIDENCE:  # too faint to tell one by one
        shown = evidence >= evidence.mean()
    return (
        np.flatnonzero(shown & (evidence >= FAINTEST_SEED * np.percentile(evidence[shown], 75))).tolist()
        if shown.any()
        else []
    )


def _seed(frames: Sequence[Prepared], shown: list[int]) -> int:
    """The first frame that resembles one of the next few."""
    for place, number in enumerate(shown):
        others = (frames[other].features.levels[-1] for other in shown[place + 1 : place + 1 + COMPARED])
        if any(likeness(frames[number].features.levels[-1], other) > ALIKE for other in others):
            return number
    return shown[0]


def _tried(frames: Sequence[Features]) -> list[Placement]:
    """The later frames' placements against the first."""
    seed, *others = frames
    tracker = ScanTracker(scan_model(seed.shape, seed.grain, KNOT_SPACING), fit_fully)
    tracker.begin_with(seed)
    return tracker.survey(others, roughly=False)


def _unexplained(frames: Sequence[Features]) -> float:
    """The power of the later frames' features that the first does not explain."""
    powers = [np.nanmean(np.square(frame.levels[0])) for frame in frames[1:]]
    return float(np.mean(powers * (1 - np.square([placement.judgement.match for placement in _tried(frames)]))))


def _pattern_promises(shown: Sequence[Prepared], few: Sequence[Prepared]) -> bool:
    images = [frame.features.levels[0] for frame in shown]
    if (part := suspect_part(images)) is None:
        return False
    pattern = fixed_pattern([image[part] for image in images[:: max(len(images) // TESTED, 1)]])
    crops, even = [frame.features.levels[0][part] for frame in few], np.zeros(len(pattern), np.float32)
    plain, freed = (_unexplained([Features(crop - taken, even, 1) for crop in crops]) for taken in (0, pattern))
    return not freed >= PROMISING * plain  # a part that is void decides nothing


def _with_pattern(scanner: Scanner, shown: Sequence[Prepared], few: Sequence[Prepared]) -> Scanner:
    """With a fixed pattern, if frames seem to have one, and a `few` of them fit better without it."""
    if not _pattern_promises(shown, few):
        return scanner
    stored = in_threads(lambda frame: scanner.stored_features(frame.image)[0], shown)
    other = replace(scanner, pattern=fixed_pattern(stored))
    freed = _unexplained([other.prepare(frame.image).features for frame in few])
    return other if freed < PATTERN_GAIN * _unexplained([frame.features for frame in few]) else scanner


def _bending(frames: Sequence[Features]) -> float:
    """How much the tissue must bend to take the later frames to the first; none if their lines are seen to jitter."""
    placements, seed = _tried(frames), frames[0]
    if 2 * sum(len(placement.jitter) > 0 for placement in placements) > len(placements):
        return 0.0
    # Bends that are too small to matter decide nothing, and a frame that does not fit at all counts as a large one.
    bends = [100.0 if one.judgement.bad else one.variances[BEND] / seed.grain**2 + 0.3 for one in placements]
    return float(np.exp(np.mean(np.log(bends))))


def _with_time_axis(scanner: Scanner, frames: Sequence[Prepared]) -> Scanner:
    """Along the wrong axis, the scanner's quick motion can only pass for the tissue's."""
    other = replace(scanner, axis=1 - scanner.axis)
    usual = _bending([frame.features for frame in frames])
    turned = [other.prepare(frame.image).features for frame in frames]
    return other if _bending(turned) < OTHER_AXIS * usual else scanner


def open_movie(
    recipe: SequenceRecipe,
    wishes: Wishes,
    images: list[np.ndarray],
    numbers: Sequence[int] | None,
    probe: list[np.ndarray],
    own_geometry: bool,
) -> Opened | None:
    """None if no frame shows anything. See `Stabilizer.start`."""
    axes = {"auto": (0, 1), "columns": (0,), "rows": (1,), "none": ()}[wishes.lines]
    # A reference from elsewhere, such as a mean image, tells nothing of how the movie is stored.
    foreign = own_geometry and numbers is None and bool(probe)
    numbers = [0] * len(images) if foreign else range(len(images)) if numbers is None else numbers
    scanner = examine(probe if foreign else _spread(images) + probe, axes, wishes.reversal, wishes.sweep)

    def prepared(scanner: Scanner) -> list[Prepared]:
        if foreign:  # it may be a raw frame or a corrected one
            turned, plain = (replace(scanner, reversed_lines=state) for state in (True, False))
            raw = scanner.reversed_lines and turned.neighbour_evidence(images[0]) > plain.neighbour_evidence(images[0])
            scanner = turned if raw else plain
        flips = [scanner.backward if number % 2 else FORWARD for number in numbers]
        pairs = list(zip(images, flips, strict=True))
        return in_threads(lambda pair: recipe.prepare(scanner, *pair, wishes.device), pairs)

    frames = prepared(scanner)
    if not (shown := _shown(frames)):
        return None
    if wishes.sweep is not None and not scanner.lagging:
        raise InputError("a sweep needs a line axis; give --lines columns or --lines rows")
    steps = [(a, b) for a, b in pairwise(shown) if (numbers[b] - numbers[a]) % 2][:COMPARED]
    if wishes.reversal in ("auto", "frames", "both"):
        pairs = [(frames[a].features, frames[b].features) for a, b in steps]
        if not pairs and len(probe) > 1:  # the first two are neighbours
            pairs = [(scanner.prepare(probe[0]).features, scanner.prepare(probe[1]).features)]
        if (backward := backward_flips(scanner.axis, pairs, wishes.reversal != "auto")) != FORWARD:
            axis = scanner.axis if scanner.lagging or all(backward) else backward.index(False)
            frames = prepared(scanner := replace(scanner, axis=axis, backward=backward))
    seed, growing = _seed(frames, shown), recipe.grows and not wishes.lines_only
    later = [number for number in shown if number > seed]
    few = [seed, *later[:: -(-min(len(later), 2 * COMPARED) // COMPARED) or 1][:COMPARED]]
    if growing and later and scanner.backward == FORWARD:
        if not scanner.lagging and (turned := _with_time_axis(scanner, [frames[n] for n in few])) is not scanner:
            frames = prepared(scanner := turned)
        if (other := _with_pattern(scanner, [frames[n] for n in shown], [frames[n] for n in few])) is not scanner:
            frames = prepared(scanner := other)
    follower = Follower(scanner) if wishes.lines_only else recipe.follower(scanner, frames[seed], wishes.device)
    if isinstance(follower, GrowingReference):
        follower.tracker.jitters = wishes.lines != "none"
    follower.begin(frames, seed, not own_geometry)
    numbered = {} if foreign else dict(zip(numbers, frames, strict=True))
    return Opened(scanner, follower, frames[seed], seed, bool(steps) or len(probe) > 1, numbered)


def warm_up(recipe: SequenceRecipe, device: torch.device, lines_only: bool) -> None:
    """Do what is needed once in a process, so that it delays no frame: load libraries, and compile loops."""
    image = cv2.blur(np.random.default_rng(0).random((64, 64), np.float32), (3, 3))
    scanner = examine([image], (0,), "auto", None)
    frame = recipe.prepare(scanner, image, FORWARD, device)
    follower = Follower(scanner) if lines_only or not recipe.warms_up else recipe.follower(scanner, frame, device)
    follower.begin([frame], 0, True)
    move_frames(image[None], follower.estimate(frame).motion, "cubic", device)
    recipe.load()
