"""A folder with a file for each frame, slice or run of frames."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path

from natsort import natsorted, ns

from pareg.core.errors import InputError
from pareg.io.frame_names import counters, gap_notes, missing_after, sequence_among, share_a_scheme, were_dropped
from pareg.io.joining import FEW, joined, stacked
from pareg.io.source import UNNAMED, Source, listing, selector

FRAME_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".png", ".npy", ".bmp", ".jpg", ".jpeg", ".mat")
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def _visible(folder: Path) -> list[Path]:
    """In natural order, so that frame2 comes before frame10, and rec.ome.tif before rec_1.ome.tif."""
    found = [path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _SYSTEM_FILES]
    return natsorted(found, key=lambda path: (path.stem.removesuffix(".ome"), path.name), alg=ns.IGNORECASE)


def is_dicom(path: Path) -> bool:
    """DICOM files often have no suffix, or a part of their identifier for one."""
    if path.suffix.lower() in FRAME_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".dcm" or file.read(132)[128:] == b"DICM"


def open_source(folder: Path, wanted: str | None, open_file: Callable[[Path], Source]) -> Source:
    """`wanted` is a pattern of names, or the number of a DICOM series."""
    entries = _visible(folder)
    series = wanted if wanted and wanted.isdigit() else None
    if wanted and not series:
        entries = [path for path in entries if fnmatch(path.name.lower(), wanted.lower())]
    frames = [path for path in entries if path.suffix.lower() in FRAME_SUFFIXES]
    dicoms = list(filter(is_dicom, entries))
    if dicoms and (series or len(frames) <= max(len(dicoms), FEW)):
        from pareg.io import dicom

        source = dicom.open_series(folder, dicoms, series)
    elif frames and not series:
        source = _open_frames(frames, open_file, chosen=wanted is not None)
    else:
        found = f"; name one of {listing(path.name for path in entries)}" if entries and not series else ""
        raise InputError(f"the folder holds no TIFF, PNG, .npy or DICOM frames{f' for {wanted}' * bool(wanted)}{found}")
    used = {path.name for path in source.files}
    rest = [path.name for path in entries if path.name not in used]
    return source.noting(f"left out: {listing(rest)}") if rest and not series else source


def _open_frames(files: list[Path], open_file: Callable[[Path], Source], *, chosen: bool) -> Source:
    opened = lru_cache(4)(open_file)

    def header(path: Path) -> Source:
        """Holds no open file and no table of pages, however many frames there are."""
        return replace(opened(path), read=lambda index: opened(path).read(index), alternative=None)

    def spans_files(path: Path) -> bool:
        return len(header(path).files) > 1

    ome = [path for path in files if ".ome." in path.name.lower()]
    files = ome if ome and spans_files(ome[0]) else files if chosen else sequence_among(files)
    if spans_files(files[0]):  # OME-TIFF, whose metadata says what each file holds
        sets: dict[str, Source] = {}
        covered: set[str] = set()
        for path in files:
            if path.name not in covered:
                sets[path.name] = opened(path)
                covered |= {file.name for file in sets[path.name].files}
        if len(sets) > 1:
            raise InputError(f"the folder holds {len(sets)} OME data sets; name a file of one: {listing(sets)}")
        return sets[files[0].name]
    if not (chosen or share_a_scheme(files) or header(files[0]).labels[0] in "YSC"):
        raise InputError(
            f"{listing(path.name for path in files)} may be separate recordings or channels; name one of them, "
            f"or all in the order of their names as {selector(files[0].parent, '*' + files[0].suffix)}"
        )
    return _arranged(files, header, chosen)


def _run(files: Sequence[Path], header: Callable[[Path], Source]) -> Source:
    parts, names, missing = list(map(header, files)), [path.name for path in files], missing_after(files)
    run = joined(parts, names).noting(*gap_notes(files))
    if not were_dropped(missing):
        return run
    places = [(n, blank) for n, count in enumerate(missing) for blank in (False, *[True] * count)]
    spaced = joined([parts[n].blank() if blank else parts[n] for n, blank in places], [names[n] for n, _ in places])
    return replace(run, spaced=spaced)


def _arranged(files: Sequence[Path], header: Callable[[Path], Source], chosen: bool) -> Source:
    """Channels and slices by their numbers in the names; what remains follows in time."""
    found, folder = counters(files), files[0].parent
    for counter in () if chosen else found:
        if counter.meaning in ("P", "?"):
            patterns = [counter.pattern(group[0]) for group in counter.split(files)]
            kind = "stage positions" if counter.meaning == "P" else "series"
            raise InputError(
                f"the names show {len(patterns)} {kind} ({listing(patterns)}); name one as "
                f"{selector(folder, patterns[0])}, or all in the order of their names as {selector(folder, '*')}"
            )
    for axis in "CZ":
        for counter in (counter for counter in found if counter.meaning == axis):
            groups = counter.split(files)
            patterns = [counter.pattern(group[0]) for group in groups]
            if len(set(map(len, groups))) > 1:
                counts = listing(f"{len(group)} of {name}" for group, name in zip(groups, patterns, strict=True))
                raise InputError(f"there are {counts}; name one as {selector(folder, patterns[0])}")
            return _side_by_side([_arranged(group, header, chosen) for group in groups], patterns, axis)
    return _run(files, header)


def _side_by_side(parts: Sequence[Source], patterns: Sequence[str], axis: str) -> Source:
    whole = stacked(parts, patterns, axis)
    if axis == "Z":
        whole = replace(whole, axes=whole.labels.replace(UNNAMED, "T", 1))
    if all(part.alternative for part in parts):
        whole = replace(whole, alternative=stacked([part.alternative or part for part in parts], patterns, axis))
    if any(part.spaced for part in parts):
        whole = replace(whole, spaced=_side_by_side([part.spaced or part for part in parts], patterns, axis))
    return whole
