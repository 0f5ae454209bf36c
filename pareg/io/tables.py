"""CSV tables as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pareg.core.errors import InputError
from pareg.io.formats import reading

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def _key(name: str) -> str:
    """`Fixed X (mm)` as `fixed_x`."""
    return re.sub(r"[\s.-]+", "_", re.sub(r"[(\[]\s*(mm|px)\s*[)\]]", "", name.lower()).strip("# \t\xa0"))


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file."""

    def has(self, name: str) -> bool:
        return name in map(_key, self.header)

    def position(self, name: str) -> int:
        keys = [_key(title) for title in self.header]
        if keys.count(name) != 1:
            raise InputError(f"{self.path}: one column {name} is needed, and there are {keys.count(name)}")
        return keys.index(name)

    def texts(self, name: str) -> list[str]:
        return [row[self.position(name)].strip() for row in self.rows]

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """(rows, names). A decimal comma is read as such unless the table has decimal points too."""
        columns = [self.texts(name) for name in names]
        points = any("." in text for column in columns for text in column)
        for name, column in zip(names, columns, strict=True):
            for row, text in enumerate(column):
                column[row] = (text if points else text.replace(",", ".")).replace("\N{MINUS SIGN}", "-")
                if not _NUMBER.fullmatch(column[row]) or not np.isfinite(float(column[row])):
                    raise InputError(
                        f"{self.path}, line {self.lines[row]}: {name} is {text!r}, which is no plain number"
                    )
        return np.array(columns, float).T


def read_table(path: Path, *headers: Sequence[str]) -> Table:
    """The table below the first line that has all columns of one of `headers`, in any letter case."""
    with reading(path, "CSV"), path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        lines = file.readlines()
    for start, line in enumerate(lines[:100]):
        for delimiter in ",;\t|":
            with reading(path, "CSV"):
                keys = set(map(_key, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])))
                if any(keys >= set(wanted) for wanted in headers):
                    return _parse(path, lines, start, delimiter)
    if "\0" in "".join(lines[:2]):
        raise InputError(f"{path}: this is not UTF-8 text; save it as CSV UTF-8")
    raise InputError(f"{path}: no line names the columns {' or '.join(','.join(wanted) for wanted in headers)}")


def _parse(path: Path, lines: list[str], start: int, delimiter: str) -> Table:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    header = next(reader)
    while not header[-1].strip():
        header.pop()
    table = Table(path, header, [], [])
    for row in reader:
        # A row that begins with a spreadsheet's #N/A is no comment.
        if not "".join(row).strip() or (row[0].startswith("# ") and len(row) < len(header)):
            continue
        if "".join(row[len(header) :]).strip():
            raise InputError(
                f"line {start + reader.line_num} has {len(row)} cells under {len(header)} columns; "
                "with decimal commas, separate the columns by semicolons"
            )
        table.rows.append((row + [""] * len(header))[: len(header)])
        table.lines.append(start + reader.line_num)
    if not table.rows:
        raise InputError("the table has no rows")
    return table


def _cell(value: object) -> object:
    if isinstance(value, float | np.floating):
        return f"{value:.7g}" if np.isfinite(value) else ""
    # A spreadsheet would run such text as a formula.
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([_cell(value) for value in row] for row in (header, *rows))


def write_rows(path: Path, rows: Sequence[Mapping[str, object]], first: Sequence[str] = ()) -> None:
    """A column for every key of any row, after the `first` ones."""
    columns = list(dict.fromkeys([*first, *(key for row in rows for key in row)]))
    write_table(path, columns, ([row.get(key) for key in columns] for row in rows))
