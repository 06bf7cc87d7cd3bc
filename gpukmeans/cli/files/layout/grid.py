"""Looking at the rows of a grid of text, and dropping some."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.cli.files.source import Source
from gpukmeans.numerics.types import HostArray

SAMPLED_ROWS = 200
MAX_AMOUNT = 1e100  # so that its square is finite
# A number with any marks, currency or unit. Its value here serves only to compare rows.
AMOUNT = (
    r"^(?:[A-Z]{3} )?(?P<sign>[-+(\x{2212}\p{Sc} ]*)"
    r"(?P<digits>[.,]?\d(?:[\d.,'\p{Zs}]*\d)?\.?)(?P<power>[eE][-+]?\d{1,3})?[^\d]{0,5}$"
)


def row(grid: Source, index: int) -> list[str]:
    return [column[index].as_py().strip() for column in grid.rows.columns]


def row_number(grid: Source, index: int) -> int:
    assert isinstance(grid.row_numbers, np.ndarray)
    return int(grid.row_numbers[index])


def keep(grid: Source, rows: HostArray | slice, *skipped: str) -> Source:
    assert isinstance(grid.row_numbers, np.ndarray)

    def kept(table: pa.Table) -> pa.Table:
        return table[rows] if isinstance(rows, slice) else table.filter(rows)

    return replace(
        grid,
        rows=kept(grid.rows),
        originals=None if grid.originals is None else kept(grid.originals),
        row_numbers=grid.row_numbers[rows],
        skipped=[*grid.skipped, *skipped],
    )


def sample(table: pa.Table) -> pa.Table:
    return table[:: len(table) // SAMPLED_ROWS + 1]


def take(table: pa.Table, rows: HostArray) -> pa.Table:
    """Arrow's own `take` would first join the chunks of each column."""
    is_taken = np.zeros(len(table), np.bool_)
    is_taken[rows] = True
    return table.filter(is_taken)


def count(table: pa.Table, index: int, cell: str) -> int:
    return int(rows_like(table.select([index]), [cell]).sum())


def rows_like(table: pa.Table, cells: Sequence[str]) -> HostArray:
    is_like = np.ones(len(table), np.bool_)
    for column, cell in zip(table.columns, cells, strict=True):
        rest = column if is_like.all() else column.filter(is_like)
        is_like[is_like.copy()] = pc.equal(pc.utf8_trim_whitespace(rest), cell).to_numpy()
        if not is_like.any():
            break
    return is_like


def amounts(table: pa.Table, mark: str) -> tuple[HostArray, HostArray]:
    """Return each cell's value by this decimal mark, or NaN, and the place of its last digit."""
    cells = pa.chunked_array([chunk for each in table.columns for chunk in each.chunks], "string")
    sign, digits, power = pc.extract_regex(pc.utf8_trim_whitespace(cells), AMOUNT).flatten()
    digits = pc.replace_substring(
        pc.replace_substring_regex(digits, rf"[^\d{mark}]", ""), mark, "."
    )
    digits = pc.if_else(pc.less(pc.count_substring(digits, "."), 2), digits, None)
    values = pc.binary_join_element_wise(digits, power, "").cast(pa.float64())
    values = pc.if_else(pc.match_substring_regex(sign, r"[-(\x{2212}]"), pc.negate(values), values)
    decimals = pc.utf8_length(pc.replace_substring_regex(digits, r"^\d*\.?", "")).fill_null(0)
    shape = table.num_columns, table.num_rows
    numbers = values.to_numpy().reshape(shape).T
    places = 10.0 ** -np.minimum(decimals.to_numpy().reshape(shape).T, 15)
    return np.where(np.abs(numbers) < MAX_AMOUNT, numbers, np.nan), places


def likely_mark(table: pa.Table) -> str:
    return possible_marks(table)[0]


def possible_marks(table: pa.Table) -> list[str]:
    """Return the decimal mark that most cells of a small table can only be read by, or both."""
    cells = pa.chunked_array([chunk for each in table.columns for chunk in each.chunks], "string")

    def n_with(pattern: str) -> int:
        return int(pc.sum(pc.match_substring_regex(cells, pattern)).as_py() or 0)

    votes = {mark: n_with(rf"\d[{mark}](\d\d?|\d{{4,}})([^\d.,]|$)") for mark in ".,"}
    best = max(votes, key=votes.__getitem__)
    is_settled = sum(map(bool, votes.values())) == 1 or not n_with("[.,]")
    return [best] if is_settled else list(dict.fromkeys([best, ".", ","]))


def quoted(cells: Sequence[str]) -> str:
    return repr(", ".join(filter(None, map(str.strip, cells)))[:60])
