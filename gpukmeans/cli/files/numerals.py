"""Settling a file's decimal mark, and converting its columns of plain numbers.

The rules are those of `gpukmeans.tables.text`. Arrow only applies the simplest of them faster.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.tables import cells
from gpukmeans.tables.identifiers import are_padded_codes, is_named_as_code
from gpukmeans.tables.text import parsing
from gpukmeans.tables.text.amounts import NUMERALS
from gpukmeans.tables.text.amounts import THOUSANDS as THOUSANDS
from gpukmeans.tables.text.parsing import MarkEvidence

SAMPLED_ROWS = 1000
MAX_EXACT_INTEGER = 2**53
SPELLINGS = {mark: rf"^[-+]?{numeral}$" for mark, numeral in NUMERALS.items()}
# Spreadsheets write these where the comma is the decimal mark, so "1.200" may be a whole number.
DELIMITERS_OF_ANY_LOCALE = (";", "\t")
ADVICE = "Give --decimal . or --decimal , to say which is meant."


class Numerals(NamedTuple):
    table: pa.Table  # columns of plain numbers are floats
    decimal: str | None
    problems: list[str]  # if there are any, `decimal` is only a stand-in


def is_missing(cell: str) -> bool:
    return cell.lower() in cells.MISSING_TEXT or cell in cells.PLACEHOLDERS


def is_numeral(cell: str) -> bool:
    """Whether a person would take the cell for a number or a time."""
    return not is_missing(cell := cell.strip()) and parsing.is_numeral(cell)


def unmistakable(number: str) -> str:
    """Spell a stored number so that its point cannot be a thousands mark, as that of 1.234 can."""
    return number + "0" * (number[-4:-3] == ".")


def numeric_samples(table: pa.Table) -> dict[str, list[str]]:
    """Return some distinct cells of each column of text that is mostly numbers or times."""
    samples = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            step = len(table) // min(SAMPLED_ROWS, 100_000 // table.num_columns + 10) + 1
            if parsing.looks_numeric(values := _distinct(column[::step])):
                samples[name] = values
    return samples


def read_numerals(
    table: pa.Table,
    as_text: Collection[str],
    decimal: str | None,
    delimiter: str | None,
    fitted_decimal: str | None = None,
) -> Numerals:
    """Columns that remain text are left to type inference."""
    samples = numeric_samples(table.drop_columns(list(as_text)))
    problems: list[str] = []
    if decimal is None:
        decimal, problems = _decimal_mark(_evidence(table, samples), delimiter, fitted_decimal)
    is_plain = re.compile(SPELLINGS[decimal or "."]).match
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name, sample in samples.items():
        if are_padded_codes(sample):
            continue
        numbers = None if decimal == "," else _as_floats(columns[name])
        if numbers is None and all(map(is_plain, sample)):
            numbers = _as_floats(_without_locale(columns[name], decimal))
        if numbers is not None:
            columns[name] = numbers
    return Numerals(pa.table(columns), decimal, problems)


def _distinct(column: pa.ChunkedArray) -> list[str]:
    values = map(str.strip, pc.unique(column).drop_null().to_pylist())
    return [value for value in values if not is_missing(value)]


def _evidence(table: pa.Table, samples: dict[str, list[str]]) -> MarkEvidence:
    """A cell such as 1,5 decides the mark for the whole file. If no sample has one, see all."""
    names = [name for name in samples if not is_named_as_code(name)]
    evidence = MarkEvidence.of({name: parsing.examples(samples[name]) for name in names})
    if evidence.proofs:
        return evidence
    marked = {
        name: table[name].filter(pc.match_substring_regex(table[name], "[.,]")) for name in names
    }
    return MarkEvidence.of({name: parsing.examples(_distinct(marked[name])) for name in names})


def _decimal_mark(
    evidence: MarkEvidence, delimiter: str | None, fitted: str | None
) -> tuple[str | None, list[str]]:
    if len(evidence.proofs) > 1:
        point, comma = ("{1!r} in column {0!r}".format(*evidence.proofs[mark]) for mark in ".,")
        return ",", [f"{point} has a decimal point, but {comma} a decimal comma. {ADVICE}"]
    if mark := evidence.mark or fitted or evidence.customary_mark:
        return mark, []
    problems = {
        name: f"{cell!r} in column {name!r} could have a decimal mark or a thousands mark. {ADVICE}"
        for name, cell in evidence.ambiguous
        if delimiter in DELIMITERS_OF_ANY_LOCALE or not parsing.is_plainly_a_point(cell)
    }
    return "." if evidence.ambiguous else None, list(problems.values())


def _without_locale(column: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray:
    column = pc.utf8_trim_whitespace(column)
    is_absent = pc.is_in(pc.utf8_lower(column), pa.array(sorted(cells.MISSING_TEXT)))
    column = pc.if_else(is_absent, None, column)
    if mark is None:
        return column
    plain = pc.replace_substring(pc.replace_substring_regex(column, THOUSANDS[mark], ""), mark, ".")
    return pc.if_else(pc.match_substring_regex(column, SPELLINGS[mark]), plain, column)


def _as_floats(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Long codes stay text, as floats would merge them."""
    with suppress(pa.ArrowInvalid):
        column[:SAMPLED_ROWS].cast(pa.float64())  # Arrow is slow to refuse a whole column
        numbers = column.cast(pa.float64())
        if all(abs(end or 0) < MAX_EXACT_INTEGER for end in pc.min_max(numbers).as_py().values()):
            return numbers
    return None
