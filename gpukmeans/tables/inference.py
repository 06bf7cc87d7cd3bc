"""Type inference: what each column holds, and which columns are of no use for clustering.

Decisions rest on values rather than dtypes, which differ between libraries: one missing value
turns integers into floats, and one "?" turns both into text.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import AmbiguousColumnWarning, InputError, UnparsableValueWarning
from gpukmeans.tables import cells, identifiers, times, unparsable
from gpukmeans.tables.cells import Category, Coded, Numbers
from gpukmeans.tables.columns import (
    Column,
    NominalColumn,
    NumericColumn,
    OrderedColumn,
    conventions_of,
    formats_of,
    require_finite,
    require_parsed,
)
from gpukmeans.tables.frames import Table, as_table
from gpukmeans.tables.profiles import Profiles
from gpukmeans.tables.statistics import weighted_mean
from gpukmeans.tables.text import amounts, parsing
from gpukmeans.tables.text.parsing import Conventions
from gpukmeans.tables.unparsable import are_whole

FIRST_POSITION = frozenset({0, "0"})  # the name of the first column, in a table without names
ADVICE = "List it in $numeric or $categorical."


@dataclass(frozen=True, eq=False, repr=False)
class TypedTable(Table):
    """A table whose columns have been typed and parsed. `infer_types` lists its attributes."""

    settings: tuple[Any, ...] = ()  # those under which it can be reused
    used: list[Column] = field(default_factory=list)
    values: list[HostArray] = field(default_factory=list)  # of each used column
    left_out: dict[Hashable, str] = field(default_factory=dict)
    # Stored for the fit to issue, since warnings on a background thread cannot be caught reliably.
    ambiguities: list[AmbiguousColumnWarning] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"TypedTable(kinds={self.kinds}, left_out={self.left_out})"

    @property
    def kinds(self) -> dict[Any, str]:
        return {column.name: column.kind for column in self.used}

    @property
    def formats(self) -> dict[Any, dict[str, str]]:
        return formats_of(self.used)

    @property
    def categories(self) -> dict[Any, tuple[Category, ...]]:
        return {each.name: each.categories for each in self.used if isinstance(each, NominalColumn)}

    def describe(
        self, labels: HostArray, n_clusters: int, weights: HostArray | None = None
    ) -> dict[str, list[Any]]:
        """Return the columns of `MixedKMeans.describe` for any labels, with means as centers."""
        sizes = np.bincount(labels, minlength=n_clusters)
        rules = [weighted_mean] * len(self.used)
        profiles = Profiles.of(self.used, self.values, labels, sizes, weights, rules)
        return profiles.as_columns(self.used, sizes)


def infer_types(
    X: Any,
    *,
    categorical: Any = "auto",
    numeric: Any = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    keep_all: bool = False,
) -> TypedTable:
    """Read a table's columns as `MixedKMeans` does, without fitting.

    `categorical`, `numeric`, `decimal` and `dayfirst` are those of `MixedKMeans`. With `keep_all`,
    no column is left out. `MixedKMeans` takes the result in place of X, and skips its own reading
    if it would be the same.

    The result has, by column name, the `kinds` of the columns in use, the `categories` of the
    nominal ones, and the reasons for those `left_out`. Its `values` are an array for each column in
    use: numbers with NaN for missing values, or indices of categories. Its `ambiguities` are the
    warnings that a fit would give, and its `formats` are a fit's `column_formats_`.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.', ',' or None; got {decimal!r}.")
    if dayfirst not in (None, True, False):
        raise ValueError(f"dayfirst must be True, False or None; got {dayfirst!r}.")
    return infer_columns(
        as_table(X),
        categorical,
        numeric,
        None,
        decimal=decimal,
        dayfirst=dayfirst,
        keep_all=keep_all,
    )


def infer_columns(
    table: Table,
    categorical: Any,
    numeric: Any,
    weights: HostArray | None,
    *,
    decimal: str | None,
    dayfirst: bool | None,
    keep_all: bool,
    class_column: Hashable = None,
) -> TypedTable:
    """Type every column but `class_column`. Rows of zero weight do not count."""
    as_nominal = table.select(categorical, "categorical")
    as_numeric = table.select(numeric, "numeric")
    if isinstance(categorical, str):
        as_nominal -= as_numeric
    if both := [name for name in table.columns if name in as_nominal & as_numeric]:
        raise InputError("Columns $names are listed as both categorical and numeric.", names=both)
    settings = as_nominal, as_numeric, decimal, dayfirst, keep_all, class_column
    if isinstance(table, TypedTable) and table.settings == settings and weights is None:
        return table

    rows = slice(None) if weights is None else weights > 0
    typed = TypedTable(table.columns, table.n_rows, table.has_names, table.library, settings)
    free = [name for name in table.columns if name not in as_nominal and name != class_column]
    conventions = conventions_of(table, free, decimal, dayfirst)
    for name in table.columns:
        if class_column is not None and name == class_column:
            typed.left_out[name] = "classes"
            continue
        found: Numbers | Coded
        if name in as_nominal:
            found = replace(table.read_coded(name), declared="nominal")
        elif name in as_numeric:
            found = table.read(name)
            if isinstance(found, Coded):
                parsed = parsing.parse(found, conventions)
                found = require_parsed(name, parsed, unparsable.missing_words(parsed))
            require_finite(name, found)
        else:
            found = _infer(typed, name, conventions)
            if isinstance(found, Numbers):
                found = _with_serial_dates(typed, name, found)
            if not keep_all:
                found, reason = _detect_identifier(typed, name, found, rows)
                if reason:
                    typed.left_out[name] = reason
                    continue
                if isinstance(found, Numbers) and _is_tick_or_blank(found, rows):
                    found = table.read_coded(name)
        column, values = _typed_column(name, found, rows)
        if not keep_all and (reason := _why_uniform(column, values[rows])):
            typed.left_out[name] = reason
            continue
        typed.used.append(column)
        typed.values.append(values)
    if not keep_all and not as_numeric & FIRST_POSITION:
        _leave_out_record_numbers(typed, rows)
    typed.used[:] = _with_common_mark(typed.used, decimal)
    return typed


def _infer(table: TypedTable, name: Hashable, conventions: Conventions) -> Numbers | Coded:
    found = table.read(name)
    if isinstance(found, Numbers):
        return require_finite(name, found)
    if found.declared or (found.values and all(map(_is_no_number, found.values))):
        return found
    if found.values and not parsing.looks_numeric(found.values):
        return found
    parsed = parsing.parse(found, conventions)
    if found.values and unparsable.is_ordinary_text(parsed):
        return found
    is_code = parsed.kind == "numeric" and identifiers.is_named_as_code(name)
    if parsed.is_complete and not (is_code and parsed.notation.unit):
        if unparsable.crosses_centuries(parsed):
            template = (
                "Column $column has years of two digits, which are read as 1950 to 2049. If some "
                "lie outside, write all four digits."
            )
            table.ambiguities.append(AmbiguousColumnWarning(template, column=name))
        is_padded = identifiers.are_padded_codes(parsed.cells.values)
        return require_finite(name, replace(parsed.per_row(), is_padded=is_padded))
    if is_code:
        return found
    fields = unparsable.first_problem(name, parsed)
    if words := unparsable.missing_words(parsed):
        template = "Column $column is read as numbers or times, with $words as missing. " + ADVICE
        table.ambiguities.append(AmbiguousColumnWarning(template, column=name, words=list(words)))
        return require_finite(name, parsed.per_row(words))
    if unparsable.are_categories(parsed):
        template = "Column $column is read as codes or bands, since it holds $value at row $row."
        table.ambiguities.append(AmbiguousColumnWarning(template, **fields))
        return found
    template = unparsable.ambiguity_template(parsed) or (
        "Column $column is not read as numbers or times, since it holds $value at row $row. "
        "Correct such cells, or list it in $categorical."
    )
    table.ambiguities.append(UnparsableValueWarning(template, **fields))
    return found


def _with_serial_dates(table: TypedTable, name: Hashable, found: Numbers) -> Numbers:
    is_bare = found.kind == "numeric" and not found.notation.unit
    if not (is_bare and identifiers.is_named_as_date(name)):
        return found
    if (serials := times.from_serials(found.values)) is None:
        return found
    template = f"Column $column is named like a date, so its numbers are read as dates. {ADVICE}"
    table.ambiguities.append(AmbiguousColumnWarning(template, column=name))
    return Numbers(*serials, missing_words=found.missing_words)


def _is_tick_or_blank(found: Numbers, rows: HostArray | slice) -> bool:
    """A column of 1 or nothing is a flag, as one of "x" or nothing is."""
    if found.kind != "numeric" or found.notation.unit:
        return False
    values = found.values[rows]
    is_one = values == 1
    return bool(is_one.any() and not is_one.all() and (is_one | np.isnan(values)).all())


def _detect_identifier(
    table: TypedTable, name: Hashable, found: Numbers | Coded, rows: HostArray | slice
) -> tuple[Numbers | Coded, str | None]:
    """Return the cells to use, and "identifier" or "free text" if they only tell rows apart."""
    if isinstance(found, Coded):
        return found, identifiers.why_mostly_unique(found, rows, identifiers.is_named_as_code(name))
    numbers, unit = found.values[rows], found.notation.unit
    if found.kind != "numeric" or amounts.is_common_unit(unit) or not are_whole(numbers):
        return found, None
    is_named = identifiers.is_named_as_code(name, numbers)
    if not is_named and identifiers.are_serial_numbers(numbers):
        return found, "identifier"
    if not (is_named or found.is_padded):
        return found, None
    coded = table.read_coded(name)
    reason = identifiers.why_mostly_unique(coded, rows, is_named)
    if reason is None and np.count_nonzero(coded.counts(rows)) > 1:
        template = (
            f"Column $column is {'named' if is_named else 'written'} like a code, so its numbers "
            f"are read as categories. {ADVICE}"
        )
        table.ambiguities.append(AmbiguousColumnWarning(template, column=name))
    return coded, reason


def _leave_out_record_numbers(typed: TypedTable, rows: HostArray | slice) -> None:
    if not typed.used or (first := typed.used[0]).name not in FIRST_POSITION:
        return
    pairs = zip(typed.used, typed.values, strict=True)
    numbers = [values[rows] for column, values in pairs if column.kind == "numeric"]
    if first.kind == "numeric" and identifiers.are_record_numbers(numbers[0], numbers[1:]):
        typed.left_out[first.name] = "identifier"
        del typed.used[0], typed.values[0]


def _with_common_mark(columns: list[Column], decimal: str | None) -> list[Column]:
    """A column of whole numbers may hold "25.500" later, so it keeps the mark of the others."""
    marks = {each.decimal for each in columns if isinstance(each, NumericColumn)} - {None}
    decimal = decimal or (marks.pop() if len(marks) == 1 else None)
    return [
        replace(each, decimal=each.decimal or decimal)
        if isinstance(each, NumericColumn) and each.kind == "numeric"
        else each
        for each in columns
    ]


def _typed_column(
    name: Hashable, found: Numbers | Coded, rows: HostArray | slice
) -> tuple[Column, HostArray]:
    if isinstance(found, Numbers):
        column = NumericColumn(name, found.kind, found.zone, found.missing_words, *found.notation)
        return column, found.values
    if found.declared == "ordered":
        ordered = OrderedColumn(name, tuple(map(cells.to_category, found.values)))
        return ordered, ordered.ranks(found)
    nominal = NominalColumn.of(name, found, rows)
    return nominal, nominal.indices(found)


def _why_uniform(column: Column, values: HostArray) -> str | None:
    if isinstance(column, NominalColumn):
        if len(column.categories) > 1:
            return None
        return "empty" if column.categories[0] is None else "constant"
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return "empty" if np.isnan(low) else "constant" if low == high else None


def _is_no_number(value: Any) -> bool:
    """Booleans and placeholders are accepted among numbers, but are not numeric on their own."""
    return isinstance(value, bool | np.bool_) or value in cells.PLACEHOLDERS
