"""Headers, totals, notes and uneven rows: the table is found, and the rest is reported."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from gpukmeans.cli.files.parts import find_inputs, join_parts, read_parts
from gpukmeans.cli.options import build_parser

BODY = "a,1,10\nb,2,12\nc,8,50\nd,9,52\n"
SHOPS = "shop,x,y\n" + BODY
ROWS = [line.split(",") for line in BODY.split()]
GENES = "g1,0.1,0.2,0.3\ng2,0.2,0.1,0.3\ng3,2.1,2.2,2.5\ng4,2.3,2.0,2.4\n"
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def read(path, *flags):
    options = build_parser().parse_args(["fit", str(path), "-k", "2", *flags])
    inputs = find_inputs(options.files)
    return join_parts(inputs, read_parts(inputs, options), options)


def table_in(text, *flags):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "t.csv").write_text(text, "utf-8")
        return read(Path(folder, "t.csv"), *flags)


def cells(table):
    return [list(row.values()) for row in table.rows.to_pylist()]


@pytest.mark.parametrize(
    "header",
    [
        "gene,0,10,20",
        "gene,0,5,60",
        "dose,0,10,20",
        "Sample ID,2,1,3",
        "gene,0.5,8,128",
        ",400,402.5,405",
        "Name,400.2,410.7,433.1",
        "country,2023,2022,2021",
        "country,1990,2000,2019",
        "store,2024-01-01,2024-02-01,2024-03-01",
        "store,1/1/2024,2/1/2024,3/1/2024",
        "store,Jan 2024,Feb 2024,Mar 2024",
        "meter,00:00,00:30,01:00",
        "town,0-14,15-64,65+",
        "town,size,2020,2021",
        ",,x,y",
        ",,,y",
        "name,x,,",
    ],
)
@pytest.mark.parametrize("title", ["", "Results,,,\n"])
def test_headers(header, title):
    table = table_in(f"{title}{header}\n{GENES}")
    assert (table.header_cells, len(table.rows)) == (header.split(","), 4)
    assert len(table.skipped) == bool(title)


def test_wavelengths_above_spectra():
    spectra = np.random.default_rng(0).uniform(0, 1, (8, 30)).round(4)
    for names in (np.linspace(400, 700, 30).round(2), np.arange(4000, 1000, -100)):
        assert len(table_in(pd.DataFrame(spectra, columns=names).to_csv(index=False)).rows) == 8


def test_one_year_above_other_numbers():
    assert table_in("country,2020\nChad,1.5\nPeru,2.5\nFiji,9.5\n").names == ["country", "2020"]


@pytest.mark.parametrize("first", ["dose,30,10,20", "2021,2022,2023"])
def test_numbers_that_may_be_names(first):
    rest = GENES if first[0] == "d" else "1500,2500,1000\n2400,1300,2900\n2000,1800,2200\n"
    with pytest.raises(ValueError, match="--header or --no-header"):
        table_in(f"{first}\n{rest}")


def test_a_pivot_table_names_its_index_below_the_header():
    table = table_in(",x,y\nshop,,\n" + BODY)
    assert (table.names, cells(table)) == (["shop", "x", "y"], ROWS)


@pytest.mark.parametrize(
    "footer",
    [
        "Total,20,124",
        "All,20,124",
        "Gesamt,20,124",
        "Yhteensä,20,124",
        ",20,124",
        "All,,124",
        "Total sales,25,140",
        "Average,5,31",
        "Keskiarvo,5.0,31.0",
        ",5,31",
        "Total,20,124\nAverage,5,31",
        "Sum,20,124\nMin,1,10\nMax,9,52",
        "Min,1,10\nMax,9,52\nMean,5,31",
        "Total,20,124\nSource: survey,,",
        "Razem,20,124\nprovisional",
        "\nTotal,20,124\n\nPrepared by Ann",
        "Source: survey",
        "Source: survey, 2021, table 3, page 4",
        "来源\uff1a统计局",
        "* estimated\n** revised\n*** old\n# a\n# b",
        "\nConfidential,,",
        "All figures are in thousands of euros,,",
        "(4 rows)",
    ],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_totals_and_notes_are_skipped_and_reported(footer, delimiter):
    table = table_in(f"{SHOPS}{footer}\n".replace(",", delimiter))
    assert (table.names, cells(table)) == (["shop", "x", "y"], ROWS)
    assert sum("empty" not in each for each in table.skipped) == len(footer.split("\n")) - (
        f"\n{footer}".count("\n\n")
    )


@pytest.mark.parametrize(
    "row", ["e,21,99", "e,5,99", "All,3,4", "e,,", "a,20,124", "e,0,0", "Alien: II,7,"]
)
def test_last_rows_that_are_data(row):
    assert cells(table_in(f"{SHOPS}{row}\n")) == [*ROWS, row.split(",")]


@pytest.mark.parametrize(
    "text",
    [
        SHOPS + "United States of America,,\n",
        "x,y,remark\n1,10,ok\n2,12,bad\n8,50,ok\n,,did not turn up at all\n",
        SHOPS.replace(",", ", ") + "Alien: II, 7, 40\n",
    ],
)
def test_last_rows_that_only_resemble_notes(text):
    table = table_in(text)
    assert (len(table.rows), table.skipped) == (text.count("\n") - 1, [])


@pytest.mark.parametrize("label", ["{} Total,", "{},Subtotal", "{} Ergebnis,", ",Total"])
@pytest.mark.parametrize("end", ["", "Grand Total,,20,124\n", "Yhteensä,,20,124\n"])
def test_subtotals(label, end):
    north, south = "N,a,1,10\nN,b,2,12\n", "S,c,8,50\nS,d,9,52\n"
    text = f"area,shop,x,y\n{north}{label.format('N')},3,22\n{south}{label.format('S')},17,102\n"
    table = table_in(text + end)
    assert [row[1:] for row in cells(table)] == ROWS and "of subtotals" in table.skipped[0]
    assert len(table_in(text, "--keep-footer").rows) == 6


def test_a_category_named_total_is_no_subtotal():
    rows = "partial,1,10\ntotal,2,12\npartial,8,50\ntotal,9,52\npartial,4,30\n"
    assert len(table_in("eclipse,x,y\n" + rows).rows) == 5


@pytest.mark.parametrize("padding", ["", ","])
def test_named_values_above_the_header(padding):
    table = table_in(f"Exported,2021-03-14{padding}\nRows,4{padding}\n{SHOPS}")
    assert (table.names, cells(table), len(table.skipped)) == (["shop", "x", "y"], ROWS, 2)


def test_a_comment_among_the_rows():
    table = table_in(SHOPS.replace("c,8", "# checked twice\nc,8"))
    assert (cells(table), table.skipped) == (ROWS, ["the comment '# checked twice'"])


@pytest.mark.parametrize("form", ["${:.2f}", "{:.0f}"])
def test_a_large_table_is_not_parsed_to_rule_out_totals(monkeypatch, form):
    amounts = np.random.default_rng(0).uniform(0, 1 if form[0] == "{" else 1e4, 50_000)
    amounts[-8:] = 0.55 * amounts.max()
    text = "x\n" + "".join(f"{form.format(each)}\n" for each in amounts)
    monkeypatch.delattr("gpukmeans.cli.files.layout.footer._evidence")
    assert len(table_in(text).rows) == 50_000


def test_a_first_row_of_missing_values_is_no_header():
    assert len(table_in("?,?,?\n" + BODY).rows) == 5


def test_quoted_cells_after_a_space():
    table = table_in('"x", "shop"\n"1.5", "a, ""b"", c"\n"2.5", "d"\n"8.5", "d"\n')
    assert (table.names, cells(table)[0]) == (["x", "shop"], ["1.5", 'a, "b", c'])


def test_totals_in_the_first_row():
    assert cells(table_in("shop,x,y\nWorld,20,124\n" + BODY)) == ROWS
    assert cells(table_in("shop,x,y\nDeutschland,20,124\n" + BODY)) == ROWS
    assert len(table_in("shop,x,y\nChina,30,99\n" + BODY).rows) == 5
    assert len(table_in("shop,x,y\nWorld,3,4\n" + BODY).rows) == 5


@pytest.mark.parametrize("row, cause", [("a,b,c,d", "has 4 cells"), ('"e,4,4', "has a quote")])
def test_a_broken_last_row_is_no_note(row, cause):
    with pytest.raises(ValueError, match=cause):
        table_in(f"{SHOPS}{row}\n")


def test_a_row_of_few_units():
    with pytest.raises(ValueError, match="looks like units"):
        table_in("gene,x,y,z\n,-,$,-\n" + GENES)


def test_keep_footer():
    assert len(table_in(SHOPS + "e,20,124\n", "--keep-footer").rows) == 5


def test_totals_with_marks_currencies_and_rates():
    text = "Ort;Umsatz;Quote\na;950 €;1,5\nb;1.200 €;1,7\nc;25.100 €;8,1\nd;26.000 €;8,3\n"
    assert len(table_in(text + "Alle Orte;53.250 €;7,9\n").rows) == 4


@quick
@given(st.integers(0, 10**6), st.sampled_from([5, 30, 1000]), st.sampled_from(["sum", "mean"]))
def test_a_row_is_skipped_only_if_it_sums_up_the_rest(seed, n_rows, statistic):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.lognormal(3, 1, (n_rows, 3)), columns=list("xyz")).round(2)
    frame.index = [f"r{index}" for index in range(n_rows)]
    assert len(table_in(frame.to_csv()).rows) == n_rows
    assert len(table_in(frame.to_csv(header=False, index=False), "--no-header").rows) == n_rows
    frame.loc["Összesen"] = frame.agg(statistic).round(2)
    assert len(table_in(frame.to_csv()).rows) == n_rows


@pytest.mark.parametrize("delimiter", " ,;\t")
@pytest.mark.parametrize("quote", ['"', ""])
def test_row_names_of_r(delimiter, quote):
    text = "'x' 'y'\n'a' 1.5 1\n'b' 1.6 2\n'c' 8.5 9\n".replace("'", quote)
    table = table_in(text.replace(" ", delimiter))
    assert (table.names, cells(table)[0]) == (["Unnamed: 0", "x", "y"], ["a", "1.5", "1"])


def test_only_the_rows_end_in_a_delimiter():
    assert table_in("shop,x,y\n" + BODY.replace("\n", ",\n")).names[:3] == ["shop", "x", "y"]


@quick
@given(st.lists(st.sampled_from(["", "ok", "a, b"]), min_size=4, max_size=70))
def test_rows_may_omit_their_last_empty_cells(remarks):
    rows = [[f"{index}.5", str(index * index % 7), each] for index, each in enumerate(remarks)]
    lines = [f'{x},{y},"{remark}"'.removesuffix(',""') for x, y, remark in rows]
    table = table_in("\n".join(["x,y,remark", *lines, ""]))
    assert (table.names, cells(table)) == (["x", "y", "remark"], rows)
    assert bool(table.notes) == ("" in remarks)


@quick
@given(st.lists(st.sampled_from(["\t", "\t\t"]), min_size=5, max_size=70))
def test_doubled_tabs(tabs):
    rows = [[f"{index}.5", str(index * index % 7), "red"] for index in range(len(tabs) + 1)]
    lines = [f"{x}{tab}{y}\t{z}\n" for tab, (x, y, z) in zip([*tabs, "\t"], rows, strict=True)]
    assert cells(table_in("".join(lines))) == rows


def test_two_tabs_around_an_empty_cell_stay():
    assert cells(table_in("x\ty\tz\n1\t\t2\n3\t4\n5\t6\t7\n"))[:2] == [
        ["1", "", "2"],
        ["3", "4", ""],
    ]


def test_a_title_and_a_note_around_columns_between_spaces():
    table = table_in(
        f"Sales of the four shops\n{SHOPS}Taken from the last survey\n".replace(",", " ")
    )
    assert (cells(table), len(table.skipped)) == (ROWS, 2)


DESCRIPTIONS = {
    "words": [["Title", "Shops"], ["Author", "Ann"], ["Version", 2]],
    "dictionary": [["column", "mean", "missing"], ["x", 1.5, 0], ["y", 2.5, 0], ["z", 3.5, 1]],
}


@pytest.mark.parametrize("kind", DESCRIPTIONS)
@pytest.mark.parametrize("order", [1, -1])
def test_the_sheet_that_describes_the_data_is_skipped(tmp_path, kind, order):
    data = [["x", "y", "z"], *np.random.default_rng(0).normal(size=(20, 3)).tolist()]
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for name, rows in [("A", DESCRIPTIONS[kind]), ("B", data)][::order]:
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    table = read(tmp_path / "book.xlsx")
    assert (table.names, len(table.rows), table.skipped) == (data[0], 20, ["sheet 'A'"])
