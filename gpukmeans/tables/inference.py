"""Type inference: what each column holds, and which columns are of no use for clustering.

Decisions rest on values rather than dtypes, which differ between libraries: one missing value
turns integers into floats, and one "?" turns both into text.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import AmbiguousColumnWarning, InputError, UnparsableValueWarning
from gpukmeans.tables import cells, unparsable
from gpukmeans.tables.cells import Category, Coded, Numbers
from gpukmeans.tables.columns import (
    Column,
    NominalColumn,
    NumericColumn,
    OrderedColumn,
    require_numbers,
)
from gpukmeans.tables.frames import Table, as_table
from gpukmeans.tables.profiles import Profiles
from gpukmeans.tables.statistics import weighted_mean

# The last word is "id" or the like, as in "id", "user_id" and "UserID" but not "acid"; or the
# name is one that a library gives to its row index.
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|index|unnamed: 0|__index_level_0__)|.*[a-z0-9](Id|ID)"
)
MIN_ROWS_TO_JUDGE = 8  # in fewer, all values may well differ by chance
# Measurements repeat by chance, and serial numbers do not. A column counts as serial numbers only
# if at least so many repeats are expected. Rising order is evidence too, so it needs fewer.
MIN_EXPECTED_REPEATS, MIN_EXPECTED_REPEATS_IF_RISING = 30, 10
MAX_REPEAT_SHARE = 0.05  # of those expected; some rows may have been entered twice
MIN_WORDS_OF_TEXT = 4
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
    def categories(self) -> dict[Any, tuple[Category, ...]]:
        return {each.name: each.categories for each in self.used if isinstance(each, NominalColumn)}

    def describe(self, labels: HostArray, n_clusters: int) -> dict[str, list[Any]]:
        """Return the columns of `MixedKMeans.describe` for any labels, with means as centers."""
        sizes = np.bincount(labels, minlength=n_clusters)
        rules = [weighted_mean] * len(self.used)
        profiles = Profiles.of(self.used, self.values, labels, sizes, None, rules)
        return profiles.as_columns(self.used, sizes)


def infer_types(
    X: Any, *, categorical: Any = "auto", numeric: Any = None, keep_all: bool = False
) -> TypedTable:
    """Read a table's columns as `MixedKMeans` does, without fitting.

    `categorical` and `numeric` are those of `MixedKMeans`. With `keep_all`, no column is left out.
    `MixedKMeans` takes the result in place of X, and skips its own reading if it would be the same.

    The result has, by column name, the `kinds` of the columns in use, the `categories` of the
    nominal ones, and the reasons for those `left_out`. Its `values` are an array for each column in
    use: numbers with NaN for missing values, or indices of categories. Its `ambiguities` are the
    warnings that a fit would give.
    """
    return infer_columns(as_table(X), categorical, numeric, None, keep_all=keep_all)


def infer_columns(
    table: Table,
    categorical: Any,
    numeric: Any,
    weights: HostArray | None,
    *,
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
    settings = as_nominal, as_numeric, keep_all, class_column
    if isinstance(table, TypedTable) and table.settings == settings and weights is None:
        return table

    rows = slice(None) if weights is None else weights > 0
    typed = TypedTable(table.columns, table.n_rows, table.has_names, table.library, settings)
    for name in table.columns:
        if class_column is not None and name == class_column:
            typed.left_out[name] = "classes"
            continue
        found: Numbers | Coded
        if name in as_nominal:
            found = replace(table.read_coded(name), declared="nominal")
        elif name in as_numeric:
            found = table.read(name)
            words = unparsable.missing_words(found) if isinstance(found, Coded) else ()
            found = require_numbers(name, found, words)
        else:
            found = _infer(typed, name)
            if not keep_all:
                found, reason = _detect_identifier(typed, name, found, rows)
                if reason:
                    typed.left_out[name] = reason
                    continue
        column, values = _typed_column(name, found, rows)
        if not keep_all and (reason := _why_uniform(column, values[rows])):
            typed.left_out[name] = reason
            continue
        typed.used.append(column)
        typed.values.append(values)
    return typed


def are_whole(values: HostArray) -> bool:
    """Ignore NaN. The first values are tried first, since they usually decide."""
    return not any((np.floor(part) < part).any() for part in (values[:64], values))


def _infer(table: TypedTable, name: Hashable) -> Numbers | Coded:
    found = table.read(name)
    if isinstance(found, Numbers):
        return require_numbers(name, found)
    if found.declared or (found.values and all(map(_is_no_number, found.values))):
        return found
    if numbers := cells.to_numbers(found):
        return require_numbers(name, numbers)
    if (words := unparsable.missing_words(found)) and (numbers := cells.to_numbers(found, words)):
        template = "Column $column is read as numbers or times, with $words as missing. " + ADVICE
        table.ambiguities.append(AmbiguousColumnWarning(template, column=name, words=list(words)))
        return require_numbers(name, numbers)
    if unparsable.looks_numeric(found):
        row, value = unparsable.first_unparsable(found)
        template = (
            "Column $column is not read as numbers or times, since it holds $value at row $row. "
            "Write plain numbers or ISO 8601, or list it in $categorical."
        )
        warning = UnparsableValueWarning(template, column=name, row=row, value=value)
        table.ambiguities.append(warning)
    return found


def _detect_identifier(
    table: TypedTable, name: Hashable, found: Numbers | Coded, rows: HostArray | slice
) -> tuple[Numbers | Coded, str | None]:
    """Return the cells to use, and "identifier" or "free text" if they only tell rows apart."""
    is_named_as_id = ID_NAME.fullmatch(str(name)) is not None
    if isinstance(found, Coded):
        return found, _why_mostly_unique(found, rows, is_named_as_id)
    if found.kind != "numeric" or not are_whole(found.values[rows]):
        return found, None
    if not is_named_as_id:
        return found, "identifier" if _are_serial_numbers(found.values[rows]) else None
    coded = table.read_coded(name)
    reason = _why_mostly_unique(coded, rows, is_named_as_id)
    if reason is None and np.count_nonzero(coded.counts(rows)) > 1:
        template = "Column $column is named like a code, so its numbers are read as categories. "
        table.ambiguities.append(AmbiguousColumnWarning(template + ADVICE, column=name))
    return coded, reason


def _typed_column(
    name: Hashable, found: Numbers | Coded, rows: HostArray | slice
) -> tuple[Column, HostArray]:
    if isinstance(found, Numbers):
        return NumericColumn(name, found.kind, found.zone, found.missing_words), found.values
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


def _why_mostly_unique(found: Coded, rows: HostArray | slice, is_named_as_id: bool) -> str | None:
    if found.declared == "ordered":
        return None
    counts = found.counts(rows)
    n_unique = np.count_nonzero(counts == 1)
    if 2 * n_unique <= counts.sum() or (n_unique < MIN_ROWS_TO_JUDGE and not is_named_as_id):
        return None
    codes = found.codes[rows]
    sample = [str(found.values[code]) for code in codes[codes != cells.MISSING][:100]]
    n_words = len(" ".join(sample).split())
    return "free text" if n_words >= MIN_WORDS_OF_TEXT * len(sample) else "identifier"


def _are_serial_numbers(values: HostArray) -> bool:
    whole = values[~np.isnan(values)]
    if len(whole) < max(MIN_ROWS_TO_JUDGE, len(values) / 2):
        return False
    n_rows, low, high = len(whole), float(whole.min()), float(whole.max())
    if high - low + 1 < n_rows * (1 - MAX_REPEAT_SHARE) or max(-low, high) >= 2.0**62:
        return False
    steps = np.diff(np.sort(whole).astype(np.int64))
    is_rising = bool((whole[1:] > whole[:-1]).all())
    if (steps == 1).all() and (is_rising or low in (0, 1)):
        return True
    # Possible values are counted in the greatest common step, so that the unit makes no difference.
    n_possible = int(steps.sum()) // int(np.gcd.reduce(steps)) + 1
    expected = min(n_rows * (n_rows - 1) / 2 / n_possible, n_rows)
    n_repeats = int(np.count_nonzero(steps == 0))
    enough = MIN_EXPECTED_REPEATS_IF_RISING if is_rising else MIN_EXPECTED_REPEATS
    return expected >= enough and n_repeats <= MAX_REPEAT_SHARE * expected


def _is_no_number(value: Any) -> bool:
    """Booleans and placeholders are accepted among numbers, but are not numeric on their own."""
    return isinstance(value, bool | np.bool_) or value in cells.PLACEHOLDERS
