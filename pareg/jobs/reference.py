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
Reference: TypeAlias = int | range | ImageLike | None


def _reference_frames(reference: Reference, count: int) -> range | None:
    """The frames that `3`, `"3"`, `"10:20"` or `"10-19"` name; None for an image."""
    if isinstance(reference, str) and (match := re.fullmatch(r"(-?\d+)(?:([:-])(\d+))?", reference)):
        first = int(match[1])
        reference = range(first, int(match[3]) + (match[2] == "-")) if match[2] else first
    if isinstance(reference, int | np.integer):
        reference = range(reference, reference + 1)
    if isinstance(reference, range) and not (reference and min(reference) >= 0 and max(reference) < count):
        raise InputError(f"the reference must be among frames 0 to {count - 1}")
    return reference if isinstance(reference, range) else None


def start_on(stabilizer: Stabilizer, stack: Stack, reference: Reference) -> int | None:
    """Give the stabilizer its reference. Returns the number of the frame whose geometry that has, if one does."""

    def gathered(numbers: Sequence[int]) -> np.ndarray:
        return np.concatenate([stack.read(number, number + 1) for number in numbers])

    probe = gathered(sorted({0, len(stack) // 2, len(stack) - 1})) if stabilizer.lines == "auto" else None
    numbers = _reference_frames(reference, len(stack))
    if reference is None:
        for first in range(0, len(stack), FIRST_FRAMES):
            if stabilizer.start(stack.read(first, first + FIRST_FRAMES), probe=probe):
                return first + (stabilizer.reference_index or 0)
        return None
    if numbers is None:
        image = Stack(reference)
        if image.shape != stack.shape:
            raise InputError(f"{image.name} is {image.shape}, but the frames are {stack.shape}")
        frames = image.read(0, FIRST_FRAMES)
    else:
        numbers = numbers[:: -(-len(numbers) // MOST_AVERAGED)]
        frames = gathered(numbers)
    if not stabilizer.start(frames, probe=probe):
        raise InputError("the reference is blank or only noise; choose another")
    return None if numbers is None else numbers[stabilizer.reference_index or 0]
