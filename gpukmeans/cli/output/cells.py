"""The input's cells for `--labels`, with the types that they had or that their text spells."""

import json
from contextlib import suppress
from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.cli.files.numerals import SPELLINGS, THOUSANDS, is_missing, numeric_samples
from gpukmeans.cli.files.source import Source
from gpukmeans.cli.files.workbook import CODE_FORMAT
from gpukmeans.tables.identifiers import is_named_as_code
from gpukmeans.tables.text import parsing

# Such as 007, +4930123 and the numbers of cards, which would change if stored as numbers.
CODE = r"^(-?0\d|\+\d{7,}$|-?\d{16,}$)"
ISO_TYPES = {
    r"^\d{4}-\d\d-\d\d$": pa.date32(),
    r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?$": pa.timestamp("us"),
    r"^(?i:true|false)$": pa.bool_(),
}


def as_shown(source: Source) -> pa.Table:
    """For outputs without number formats, give a sheet's codes such as 00501 as text."""
    table = as_written(source)
    for index, number_format in source.number_formats.items():
        if CODE_FORMAT.fullmatch(number_format):
            name = table.column_names[index]
            table = table.set_column(index, name, source.rows[name])
    return table


def as_written(source: Source) -> pa.Table:
    if source.is_matrix:
        return pa.table({})
    return source.rows if source.originals is None else source.originals


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_union(column.type) and not pa.types.is_duration(column.type):
        with suppress(pa.ArrowException):  # lists, records and bytes
            return column.cast(pa.string())
    return pa.chunked_array([list(map(cell_text, python_values(column)))], pa.string())


def python_values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_duration(column.type):
        column = column.cast(pa.duration("us"), safe=False)
    return list(column.to_pylist())


def cell_text(value: Any) -> str | None:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, timedelta):  # in hours, as a spreadsheet shows it
        hours, rest = divmod(abs(value), timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours}{str(rest).removeprefix('0')}"
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)


def with_types(source: Source, decimal: str | None, *, may_mix: bool) -> list[pa.ChunkedArray]:
    """Return the columns for a format with types. A sheet's may mix numbers and text."""
    if source.originals is not None or source.is_matrix:
        if may_mix:
            return list(as_written(source).columns)
        return list(map(_of_one_type, as_shown(source).columns))
    mark = decimal or _evident_mark(source)
    return [_parsed(column, mark, may_mix) for column in source.rows.columns]


def _of_one_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_union(column.type):
        return column
    values = column.to_pylist()
    types = {type(value).__name__ for value in values if value is not None}
    if types == {"date", "datetime"}:  # midnight is read as a date
        return as_text(column).cast(pa.timestamp("us"))
    if types == {"float", "str"} and all(is_missing(v.strip()) for v in values if type(v) is str):
        values, types = [None if type(value) is str else value for value in values], {"float"}
    return _narrowed(pa.chunked_array([values])) if len(types) == 1 else as_text(column)


def _narrowed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return column


def _evident_mark(source: Source) -> str | None:
    """Return the only decimal mark that an amount shows, or that a column can be read by."""
    samples = numeric_samples(source.rows)
    examples: dict[Any, Any] = {
        name: parsing.examples(cells)
        for name, cells in samples.items()
        if not is_named_as_code(name)
    }
    marks = set(parsing.MarkEvidence.of(examples).proofs)
    for column in source.rows.columns:
        if pa.types.is_string(column.type):
            cells = pc.utf8_trim_whitespace(pc.unique(column))
            fits = {mark: pc.match_substring_regex(cells, SPELLINGS[mark]) for mark in ".,"}
            if 2 * pc.or_(*fits.values()).true_count >= len(cells):
                only = {
                    ".": pc.and_not(fits["."], fits[","]),
                    ",": pc.and_not(fits[","], fits["."]),
                }
                marks.update(mark for mark in only if only[mark].true_count)
    if not marks and source.delimiter in (",", " "):
        return "."
    return marks.pop() if len(marks) == 1 else None


def _parsed(column: pa.ChunkedArray, mark: str | None, may_mix: bool) -> pa.ChunkedArray:
    """Read plain numbers, ISO dates and booleans. Anything with a unit or in doubt stays text."""
    if not pa.types.is_string(column.type):
        return column
    coded = column.dictionary_encode().combine_chunks()
    cells = pc.utf8_trim_whitespace(coded.dictionary)
    numbers = _numbers(cells, mark)
    words = cells.filter(numbers.is_null())
    missing = pa.array(
        filter(is_missing, words.filter(pc.less(pc.utf8_length(words), 12)).to_pylist()),
        pa.string(),
    )
    present = pc.if_else(pc.is_in(cells, missing), None, cells)
    n_numbers, n_present = len(cells) - numbers.null_count, len(cells) - present.null_count
    values = None
    if n_numbers and not pc.match_substring_regex(cells, CODE).true_count:
        is_enough = 2 * n_numbers > n_present if may_mix else n_numbers == n_present
        values = numbers if is_enough else None
    elif n_present:
        for pattern, kind in ISO_TYPES.items():
            if values is None and pc.all(pc.match_substring_regex(present, pattern)).as_py():
                with suppress(pa.ArrowInvalid):
                    values = present.cast(kind)
    if values is None:
        return pc.if_else(pc.equal(column, ""), None, column)
    if may_mix:  # the text stays wherever there is no value
        kinds = values.is_null().cast(pa.int8())
        values = pa.UnionArray.from_sparse(kinds, [values, coded.dictionary])
    return pa.chunked_array([values.take(coded.indices)])


def _numbers(cells: pa.Array, mark: str | None) -> pa.Array:
    """Return null for the cells that are no plain number. Without a mark, only integers are."""
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    is_number = pc.match_substring_regex(cells, SPELLINGS[mark] if mark else r"^[-+]?\d+$")
    is_number = pc.and_(is_number, pc.match_substring_regex(cells, r"^[-+]?[.,]?\d"))
    plain = pc.utf8_ltrim(pc.if_else(is_number, cells, None), "+")
    if mark:
        plain = pc.replace_substring(
            pc.replace_substring_regex(plain, THOUSANDS[mark], ""), mark, "."
        )
    with suppress(pa.ArrowInvalid):
        return plain.cast(pa.int64())
    numbers = plain.cast(pa.float64())
    return pc.if_else(pc.is_finite(numbers), numbers, None)
