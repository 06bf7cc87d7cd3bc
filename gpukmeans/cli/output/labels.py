"""The file for `--labels`: the input's rows as they were, and a last column `cluster`."""

import csv
import io
import math
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpukmeans.cli.files.source import Source
from gpukmeans.numerics.types import HostArray

EXTENSIONS = (".csv", ".txt", ".tsv", ".xlsx", ".parquet", ".npy")  # none means CSV
SHEET_SHAPE = 1 << 20, 1 << 14
# A spreadsheet would run a cell that starts with one of these, unless it is a bare sign or number.
FORMULA_STARTS = [start.encode() for start in "-+=@ \t\r\n"]
HARMLESS = r"^\s*([^-+=@\s]|[-+]*[\d.,\s]*([eE][-+]?\d+)?%?$)"
# Numbers that a sheet stores without loss. It would change 007 and long codes.
PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})$|^-?(0|[1-9]\d*)?\.\d+([eE][-+]?\d{1,2})?$"

Writer = Callable[[HostArray, Path], None]  # takes the labels


def labels_writer(path: Path | None, source: Source, numbers: Collection[str] = ()) -> Writer:
    """Do the work that needs no labels now, beside the fit. `numbers` names numeric columns."""
    suffix = path.suffix.lower() if path else ".npy"
    binary = {".xlsx": _write_workbook, ".parquet": _write_parquet, ".npy": _write_array}
    if suffix in binary:
        return partial(binary[suffix], source)
    return _text_writer("\t" if suffix == ".tsv" else ",", source, numbers)


def _names(source: Source) -> list[str]:
    if source.is_matrix:
        return ["cluster"]
    spare = "cluster"
    while spare in source.names:
        spare = f"previous_{spare}"
    return [*(spare if name == "cluster" else name for name in source.names), "cluster"]


def _columns(source: Source) -> list[pa.ChunkedArray]:
    return [] if source.is_matrix else list(source.rows.columns)


def _labelled(source: Source, labels: HostArray) -> pa.Table:
    return pa.table([*_columns(source), labels], _names(source))


def _text_writer(delimiter: str, source: Source, numbers: Collection[str]) -> Writer:
    columns = [
        column if name in numbers or _is_number(column) else _escape_formulas(_as_text(column))
        for name, column in zip(source.names, _columns(source), strict=False)
    ]
    names = _escape_formulas(pa.chunked_array([_names(source)])).to_pylist()
    return lambda labels, path: _write_text(pa.table([*columns, labels], names), delimiter, path)


def _write_text(table: pa.Table, delimiter: str, path: Path) -> None:
    header = io.StringIO()
    csv.writer(header, delimiter=delimiter).writerow(table.column_names)

    def write(quoting: str) -> None:
        style = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=delimiter, quoting_style=quoting
        )
        with path.open("wb") as file:
            file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
            pyarrow.csv.write_csv(table, file, style)

    try:
        write("none")
    except pa.ArrowInvalid:  # some cell needs quotes, and Arrow gives them to all or to none
        write("needed")


def _write_workbook(source: Source, labels: HostArray, path: Path) -> None:
    import xlsxwriter

    table = _labelled(source, labels)
    columns = list(map(_sheet_values, table.columns))
    settings = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with path.open("wb") as file, xlsxwriter.Workbook(file, settings) as book:
        sheet = book.add_worksheet("clusters")
        for row, values in enumerate([table.column_names, *zip(*columns, strict=True)]):
            for position, value in enumerate(values):
                if isinstance(value, float):
                    sheet.write_number(row, position, value)
                elif value:
                    sheet.write_string(row, position, value)


def _write_parquet(source: Source, labels: HostArray, path: Path) -> None:
    from pyarrow.parquet import write_table

    with path.open("wb") as file:
        write_table(_labelled(source, labels), file)


def _write_array(source: Source, labels: HostArray, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, labels)


def _is_number(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return column.cast(pa.string())
    except pa.ArrowException:  # lists, records and bytes
        values = [None if value is None else str(value) for value in column.to_pylist()]
        return pa.chunked_array([values], pa.string())


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before formulas, which spreadsheets then show as text."""
    if (pc.min(column).as_py() or "")[:1] > max(FORMULA_STARTS).decode():  # none is a formula
        return column
    starts = pc.binary_slice(column.cast(pa.binary()), 0, 1)
    candidates = column.filter(pc.is_in(starts, pa.array(FORMULA_STARTS)))
    formulas = candidates.filter(pc.invert(pc.match_substring_regex(candidates, HARMLESS)))
    if not len(formulas):
        return column
    is_formula = pc.is_in(column, pc.unique(formulas))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)


def _sheet_values(column: pa.ChunkedArray) -> list[Any]:
    text = _as_text(column)
    is_number = pc.match_substring_regex(text, PLAIN_NUMBER).to_pylist()
    return [
        float(cell) if wanted and math.isfinite(float(cell)) else cell
        for cell, wanted in zip(text.to_pylist(), is_number, strict=True)
    ]
