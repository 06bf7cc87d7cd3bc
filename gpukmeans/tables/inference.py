"""Deciding what each column is, and which ones say nothing about clusters.

Decisions rest on values rather than dtypes, which differ between libraries: one gap makes floats
of integers, and one "?" makes text of both.
"""

import inspect
import re
import traceback
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.tables import cells, unparsable
from gpukmeans.tables.cells import Coded, Numbers
from gpukmeans.tables.columns import (
    Column,
    NominalColumn,
    NumericColumn,
    OrderedColumn,
    require_numbers,
)
from gpukmeans.tables.frames import Table

# The last word is "id" or the like, as in "id", "user_id" and "UserID" but not "acid"; or the
# name is one that a library gives to its row index.
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|index|unnamed: 0|__index_level_0__)|.*[a-z0-9](Id|ID)"
)
MIN_ROWS_TO_JUDGE = 8  # in fewer, all values may well differ by chance
# Measurements repeat by chance. Where so many repeats are due and hardly any occur, the numbers
# were handed out instead. Rising order is evidence too, so it takes fewer.
REPEATS_DUE, REPEATS_DUE_IF_RISING = 30, 10
STRAY_REPEATS = 0.05  # of those due; rows may have been entered twice
MIN_WORDS_OF_TEXT = 4


@dataclass
class Survey:
    """The usable columns with their values as `read` gives them, and why the rest are not."""

    columns: list[Column] = field(default_factory=list)
    values: list[HostArray] = field(default_factory=list)
    left_out: dict[Hashable, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

    def doubt(
        self, name: Hashable, what: str, remedy: str = "List it in `numeric` or `categorical`"
    ) -> None:
        self.doubts.append(f"Column {name!r} {what}. {remedy}.")

    def warn(self) -> None:
        """Apart from the reading, which may happen on a thread where warnings go astray."""
        for doubt in self.doubts:
            warnings.warn(doubt, stacklevel=_first_frame_outside())


def survey(
    table: Table,
    categorical: Any,
    numeric: Any,
    weights: HostArray | None,
    *,
    screen: bool,
    classes: Hashable = None,
) -> Survey:
    """Read each column but `classes`; with `screen`, leave out those that are of no use."""
    as_nominal = table.select(categorical, "categorical")
    as_numeric = table.select(numeric, "numeric")
    if isinstance(categorical, str):
        as_nominal -= as_numeric
    if both := [name for name in table.columns if name in as_nominal & as_numeric]:
        raise ValueError(f"Columns {both} are listed as both categorical and numeric.")
    rows = slice(None) if weights is None else weights > 0

    result = Survey()
    for name in table.columns:
        if classes is not None and name == classes:
            result.left_out[name] = "classes"
            continue
        found: Numbers | Coded
        if name in as_nominal:
            found = replace(table.read_coded(name), declared="nominal")
        elif name in as_numeric:
            found = table.read(name)
            gaps = unparsable.gap_words(found) if isinstance(found, Coded) else ()
            found = require_numbers(name, found, gaps)
        else:
            found = _infer(name, table.read(name), result)
            if screen:
                found, reason = _screen(table, name, found, rows, result)
                if reason:
                    result.left_out[name] = reason
                    continue
        column, values = _learn(name, found, rows)
        if screen and (reason := _why_uniform(column, values[rows])):
            result.left_out[name] = reason
            continue
        result.columns.append(column)
        result.values.append(values)
    return result


def are_whole(values: HostArray) -> bool:
    """NaN does not count against it. The first values mostly settle it."""
    return not any((np.floor(part) < part).any() for part in (values[:64], values))


def _infer(name: Hashable, found: Numbers | Coded, result: Survey) -> Numbers | Coded:
    if isinstance(found, Numbers):
        return require_numbers(name, found)
    if found.declared or (found.values and all(map(_is_no_number, found.values))):
        return found
    if numbers := cells.to_numbers(found):
        return require_numbers(name, numbers)
    if (words := unparsable.gap_words(found)) and (numbers := cells.to_numbers(found, words)):
        result.doubt(name, f"is read as numbers or times, with {list(words)} as missing")
        return require_numbers(name, numbers)
    if unparsable.looks_numeric(found):
        doubt = f"is not read as numbers or times, since it holds {unparsable.first_stray(found)}"
        result.doubt(name, doubt, "Write plain numbers or ISO 8601, or list it in `categorical`")
    return found


def _screen(
    table: Table, name: Hashable, found: Numbers | Coded, rows: HostArray | slice, result: Survey
) -> tuple[Numbers | Coded, str | None]:
    """Return the cells as they are to be used, and the reason if they only tell rows apart."""
    is_named_as_id = ID_NAME.fullmatch(str(name)) is not None
    if isinstance(found, Coded):
        return found, _why_arbitrary(found, rows, is_named_as_id)
    if found.kind != "numeric" or not are_whole(found.values[rows]):
        return found, None
    if not is_named_as_id:
        return found, "identifier" if _are_serial_numbers(found.values[rows]) else None
    coded = table.read_coded(name)
    reason = _why_arbitrary(coded, rows, is_named_as_id)
    if reason is None and np.count_nonzero(coded.counts(rows)) > 1:
        result.doubt(name, "is named like a code, so its numbers are read as categories")
    return coded, reason


def _learn(
    name: Hashable, found: Numbers | Coded, rows: HostArray | slice
) -> tuple[Column, HostArray]:
    if isinstance(found, Numbers):
        return NumericColumn(name, found.kind, found.zone, found.gaps), found.values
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


def _why_arbitrary(found: Coded, rows: HostArray | slice, is_named_as_id: bool) -> str | None:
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
    if high - low + 1 < n_rows * (1 - STRAY_REPEATS) or max(-low, high) >= 2.0**62:
        return False
    steps = np.diff(np.sort(whole).astype(np.int64))
    is_rising = bool((whole[1:] > whole[:-1]).all())
    if (steps == 1).all() and (is_rising or low in (0, 1)):
        return True
    # Counted in the largest common step, so that the unit makes no difference.
    n_possible = int(steps.sum()) // int(np.gcd.reduce(steps)) + 1
    due = min(n_rows * (n_rows - 1) / 2 / n_possible, n_rows)
    n_repeats = int(np.count_nonzero(steps == 0))
    enough = REPEATS_DUE_IF_RISING if is_rising else REPEATS_DUE
    return due >= enough and n_repeats <= STRAY_REPEATS * due


def _is_no_number(value: Any) -> bool:
    """These would pass among numbers, but make no numeric column on their own."""
    return isinstance(value, bool | np.bool_) or value in cells.GAP_TEXT


def _first_frame_outside() -> int:
    """Return the `stacklevel` at which our caller's warning points to the user's own line."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    is_ours = (frame.f_globals.get("__name__", "").startswith("gpukmeans.") for frame in frames)
    return sum(takewhile(bool, is_ours))
