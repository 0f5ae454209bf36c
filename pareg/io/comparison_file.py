"""comparison.json: what a comparison's runs have in common, and what tells each from the others."""

import json
import uuid
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from pareg.io.formats import check_version, reading
from pareg.io.staging import listed_files
from pareg.io.swap import finish_swap

COMPARISON, FORMAT_VERSION = "comparison.json", 1


def _new_id() -> str:
    return uuid.uuid4().hex[:12]


class ComparedRun(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    id: str = Field(default_factory=_new_id)
    """By which MLflow's copy is known. A run that is made again gets another."""
    choices: dict[str, Any]
    """The method, its settings and the verb's options, with their defaults."""
    began: float
    ended: float
    """Both in seconds since the epoch."""
    peak_memory_mb: float
    error: str | None = None
    """Of a crash, which leaves no folder."""


class ComparisonRecord(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    format_version: int = FORMAT_VERSION
    id: str = Field(default_factory=_new_id)
    case: dict[str, Any]
    """The inputs by their content, and the options that say how they are read and scored."""
    runs: dict[str, ComparedRun] = {}
    """By the names of their folders."""
    withdrawn: list[str] = []
    """The ids of runs that were part of it once."""

    def withdraw(self, name: str) -> None:
        self.withdrawn.append(self.runs.pop(name).id)


def read_comparison(folder: Path) -> ComparisonRecord | None:
    finish_swap(folder)
    if COMPARISON not in listed_files(folder):
        return None
    with reading(folder / COMPARISON, "pareg"):
        content = json.loads((folder / COMPARISON).read_text("utf-8"))
        check_version(content["format_version"], FORMAT_VERSION)
        return ComparisonRecord.model_validate(content)


def write_comparison(folder: Path, record: ComparisonRecord) -> None:
    (folder / COMPARISON).write_text(record.model_dump_json(indent=1) + "\n", "utf-8")
