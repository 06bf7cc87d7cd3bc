"""The file for `--labels`: the input's rows as they were, and a last column `cluster`."""

import csv
import io
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpukmeans.cli.files.source import Source
from gpukmeans.cli.output import cells
from gpukmeans.cli.output.sheet import write_sheet
from gpukmeans.numerics.types import HostArray

EXTENSIONS = (".csv", ".txt", ".tsv", ".xlsx", ".parquet", ".npy")  # none means CSV
# A spreadsheet would run a cell that starts with one of these, unless it is a bare sign or number.
FORMULA_STARTS = [start.encode() for start in "-+=@ \t\r\n"]
HARMLESS = r"^\s*([^-+=@\s]|[-+]*[\d.,:\s\p{Sc}]*([eE][-+]?\d+)?%?$)"

Writer = Callable[[HostArray, Path], None]  # takes the labels


def labels_writer(
    path: Path | None, source: Source, decimal: str | None, numbers: Collection[str] = ()
) -> Writer:
    """Do the work that needs no labels now, beside the fit. `numbers` names numeric columns."""
    suffix = path.suffix.lower() if path else ".npy"
    if suffix == ".npy":
        return _write_array
    if suffix == ".xlsx":
        columns = cells.with_types(source, decimal, may_mix=True)
        return lambda labels, path: write_sheet(
            _header(source), [*columns, pa.chunked_array([labels])], source.number_formats, path
        )
    if suffix == ".parquet":
        columns = cells.with_types(source, decimal, may_mix=False)
        names = _with_cluster(cells.as_written(source).column_names)
        return lambda labels, path: _write_parquet(pa.table([*columns, labels], names), path)
    return _text_writer("\t" if suffix == ".tsv" else ",", source, numbers)


def _header(source: Source) -> list[Any]:
    return _with_cluster(source.header_cells or cells.as_written(source).column_names)


def _with_cluster(names: list[Any]) -> list[Any]:
    spare = "cluster"
    while spare in names:
        spare = f"previous_{spare}"
    return [*(spare if name == "cluster" else name for name in names), "cluster"]


def _text_writer(delimiter: str, source: Source, numbers: Collection[str]) -> Writer:
    table = cells.as_shown(source)
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_safe = _is_number(column) or (name in numbers and pa.types.is_string(column.type))
        columns.append(column if is_safe else _escape_formulas(cells.as_text(column)))
    header = [cells.cell_text(name) or "" for name in _header(source)]
    names = _escape_formulas(pa.chunked_array([header])).to_pylist()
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


def _write_parquet(table: pa.Table, path: Path) -> None:
    from pyarrow.parquet import write_table

    with path.open("wb") as file:
        write_table(table, file)


def _write_array(labels: HostArray, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, labels)


def _is_number(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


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
