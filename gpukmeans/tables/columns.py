"""The fitted type of a column, which also reads the same column of later tables."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import InputError
from gpukmeans.tables import cells, times, unparsable
from gpukmeans.tables.cells import Category, Coded, Notation, Numbers
from gpukmeans.tables.frames import Table
from gpukmeans.tables.text import parsing
from gpukmeans.tables.text.parsing import Conventions, MarkEvidence, Parsed


@dataclass(frozen=True)
class NumericColumn:
    """Numbers, or times as seconds. Read as float64 with NaN for what is missing."""

    name: Hashable
    kind: str = "numeric"
    zone: str | None = None
    gaps: tuple[str, ...] = ()  # words that mean "missing" in this column
    decimal: str | None = None
    unit: str = ""
    order: str | None = None

    @property
    def notation(self) -> Notation:
        return Notation(self.decimal, self.unit, self.order)

    def read(self, table: Table, conventions: Conventions) -> HostArray:
        numbers = table.read(self.name)
        if isinstance(numbers, Coded):
            fitted = parsing.Fitted(self.kind, self.notation)
            parsed = parsing.parse(numbers, conventions, fitted, self.gaps)
            numbers = require_parsed(self.name, parsed)
        elif self.unit in parsing.SHARES and (is_bare := np.abs(numbers.values) > 0).any():
            template = "Column $column is read as numbers in $unit, but has no $unit at row $row."
            raise InputError(
                template, column=self.name, unit=repr(self.unit), row=int(is_bare.argmax())
            )
        elif self.kind in parsing.DATE_KINDS and numbers.kind == "numeric":
            serials = times.from_serials(numbers.values)
            numbers = Numbers(*serials) if serials else numbers
        require_finite(self.name, numbers)
        found = times.kind_name(numbers.kind, numbers.zone)
        wanted = times.kind_name(self.kind, self.zone)
        if found != wanted and not np.isnan(numbers.values).all():
            template = f"Column $column holds {found}, but held {wanted} in the fit."
            raise InputError(template, column=self.name)
        return numbers.values

    def decode(self, number: float) -> Any:
        if self.kind == "numeric":
            return number
        return None if math.isnan(number) else times.from_seconds(number, self.kind, self.zone)


@dataclass(frozen=True)
class OrderedColumn:
    """Levels, read as their ranks. An unseen level has no rank, so it counts as missing."""

    name: Hashable
    levels: tuple[Category, ...]
    kind: ClassVar[str] = "ordered"

    def read(self, table: Table) -> HostArray:
        return self.ranks(table.read_coded(self.name, self.levels))

    def ranks(self, coded: Coded) -> HostArray:
        return coded.per_row(_find(coded.values, self.levels, math.nan), math.nan, np.float64)

    def decode(self, rank: float) -> Category:
        return None if math.isnan(rank) else self.levels[round(rank)]


@dataclass(frozen=True)
class NominalColumn:
    """Categories, read as their indices. An unseen one gets the index after the last."""

    name: Hashable
    categories: tuple[Category, ...]  # sorted; None, for "missing", comes last if it was seen
    kind: ClassVar[str] = "nominal"

    @classmethod
    def of(cls, name: Hashable, coded: Coded, rows: HostArray | slice = slice(None)) -> Self:
        """Collect the categories that occur in some rows."""
        counts = coded.counts(rows)
        seen = [cells.to_category(coded.values[index]) for index in np.flatnonzero(counts)]
        # Where 1 and "1" both occur they are one category, whichever comes first.
        distinct = {str(value): value for value in sorted(seen, key=_sort_key)}
        has_missing = bool(counts.sum() < len(coded.codes[rows]))
        return cls(name, (*distinct.values(), *[None] * has_missing))

    def read(self, table: Table) -> HostArray:
        return self.indices(table.read_coded(self.name, self.categories))

    def indices(self, coded: Coded) -> HostArray:
        unseen = len(self.categories)
        missing = unseen - 1 if self.categories[-1] is None else unseen
        indices = _find(coded.values, self.categories, unseen)
        return coded.per_row(indices, missing, np.min_scalar_type(unseen))

    def decode(self, index: float) -> Category:
        return None if math.isnan(index) else self.categories[int(index)]


Column: TypeAlias = NumericColumn | OrderedColumn | NominalColumn


def read_columns(
    columns: Sequence[Column],
    table: Table,
    decimal: str | None = None,
    dayfirst: bool | None = None,
) -> list[HostArray]:
    if absent := [column.name for column in columns if column.name not in table.columns]:
        raise ValueError(f"X lacks columns that the fit used: {absent}.")
    numeric = [column.name for column in columns if column.kind == "numeric"]
    conventions = conventions_of(table, numeric, decimal, dayfirst)
    return [
        column.read(table, conventions) if isinstance(column, NumericColumn) else column.read(table)
        for column in columns
    ]


def conventions_of(
    table: Table, names: Sequence[Hashable], decimal: str | None, dayfirst: bool | None
) -> Conventions:
    """Let the columns in `names` settle the decimal mark for each other."""

    @cache
    def mark_of_table() -> str | None:
        evidence = MarkEvidence.of(
            {
                name: parsing.examples(found.values)
                for name, found in zip(names, map(table.read, names), strict=True)
                if isinstance(found, Coded) and parsing.looks_numeric(found.values)
            }
        )
        return evidence.mark

    return Conventions(decimal, dayfirst, mark_of_table)


def formats_of(columns: Sequence[Column]) -> dict[Any, dict[str, str]]:
    return {
        column.name: {key: value for key, value in column.notation._asdict().items() if value}
        for column in columns
        if isinstance(column, NumericColumn) and any(column.notation)
    }


def require_parsed(name: Hashable, parsed: Parsed, words: tuple[str, ...] = ()) -> Numbers:
    """Raise an error that names the first unparsable cell, unless such cells are these `words`."""
    if parsed.is_complete or words:
        return parsed.per_row(words)
    unit = parsed.notation.unit
    template = unparsable.ambiguity_template(parsed) or (
        f"Column $column is read as {'numbers in $unit' if unit else 'numbers or times'}, but "
        "holds $value at row $row."
    )
    raise InputError(template, unit=repr(unit), **unparsable.first_problem(name, parsed))


def require_finite(name: Hashable, found: Numbers) -> Numbers:
    is_infinite = np.isinf(found.values)
    if is_infinite.any():
        row = int(is_infinite.argmax())
        template = "Column $column holds infinity ($value) at row $row."
        raise InputError(template, column=name, row=row, value=float(found.values[row]))
    return found


def _sort_key(category: Category) -> tuple[float, str, bool]:
    number = cells.number_in(category)
    return math.inf if number is None else number, str(category), isinstance(category, str)


def _find(values: list[Any], known: tuple[Category, ...], unseen: float) -> list[float]:
    """Match by text; failing that by number, as a reader may choose either, or in any case."""
    by_text = {str(value): index for index, value in enumerate(known) if value is not None}
    categories = list(map(cells.to_category, values))
    found: list[Any] = list(map(by_text.get, map(str, categories)))
    if None not in found:
        return found
    by_number = {cells.number_in(value): index for index, value in enumerate(known)}
    by_number.pop(None, None)
    by_letters: dict[str, float] = {}
    for text, place in by_text.items():  # if the fit had "ab" and "AB", "Ab" is neither
        by_letters[text.casefold()] = unseen if text.casefold() in by_letters else place
    return [
        by_number.get(cells.number_in(category), by_letters.get(str(category).casefold(), unseen))
        if index is None
        else index
        for index, category in zip(found, categories, strict=True)
    ]
