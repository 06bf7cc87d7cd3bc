"""Whether the first row of a grid is names or data."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gpukmeans.cli.files.layout import grid as grids
from gpukmeans.cli.files.numerals import is_missing, is_numeral
from gpukmeans.cli.files.source import Source
from gpukmeans.numerics.types import HostArray

MAX_COMPARED_COLUMNS = 100
FIRST_YEAR, LAST_YEAR = 1800, 2100
LONG_RUN = 6  # so many numbers are seldom in order by chance
MIN_ROWS_FOR_RANGE = 10
# Usual titles of a first column that names the rows.
ROW_NAMES = re.compile(
    r"(?i)(id|name|index|gene|probe|sample|country|region|city|store|product|item|customer|"
    r"user|subject|patient|station)s?([ _.]?(id|name|code|symbol))?"
)


def starts_with_header(grid: Source, numeric: list[int], known_names: Sequence[str]) -> bool:
    """A header is words above numbers, a scale above numbers, or words that are not repeated."""
    first = grids.row(grid, 0)
    words = {cell.casefold() for cell in first if not cell.isdecimal()}
    if words.intersection(map(str.casefold, known_names)):
        return True
    if all(map(is_missing, first)):
        return False
    numeric = [index for index in numeric if not is_missing(first[index])]
    if known_names and not numeric:  # a few new rows need not repeat anything
        return False
    if len(grid.rows) == 1:
        return not any(map(is_numeral, first))
    if not numeric:
        repeats = [grids.count(grid.rows, at, cell) > 1 for at, cell in enumerate(first) if cell]
        return 2 * sum(repeats) < len(repeats)
    numeric = numeric[:MAX_COMPARED_COLUMNS]
    if 2 * sum(is_numeral(first[index]) for index in numeric) < len(numeric):
        return True
    if 0 not in numeric and ROW_NAMES.fullmatch(first[0]):
        return grids.count(grid.rows, 0, first[0]) == 1
    verdict = _numerals_are_names(grid, first, numeric)
    if verdict is None:
        raise ValueError(
            f"The first row, {grids.quoted(first)}, could be names or data. Give --header or "
            "--no-header."
        )
    return verdict


def _numerals_are_names(grid: Source, first: list[str], numeric: list[int]) -> bool | None:
    """Weigh the signs that the first row is unlike the others. One alone leaves it open."""
    body = grids.sample(grid.rows[1:])
    cells = pa.concat_tables([grid.rows[:1], body]).select(numeric)
    values, places = grids.amounts(cells, grids.likely_mark(cells))
    holds_amounts = np.isfinite(values[1:]).any(axis=0)
    is_word = np.array([not is_numeral(first[index]) for index in numeric])
    is_word |= holds_amounts & np.isnan(values[0])  # such as a date, or the band 18-24
    if 2 * is_word.sum() > len(numeric):
        return True
    compared = holds_amounts & ~is_word
    if not compared.any():
        return None if is_word.any() else False
    top, rest = values[0, compared], values[1:, compared]
    if not is_word.any() and (rest == top).all(axis=1).sum() > 1:  # as 0,1 in a table of flags
        return False
    low, high = np.nanmin(rest, axis=0), np.nanmax(rest, axis=0)
    is_far = (top < 2 * low - high) | (top > 2 * high - low)
    is_coarse = (places[0, compared] == 1) & (places[1:, compared] < 1).all(axis=0)
    has_label = bool(is_word.any()) or _has_odd_label(first, body, numeric)
    # A few rows say little about the range of their columns.
    knows_range = has_label or len(rest) >= MIN_ROWS_FOR_RANGE or not _is_all_numeric(first)
    is_apart = (is_coarse | (is_far & (knows_range or _are_years(top)))).mean() >= 0.5

    is_scale = _is_scale(top) and np.mean([_is_scale(each) for each in rest]) < 0.25
    n_sorted = sum(map(_is_sorted, rest))
    is_long_run = len(top) >= LONG_RUN and _is_sorted(top) and n_sorted < 0.05 * len(rest)
    is_short_scale = is_scale and not is_long_run and not _is_usual_scale(top)
    if is_scale and (is_apart or has_label or is_long_run):
        if is_short_scale and not is_apart:
            return None
        return True if len(top) > 1 or is_apart else (None if is_word.any() else False)
    if is_long_run:
        return True if is_apart or has_label else None
    if is_apart and has_label and len(top) > 1:
        is_clear = len(top) > 2 or (is_far | is_coarse).all()
        return True if is_clear and _is_sorted(top) else None
    if is_scale and len(top) > 1 and (_is_usual_scale(top) or (knows_range and is_far.any())):
        return None
    if len(top) > 3 and has_label and _is_sorted(top) and not n_sorted:
        return None
    if len(top) > 2 and knows_range and is_far.all():
        return None
    return None if is_word.any() else False


def _is_all_numeric(cells: list[str]) -> bool:
    return all(map(is_numeral, cells[:MAX_COMPARED_COLUMNS]))


def _has_odd_label(first: list[str], body: pa.Table, numeric: list[int]) -> bool:
    """Whether a column of text starts unlike it goes on, as `gene` above `g1` and `g2`."""
    for index in range(min(len(first), MAX_COMPARED_COLUMNS)):
        below = [cell.strip() for cell in body[index].to_pylist()]
        if index in numeric or first[index] in below or not all(below):
            continue
        if not first[index]:
            if index == 0:  # the corner above row names
                return True
        elif (np.array(list(map(_shape, below))) != _shape(first[index])).all(axis=0).any():
            return True
    return False


def _shape(cell: str) -> tuple[bool, bool, bool]:
    return bool(re.search(r"\d", cell)), cell[:1].isupper(), cell.isupper()


def _is_sorted(numbers: HostArray) -> bool:
    steps = np.diff(numbers)
    return bool((steps > 0).all() or (steps < 0).all())


def _are_years(numbers: HostArray) -> bool:
    return bool(((numbers >= FIRST_YEAR) & (numbers <= LAST_YEAR) & (numbers % 1 == 0)).all())


def _is_usual_scale(numbers: HostArray) -> bool:
    """Whether they are years, or run 0, 1, 2 as pandas names columns."""
    is_counting = len(numbers) > 1 and np.array_equal(numbers, np.arange(len(numbers)))
    return is_counting or (_are_years(numbers) and _is_sorted(numbers))


def _is_scale(numbers: HostArray) -> bool:
    """Whether they are a usual scale, or advance by equal steps or equal factors."""
    if _is_usual_scale(numbers):
        return True
    if len(numbers) < 3 or not _is_sorted(numbers):
        return False
    steps = [np.diff(numbers), *([np.diff(np.log(numbers))] if numbers.min() > 0 else [])]
    return any(np.ptp(each) <= 0.02 * abs(each[0]) for each in steps)
