"""What the names of a folder's files say: which belong together, and which numbers count channels or positions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pareg.core.errors import InputError
from pareg.io.joining import FEW
from pareg.io.source import listing, selector

_ALWAYS = {
    **dict.fromkeys(("ch", "chan", "channel", "wl", "wavelength", "lambda"), "C"),
    **dict.fromkeys(("pos", "position", "well", "tile"), "P"),
}
_BESIDE_TIME = {
    **dict.fromkeys(("c", "w"), "C"),
    **dict.fromkeys(("p", "s", "m", "xy", "series", "scene"), "P"),
    **dict.fromkeys(("z", "slice", "plane"), "Z"),
    **dict.fromkeys(("t", "time", "frame", "cycle", "part", "file"), "T"),
}
"""Words that mean something only where a second number changes: `s001`, `s002`... alone are slices."""
MOST_DROPPED = 0.5
"""Numbers that skip more than this share of the files' count tell sessions apart, or the time of day."""


def _words(path: Path) -> tuple[str, ...]:
    return (*re.findall(r"[^\W\d_]+", path.stem.lower()), path.suffix.lower())


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "*", path.stem) + path.suffix


def sequence_among(files: Sequence[Path]) -> list[Path]:
    """The files that differ only in their numbers, without a preview or an average beside them."""
    groups: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for path in files:
        groups[_words(path)].append(path)
    runs = [group for group in groups.values() if len(group) > 1]
    if len(runs) == 1 and (2 * len(runs[0]) >= len(files) or len({path.suffix.lower() for path in files}) > 1):
        # The first file of a split recording may have no number: rec.tif, rec_X2.tif, rec_X3.tif.
        members, first, found = set(runs[0]), runs[0][0], counters(runs[0])
        counted = len(found) == 1 and found[0].meaning is None and found[0].values[0] == 2
        return [path for path in files if path in members or (counted and _leads(path, first))]
    kinds = {path.suffix.lower() for path in files}
    if 2 * sum(map(len, runs)) <= len(files) and len(kinds) == 1:
        return list(files)
    largest_first = sorted(runs or groups.values(), key=lambda group: -sum(path.stat().st_size for path in group))
    patterns = [_pattern(group[0]) for group in largest_first]
    raise InputError(
        f"the folder mixes {listing(patterns)}; name the frames, as in {selector(files[0].parent, patterns[0])}"
    )


def _leads(path: Path, first: Path) -> bool:
    return path.suffix == first.suffix and first.name.startswith(path.name.split(".")[0])


def share_a_scheme(files: Sequence[Path]) -> bool:
    """Whether the names differ only in their numbers, which the first may lack."""
    return len({_words(path) for path in files[_leads(files[0], files[-1]) :]}) <= 1


@dataclass(frozen=True)
class Counter:
    """A number in the names that is not the same in all."""

    place: int
    """Among the numbers of a name."""
    values: list[int]
    meaning: str | None
    """T, Z, C or P (a stage position), if a word beside it says so; ? if it only looks like one of these."""

    def split(self, files: Sequence[Path]) -> list[list[Path]]:
        """The files for each of its values."""
        groups: dict[int, list[Path]] = defaultdict(list)
        for path, value in zip(files, self.values, strict=True):
            groups[value].append(path)
        return [groups[value] for value in sorted(groups)]

    def pattern(self, path: Path) -> str:
        """What picks the files that have this one's value."""
        pieces = re.split(r"(\d+)", path.stem)
        pieces[1::2] = [text if place == self.place else "[0-9]*" for place, text in enumerate(pieces[1::2])]
        return "".join(pieces) + path.suffix


def counters(files: Sequence[Path]) -> list[Counter]:
    numbers = [re.findall(r"\d+", path.stem) for path in files]
    if len({len(row) for row in numbers}) > 1 or len(set(map(_words, files))) > 1:
        return []
    columns = {place: list(map(int, column)) for place, column in enumerate(zip(*numbers, strict=True))}
    columns = {place: column for place, column in columns.items() if len(set(column)) > 1}
    texts = re.split(r"\d+", files[0].stem.lower())
    words = _ALWAYS | (_BESIDE_TIME if len(columns) > 1 else {})
    found = []
    for place, column in columns.items():
        before = re.findall(r"[^\W\d_]+", texts[place])[-1:] or [""]
        meaning = "C" if re.match(r"[ _-]?nm(?![a-z])", texts[place + 1]) else words.get(before[0])
        # Where every other number repeats for each of a few values, these are channels of some kind, or takes.
        repeats = len(columns) > 1 and len(set(column)) <= FEW and _is_crossed(column, numbers, place)
        found.append(Counter(place, column, meaning or ("?" if repeats else None)))
    return found


def _is_crossed(column: list[int], numbers: list[list[str]], place: int) -> bool:
    others = {(*row[:place], *row[place + 1 :]) for row in numbers}
    return len(others) >= len(set(column)) and len(others) * (len(set(column)) - 1) < len(numbers) - 1


def missing_after(files: Sequence[Path]) -> list[int]:
    """How many numbers are skipped after each file, where they are numbered one by one."""
    skips = (np.diff(counter.values) - 1 for counter in counters(files))
    counted = [[*skipped.tolist(), 0] for skipped in skips if skipped.min() == np.median(skipped) == 0]
    return min(counted, key=sum, default=[0] * len(files))


def were_dropped(missing: Sequence[int]) -> bool:
    """Whether the numbers that `missing_after` counts are those of lost files."""
    return 0 < sum(missing) <= MOST_DROPPED * len(missing)


def gap_notes(files: Sequence[Path]) -> list[str]:
    """Where files that are numbered one by one skip a number, or start without one."""
    if len(files) > 1 and re.search(r"\d", files[1].stem) and not re.search(r"\d", files[0].stem):
        return [f"{files[0].name} has no number, and is read first"]
    before = [path.name for path, count in zip(files, missing_after(files), strict=True) if count]
    return [f"numbers are missing after {listing(before)}"] if before else []
