"""The table of a cohort's cases."""

import re
from pathlib import Path

from pareg.core.errors import InputError
from pareg.io.tables import read_table

FORMS = (("id", "fixed", "moving"), ("id", "stack"), ("id", "subject", "scan"))
OPTIONAL = ("landmarks", "fixed_mask", "moving_mask", "depth_map", "also")
RESERVED = ("summary.csv", "mlflow.db", "mlflow-artifacts")


def read_manifest(path: Path) -> dict[str, dict[str, str]]:
    """By id, each case's files as arguments of its job. Relative paths start at the manifest's folder.

    With subjects, each one's first row is its baseline and no case; the later ones are registered to it.
    """
    table = read_table(path, *FORMS)
    form = next(form for form in FORMS if all(map(table.has, form)))
    columns = {name: table.texts(name) for name in (*form, *OPTIONAL) if table.has(name)}
    cases: dict[str, dict[str, str]] = {}
    baselines: dict[str, str] = {}
    taken = set(RESERVED)
    for number, line in enumerate(table.lines):
        row = {name: texts[number] for name, texts in columns.items() if texts[number]}
        if missing := [name for name in form if name not in row]:
            raise InputError(f"{path}, line {line}: {missing[0]} is empty")
        name, subject = row.pop("id"), row.pop("subject", None)
        if re.search(r'^\.|[/\\:*?"<>|\x00-\x1f]', name) or len(name) > 100 or name.lower() in taken:
            raise InputError(f"{path}, line {line}: the id {name!r} is taken or cannot name a folder")
        taken.add(name.lower())
        files = {role: str((path.parent / text).absolute()) for role, text in row.items()}
        if subject is None:
            cases[name] = files
        elif subject in baselines:
            cases[name] = {"fixed": baselines[subject], "moving": files.pop("scan"), **files}
        else:
            baselines[subject] = files["scan"]
    if not cases:
        raise InputError(f"{path}: no subject has a follow-up")
    return cases
