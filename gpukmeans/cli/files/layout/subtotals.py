"""Rows within a table that add up the group above them, as a pivot table has."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.cli.files.layout import grid as grids
from gpukmeans.cli.files.source import Source
from gpukmeans.cli.messages import counted
from gpukmeans.numerics.types import HostArray

LABEL = (
    r"(?i)\b((sub-?)?(total[es]?|totaal)|sum|(zwischen)?summe|(teil)?ergebnis|gesamt)\b"
    r"|итог|[小合][计計]|汇总"
)
LABEL_COLUMNS, MAX_COMPARED_COLUMNS = 4, 8
SEARCHED_ROWS = 20_000  # a table without a label in its first rows is not searched further


def without_subtotals(body: Source, numeric: list[int]) -> Source:
    """A label is not enough: most of the labelled rows must hold their group's sums."""
    texts = [at for at in range(min(len(body.names), LABEL_COLUMNS)) if at not in numeric]
    if not numeric or not _is_labelled(body.rows[:SEARCHED_ROWS], texts)[:-1].any():
        return body
    ends = np.flatnonzero(_is_labelled(body.rows, texts))
    if len(ends) < 2:
        return body
    columns = body.rows.select(numeric[-MAX_COMPARED_COLUMNS:])
    for mark in grids.possible_marks(grids.sample(columns)):
        is_sum = _holds_sums(columns, ends, mark)
        if is_sum.sum() > 1 and 2 * is_sum.sum() > len(ends):
            is_kept = np.ones(len(body.rows), np.bool_)
            is_kept[ends[is_sum]] = False
            first = grids.quoted(grids.row(body, int(ends[is_sum][0])))
            what = f"{counted(int(is_sum.sum()), 'row')} of subtotals, such as {first}"
            return grids.keep(body, is_kept, what)
    return body


def _is_labelled(table: pa.Table, positions: list[int]) -> HostArray:
    found = np.zeros(len(table), np.bool_)
    for at in positions:
        found |= pc.match_substring_regex(table[at], LABEL).to_numpy()
    return found


def _holds_sums(columns: pa.Table, ends: HostArray, mark: str) -> HostArray:
    """Compare each of the `ends` with the rows since the last. Rates and years do not add up."""
    starts = np.append(0, ends[:-1] + 1)
    n_sums, n_compared = np.zeros((2, len(ends)), np.int64)
    for index in range(columns.num_columns):
        values, places = (each[:, 0] for each in grids.amounts(columns.select([index]), mark))
        totals, values = values[ends], np.nan_to_num(values[: ends[-1] + 1])
        values[ends] = 0
        sums = np.add.reduceat(values, starts)
        # Totals are often of the figures before they were rounded.
        tolerance = np.minimum(places[ends] * (ends - starts + 1) / 2, 0.01 * np.abs(sums))
        n_sums += (np.abs(totals - sums) <= tolerance) & (sums != 0)
        n_compared += np.isfinite(totals) & (totals != 0)
    # The total of several groups follows the last one's, and has no rows of its own.
    is_sum: HostArray = (n_sums > 0) & (3 * n_sums >= n_compared)
    for index in np.flatnonzero(starts == ends).tolist():
        is_sum[index] = index > 0 and is_sum[index - 1]
    return is_sum
