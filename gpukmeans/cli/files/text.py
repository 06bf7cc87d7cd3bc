"""Delimited text as a grid of cells. CleverCSV finds the delimiter, and Arrow parses."""

import csv
import io
import re
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpukmeans.cli.files.decoding import as_utf8
from gpukmeans.cli.files.layout.footer import MAX_NOTES, is_marked_note
from gpukmeans.cli.files.layout.grid import quoted
from gpukmeans.cli.files.layout.table import MAX_COMPARED_CELLS, looks_like_title, starts_with_names
from gpukmeans.cli.files.numerals import is_numeral
from gpukmeans.cli.files.opening import File
from gpukmeans.cli.files.source import NoRowsError, Source, positions
from gpukmeans.cli.messages import counted
from gpukmeans.numerics.types import HostArray

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
LINE = re.compile(rb".*\n|.+")
HEAD_LINES = 50
# A row must fit in a block, and small blocks are faster.
BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN = 1 << 21, 1 << 12


class Record(NamedTuple):
    number: int  # from 1; of its last line in the head, and of its row in the table
    cells: list[str]


def read_text(file: File, options: Namespace) -> Source:
    text, notes = as_utf8(file, options.encoding)
    del text[: sum(len(line[0]) for line in islice(LINE.finditer(text), options.skip_rows))]
    if not re.search(rb"\S", text):
        raise NoRowsError(f"{file.name} is empty{' below --skip-rows' * bool(options.skip_rows)}.")
    delimiter = options.delimiter or _delimiter(_head(text))
    if delimiter == " ":  # columns may be padded to line up
        text = bytearray(re.sub(rb"(?m)^ +| +$| (?= )", b"", text))
    if delimiter == "\t" and _has_doubled_tabs(text):
        text = bytearray(re.sub(rb"(?m)^\t+|\t+$|\t(?=\t)", b"", text))
        notes.append(f"Several tabs in a row were read as one in {file.name}.")
    if delimiter in ",;|" and f'{delimiter} "' in "".join(_head(text)):
        text = _without_space_before_quotes(text, delimiter)

    csv.field_size_limit(BLOCK_BYTES)
    try:
        width, n_above, skipped = _align_head(text, delimiter, options.skip_rows)
        grid = _parse(text, delimiter, width, options.skip_rows + n_above, file)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise ValueError(f"{file.name} is not a table of delimited text: {error}") from error
    return replace(grid, skipped=[*skipped, *grid.skipped], notes=[*notes, *grid.notes])


def _head(text: bytearray) -> list[str]:
    return [line[0].decode() for line in islice(LINE.finditer(text), HEAD_LINES)]


def _delimiter(head: list[str]) -> str:
    lines = [line[:500].strip(" \n") + "\n" for line in head if line.strip()]
    sample = "".join([line for line in lines if not is_marked_note([line])] or lines)
    # Doubled tabs would make the rows look uneven.
    sample = re.sub(r"\t+", "\t", sample) if _has_doubled_tabs(sample.encode()) else sample
    dialect = clevercsv.Detector().detect(sample, delimiters=list(DELIMITERS))
    if dialect is None:
        raise ValueError("The separator between cells is unclear. Give it with --delimiter.")
    return dialect.delimiter or ","


def _without_space_before_quotes(text: bytearray, delimiter: str) -> bytearray:
    """Arrow takes a quote for one only at the very start of a cell, and not in `1, "a"`."""
    cell = rf'(?m)(?:^|(?<=[{delimiter}])) *+("(?:[^"]++|"")*+")(?=[{delimiter}]|$)'
    return bytearray(re.sub(cell.encode(), rb"\1", text))


def _has_doubled_tabs(text: bytes | bytearray) -> bool:
    """Whether the rows differ in their tabs, though all have as many filled cells."""
    if b"\t\t" not in text:
        return False
    widths, counts = set(), set()
    for line in LINE.finditer(text):
        cells = line[0].removesuffix(b"\n").split(b"\t")
        if len(cells) > 1 and (n_filled := len(cells) - cells.count(b"")):
            widths.add(len(cells))
            counts.add(n_filled)
            if len(counts) > 1:
                return False
    return len(widths) > 1


def _align_head(text: bytearray, delimiter: str, n_before: int) -> tuple[int, int, list[str]]:
    """Cut off the lines above the table, and give its first row the full width.

    Return that width, the number of lines above, and descriptions of these.
    """
    head = _head(text)
    reader = csv.reader(head, delimiter=delimiter)
    records = [Record(reader.line_num, cells) for cells in reader]
    filled = [each for each in records if any(map(str.strip, each.cells))]
    rows = [each for each in filled if len(each.cells) > 1 and not is_marked_note(each.cells)]
    widths = Counter(len(each.cells) for each in (rows if 3 * len(rows) > len(filled) else filled))
    width = max(widths, key=lambda each: (widths[each], each), default=len(records[0].cells))
    n_above, skipped, before, after = 0, [], "", ""
    for number, cells in records:
        if len(cells) == width or (len(cells) > width and _trimmed_width(cells) == width):
            break
        if any(map(str.strip, cells)):
            below = [each.cells for each in rows if each.number > number]
            full = [row for row in below if len(row) >= width]
            has_names = starts_with_names(below) or (len(cells) < width and starts_with_names(full))
            is_above = cells[0].startswith("#") or (bool(cells[1:]) and has_names)
            if not is_above and delimiter != " " and _is_full_row(cells, below, width):
                width = len(cells)
                break
            if not is_above and below and max(map(_trimmed_width, below)) == len(cells) > 1:
                after = delimiter * (width - len(cells))
                break
            if not is_above and _is_header_of_r(cells, below, head[n_above], delimiter):
                before = '""' + delimiter
                break
            if not (is_above or _is_title(cells, below, width, delimiter)):
                raise _ragged(n_before + number, cells, delimiter, width)
            skipped.append(f"{quoted(cells)} above the table")
        n_above = number
    del text[: len("".join(head[:n_above]).encode())]
    if before or after:
        end = len("".join(head[n_above:number]).removesuffix("\n").encode())
        text[:end] = before.encode() + text[:end] + after.encode()
    return width, n_above, skipped


def _trimmed_width(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _is_full_row(cells: list[str], below: list[list[str]], width: int) -> bool:
    """Whether a row is longer than most because these omit their last cells."""
    is_rare = len(cells) not in map(len, below) and is_numeral(cells[-1])
    return len(cells) > width > 1 and not is_rare and not is_marked_note(cells)


def _is_title(cells: list[str], below: list[list[str]], width: int, delimiter: str) -> bool:
    # "New York" and "1,5" may be whole cells, and the word above them their column's name.
    if delimiter == " ":
        return starts_with_names(below)
    if delimiter == "," and all(re.fullmatch(r"-?\d+,\d+\s*", ",".join(row)) for row in below):
        return False
    return looks_like_title(cells, width) or is_marked_note(cells) or starts_with_names(below)


def _is_header_of_r(cells: list[str], below: list[list[str]], line: str, delimiter: str) -> bool:
    """R writes no name above its row names, which are all different."""
    if not below or any(len(row) != len(cells) + 1 for row in below):
        return False
    is_quoted = line.startswith('"') and line.rstrip().endswith('"')
    if len({row[0] for row in below}) < len(below):
        return False
    if not any(map(is_numeral, below[0])):  # that row may be the header, and this a title
        return is_quoted and len(cells) > 1
    # Otherwise the extra cell may come from a decimal comma, and a single word may be a title.
    may_be_split = delimiter == "," and not any("." in cell for row in below for cell in row)
    return is_quoted or (len(cells) > 1 and not may_be_split and not any(map(is_numeral, cells)))


def _parse(text: bytearray, delimiter: str, width: int, n_before: int, file: File) -> Source:
    lines: list[tuple[int, str]] = []

    def on_other_width(row: Any) -> str:
        lines.append((row.number, row.text))
        return "skip"

    cells = pyarrow.csv.read_csv(
        pa.py_buffer(text),
        # With threads, Arrow cannot tell the number of a row.
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=BLOCK_BYTES + BLOCK_BYTES_PER_COLUMN * width,
            column_names=positions(width),
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_other_width,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(positions(width), pa.string())
        ),
    )
    n_rows = len(cells) + len(lines)
    has_line_breaks = b'"' in text and n_rows < text.count(b"\n") + (not text.endswith(b"\n"))
    if has_line_breaks or any(line.count('"') % 2 for _, line in lines):
        _check_quotes(text.decode(), delimiter, n_before)
    form = f"text separated by {DELIMITERS.get(delimiter, repr(delimiter))}"
    numbers = n_before + 1 + np.arange(n_rows)
    grid = Source(cells, form if width > 1 else "text", False, delimiter, numbers)
    if not lines:
        return grid
    file.check_unpacked(n_rows * width, "cells")
    return _with_uneven_rows(grid, lines, n_before, text, file)


def _with_uneven_rows(
    grid: Source, lines: list[tuple[int, str]], n_before: int, text: bytearray, file: File
) -> Source:
    """Put the rows of another width back in their places, filled or trimmed to the table's."""
    assert grid.delimiter is not None and isinstance(grid.row_numbers, np.ndarray)
    delimiter, width, n_rows = grid.delimiter, len(grid.names), len(grid.row_numbers)
    places = np.array([number - 1 for number, _ in lines])
    even = np.delete(np.arange(n_rows), places)
    last_even = _last_filled(grid.rows, even)
    columns: list[list[str]] = [[] for _ in range(width)]
    short, skipped, is_row = [], [], np.ones(n_rows, np.bool_)
    reader = csv.reader((line for _, line in lines), delimiter=delimiter)
    for (number, _), cells in zip(lines, reader, strict=True):
        is_blank = not any(map(str.strip, cells))
        does_fit = delimiter != " " and not any(map(str.strip, cells[width:]))
        is_below = number > max(last_even, n_rows - MAX_NOTES)
        if cells and cells[0].startswith("# ") and not is_below:
            skipped.append(f"the comment {quoted([delimiter.join(cells)])}")
            is_row[number - 1] = False
        elif not is_blank and not does_fit:
            if not (is_below and _is_sentence(cells) and _is_prose(cells, delimiter)):
                raise _ragged(n_before + number, cells, delimiter, width)
            skipped.append(f"{quoted([delimiter.join(cells)])} below the table")
            is_row[number - 1] = False
        elif len(cells) < width and not is_blank and not (is_below and _is_sentence(cells)):
            short.append(Record(number, cells))
        for column, cell in zip(columns, cells + [""] * (width - len(cells)), strict=False):
            column.append(cell)
    if len(short) == 1 and short[0].number == n_rows and not text.endswith(b"\n"):
        raise _ragged(n_before + n_rows, short[0].cells, delimiter, width)  # it was cut off
    notes = [
        f"{counted(len(short), 'row')} of {file.name}, from row {n_before + first.number}, had "
        f"fewer than {width} cells. The last cells were taken as missing."
        for first in short[:1]
    ]
    rows = pa.concat_tables([grid.rows, pa.table(columns, schema=grid.rows.schema)])
    order = np.argsort(np.concatenate([even, places]), kind="stable")
    rows, numbers = rows.take(order[is_row]), grid.row_numbers[is_row]
    return replace(grid, rows=rows, row_numbers=numbers, skipped=skipped, notes=notes)


def _last_filled(rows: pa.Table, places: HostArray) -> int:
    """Return the number of the last row with a number in it, or with no empty cell."""
    for index in reversed(range(max(len(rows) - MAX_NOTES, 0), len(rows))):
        cells = [column[index].as_py().strip() for column in rows.columns]
        if not is_marked_note(cells) and (
            all(cells) or any(map(is_numeral, cells[:MAX_COMPARED_CELLS]))
        ):
            return int(places[index]) + 1
    return 0


def _is_sentence(cells: list[str]) -> bool:
    """A sentence may hold the delimiter, but it has few numbers."""
    if is_marked_note(cells):
        return True
    return not is_numeral(cells[0]) and 4 * sum(map(is_numeral, cells)) <= len(cells)


def _is_prose(cells: list[str], delimiter: str) -> bool:
    """Unlike a row with a cell too many, prose has a space after its punctuation."""
    return delimiter == " " or is_marked_note(cells) or all(each[:1] == " " for each in cells[1:])


def _check_quotes(text: str, delimiter: str, n_before: int) -> None:
    """Refuse an unmatched quote, after which Arrow reads several rows as one cell."""
    reader, n_good = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True), 0
    try:
        for _ in reader:
            n_good = reader.line_num
    except csv.Error as error:
        line = n_before + n_good + 1
        raise ValueError(f"Line {line} has a quote that does not enclose a cell.") from error


def _ragged(number: int, cells: list[str], delimiter: str, width: int) -> ValueError:
    return ValueError(
        f"Row {number} has {counted(len(cells), 'cell')}, but most have {width}: "
        f"{delimiter.join(cells)[:60]!r}. Correct it, or see --skip-rows and --delimiter."
    )
