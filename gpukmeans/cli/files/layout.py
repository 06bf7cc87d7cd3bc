"""Finding the table in a grid of text: titles above it, its header, empty rows and totals."""

import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.cli.files.numerals import is_missing, is_numeral, numeric_samples
from gpukmeans.cli.files.source import Source, positions
from gpukmeans.cli.messages import counted
from gpukmeans.numerics.types import HostArray
from gpukmeans.tables.cells import MISSING_TEXT

MAX_TITLE_ROWS = 20
TOTAL = re.compile(r"((grand )?totals?|sum|合计|总计):?", re.IGNORECASE)
YEARS = range(1900, 2101)


def find_table(grid: Source, options: Namespace, known_names: Sequence[str] = ()) -> Source:
    """Move what is not data to `skipped`. A first row with some of `known_names` is a header."""
    if grid.row_numbers is None:  # Parquet and .npy hold nothing else
        return grid
    is_empty = _rows_like(grid.rows, [""] * len(grid.names))
    if is_empty.all():
        raise ValueError("The file has no rows.")
    if is_empty.any():
        grid = _keep(grid, ~is_empty, counted(int(is_empty.sum()), "empty row"))
    if options.header is not False and not options.skip_rows:
        grid = _without_titles(grid)
    grid = _without_totals(grid)

    first, numeric = _row(grid, 0), list(map(int, numeric_samples(grid.rows[1:])))
    has_header = options.header
    if has_header is None:
        has_header = _starts_with_header(grid, numeric, known_names)
    if not has_header:
        return grid
    body = _keep(grid, slice(1, None))
    if not len(body.rows):
        raise ValueError(f"The file has no rows below its header, {quoted(first)}.")
    _refuse_more_headers(body, first, numeric)
    return replace(body, rows=pa.table(body.rows.columns, unique_names(first)), has_header=True)


def looks_like_title(cells: Sequence[str], width: int) -> bool:
    """A title is a few words that start at the left edge, unlike a header or a row of data."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    is_short = 2 * len(filled) <= width and (width > 2 or bool(cells[0].strip()))
    return is_short and not any(map(is_numeral, filled[:1] if filled[0][-1] == ":" else filled))


def quoted(cells: Sequence[str]) -> str:
    return repr(", ".join(filter(None, map(str.strip, cells)))[:60])


def unique_names(header: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for index, name in enumerate(header):
        name = name or f"Unnamed: {index}"
        while name in names:
            name += f".{index}"
        names[name] = None
    return list(names)


def _without_titles(grid: Source) -> Source:
    head = [_row(grid, index) for index in range(min(len(grid.rows), MAX_TITLE_ROWS))]
    width = max(sum(map(bool, cells)) for cells in head)
    for cells in head[:-1]:
        if not looks_like_title(cells, width):
            break
        grid = _keep(grid, slice(1, None), f"{quoted(cells)} above the table")
    return grid


def _without_totals(grid: Source) -> Source:
    last = _row(grid, len(grid.rows) - 1)
    index, label = next((index, cell) for index, cell in enumerate(last) if cell)
    if len(grid.rows) > 2 and TOTAL.fullmatch(label) and _count(grid, index, label) == 1:
        return _keep(grid, slice(-1), f"the totals {quoted(last)}")
    return grid


def _starts_with_header(grid: Source, numeric: list[int], known_names: Sequence[str]) -> bool:
    """A header is words above numbers, or else words that their columns do not repeat."""
    first = _row(grid, 0)
    words = {cell.casefold() for cell in first if not cell.isdecimal()}
    if words.intersection(map(str.casefold, known_names)):
        return True
    above_numbers = [first[index] for index in numeric if not is_missing(first[index])]
    if known_names and not above_numbers:  # a few new rows need not repeat anything
        return False
    if len(grid.rows) == 1:
        return not any(map(is_numeral, first))
    if not above_numbers:
        repeats = [_count(grid, index, cell) > 1 for index, cell in enumerate(first) if cell]
        return 2 * sum(repeats) < len(repeats)
    numerals = list(filter(is_numeral, above_numbers))
    has_words, may_be_names = len(numerals) < len(above_numbers), _look_like_names(numerals)
    if has_words and (may_be_names or 2 * len(numerals) < len(above_numbers)):
        return True
    second = _row(grid, 1)
    if may_be_names and len(numerals) > 2 and all("." in second[index] for index in numeric[1:]):
        return True
    if has_words or may_be_names:
        raise ValueError(
            f"The first row, {quoted(first)}, could be names or data. Give --header or --no-header."
        )
    return False


def _look_like_names(numerals: list[str]) -> bool:
    """Whether they run 0, 1, 2 as pandas names columns, or are rising years."""
    if len(numerals) < 2 or not all(each.isdecimal() and len(each) < 9 for each in numerals):
        return False
    numbers = list(map(int, numerals))
    are_years = all(a < b and a in YEARS and b in YEARS for a, b in pairwise(numbers))
    return are_years or numerals == positions(len(numerals))


def _refuse_more_headers(body: Source, header: list[str], numeric: list[int]) -> None:
    assert body.row_numbers is not None
    first = _row(body, 0)
    above_numbers = [first[index] for index in numeric if first[index]]
    n_words = sum(cell.lower() not in MISSING_TEXT for cell in above_numbers)
    if 2 * n_words >= len(numeric) > 1 and not any(map(is_numeral, above_numbers)):
        raise ValueError(
            f"Row {body.row_numbers[0]}, {quoted(first)}, looks like units or a second header. "
            "Remove it, or skip leading rows with --skip-rows."
        )
    is_header = _rows_like(body.rows, header)
    if is_header.any() and not any(map(is_numeral, header)):
        row = body.row_numbers[is_header.argmax()]
        raise ValueError(f"Row {row} repeats the header. Remove it, or give --no-header.")


def _row(grid: Source, index: int) -> list[str]:
    return [column[index].as_py().strip() for column in grid.rows.columns]


def _keep(grid: Source, rows: HostArray | slice, *skipped: str) -> Source:
    assert grid.row_numbers is not None
    cells = grid.rows[rows] if isinstance(rows, slice) else grid.rows.filter(rows)
    numbers = grid.row_numbers[rows]
    return replace(grid, rows=cells, row_numbers=numbers, skipped=[*grid.skipped, *skipped])


def _count(grid: Source, index: int, cell: str) -> int:
    return int(_rows_like(grid.rows.select([index]), [cell]).sum())


def _rows_like(table: pa.Table, cells: Sequence[str]) -> HostArray:
    is_like = np.ones(len(table), np.bool_)
    for column, cell in zip(table.columns, cells, strict=True):
        rest = column if is_like.all() else column.filter(is_like)
        is_like[is_like.copy()] = pc.equal(pc.utf8_trim_whitespace(rest), cell).to_numpy()
        if not is_like.any():
            break
    return is_like
