"""The steps from a grid to its table: empty rows, titles, the header and the footer."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from gpukmeans.cli.files.layout.footer import without_footer
from gpukmeans.cli.files.layout.grid import keep, quoted, row, row_number, rows_like
from gpukmeans.cli.files.layout.header import starts_with_header
from gpukmeans.cli.files.numerals import is_missing, is_numeral, numeric_samples
from gpukmeans.cli.files.source import NoRowsError, Source, unique_names
from gpukmeans.cli.messages import counted

MAX_TITLE_ROWS = 20
MAX_COMPARED_CELLS = 100


def find_table(grid: Source, options: Namespace, known_names: Sequence[str] = ()) -> Source:
    """Move what is not data to `skipped`. A first row with some of `known_names` is a header."""
    if grid.row_numbers is None:  # formats with types hold nothing else
        return grid
    is_empty = rows_like(grid.rows, [""] * len(grid.names))
    if is_empty.all():
        raise NoRowsError("The file has no rows.")
    if is_empty.any():
        grid = keep(grid, ~is_empty, counted(int(is_empty.sum()), "empty row"))
    n_titles = 0 if options.header is False or options.skip_rows else _count_titles(grid)
    numeric = _numeric_columns(keep(grid, slice(n_titles, None)))
    n_titles, has_header = _find_header(grid, n_titles, numeric, options.header, known_names)

    titles = [f"{quoted(row(grid, index))} above the table" for index in range(n_titles)]
    table = keep(grid, slice(n_titles, None), *titles)
    if has_header:
        table = _with_header(table, numeric)
    return table if options.keep_footer else without_footer(table, numeric)


def looks_like_title(cells: Sequence[str], width: int) -> bool:
    """A title is a few words that start at the left edge, unlike a header or a row of data."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    is_short = 2 * len(filled) <= width and (width > 2 or bool(cells[0].strip()))
    return is_short and not any(map(is_numeral, filled[:1] if filled[0][-1] == ":" else filled))


def starts_with_names(rows: list[list[str]]) -> bool:
    """Whether the first row has words above all of the second's numbers."""
    if len(rows) < 2:
        return False
    pairs = islice(zip(*rows[:2], strict=False), MAX_COMPARED_CELLS)
    above = [name.strip() for name, cell in pairs if is_numeral(cell)]
    return bool(above) and not any(is_numeral(name) or is_missing(name) for name in above)


def _count_titles(grid: Source) -> int:
    head = [row(grid, index) for index in range(min(len(grid.rows), MAX_TITLE_ROWS))]
    width = max(sum(map(bool, cells)) for cells in head)
    are_titles = [looks_like_title(cells, width) for cells in head[:-1]]
    n_titles = [*are_titles, False].index(False)
    # Short rows such as "Exported, 2021-03-14" are no data if a full header follows them.
    are_short = [2 * sum(map(bool, cells)) <= max(width, 4) < 2 * width for cells in head]
    n_short = [*are_short, False].index(False)
    return n_short if n_short > n_titles and starts_with_names(head[n_short:]) else n_titles


def _numeric_columns(grid: Source) -> list[int]:
    """Leave out the first row, and last rows of one cell, which may be notes."""
    end = len(grid.rows)
    while end > max(2, len(grid.rows) - MAX_TITLE_ROWS) and len(grid.names) > 1:
        if sum(map(bool, row(grid, end - 1))) > 1:
            break
        end -= 1
    return list(map(int, numeric_samples(grid.rows[1:end])))


def _find_header(
    grid: Source, n_titles: int, numeric: list[int], given: bool | None, known_names: Sequence[str]
) -> tuple[int, bool]:
    """Return the number of titles and whether a header follows. The last may be a sparse header."""
    below = keep(grid, slice(n_titles, None))
    last_title = row(grid, n_titles - 1) if n_titles else []
    may_be_header = any(last_title[1:]) and not last_title[0].endswith(":")
    may_be_header = may_be_header and any(last_title[index] for index in numeric or [-1])
    if given is not None and not may_be_header:
        return n_titles, given
    try:
        has_header = starts_with_header(below, numeric, known_names)
    except ValueError:
        if given is None:
            raise
        has_header = True
    return (n_titles - 1, True) if may_be_header and not has_header else (n_titles, has_header)


def _with_header(grid: Source, numeric: list[int]) -> Source:
    header, n_rows = row(grid, 0), 1
    cells = header if grid.originals is None else [each[0].as_py() for each in grid.originals]
    if len(grid.rows) > 2 and _names_the_index(header, second := row(grid, 1), numeric):
        cells = [name or cell for name, cell in zip(second, cells, strict=True)]
        header, n_rows = [name or cell for name, cell in zip(second, header, strict=True)], 2
    body = keep(grid, slice(n_rows, None))
    if not len(body.rows):
        raise NoRowsError(f"The file has no rows below its header, {quoted(header)}.")
    _refuse_more_headers(body, header, numeric)
    names = unique_names(header)
    return replace(
        body,
        rows=pa.table(body.rows.columns, names),
        originals=None if body.originals is None else body.originals.rename_columns(names),
        has_header=True,
        header_cells=cells,
    )


def _names_the_index(header: list[str], second: list[str], numeric: list[int]) -> bool:
    """In a pivot table, pandas names the first columns in a row of their own."""
    n_names = [*map(bool, second), False].index(False)
    is_corner = not any(header[:n_names]) and not any(second[n_names:]) and n_names < len(header)
    return is_corner and bool(numeric) and not any(map(is_numeral, second[:n_names]))


def _refuse_more_headers(body: Source, header: list[str], numeric: list[int]) -> None:
    first = row(body, 0)
    above_numbers = [first[index] for index in numeric if first[index]]
    n_words = sum(not is_missing(cell) and cell[0] != "#" for cell in above_numbers)
    n_words += bool(n_words) * above_numbers.count("-")  # for a column without a unit
    if 2 * n_words >= len(numeric) > 1 and not any(map(is_numeral, above_numbers)):
        raise ValueError(
            f"Row {row_number(body, 0)}, {quoted(first)}, looks like units or a second header. "
            "Remove it, or skip leading rows with --skip-rows."
        )
    is_header = rows_like(body.rows, header)
    if is_header.any() and not all(is_numeral(cell) for cell in header if cell):
        number = row_number(body, int(is_header.argmax()))
        raise ValueError(f"Row {number} repeats the header. Remove it, or give --no-header.")
