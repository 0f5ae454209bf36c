"""What a cohort's folder remembers of its manifest: whose each case is, when it was scanned, and its regions."""

import csv
import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from pareg.core.errors import InputError
from pareg.io.formats import check_version, reading, split_variable
from pareg.io.inputs import Input
from pareg.io.staging import staged_file

STATES, SUMMARY = ".cases", "summary.csv"
STUDY = f"{STATES}/.study.json"
"""No id begins with a dot, so this is no case's state."""
STUDY_VERSION = 1


def pointer(role: str, file: str) -> Input:
    """Without a fingerprint: regions may be edited, and a result has the fingerprints of what it read."""
    path, variable = split_variable(file)
    path = path.parent.resolve() / path.name
    return Input(role=role, path=path, origin=path, variable=variable)


class StudyRow(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    id: str
    subject: str = ""
    visit: str = ""
    group: str = ""
    time: float | None = None
    files: list[Input] = []
    is_case: bool = True
    """The baseline of repeated scans is none: it has no folder."""
    error: str | None = None
    """Why the last run gave it no result."""
    stale: str | None = None
    """The mark of a result of other files or options that lay in its folder then."""

    def file(self, role: str) -> Input | None:
        return next((file for file in self.files if file.role == role), None)


class Study(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    version: int = STUDY_VERSION
    time_unit: str = ""
    rows: list[StudyRow] = []


def is_cohort(folder: Path) -> bool:
    return (folder / STATES).is_dir() or ((folder / SUMMARY).is_file() and (folder / "mlflow.db").is_file())


def write_study(folder: Path, study: Study) -> None:
    with staged_file(folder / STUDY, [], overwrite=True) as path:
        path.write_text(study.model_dump_json(indent=1, context={"folder": folder.resolve()}), "utf-8")


def _from_summary(folder: Path) -> Study:
    """pareg 0.1.0 kept only the cases' order. A copy that left out hidden folders has no more."""
    with reading(folder / SUMMARY, "CSV"), (folder / SUMMARY).open(encoding="utf-8-sig", newline="") as file:
        rows = []
        for row in csv.DictReader(file):
            name = row["id"] if (folder / row["id"]).exists() else row["id"].removeprefix("'")  # as spreadsheets need
            rows.append(StudyRow(id=name, error=row["error"] if row["state"] == "error" else None))
        return Study(rows=rows)


def read_study(folder: Path) -> Study:
    if not (folder / SUMMARY).is_file():
        raise InputError(f"{folder} has no {SUMMARY}; run pareg batch to its end first")
    if not (folder / STUDY).is_file():
        return _from_summary(folder)
    with reading(folder / STUDY, "pareg"):
        content = json.loads((folder / STUDY).read_text("utf-8"))
        check_version(content["version"], STUDY_VERSION)
        return Study.model_validate(content, context={"folder": folder.resolve()})
