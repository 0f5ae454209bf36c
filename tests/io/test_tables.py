from datetime import datetime

import openpyxl
import pytest

from pareg import InputError
from pareg.io.tables import read_table

COLUMNS = ("id", "subject")
TEXT = "id,subject\r\n1,Müller\r\n2,Möller\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_names_keep_every_letter(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes(TEXT.encode(encoding))
    assert read_table(tmp_path / "a.csv", COLUMNS).texts("subject") == ["Müller", "Möller"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(TEXT.encode("cp1252"), "line 2 is not UTF-8"), (TEXT.replace("Mü", '"Mü').encode(), "line 2 has a stray quot")],
)
def test_text_that_would_merge_or_lose_rows_is_refused(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "a.csv", COLUMNS)


def test_a_workbook_gives_its_table_and_names_the_rest(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Cases")
    for row in (
        ["Study"],
        [],
        ["ID", "Subject", "Depth (mm)"],
        [1, "Müller", 0.1],
        [datetime(2026, 3, 4), "Möller", 2],
    ):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", COLUMNS)
    assert (table.texts("id"), table.texts("subject")) == (["1", "2026-03-04"], ["Müller", "Möller"])
    assert (table.lines, table.numbers(["depth"]).tolist(), table.unit("depth")) == ([4, 5], [[0.1], [2]], "mm")
    assert (table.other_columns(COLUMNS), table.notes) == (["Depth (mm)"], ("the sheet Sheet is left out",))

    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="Cases, Cases Copy each hold"):
        read_table(tmp_path / "a.xlsx", COLUMNS)
