"""The table of a cohort's cases, checked whole before any work starts."""

import re
import unicodedata
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from pareg.core.errors import InputError
from pareg.io.tables import Table, read_table

FORMS = (("id", "fixed", "moving"), ("id", "stack"), ("id", "subject", "scan"))
PAIR_FILES, MOVIE_FILES = ("landmarks", "fixed_mask", "moving_mask", "depth_map", "also"), ("landmarks", "also")
FROM_BASELINE = ("fixed_mask", "depth_map")
"""On a baseline's row, these hold for each of its follow-ups that names none."""
RESERVED = ("summary.csv", "mlflow.db", "mlflow-artifacts", "measurements")
LONGEST_ID_BYTES = 240
"""File systems take 255 bytes a name, and the case's state file adds a suffix."""
_WINDOWS_REFUSES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.", re.IGNORECASE)


@dataclass
class Manifest:
    cases: dict[str, dict[str, str]] = field(default_factory=dict)
    """By id, each case's files as arguments of its job."""
    faults: dict[str, str] = field(default_factory=dict)
    """By id, why a case cannot run."""
    notes: list[str] = field(default_factory=list)
    """What the table holds that no case uses."""


def _alike(text: str) -> str:
    """Equal for spellings that a person, or a file system, takes for one name."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _columns(table: Table, manifest: Manifest) -> tuple[tuple[str, ...], list[str]]:
    """The columns that every row needs, and all that are used."""
    forms = [form for form in FORMS if all(map(table.has, form))]
    if len(forms) != 1:
        raise InputError(f"{table.path} must have just one set of {' or '.join(map(','.join, forms or FORMS))}")
    form = forms[0]
    known = (*form, *(MOVIE_FILES if "stack" in form else PAIR_FILES))
    used = [name for name in known if table.has(name)]
    for title in table.other_columns(used):
        if meant := get_close_matches(title.strip().lower(), set(known) - set(used), 1, cutoff=0.85):
            raise InputError(f"{table.path}: there is no column {title.strip()!r}; did you mean {meant[0]}?")
        manifest.notes.append(f"the column {title.strip()!r} is not used; these are: {', '.join(known)}")
    return form, used


def _id_fault(name: str) -> str | None:
    if len(name.encode()) > LONGEST_ID_BYTES:
        return f"the id is longer than {LONGEST_ID_BYTES} bytes, so it cannot name a folder"
    return "this id cannot name a folder on Windows" if _WINDOWS_REFUSES.fullmatch(name) else None


def read_manifest(path: Path) -> Manifest:
    """Relative paths start at the manifest's folder."""
    return cases_in(read_table(path, *FORMS), path.parent)


def cases_in(table: Table, base: Path) -> Manifest:
    """Relative paths start at `base`, and either slash separates folders.

    With subjects, each one's first row is its baseline and no case; the later ones are registered to it.
    """
    path, manifest = table.path, Manifest(notes=list(table.notes))
    form, used = _columns(table, manifest)
    columns = {name: table.texts(name) for name in used}
    baselines: dict[str, dict[str, str]] = {}
    spellings: dict[str, str] = {}
    taken, followed = set(RESERVED), set()
    for number, line in enumerate(table.lines):
        row, place = {name: texts[number] for name, texts in columns.items() if texts[number]}, f"{path}, line {line}"
        if missing := [name for name in form if name not in row]:
            raise InputError(f"{place}: {missing[0]} is empty")
        name, subject = row.pop("id"), unicodedata.normalize("NFC", row.pop("subject", ""))
        if re.search(r'^\.|[/\\:*?"<>|\x00-\x1f]', name) or _alike(name) in taken:
            raise InputError(f"{place}: the id {name!r} is taken or cannot name a folder")
        if (other := spellings.setdefault(_alike(subject), subject)) != subject:
            raise InputError(f"{place}: is the subject {subject!r} the same as {other!r}? Spell them alike, or apart")
        taken.add(_alike(name))
        files = {role: str((base / text.replace("\\", "/")).absolute()) for role, text in row.items()}
        if subject and subject not in baselines:
            baselines[subject] = {"fixed": files.pop("scan")} | {k: files.pop(k) for k in FROM_BASELINE if k in files}
            if "moving_mask" in files:
                raise InputError(f"{place}: a baseline is the fixed scan; put its mask under fixed_mask")
            manifest.notes += [f"line {line}: {role} is not used, since a baseline is not moved" for role in files]
            continue
        if subject:
            files = {**baselines[subject], "moving": files.pop("scan"), **files}
            followed.add(subject)
        manifest.cases[name] = files
        if fault := _id_fault(name):
            manifest.faults[name] = fault
    if not manifest.cases:
        raise InputError(f"{path}: no subject has a follow-up")
    manifest.notes += [
        f"the subject {name!r} has a baseline and no follow-up" for name in baselines if name not in followed
    ]
    return manifest
