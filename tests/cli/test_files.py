"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import re
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from gpukmeans.cli.files import limits

CLEAN = """\
weight,price,color
1.5,1200.25,red
1.25,1100,red
,1300.5,red
-0.75,1250,blue
7.5,150.5,blue
8.25,90,blue
9,120.75,
8.5,110,blue
"""
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")
DECIMAL_COMMAS = SEMICOLONS.replace(".", ",")
THOUSANDS = r"\b1(\d{3})"
FORMS = {
    "no header": BODY,
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "padded": re.sub(r"(?m)(?<![^,\n])(?=,)|(?<=,)$", "NA", CLEAN).replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": DECIMAL_COMMAS,
    "decimal commas, no header": DECIMAL_COMMAS.split("\n", 1)[1],
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands points": re.sub(THOUSANDS, r"1.\1", DECIMAL_COMMAS),
    "thousands commas": re.sub(THOUSANDS, r"1,\1", SEMICOLONS),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Fruit of the week\n\n" + CLEAN,
    "padded title": "Fruit of the week,,\n,,\n" + CLEAN,
    "comments": "# Exported: today\n# By: a, b, c, d\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("red\n", "red\n\n,,\n  \n") + "\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,5322,\n",
    "missing values": CLEAN.replace("\n,", "\n?,").replace(",\n", ",NA\n"),
    "Chinese header": "重量,价格,颜色\n" + BODY,
    "repeated names": "a,a,\n" + BODY,
}


def outcome(shell, file, flags=""):
    found = shell.json(f"fit {file} -k 2 {flags}")
    return found["rows"], found["inertia"], list(found["profile"].values())


@pytest.fixture
def clean(shell):
    Path("clean.csv").write_text(CLEAN)
    return outcome(shell, "clean.csv")


def test_the_clean_file(clean):
    n_rows, _, (weights, prices, colors) = clean
    found = sorted(zip(weights, prices, colors, strict=True))
    assert (n_rows, found) == (8, [(2 / 3, 1212.6875, "red"), (8.3125, 117.8125, "blue")])


@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it(shell, clean, form):
    Path("saved.csv").write_bytes(FORMS[form].encode())
    assert outcome(shell, "saved.csv") == clean


def test_other_formats(shell, clean):
    Path("a[1]*.CSV.GZ").write_bytes(gzip.compress(CLEAN.encode()))
    pd.read_csv("clean.csv").to_parquet("a.parquet")
    Path("gbk.csv").write_bytes(FORMS["Chinese header"].encode("gbk"))
    assert outcome(shell, "a[1]*.CSV.GZ") == outcome(shell, "a.parquet") == clean
    assert "--encoding gbk" in shell.error("fit gbk.csv -k 2 --encoding utf-8")
    assert outcome(shell, "gbk.csv", "--encoding gbk") == clean
    for ending in ("xlsx", "parquet", "tsv"):
        shell.text(f"fit clean.csv -k 2 --labels out.{ending}")
        assert outcome(shell, f"out.{ending}", "--ignore cluster") == clean


def test_a_workbook_with_a_cover_a_title_and_dates(shell):
    with xlsxwriter.Workbook("book.xlsx", {"default_date_format": "dd/mm/yyyy"}) as book:
        book.add_worksheet("Cover").write(0, 0, "Read me")
        sheet = book.add_worksheet("Data")
        sheet.write("B2", "Sales")
        sheet.write_row("B4", ["day", "amount", "rate", "shop"])
        sheet.merge_range("E5:E6", "north")
        sheet.merge_range("E7:E8", "south")
        for row, day in enumerate([1, 3, 21, 23]):
            sheet.write_row(4 + row, 1, [date(2024, 5, day), day + 0.125, f"{day},125"])
    found = shell.json("fit book.xlsx -k 2 --decimal ,")
    assert found["skipped"] == ["sheet 'Cover'", "1 empty row", "'Sales' above the table"]
    assert sorted(zip(*found["profile"].values(), strict=True)) == [
        ("2024-05-02", 2.125, 2.125, "north"),
        ("2024-05-22", 22.125, 22.125, "south"),
    ]
    assert found["shares"] == {"shop": [1, 1]}
    assert "sheets are Cover, Data" in shell.error("fit book.xlsx -k 2 --sheet 2")


def test_the_numbers_that_pandas_gives_as_names(shell):
    pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3))).to_csv("frame.csv")
    found = shell.json("fit frame.csv -k 2")
    assert (found["rows"], found["left_out"]) == (20, {"Unnamed: 0": "identifier"})


def test_headers_of_tables_without_numbers(shell):
    votes = "yes,no\nyes,no\nno,yes\nno,yes\n"
    for text, has_header in {votes: False, "tax,roads\n" + votes: True}.items():
        Path("votes.csv").write_text(text)
        found = shell.json("fit votes.csv -k 2")
        assert (found["header"], found["sizes"]) == (has_header, [2, 2])


PROBLEMS = {
    "is empty": (" \n", None),
    "no rows below its header": (HEADER, None),
    "Row 10 has 2 cells, but most have 3: '1,2'": (CLEAN + "1,2", None),
    "Row 10 has 4 cells": (CLEAN + "1,2,red,3\n", None),
    "Row 1 has 2 cells": ("1,2\n" + BODY, "--skip-rows 1"),
    "Line 2 has a quote": (CLEAN.replace("red", '"red', 1), None),
    "Line 2 of saved.csv holds a NUL": (CLEAN.replace("red", "red\0"), None),
    "Row 1 has 1 cell, but most have 2: 'x'": ("x\n1,5\n2,5\n", None),
    "Row 1 has 1 cell, but most have 2: 'city'": ("city\nNew York\nSan Jose\n", None),
    "Row 10 repeats the header": (CLEAN + CLEAN, None),
    "Row 2, 'kg, EUR', looks like units": (f"{HEADER}\nkg,EUR,\n{BODY}", "--skip-rows 2"),
    "could be names or data": ("weight,1150,color\n" + BODY, "--header"),
    "holds 'about 90' at row 9": ("Title\n\n" + CLEAN.replace(",90", ",about 90"), None),
    "holds infinity (inf) at row 7": (CLEAN.replace(",90", ",inf"), None),
    "'1,5' in column 'weight' a decimal comma": (SEMICOLONS.replace("1.5", "1,5"), "--decimal ,"),
    "'1,200' in column 'x' could have": ("x;y\n1,200;1\n3,400;2\n5;3\n", None),
}


@pytest.mark.parametrize("cause", PROBLEMS)
def test_problems_are_named_and_an_option_settles_them(shell, clean, cause):
    text, remedy = PROBLEMS[cause]
    Path("saved.csv").write_text(text)
    assert cause in shell.error("fit saved.csv -k 2")
    assert remedy is None or outcome(shell, "saved.csv", remedy) == clean


def test_a_word_among_numbers_is_missing_with_a_note(shell):
    Path("ages.csv").write_text("age\n" + "".join(f"{n}.5\n" for n in range(12)) + "refused\n")
    found = shell.json("fit ages.csv -k 2")
    assert (found["columns"], found["gaps"]) == ({"age": "numeric"}, {"age": 1})
    assert "['refused'] as missing" in found["notes"][0]


def test_two_spellings_of_a_category_get_a_note(shell):
    Path("saved.csv").write_text(CLEAN.replace("red", "Red", 1))
    assert "holds both 'Red' and 'red'" in shell.run("fit saved.csv -k 2")[2]


def test_long_codes_stay_apart(shell):
    codes = [2**60, 2**60 + 1] * 3
    Path("codes.csv").write_text("shop_id\n" + "".join(f"{code}\n" for code in codes))
    assert sorted(shell.json("fit codes.csv -k 2")["profile"]["shop_id"]) == list(
        map(str, codes[:2])
    )


@pytest.mark.parametrize("ending", ["xlsx", "parquet", "npy", "csv.gz"])
def test_damaged_files(shell, ending):
    Path(f"bad.{ending}").write_text(CLEAN)
    assert re.search(f"bad.{ending} is (not a|damaged)", shell.error(f"fit bad.{ending} -k 2"))


def test_arrays_that_are_no_matrix_of_numbers(shell):
    np.save("objects.npy", np.array([{}], object), allow_pickle=True)
    np.save("cube.npy", np.zeros((2, 2, 2)))
    np.save("missing.npy", np.array([1, 2, np.nan]))
    assert "not a .npy file of numbers" in shell.error("fit objects.npy -k 1")
    assert "shape (2, 2, 2)" in shell.error("fit cube.npy -k 1")
    assert "NaN at row 2, column 0" in shell.error("fit missing.npy -k 1")


def test_an_opendocument_sheet(shell):
    cell = '<table:table-cell office:value-type="float" office:value="{}"/>'
    rows = [f"<table:table-row>{cell.format(x) * 2}</table:table-row>" for x in (1.5, 2.5, 9.5)]
    with zipfile.ZipFile("book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="a">{"".join(rows)}</table:table>')
    assert sorted(shell.json("fit book.ods -k 2")["profile"]["1"]) == [2, 9.5]


def test_an_accent_stays_with_its_letter_between_two_reads(shell, monkeypatch):
    monkeypatch.setattr("gpukmeans.cli.files.decoding.DECODED_CHARACTERS", 1)
    Path("in.csv").write_text("word,x\n" + "e\u0301,1.5\n\u00e9,1.25\nb,9.5\nb,9.25\n", "utf-8")
    assert sorted(shell.json("fit in.csv -k 2")["profile"]["word"]) == ["b", "\u00e9"]


def test_files_that_unpack_too_far(shell, monkeypatch):
    monkeypatch.setattr(limits, "FREE_BYTES", 1000)
    Path("bomb.gz").write_bytes(gzip.compress(b"0,0\n" * 500_000))
    pd.DataFrame({"x": np.zeros(1_000_000, np.int8)}).to_parquet("bomb.parquet", compression="zstd")
    for file in ("bomb.gz", "bomb.parquet"):
        assert "the limit for a file of its size" in shell.error(f"fit {file} -k 2")
