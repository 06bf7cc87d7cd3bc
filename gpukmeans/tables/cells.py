"""The cells of one column, in two forms that do not depend on the data frame library.

Anything but an array of numbers is held as codes into its distinct values, so that parsing and
matching cost one step for each distinct value and none for each row.
"""

import math
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, compress, count
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import InputError, InputTypeError
from gpukmeans.tables import times

Category: TypeAlias = str | bool | int | float | None

MISSING = -1  # as an index it picks the last entry of a lookup table
SPREADSHEET_ERRORS = (
    "#div/0! #value! #ref! #name? #num! #null! #spill! #calc! #error! err:502 "
    "#nv #wert! #bezug! #zahl! #valeur! #nombre! #nom? #n/d #¡div/0! #¡valor! #¡ref! #valor!"
)
MISSING_TEXT = frozenset(
    {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", r"\n", *SPREADSHEET_ERRORS.split()}
)
# These mean "missing" only among numbers or times. Among text they are ordinary categories.
PLACEHOLDERS = frozenset(
    case(word)
    for word in ("none", "nil", "missing", "unknown", "n.a.", "-", "--", "\N{EM DASH}", ".")
    for case in (str.lower, str.title, str.upper)
)
NUMBER_TYPES = frozenset({int, float, np.int32, np.int64, np.float32, np.float64})
BOOLEANS = {"false": 0, "true": 1}


class Notation(NamedTuple):
    """How a column's text was read, as far as it could have been read otherwise."""

    decimal: str | None = None
    unit: str = ""
    order: str | None = None  # "dmy", "mdy", or "ms" for minutes and seconds


@dataclass(frozen=True)
class Numbers:
    values: HostArray  # float64, NaN where missing; times are seconds
    kind: str = "numeric"  # or "datetime", "date", "duration" or "time"
    zone: str | None = None
    missing_words: tuple[str, ...] = ()  # further words that were read as missing in this column
    notation: Notation = field(default_factory=Notation)
    is_padded: bool = False  # as postcodes are


@dataclass(frozen=True)
class Coded:
    codes: HostArray  # each row's index into `values`, or MISSING
    values: list[Any]  # some may be in no row
    declared: Literal["nominal", "ordered"] | None = None  # by a categorical dtype

    def per_row(self, entries: Iterable[Any], missing: float, dtype: Any) -> HostArray:
        """Give each row the entry of its value."""
        return np.fromiter(chain(entries, [missing]), dtype, len(self.values) + 1)[self.codes]

    def keep(self, is_kept: HostArray) -> "Coded":
        """Turn all other values into missing ones."""
        if is_kept.all():
            return self
        codes = np.append(np.where(is_kept, is_kept.cumsum() - 1, MISSING), MISSING)
        return Coded(codes.take(self.codes), list(compress(self.values, is_kept)), self.declared)

    def counts(self, rows: HostArray | slice = slice(None)) -> HostArray:
        """Return how many of these rows hold each value."""
        return np.bincount(self.codes[rows] + 1, minlength=len(self.values) + 1)[1:]


def from_array(name: Hashable, array: HostArray, coded: bool) -> Numbers | Coded:
    """Read a NumPy column; with `coded`, even numbers as codes."""
    kind = array.dtype.kind
    if kind in "mM" and not coded:
        return Numbers(times.array_seconds(array), "duration" if kind == "m" else "datetime")
    if kind in "iuf" and not coded:
        return Numbers(array.astype(np.float64, copy=False))
    if kind in "biufmM":
        distinct, codes = np.unique(array, return_inverse=True)
        return Coded(codes, list(distinct) if kind in "mM" else distinct.tolist())
    return from_objects(name, array.tolist(), coded)


def from_objects(name: Hashable, cells: list[Any], coded: bool) -> Numbers | Coded:
    types = set(map(type, cells))
    if unsupported := set(filter(_is_unsupported, types)):
        row = next(row for row, cell in enumerate(cells) if type(cell) in unsupported)
        template = (
            "Column $column holds $value at row $row. Each cell of the argument must be one "
            "string, real number, boolean or time."
        )
        raise InputTypeError(template, column=name, row=row, value=f"{cells[row]!r:.80}")
    if bytes in types:
        _refuse_undecodable(name, cells)
    if types & NUMBER_TYPES and not coded and (values := _plain_numbers(cells)) is not None:
        return Numbers(values)
    index = dict(zip(dict.fromkeys(cells), count()))
    return Coded(np.fromiter(map(index.__getitem__, cells), np.intp, len(cells)), list(index))


def without_missing(cells: Coded, spellings: frozenset[str] = MISSING_TEXT) -> Coded:
    """Trim the text, and give every spelling of "missing" the same code."""
    try:
        values: list[Any] = list(map(str.strip, cells.values))
        is_missing: Iterable[bool] = map(spellings.__contains__, map(str.lower, values))
    except TypeError:
        values = list(map(_trimmed, cells.values))
        is_missing = (_is_missing(value, spellings) for value in values)
    is_present = ~np.fromiter(is_missing, np.bool_, len(values))
    return Coded(cells.codes, values, cells.declared).keep(is_present)


def without_placeholders(cells: Coded, words: tuple[str, ...] = ()) -> Coded:
    """Mark placeholders and `words` as missing, and drop values that no row holds."""
    is_missing = np.fromiter(map(PLACEHOLDERS.union(words).__contains__, cells.values), np.bool_)
    return cells.keep(~is_missing & (cells.counts() > 0))


def is_null(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def to_number(value: Any) -> tuple[float, str, str | None] | None:
    """Return the value, kind and zone of a number or time that Python itself can read."""
    with suppress(ValueError):
        return _to_float(value), "numeric", None
    return times.to_seconds(value)


def to_category(value: Any) -> Category:
    """Return a plain value, the same for 3 and 3.0 and for one time in any library."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if (found := times.to_seconds(value)) is not None:
        seconds, kind, zone = found
        kind = "datetime" if kind == "date" else kind
        return str(times.from_seconds(seconds, kind, zone and "UTC")).removesuffix(" 00:00:00")
    if isinstance(value, Real | Decimal):
        number: Any = value
        return int(number) if abs(number) < math.inf and number == int(number) else float(number)
    return str(value)


def number_in(category: Category) -> float | None:
    """Return the number that a category spells, so that "6.0" can stand for 6."""
    if not isinstance(category, str):
        return category
    with suppress(ValueError):
        number = int(category) if category.isdecimal() else _to_float(category)
        return number if number == number else None
    return BOOLEANS.get(category.lower())


def _plain_numbers(cells: list[Any]) -> HostArray | None:
    """A shortcut for the usual numeric column, which has only numbers and missing values."""
    is_other = ~np.fromiter(map(NUMBER_TYPES.__contains__, map(type, cells)), np.bool_, len(cells))
    if not all(_is_missing(_trimmed(value)) for value in set(compress(cells, is_other.tolist()))):
        return None
    values = np.full(len(cells), np.nan)
    with suppress(OverflowError):
        values[~is_other] = list(compress(cells, (~is_other).tolist()))
        return values
    return None


def _to_float(value: Any) -> float:
    if isinstance(value, str):
        if "_" not in value:  # Python would read "2024_01" as a number
            return float(value)
    elif isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    raise ValueError(value)


def _trimmed(value: Any) -> Any:
    if isinstance(value, bytes):
        value = value.decode()
    return value.strip() if isinstance(value, str) else value


def _is_missing(value: Any, spellings: frozenset[str] = MISSING_TEXT) -> bool:
    return value.lower() in spellings if isinstance(value, str) else is_null(value)


def _refuse_undecodable(name: Hashable, cells: list[Any]) -> None:
    for row, cell in enumerate(cells):
        try:
            _trimmed(cell)
        except UnicodeDecodeError as error:
            template = "Column $column holds $value at row $row, which is not UTF-8 text."
            raise InputError(template, column=name, row=row, value=f"{cell!r:.80}") from error


def _is_unsupported(cell_type: type) -> bool:
    compound = (tuple, frozenset, complex, np.complexfloating, np.void)
    return issubclass(cell_type, compound) or not issubclass(cell_type, Hashable)
