"""From `--reference` to the frames with which a stabilizer starts."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from pareg.core.errors import InputError
from pareg.io.formats import ImageLike
from pareg.io.stack import Stack
from pareg.pipelines.sequences.stabilizer import FIRST_FRAMES, Stabilizer

MOST_AVERAGED = 64
MOST_VALUES, LEAST_FIRST_FRAMES = 60_000_000, 6
"""Of very large frames or volumes, fewer make the reference, so that they fit in memory."""
Reference: TypeAlias = int | range | ImageLike | None


def named_frames(reference: Reference, count: int, what: str = "reference") -> range | None:
    """The frames that `3`, `"3"`, `"10:20"` or `"10-19"` name; None for an image."""
    if isinstance(reference, str) and (match := re.fullmatch(r"(-?\d+)(?:([:-])(\d+))?", reference)):
        first = int(match[1])
        reference = range(first, int(match[3]) + (match[2] == "-")) if match[2] else first
    if isinstance(reference, int | np.integer):
        reference = range(reference, reference + 1)
    if isinstance(reference, range) and not (reference and min(reference) >= 0 and max(reference) < count):
        raise InputError(f"the {what} must be among frames 0 to {count - 1}")
    return reference if isinstance(reference, range) else None


def start_on(stabilizer: Stabilizer, stack: Stack, reference: Reference) -> int | None:
    """Give the stabilizer its reference. Returns the number of the frame whose geometry that has, if one does."""

    def gathered(numbers: Sequence[int]) -> np.ndarray:
        return np.concatenate([stack.read(number, number + 1) for number in numbers])

    numbers, middle = named_frames(reference, len(stack)), len(stack) // 2
    spread = list(dict.fromkeys([max(middle - 1, 0), middle, len(stack) - 1, 0]))
    count = int(np.clip(MOST_VALUES // np.prod(stack.frame_shape), LEAST_FIRST_FRAMES, FIRST_FRAMES))
    if reference is None:
        probe = gathered(spread[:3]) if len(stack) > count else None
        for first in range(0, len(stack), count):
            frames = stack.read(first, first + count)
            if stabilizer.start(frames, probe=probe, numbers=range(first, first + len(frames))):
                return first + (stabilizer.reference_index or 0)
        return None
    if stabilizer.lines_only:
        raise InputError("the reference would have no effect: lines_only leaves frames where they are")
    if numbers is None:
        image = Stack(reference)
        if image.shape != stack.shape:
            raise InputError(f"{image.name} is {image.shape}, but the frames are {stack.shape}")
        frames = image.read(0, LEAST_FIRST_FRAMES)
    else:
        numbers = numbers[:: -(-len(numbers) // MOST_AVERAGED)]
        frames = gathered(numbers)
    if not stabilizer.start(frames, probe=gathered(spread), numbers=numbers, own=True):
        raise InputError("the reference is blank or only noise; choose another")
    return None if numbers is None else numbers[stabilizer.reference_index or 0]
