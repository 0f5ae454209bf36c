"""One source from several: the files of a folder, or the batches of an appended file."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from pareg.core.errors import InputError
from pareg.io.source import MAX_CHANNELS, UNNAMED, Index, Source, in_plane

FEW = 4
"""So many items along an unnamed axis are as likely to be channels as frames."""


def _merged(parts: Sequence[Source]) -> Source:
    """The first part, with the notes and files of all."""
    files = tuple(dict.fromkeys(file for part in parts for file in part.files))
    notes = (note for part in parts for note in part.notes)
    return replace(parts[0], files=files, alternative=None, spaced=None).noting(*notes)


def _check_alike(parts: Sequence[Source], names: Sequence[str], last: int) -> None:
    """All must agree in their `last` axes, their type and their pixel size."""
    first = parts[0]
    for part, name in zip(parts, names, strict=True):
        if (part.shape[-last:], part.dtype.name) != (first.shape[-last:], first.dtype.name):
            raise InputError(
                f"{name} is {part.shape} {part.dtype.name}, but {names[0]} is {first.shape} {first.dtype.name}"
            )
        if part.affine is not None and first.affine is not None:
            sizes = [np.linalg.norm(affine[:-1, -3:-1], axis=0)[::-1] for affine in (part.affine, first.affine)]
            if np.abs(sizes[0] / sizes[1] - 1).max() > 1e-3:
                raise InputError(f"{name} has pixels of {sizes[0]} mm, but {names[0]} of {sizes[1]} mm")


def _with_axis(part: Source) -> Source:
    return replace(part, shape=(1, *part.shape), read=lambda index: part.read(index[1:])[None][index[0]])


def _concatenated(parts: Sequence[Source], axes: str | None) -> Source:
    starts = [0, *accumulate(part.shape[0] for part in parts)]

    def read(index: Index) -> np.ndarray:
        start, stop, step = index[0].indices(starts[-1])
        first = min(bisect_right(starts, start), len(parts)) - 1
        pieces = [
            parts[n].read((slice(max(start - starts[n], 0), min(stop, starts[n + 1]) - starts[n]), *index[1:]))
            for n in range(first, max(bisect_left(starts, stop), first + 1))
        ]
        return np.concatenate(pieces)[::step]

    return replace(_merged(parts), shape=(starts[-1], *parts[0].shape[1:]), read=read, axes=axes)


def stacked(parts: Sequence[Source], names: Sequence[str], axis: str = UNNAMED) -> Source:
    """Equal parts along a new first axis."""
    first = parts[0]
    _check_alike(parts, names, max(len(part.shape) for part in parts))
    whole = _concatenated([_with_axis(part) for part in parts], axis + first.labels)
    if first.affine is not None and len(first.shape) - ("S" in first.labels) - ("C" in first.labels) == 2:
        return replace(whole, affine=in_plane(first.affine))  # a slice knows nothing of the distance to the next
    return whole


def joined(parts: Sequence[Source], names: Sequence[str]) -> Source:
    """Parts that follow each other: runs of frames are put end to end, and single frames or volumes stacked."""
    if len(parts) == 1:
        return parts[0]
    longest = max(parts, key=lambda part: (len(part.shape), part.shape[0]))
    ndim, lead, equal = len(longest.shape), longest.labels[0], len({part.shape for part in parts}) == 1
    if longest.column_major and ndim > 2:  # MATLAB's frames follow each other along the last axis
        run = joined([replace(part.reversed(), column_major=False) for part in parts], names)
        other = stacked(parts, names) if equal else None
        return replace(run.reversed(), axes=None, column_major=True, alternative=other)
    if lead == "C" and ndim == 3 and (not equal or longest.shape[0] > MAX_CHANNELS):
        lead = "T"  # frames that their files call channels, which the user is then asked about
    if lead not in ("T", "Z", UNNAMED):
        return stacked(parts, names)
    _check_alike(parts, names, ndim - 1)
    runs = [part if len(part.shape) == ndim else _with_axis(part) for part in parts]
    _check_alike(runs, names, ndim - 1)
    run = replace(_concatenated(runs, longest.axes), affine=longest.affine, interval_s=longest.interval_s)
    if not equal:
        return run
    apart, count, rest = stacked(parts, names), longest.shape[0], longest.labels[1:].replace(UNNAMED, "C")
    if lead == "T" or count == 1:
        return replace(run, alternative=apart)
    if lead == "Z":
        note = f"each part is read as a volume of {count} slices; if these are frames, give --axes T{rest}"
        return replace(apart, alternative=run).noting(note)
    if count <= FEW or (longest.axes is None and longest.shape[-1] <= FEW):
        return replace(apart, alternative=run)
    note = f"its parts of {count} images each are put end to end; if each is a volume, give --axes TZ{rest}"
    return replace(run, alternative=apart).noting(note)
