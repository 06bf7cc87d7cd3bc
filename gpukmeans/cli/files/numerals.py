"""Numbers as a file spells them: with a decimal point or comma, and perhaps thousands marks."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.tables import cells, unparsable
from gpukmeans.tables.cells import Coded

SAMPLED_ROWS = 1000
MAX_EXACT_INTEGER = 2**53
SPACES = " '\u00a0\u202f"
THOUSANDS = {".": f"[,{SPACES}]", ",": f"[.{SPACES}]"}  # by decimal mark
SPELLINGS = {
    mark: rf"^[-+]?([1-9]\d{{0,2}}({thousands}\d{{3}})+|\d*)([{mark}]\d+)?([eE][-+]?\d+)?$"
    for mark, thousands in THOUSANDS.items()
}


def is_missing(cell: str) -> bool:
    return cell.lower() in cells.MISSING_TEXT or cell in cells.PLACEHOLDERS


def is_numeral(cell: str) -> bool:
    """Whether a person would take the cell for a number or a time."""
    return unparsable.looks_numeric(cells.without_missing(Coded(np.zeros(1, np.intp), [cell])))


def numeric_samples(table: pa.Table) -> dict[str, list[str]]:
    """Return some distinct cells of each column of text that is mostly numbers or times."""
    samples = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            step = len(table) // min(SAMPLED_ROWS, 100_000 // table.num_columns + 10) + 1
            values = pc.unique(column[::step]).drop_null().to_pylist()
            coded = cells.without_missing(Coded(np.arange(len(values)), values))
            if unparsable.looks_numeric(coded):
                samples[name] = coded.values
    return samples


def with_numbers(
    table: pa.Table, as_text: Collection[str], decimal: str | None, delimiter: str | None
) -> pa.Table:
    """Parse the numeric columns. Those that remain text are left to type inference."""
    samples = numeric_samples(table.drop_columns(list(as_text)))
    mark = decimal or _decimal_mark(samples, delimiter)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name in samples:
        column = columns[name]
        numbers = None if mark == "," else _as_floats(column)
        if numbers is None:
            column = _without_locale(pc.utf8_trim_whitespace(column), mark)
            is_missing = pc.is_in(pc.utf8_lower(column), pa.array(sorted(cells.MISSING_TEXT)))
            numbers = _as_floats(pc.if_else(is_missing, None, column))
        columns[name] = column if numbers is None else numbers
    return pa.table(columns)


def _decimal_mark(samples: dict[str, list[str]], delimiter: str | None) -> str | None:
    """A cell such as 1,5 decides the mark for the whole file; 1,234 is ambiguous."""
    matchers = {mark: re.compile(spelling).match for mark, spelling in SPELLINGS.items()}
    evidence: dict[str, str] = {}
    ambiguous = []
    for name, sample in samples.items():
        for cell in sample:
            marks = [mark for mark, matches in matchers.items() if matches(cell)]
            if len(marks) == 1:
                evidence.setdefault(marks[0], f"{cell!r} in column {name!r}")
            elif marks and ("," in cell or ("." in cell and delimiter == ";")):
                ambiguous.append(f"{cell!r} in column {name!r}")
    if len(evidence) > 1:
        problem = f"{evidence['.']} has a decimal point, but {evidence[',']} a decimal comma."
    elif ambiguous and not evidence:
        problem = f"{ambiguous[0]} could have a decimal mark or a thousands mark."
    else:
        return next(iter(evidence), None)
    raise ValueError(f"{problem} Give --decimal . or --decimal , to say which is meant.")


def _without_locale(column: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray:
    column = pc.replace_substring(column, "\N{MINUS SIGN}", "-")
    if mark is None:
        return column
    plain = pc.replace_substring(pc.replace_substring_regex(column, THOUSANDS[mark], ""), mark, ".")
    return pc.if_else(pc.match_substring_regex(column, SPELLINGS[mark]), plain, column)


def _as_floats(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Arrow parses far faster than Python. Long codes stay text, as floats would merge them."""
    with suppress(pa.ArrowInvalid):
        numbers = column.cast(pa.float64())
        if all(abs(end or 0) < MAX_EXACT_INTEGER for end in pc.min_max(numbers).as_py().values()):
            return numbers
    return None
