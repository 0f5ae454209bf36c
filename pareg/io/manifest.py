"""The table of a cohort's cases, checked whole before any work starts."""

import re
import unicodedata
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pareg.core.errors import InputError
from pareg.io.formats import split_variable
from pareg.io.study_file import Study, StudyRow, pointer
from pareg.io.tables import Table, read_table

FORMS = (("id", "fixed", "moving"), ("id", "stack"), ("id", "subject", "scan"))
PAIR_FILES, MOVIE_FILES = ("landmarks", "fixed_mask", "moving_mask", "depth_map", "also"), ("landmarks", "also")
STUDY_COLUMNS = ("subject", "visit", "time", "group", "rois")
"""They say what a row is to the study, and leave its result as it is."""
FROM_BASELINE = ("fixed_mask", "depth_map")
"""On a baseline's row, these hold for each of its follow-ups that names none."""
RESERVED = ("summary.csv", "report.html", "mlflow.db", "mlflow-artifacts", "measurements")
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
    study: Study = field(default_factory=Study)
    """Every row, baselines too."""


def _alike(text: str) -> str:
    """Equal for spellings that a person, or a file system, takes for one name."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _columns(table: Table, manifest: Manifest) -> tuple[tuple[str, ...], list[str]]:
    """The columns that every row needs, and all that are used."""
    forms = [form for form in FORMS if all(map(table.has, form))]
    if len(forms) != 1:
        raise InputError(f"{table.path} must have just one set of {' or '.join(map(','.join, forms or FORMS))}")
    form = forms[0]
    known = dict.fromkeys((*form, *(MOVIE_FILES if "stack" in form else PAIR_FILES), *STUDY_COLUMNS))
    used = [name for name in known if table.has(name)]
    for title in table.other_columns(used):
        if meant := get_close_matches(title.strip().lower(), set(known) - set(used), 1, cutoff=0.85):
            raise InputError(f"{table.path}: there is no column {title.strip()!r}; did you mean {meant[0]}?")
        manifest.notes.append(f"the column {title.strip()!r} is not used; these are: {', '.join(known)}")
    return (*form, "subject") if "subject" in used and any(table.texts("subject")) else form, used


def _times(table: Table, subjects: list[str]) -> tuple[list[float | None], str]:
    """Each row's time, and the unit. Dates count in days from their subject's first row, and never leave the table."""
    texts = table.texts("time") if table.has("time") else [""] * len(subjects)
    if not any(texts):
        return [None] * len(texts), ""
    if not re.match(r"\d{4}-\d\d-", next(filter(None, texts))):
        stated = table.without([row for row, text in enumerate(texts) if not text], "no time")
        numbers = iter(stated.numbers(["time"])[:, 0].tolist())
        return [next(numbers) if text else None for text in texts], table.unit("time") or ""
    if table.has("fixed"):
        raise InputError(
            f"{table.path}: the fixed scans have no dates to count from; give the time since then as a number, "
            "or each scan a row of id,subject,scan"
        )
    days: list[float | None] = []
    starts: dict[str, datetime] = {}
    for line, text, subject in zip(table.lines, texts, subjects, strict=True):
        try:
            date = datetime.fromisoformat(text) if text else None
            days.append((date - starts.setdefault(_alike(subject), date)) / timedelta(1) if date else None)
        except (TypeError, ValueError):
            raise InputError(f"{table.path}, line {line}: the time {text!r} is no date like those above it") from None
    return days, "days"


def _id_fault(name: str) -> str | None:
    if len(name.encode()) > LONGEST_ID_BYTES:
        return f"the id is longer than {LONGEST_ID_BYTES} bytes, so it cannot name a folder"
    return "this id cannot name a folder on Windows" if _WINDOWS_REFUSES.fullmatch(name) else None


def read_manifest(path: Path) -> Manifest:
    """Relative paths start at the manifest's folder."""
    return cases_in(read_table(path, *FORMS), path.parent)


def cases_in(table: Table, base: Path) -> Manifest:
    """Relative paths start at `base`, and either slash separates folders.

    With a column `scan`, each subject's first row is its baseline and no case; the later ones are registered to it.
    """
    path, manifest = table.path, Manifest(notes=list(table.notes))
    form, used = _columns(table, manifest)
    columns = {name: table.texts(name) for name in used}
    times, manifest.study.time_unit = _times(table, columns.get("subject", [""] * len(table.lines)))
    baselines: dict[str, dict[str, str]] = {}
    spellings: dict[str, str] = {}
    firsts: dict[str, StudyRow] = {}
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
        labels: dict[str, Any] = {"visit": row.pop("visit", ""), "group": row.pop("group", ""), "time": times[number]}
        row.pop("time", None)
        files = {role: str((base / text.replace("\\", "/")).absolute()) for role, text in row.items()}
        entry = StudyRow(id=name, subject=subject, files=[pointer(*file) for file in files.items()], **labels)
        manifest.study.rows.append(entry)
        if (rois := files.pop("rois", None)) and not split_variable(rois)[0].exists():
            manifest.notes.append(f"line {line}: {rois} is missing; pareg measure will need it")
        first = firsts.setdefault(subject or name, entry)
        if first.time is not None and entry.time is not None and entry.time < first.time:
            manifest.notes.append(f"line {line} is earlier than its subject's first row, which is the baseline")
        if "scan" in form and subject not in baselines:
            baselines[subject] = {"fixed": files.pop("scan")} | {k: files.pop(k) for k in FROM_BASELINE if k in files}
            entry.is_case = False
            if "moving_mask" in files:
                raise InputError(f"{place}: a baseline is the fixed scan; put its mask under fixed_mask")
            if "landmarks" in files:
                manifest.notes.append(f"line {line}: landmarks is not used, since a baseline is not moved")
            continue
        if "scan" in form:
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
