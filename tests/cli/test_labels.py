"""`--labels` returns the user's cells with their values, and their types where it can."""

import csv
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook


def labelled(shell, file, ending, flags=""):
    """Return the header and the rows, without the clusters."""
    shell.text(f"fit {file} -k 2 --labels out.{ending} {flags}")
    if ending == "xlsx":
        with CalamineWorkbook.from_path("out.xlsx") as book:
            rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    elif ending == "parquet":
        table = pq.read_table("out.parquet")
        rows = [table.column_names, *(list(row.values()) for row in table.to_pylist())]
    else:
        rows = list(csv.reader(Path("out.csv").read_text("utf-8").splitlines()))
    return [row[:-1] for row in rows]


def typed(rows):
    return [[(cell, type(cell)) for cell in row] for row in rows]


@pytest.mark.parametrize("ending", ["xlsx", "parquet"])
@pytest.mark.parametrize("seed", range(6))
def test_numbers_keep_their_values_in_any_locale(shell, ending, seed):
    rng = np.random.default_rng(seed)
    rows = list(
        zip(rng.integers(-9000, 30_000, 9).tolist(), rng.normal(0, 999, 9).tolist(), strict=True)
    )
    marks = str.maketrans(",.", [",.", ".,", " ,"][seed % 3])
    lines = [f"{n:,};{x:,}\n".translate(marks) for n, x in rows]
    Path("t.csv").write_text("n;x\n" + "".join(lines))
    assert labelled(shell, "t.csv", ending, "--ignore n")[1:] == list(map(list, rows))


def test_text_gets_the_types_that_it_spells(shell):
    Path("t.csv").write_text(
        ",x,n,zip,card,day,ok,price\n"
        "a,1.5,1,00501,4111111111111111,2024-01-31,true,$5\n"
        "<r>b</r>,NA,,10001,4111111111111112,2024-02-01,false,=1+1\n"
        "c,9.5,3,10002,4111111111111113,,true,$7\n"
    )
    first = ["a", 1.5, 1, "00501", "4111111111111111", date(2024, 1, 31), True, "$5"]
    second = ["<r>b</r>", None, None, "10001", "4111111111111112", date(2024, 2, 1), False, "=1+1"]
    assert typed(labelled(shell, "t.csv", "parquet", "--columns x")[1:3]) == typed([first, second])
    sheet = labelled(shell, "t.csv", "xlsx", "--columns x")
    assert sheet[1:3] == [first, [second[0], "NA", "", *second[3:]]]
    assert sheet[0][0] == labelled(shell, "t.csv", "csv", "--columns x")[0][0] == ""


def test_a_workbook_keeps_its_cells(shell):
    header = ["x", "zip", "day", "at", "clock", "took", "ok", "mixed", 2024.0]
    day, at, took = date(2024, 3, 1), datetime(2024, 3, 1, 9, 30), timedelta(hours=26, minutes=5)
    rows = [
        [1.234, "00501", day, at, time(9, 5), took, True, "12", 1.0],
        [9.5, "10001", day, day, time(9, 6), took, False, 12.0, 2.0],
    ]
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        formats = {2: "dd/mm/yyyy", 3: "dd/mm/yyyy hh:mm", 4: "hh:mm", 5: "[h]:mm"}
        for index, row in enumerate([["Title"], header, *rows]):
            for position, cell in enumerate(row):
                style = book.add_format({"num_format": formats.get(position, "General")})
                sheet.write(index, position, cell, style)
    assert typed(labelled(shell, "t.xlsx", "xlsx", "--columns x")) == typed([header, *rows])
    assert typed(labelled(shell, "t.xlsx", "parquet", "--columns x")[1:2]) == typed(
        [[*rows[0][:-1], 1]]
    )
    assert labelled(shell, "t.xlsx", "csv", "--columns x")[1] == [
        *("1.234", "00501", "2024-03-01", "2024-03-01 09:30:00", "09:05:00", "26:05:00"),
        *("True", "12", "1"),
    ]


def test_a_sheet_keeps_its_number_formats(shell):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("B2", ["zip", "rate"])
        sheet.write_column("B3", [501, 10001], book.add_format({"num_format": "00000"}))
        sheet.write_column("C3", [0.25, 0.5], book.add_format({"num_format": "0.0%"}))
    assert labelled(shell, "t.xlsx", "csv")[1] == ["00501", "0.25"]
    assert labelled(shell, "t.xlsx", "parquet")[1] == ["00501", 0.25]
    assert labelled(shell, "t.xlsx", "xlsx")[1] == [501, 0.25]
    formats = [cell.number_format for cell in openpyxl.load_workbook("out.xlsx").active[2]]
    assert formats == ["00000", "0.0%", "General"]


def test_parquet_keeps_its_types(shell):
    table = pa.table(
        {
            "x": pa.array([0.1, 9.5], pa.float32()),
            "code": ["12", "13"],
            "big": [2**60, 5],
            "money": [Decimal("1.25"), None],
            "zoned": [datetime(2024, 1, 1, tzinfo=UTC)] * 2,
            "old": [date(1850, 1, 1), date(2024, 1, 1)],
            "tags": [["a"], []],
            "kind": pa.array(["a", "b"]).dictionary_encode(),
        }
    )
    pq.write_table(table, "t.parquet")
    shell.text("fit t.parquet -k 2 --columns x --labels out.parquet")
    assert pq.read_table("out.parquet").drop_columns("cluster") == pq.read_table("t.parquet")
    assert labelled(shell, "t.parquet", "xlsx", "--columns x")[1] == [
        *(0.1, "12", str(2**60), 1.25, "2024-01-01 00:00:00+00:00", "1850-01-01", '["a"]', "a")
    ]


def test_text_too_long_for_a_sheet_is_not_cut(shell):
    Path("t.csv").write_text(f"x,text\n1.5,a\n9.5,{'b' * 40_000}\n")
    assert "too long for a sheet" in shell.error("fit t.csv -k 2 --labels out.xlsx")
    assert not Path("out.xlsx").exists()


@pytest.mark.parametrize("flags", ["", "--columns n"])
def test_an_amount_settles_the_decimal_mark_of_the_labelled_file(shell, flags):
    Path("t.csv").write_text('mass,price,n\n"1,5 kg",1.200,1\n"2,5 kg",25.500,9\n')
    rows = labelled(shell, "t.csv", "parquet", flags)[1:]
    assert rows == [["1,5 kg", 1200, 1], ["2,5 kg", 25500, 9]]


@pytest.mark.parametrize("flags", ["", "--metric cosine"])
@pytest.mark.parametrize(("mark", "wanted"), [(",", [25500, 1200]), (".", [25.5, 1.2])])
def test_later_files_are_labelled_by_the_model_s_decimal_mark(shell, flags, mark, wanted):
    Path("t.csv").write_text("x;n\n1,5;3\n2,5;1\n9,5;7\n".replace(",", mark))
    shell.text(f"fit t.csv -k 2 --model model {flags}")
    Path("later.tsv").write_text("x\tn\n25.500\t1\n1.200\t2\n")
    shell.text("predict model later.tsv --labels out.parquet")
    assert pq.read_table("out.parquet")["x"].to_pylist() == wanted


@pytest.mark.parametrize(
    "ending, wanted", [("csv", "#DIV/0!"), ("xlsx", "#DIV/0!"), ("parquet", None)]
)
def test_error_cells_of_a_sheet(shell, ending, wanted):
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([["x", "y"], [1, 1.5], [2], [8, 8.5], [9, 9.5]]):
            sheet.write_row(index + 1, 1, row)
        sheet.write_formula(3, 2, "=1/0", None, "#DIV/0!")
    assert labelled(shell, "book.xlsx", ending)[2][1] == wanted
