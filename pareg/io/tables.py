"""Tables as people and spreadsheets save them: CSV and Excel workbooks."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path

import numpy as np

from pareg.core.errors import InputError
from pareg.io.formats import reading

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_BYTES = 200_000_000
"""Of a table or another text file: some millions of rows."""
MAX_TITLE_LINES = 100
DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_UNIT = re.compile(r"[(\[]\s*([^()\[\]]*?)\s*[)\]]\s*$")
_BLANKS = " \t\r\n\xa0\u202f\u200b\ufeff"

Rows = Iterator[tuple[int, list[str]]]
"""Each row's line in the file, and its cells."""


def _key(title: str) -> str:
    """`Fixed X (mm)` and `fixedX` as `fixed_x`."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", _UNIT.sub("", title))
    return re.sub(r"[\s._-]+", "_", words.lower().strip("#" + _BLANKS))


@dataclass(frozen=True)
class Table:
    """Columns are asked for in lower case, with underscores and without a unit."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file."""
    notes: tuple[str, ...] = ()
    """What the file holds besides, and is left out."""

    def has(self, name: str) -> bool:
        return name in map(_key, self.header)

    def position(self, name: str) -> int:
        keys = [_key(title) for title in self.header]
        if keys.count(name) != 1:
            raise InputError(f"{self.path}: one column {name} is needed, and there are {keys.count(name)}")
        return keys.index(name)

    def unit(self, name: str) -> str | None:
        """What stands in brackets after a column's name."""
        stated = _UNIT.search(self.header[self.position(name)])
        return stated[1] if stated else None

    def other_columns(self, known: Iterable[str]) -> list[str]:
        """The titles of the columns that hold something and are not among `known`."""
        names = set(known)
        return [
            title.strip() or f"column {column + 1}"
            for column, title in enumerate(self.header)
            if _key(title) not in names and any(row[column].strip(_BLANKS) for row in self.rows)
        ]

    def without(self, rows: Iterable[int], reason: str) -> "Table":
        """Without these rows, which a note names."""
        dropped = set(rows)
        kept = [row for row in range(len(self.rows)) if row not in dropped]
        if not kept:
            raise InputError(f"{self.path}: the table has no rows but for {reason}")
        notes = [f"line {self.lines[row]} is left out: {reason}" for row in sorted(dropped)]
        rest = replace(self, rows=[self.rows[row] for row in kept], lines=[self.lines[row] for row in kept])
        return replace(rest, notes=(*self.notes, *notes))

    def texts(self, name: str) -> list[str]:
        column = self.position(name)
        return [row[column].strip(_BLANKS) for row in self.rows]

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


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{size:,} bytes of text are above the limit of {MAX_BYTES:,}")


def read_text(path: Path) -> str:
    """A file in UTF-8, UTF-16 or UTF-32. No character is ever replaced, since two names could then become one."""
    with reading(path):
        _check_size(path.stat().st_size)
        data = path.read_bytes()
        try:
            return data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"line {line} is not {error.encoding.upper()} text; "
                "save the file as UTF-8 (in Excel, as CSV UTF-8 or .xlsx)"
            ) from None


def _csv_rows(lines: list[str], start: int, delimiter: str) -> Rows:
    # Strict, because a quotation mark that is never closed would swallow the rows below it.
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            yield line, row
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} has a stray quotation mark or is no CSV ({error})") from None


def _is_header(row: list[str], headers: Sequence[Sequence[str]]) -> bool:
    keys = set(map(_key, row))
    return any(keys >= set(wanted) for wanted in headers)


def _read_csv(path: Path, headers: Sequence[Sequence[str]]) -> Table | None:
    lines = io.StringIO(read_text(path), newline="").readlines()
    for start, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in DELIMITERS:
            if _is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []), headers):
                return _table(path, _csv_rows(lines, start, delimiter))
    return None


def _shown(value: object) -> str:
    """A workbook's cell as text."""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)


def _read_workbook(path: Path, headers: Sequence[Sequence[str]]) -> Table | None:
    import zipfile

    import openpyxl

    with path.open("rb") as file:
        _check_size(sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        sheets = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some writers state too few rows
            sheets[sheet.title] = [list(map(_shown, row)) for row in sheet.iter_rows(values_only=True)]
    starts = {
        title: start
        for title, rows in sheets.items()
        for start, row in reversed(list(enumerate(rows[:MAX_TITLE_LINES])))
        if _is_header(row, headers)
    }
    if len(starts) > 1:
        raise InputError(f"the sheets {', '.join(starts)} each hold such a table; save the one to use on its own")
    for title, start in starts.items():
        width = max(map(len, sheets[title]))
        rows = (row + [""] * (width - len(row)) for row in sheets[title])
        table = _table(path, islice(enumerate(rows, 1), start, None))
        others = [other for other, cells in sheets.items() if other != title and any(map(any, cells))]
        return replace(table, notes=(*table.notes, *(f"the sheet {other} is left out" for other in others)))
    return None


def _table(path: Path, rows: Rows) -> Table:
    header = next(rows)[1]
    # In CSV, cells beyond the last title may be the halves of numbers with decimal commas.
    while path.suffix.lower() not in WORKBOOK_SUFFIXES and not header[-1].strip(_BLANKS):
        header.pop()
    table, comments = Table(path, header, [], []), []
    for line, row in rows:
        cells = (row + [""] * len(header))[: len(header)]
        if not "".join(row).strip(_BLANKS) or cells == header:  # tables that were joined repeat their header
            continue
        if row[0].startswith("# ") and not cells[-1].strip():  # a spreadsheet's #N/A is no comment
            comments.append(f"line {line} is left out: a comment")
        elif "".join(row[len(header) :]).strip(_BLANKS):
            raise InputError(
                f"line {line} has {len(row)} cells under {len(header)} columns; "
                "with decimal commas, separate the columns by semicolons"
            )
        else:
            table.rows.append(cells)
            table.lines.append(line)
    if not table.rows:
        raise InputError("the table has no rows")
    return replace(table, notes=tuple(comments))


def read_table(path: Path, *headers: Sequence[str]) -> Table:
    """The table below the first line that has all columns of one of `headers`, in any letter case."""
    workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    with reading(path, ".xlsx" if workbook else "CSV"):
        if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
            raise InputError("save this spreadsheet as .xlsx or as CSV UTF-8")
        table = (_read_workbook if workbook else _read_csv)(path, headers)
        if table is None:
            raise InputError(f"no line names the columns {' or '.join(','.join(wanted) for wanted in headers)}")
        return table


def _cell(value: object) -> object:
    if isinstance(value, float | np.floating):
        return f"{value:.7g}" if np.isfinite(value) else ""
    # A spreadsheet would run such text as a formula.
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([_cell(value) for value in row] for row in chain([header], rows))


def append_row(path: Path, row: Mapping[str, object]) -> None:
    """A new file gets the keys as its header first."""
    with path.open("a", newline="", encoding="utf-8") as file:
        rows: list[Iterable[object]] = [row.values()] if file.tell() else [row.keys(), row.values()]
        csv.writer(file).writerows(map(_cell, cells) for cells in rows)


def write_rows(path: Path, rows: Sequence[Mapping[str, object]], first: Sequence[str] = ()) -> None:
    """A column for every key of any row, after the `first` ones."""
    columns = list(dict.fromkeys([*first, *(key for row in rows for key in row)]))
    write_table(path, columns, ([row.get(key) for key in columns] for row in rows))
