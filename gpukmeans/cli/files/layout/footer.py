"""Notes and totals below a table."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.cli.files.layout import grid as grids
from gpukmeans.cli.files.layout.subtotals import without_subtotals
from gpukmeans.cli.files.numerals import is_missing, is_numeral
from gpukmeans.cli.files.source import Source
from gpukmeans.numerics.types import HostArray

MAX_NOTES, MAX_TOTALS = 30, 8
MAX_COMPARED_COLUMNS = 50
# Such as "Source: ...", "* estimated", "[1] ..." and the "(4 rows)" of a database's client.
NOTE_START = re.compile(r"[#*†©]|```|[^\W\d][\w .]{1,30}(:(\s|$)|\uff1a)|\[\w\] |\(\d+ rows?\b")
TOTAL = re.compile(r"(?i)((grand )?totals?|sum|合计|总计):?")
TOTAL_OF = re.compile(r"(?i)(grand )?totals? \(?[^\W\d]")  # such as "Total sales"
# These may also be a row's name, so its numbers must bear them out.
SUMMARY = re.compile(
    r"(?i)(all|world|overall|average|avg|mean|totale?s?|summe|gesamt\w*|insgesamt|mittelwert|"
    r"durchschnitt|moyenne|media|promedio|итого|всего|среднее|平均值?|合計)\b"
)
STATISTIC = re.compile(r"(?i)(min|max)(imum)?|median|count|n|s\.?d|st(an)?d.*|var(iance)?|%|share")
# The odds against a row of data matching the means by chance, as a power of 2.
MIN_BITS, MIN_BITS_UNLABELLED, CERTAIN_BITS = 10, 16, 60
MAX_MISMATCHES = 4
SAMPLE_SIZES = 200, 20_000


def without_footer(body: Source, numeric: list[int]) -> Source:
    body = without_subtotals(body, numeric)
    end = _start_of_notes(body, numeric)
    n_rows = _start_of_totals(body.rows[:end], numeric)
    skipped = [
        f"the totals {text}" if index < end else f"{text} below the table"
        for index in range(n_rows, len(body.rows))
        for text in [grids.quoted(grids.row(body, index))]
    ]
    body = grids.keep(body, slice(n_rows), *skipped)
    first = grids.row(body, 0)
    # Statistical offices often put the total first.
    if n_rows > 3 and (
        TOTAL.fullmatch(first[0]) or SUMMARY.fullmatch(first[0]) or _may_head(body.rows, numeric)
    ):
        rotated = pa.concat_tables([body.rows[1:], body.rows[:1]])
        if _is_summary(rotated, n_rows - 1, n_rows - 1, numeric, may_be_statistic=False):
            return grids.keep(body, slice(1, None), f"the totals {grids.quoted(first)}")
    return body


def is_marked_note(cells: Sequence[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return bool(filled and NOTE_START.match(filled[0]))


def _start_of_notes(body: Source, numeric: list[int]) -> int:
    """Find the first note that is set apart or worded as one; a bare name may be a row of data."""
    n_rows = start = len(body.rows)
    first = max(n_rows - MAX_NOTES, 1)
    while start > first and _may_be_note(body, start - 1, numeric):
        start -= 1
    for index in range(start, n_rows):
        is_apart = grids.row_number(body, index) > grids.row_number(body, index - 1) + 1
        if is_apart or _reads_as_note(grids.row(body, index), body.rows[:start], numeric):
            return index
        if index == start and _start_of_totals(body.rows[:start], numeric) < start:
            return index
    return n_rows


def _reads_as_note(cells: list[str], rows: pa.Table, numeric: list[int]) -> bool:
    """Whether the row's first text is unlike the cells above it."""
    position, text = next((at, cell) for at, cell in enumerate(cells) if cell)
    if grids.count(rows, position, text):
        return False
    if position in numeric:
        return not is_missing(text)
    above = grids.sample(rows.select([position]))[0].to_pylist()
    if is_marked_note([text]):
        return not any(is_marked_note([each]) for each in above)
    # A name such as "Isle of Man" is mostly capitalized, and a remark may stand in any column.
    words = text.split()
    is_name = 2 * sum(word.istitle() for word in words) > len(words) and text[-1] != "."
    is_wordy = len(words) > 2 + max(len(cell.split()) for cell in above)
    return is_wordy and not is_name and not any(at < position for at in numeric)


def _may_be_note(body: Source, index: int, numeric: list[int]) -> bool:
    cells = grids.row(body, index)
    filled = [cell for cell in cells if cell]
    if is_numeral(filled[0]) or is_missing(filled[0]) or TOTAL.fullmatch(filled[0]):
        return False
    if len(cells) == 1:
        return is_marked_note(cells)
    # A sentence is split at its commas, and then each later piece starts with a space.
    pieces = [column[index].as_py() for column in body.rows.columns]
    is_padded = any(column[0].as_py()[:1] == " " for column in body.rows.columns[1:])
    if is_marked_note(cells) and not is_padded and all(each[:1] in " " for each in pieces[1:]):
        return True
    has_numbers = any(is_numeral(cells[at]) for at in numeric[:MAX_COMPARED_COLUMNS])
    is_short = 2 * len(filled) <= len(cells) or is_marked_note(cells)
    return len(filled) == 1 or (bool(numeric) and not has_numbers and is_short)


def _start_of_totals(table: pa.Table, numeric: list[int]) -> int:
    """Totals may take several rows, such as a sum and a mean. All are of the same rows."""
    n_rows = len(table)
    for start in range(max(n_rows - MAX_TOTALS, 2), n_rows):
        # Rows such as `Min` count only beside a row that the numbers bear out.
        rows = range(start, n_rows)
        if all(_is_summary(table, start, at, numeric, True) for at in rows) and any(
            _is_summary(table, start, at, numeric, False) for at in rows
        ):
            return start
    return n_rows


def _is_summary(
    table: pa.Table, n_above: int, index: int, numeric: list[int], may_be_statistic: bool
) -> bool:
    """Whether the row at `index` sums up the first `n_above` rows."""
    above = table[:n_above]
    cells = [column[index].as_py().strip() for column in table.columns[:MAX_COMPARED_COLUMNS]]
    position, label = next(((at, cell) for at, cell in enumerate(cells) if cell), (0, ""))
    if TOTAL.fullmatch(label) or (may_be_statistic and STATISTIC.fullmatch(label.rstrip(".:"))):
        return not grids.count(above, position, label)
    numeric = [at for at in numeric if at < len(cells)]
    labels = [at for at, cell in enumerate(cells) if at not in numeric or not is_numeral(cell)]
    numeric = [at for at in numeric if at not in labels]
    if not numeric:
        return False
    is_named = any(SUMMARY.match(cells[at]) for at in labels)
    rest, last = above.select(numeric), table[index : index + 1].select(numeric)
    marks = grids.possible_marks(pa.concat_tables([grids.sample(rest), last]))
    marks = [mark for mark in marks if _may_match(rest, last, mark, is_named)]
    if not marks:
        return False
    if labels and all(cells[at] and grids.count(above, at, cells[at]) for at in labels):
        return False
    # A total may also cover rows that are not listed.
    if TOTAL_OF.match(label) and _share_above(last, rest) == 1:
        return True
    min_bits = 0 if is_named else MIN_BITS if labels else MIN_BITS_UNLABELLED
    return any(_evidence(pa.concat_tables([rest, last]), mark) > min_bits for mark in marks)


def _may_head(table: pa.Table, numeric: list[int]) -> bool:
    """Whether the first row has a name, and numbers as large as the sums of the others may be."""
    columns = table.select(numeric[:MAX_COMPARED_COLUMNS])
    return len(numeric) > 1 and 0 not in numeric and _share_above(columns[:1], columns[1:]) > 0.5


def _share_above(row: pa.Table, rest: pa.Table) -> float:
    """Return the share of the row's numbers that exceed a sample of their columns."""
    rows = pa.concat_tables([grids.sample(rest), row])
    values = grids.amounts(rows, grids.likely_mark(rows))[0]
    found = values[:, np.isfinite(values[-1])]
    return float(np.mean(found[-1] > np.fmax.reduce(found[:-1]))) if found.size else 0.0


def _may_match(rest: pa.Table, last: pa.Table, mark: str, is_named: bool) -> bool:
    """Rule most rows out by ever larger samples, so that a large table need not be parsed."""
    for size in SAMPLE_SIZES:
        if len(rest) < 2 * size:
            break
        rows = np.random.default_rng(0).integers(len(rest), size=size)
        values, places = grids.amounts(pa.concat_tables([grids.take(rest, rows), last]), mark)
        usable = np.isfinite(values[-1]) & np.isfinite(values[:-1]).any(axis=0)
        some, found, place = values[:-1, usable], values[-1, usable], places[-1, usable]
        # Among flags and small counts, many rows of data are the rounded means.
        if not usable.any() or (not is_named and (some == found).any(axis=0).all()):
            return False
        spread, mean = np.nanstd(some, axis=0), np.nanmean(some, axis=0)
        error = 5 * spread / np.sqrt(np.isfinite(some).sum(axis=0)) + place / 2
        is_near = np.abs(found - mean) <= error
        is_beyond = np.abs(found) > 2 * np.nanmax(np.abs(some), axis=0)
        is_beyond &= (np.nanmin(some, axis=0) < 0) | (found >= np.nansum(some, axis=0))
        if is_beyond.any() and (is_beyond | is_near).mean() >= 1 / 3:
            return True
        if is_near.mean() < 0.8:
            return False
    return True


def _evidence(rows: pa.Table, mark: str) -> float:
    """Return the odds, in bits, that the last row holds the others' sums or means by design."""
    n_compared, bits, n_sums = 0, [], 0
    for index in range(rows.num_columns):
        if np.isnan(grids.amounts(rows.select([index])[-1:], mark)[0]).all():  # such as a date
            continue
        values, places = _amounts(rows.select([index]), mark)
        last, rest = values[-1], values[:-1][np.isfinite(values[:-1])]
        if len(rest) < 2 or (np.ptp(rest) == 0 and last == rest[0]):
            continue
        n_compared += 1
        total, largest, n = rest.sum(), np.abs(rest).max(), len(rest)
        noise = 1e-9 * largest
        # Published totals are often of the figures before they were rounded.
        rounding = min(places[:-1].min() * n / 2, 0.01 * abs(total)) * (abs(total) > 3 * largest)
        tolerance = rounding + noise + (places[-1] / 2 if places[-1] > places[:-1].min() else 0)
        chance = 2.5 * rest.std() + places[-1]  # the width that a row of data would fall in
        if abs(last - total) <= tolerance and last != 0 and np.count_nonzero(rest) > 1:
            is_beyond = abs(last) > largest
            n_sums += is_beyond
            bits.append(np.log2(chance / places[-1]) + 2 * np.log2(n) * is_beyond + (n > 3) * 2)
        elif abs(last - total / n) <= places[-1] / 2 + noise:
            is_exact = abs(last - total / n) <= noise
            is_new = not (rest == last).any()
            bits.append(np.log2(chance / places[-1] * (n if is_exact else 1)) if is_new else 0.01)
        is_settled = sum(bits) > CERTAIN_BITS and n_sums > 1
        if is_settled or n_compared - len(bits) > MAX_MISMATCHES + 2 * n_sums:
            break
    # Beside sums there may be rates, which do not add up.
    is_enough = len(bits) == n_compared or (n_sums and 3 * len(bits) >= n_compared)
    return float(sum(bits)) - 2 * (n_compared - len(bits)) if is_enough else 0.0


def _amounts(column: pa.Table, mark: str) -> tuple[HostArray, HostArray]:
    """Return all values, and the places of the last digits in a sample and the last row."""
    places = grids.amounts(pa.concat_tables([grids.sample(column[:-1]), column[-1:]]), mark)[1]
    if mark == ".":
        with suppress(pa.ArrowInvalid):  # plain numbers are parsed far faster
            values = pc.if_else(pc.equal(column[0], ""), None, column[0]).cast("double").to_numpy()
            return np.where(np.abs(values) < grids.MAX_AMOUNT, values, np.nan), places[:, 0]
    coded = column[0].dictionary_encode().combine_chunks()
    values = grids.amounts(pa.table({"cells": coded.dictionary}), mark)[0]
    return values[coded.indices.to_numpy(), 0], places[:, 0]
