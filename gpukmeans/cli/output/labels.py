"""The files for `--labels` and `--centers`: a table's rows as they were, and added columns."""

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

DISTANCE = "distance_to_center"

Added = dict[str, HostArray]  # the last columns, by name
Writer = Callable[[Added, Path], None]


def labels_writer(
    path: Path | None, source: Source, decimal: str | None, numbers: Collection[str] = ()
) -> Writer:
    """Do the work that needs no labels now, beside the fit. `numbers` names numeric columns."""
    suffix = path.suffix.lower() if path else ".npy"
    if suffix == ".npy":
        return lambda added, path: _write_array(added["cluster"], path)
    if suffix == ".xlsx":
        columns = cells.with_types(source, decimal, may_mix=True)
        return lambda added, path: write_sheet(
            _header(source, added), _joined(columns, added), source.number_formats, path
        )
    if suffix == ".parquet":
        columns = cells.with_types(source, decimal, may_mix=False)
        names = cells.as_written(source).column_names
        return lambda added, path: _write_parquet(
            pa.table(_joined(columns, added), _with_added(names, added)), path
        )
    return _text_writer("\t" if suffix == ".tsv" else ",", source, numbers)


def write_centers(table: pa.Table, suffix: str, path: Path) -> None:
    """`table` starts with the clusters' numbers and sizes, which a matrix leaves out."""
    if suffix.lower() != ".npy":
        source = Source(table, "centers", has_header=True, originals=table)
        labels_writer(path.with_name(f"centers{suffix}"), source, ".")({}, path)
        return
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not _is_number(column):
            raise ValueError(f"A .npy file cannot hold the centers of column {name!r}. Use .csv.")
    _write_array(np.column_stack(table.columns[2:]), path)


def _joined(columns: list[pa.ChunkedArray], added: Added) -> list[pa.ChunkedArray]:
    """NaN becomes an empty cell."""
    return columns + [pa.chunked_array([pa.array(v, from_pandas=True)]) for v in added.values()]


def _header(source: Source, added: Added) -> list[Any]:
    return _with_added(source.header_cells or cells.as_written(source).column_names, added)


def _with_added(names: list[Any], added: Added) -> list[Any]:
    for new in added:
        spare = new
        while spare in names:
            spare = f"previous_{spare}"
        names = [*(spare if name == new else name for name in names), new]
    return names


def _text_writer(delimiter: str, source: Source, numbers: Collection[str]) -> Writer:
    table = cells.as_shown(source)
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_safe = _is_number(column) or (name in numbers and pa.types.is_string(column.type))
        columns.append(column if is_safe else _escape_formulas(cells.as_text(column)))

    def write(added: Added, path: Path) -> None:
        header = [cells.cell_text(name) or "" for name in _header(source, added)]
        names = _escape_formulas(pa.chunked_array([header])).to_pylist()
        _write_text(pa.table(_joined(columns, added), names), delimiter, path)

    return write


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


def _write_array(array: HostArray, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, array)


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
