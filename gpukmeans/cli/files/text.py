"""Delimited text as a grid of cells. CleverCSV finds the delimiter, and Arrow parses."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from argparse import Namespace
from codecs import BOM_UTF8
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpukmeans.cli.files import limits
from gpukmeans.cli.files.layout import looks_like_title, quoted
from gpukmeans.cli.files.source import Source, positions
from gpukmeans.cli.messages import counted
from gpukmeans.numerics.types import HostArray

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
LINE = re.compile(rb".*\n|.+")
HEAD_LINES = 50
# A row must fit in a block, and small blocks are faster.
BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN = 1 << 21, 1 << 12
DECODED_CHARACTERS = 1 << 20  # at a time, so that the file is in memory once


def read_text(path: Path, options: Namespace) -> Source:
    text = _as_utf8(path, options)
    if not re.search(rb"\S", text):
        raise ValueError(f"{path} is empty{' below --skip-rows' * bool(options.skip_rows)}.")
    delimiter = options.delimiter or _delimiter(_head(text))
    if delimiter == " ":  # columns may be padded to line up
        text = bytearray(re.sub(rb"(?m)^ +| +$| (?= )", b"", text))

    csv.field_size_limit(BLOCK_BYTES)
    try:
        head = _head(text)
        width, n_above, skipped = _titles_above(head, delimiter, options.skip_rows)
        del text[: len("".join(head[:n_above]).encode())]
        cells, row_numbers, n_blank = _parse(text, delimiter, width, options.skip_rows + n_above)
        if b'"' in text and len(cells) + n_blank < text.count(b"\n") + (not text.endswith(b"\n")):
            _check_quotes(text.decode(), delimiter, options.skip_rows + n_above)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise ValueError(f"{path} is not a table of delimited text: {error}") from error
    skipped += [counted(n_blank, "line") + " of spaces"] * bool(n_blank)
    form = f"text separated by {DELIMITERS.get(delimiter, repr(delimiter))}"
    return Source(cells, form if width > 1 else "text", False, delimiter, row_numbers, skipped)


def _as_utf8(path: Path, options: Namespace) -> bytearray:
    """Return the text below `skip_rows`, with plain line ends and composed accents."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    text, encoding = bytearray(), options.encoding
    try:
        with opener(path, "rt", encoding=encoding) as file:
            # Read to a line's end, so that a combining accent stays with its letter.
            while part := file.read(DECODED_CHARACTERS) + file.readline(BLOCK_BYTES):
                text += unicodedata.normalize("NFC", part).encode()
                if opener is gzip.open:
                    limits.check_unpacked(path, len(text))
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding, such as "
            "--encoding gbk, cp1252 or utf-16."
        ) from error
    except LookupError as error:
        raise ValueError(f"--encoding {encoding!r} is no known encoding of text.") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or not gzip: {error}") from error
    if (position := text.find(b"\0")) >= 0:
        line = text.count(b"\n", 0, position) + 1
        raise ValueError(f"Line {line} of {path} holds a NUL, so it is not {encoding} text.")
    n_skipped = sum(len(line[0]) for line in islice(LINE.finditer(text), options.skip_rows))
    del text[: n_skipped or len(BOM_UTF8) * text.startswith(BOM_UTF8)]
    return text


def _head(text: bytearray) -> list[str]:
    return [line[0].decode() for line in islice(LINE.finditer(text), HEAD_LINES)]


def _delimiter(head: list[str]) -> str:
    sample = "".join(line[:500].strip(" \n") + "\n" for line in head if line.strip())
    dialect = clevercsv.Detector().detect(sample, delimiters=list(DELIMITERS))
    if dialect is None:
        raise ValueError("The separator between cells is unclear. Give it with --delimiter.")
    return dialect.delimiter or ","


def _titles_above(head: list[str], delimiter: str, n_before: int) -> tuple[int, int, list[str]]:
    """Return the table's width, the number of lines above it, and descriptions of these."""
    reader = csv.reader(head, delimiter=delimiter)
    records = [(reader.line_num, cells) for cells in reader]
    widths = Counter(len(cells) for _, cells in records if any(map(str.strip, cells)))
    width = max(widths, key=lambda each: (widths[each], each), default=len(records[0][1]))
    # "New York" and "1,5" may be whole cells, and the word above them their column's name.
    may_be_one_column = delimiter == " " or bool(re.fullmatch(r"-?\d+,\d+\s*", head[-1]))
    n_above, skipped = 0, []
    for line_number, cells in records:
        if len(cells) == width:
            break
        if any(map(str.strip, cells)):
            is_title = looks_like_title(cells, width) and not may_be_one_column
            if not (is_title or cells[0].startswith("#")):
                raise _ragged(n_before + line_number, delimiter.join(cells), len(cells), width)
            skipped.append(f"{quoted(cells)} above the table")
        n_above = line_number
    return width, n_above, skipped


def _parse(
    text: bytearray, delimiter: str, width: int, n_before: int
) -> tuple[pa.Table, HostArray, int]:
    """Return the cells, each row's number in the file, and the count of lines of only spaces."""
    blank: list[Any] = []
    ragged: list[Any] = []
    block_size = BLOCK_BYTES + BLOCK_BYTES_PER_COLUMN * width

    def on_other_width(row: Any) -> str:
        is_blank = not row.text.replace(delimiter, "").strip()
        (blank if is_blank else ragged).append(row)
        return "skip" if is_blank else "error"

    try:
        cells = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            # With threads, Arrow cannot tell the number of a row.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=block_size, column_names=positions(width)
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
    except pa.ArrowInvalid:
        for row in ragged:
            raise _ragged(n_before + row.number, row.text, row.actual_columns, width) from None
        raise
    row_numbers = n_before + 1 + np.arange(len(cells) + len(blank))
    return cells, np.delete(row_numbers, [row.number - 1 for row in blank]), len(blank)


def _check_quotes(text: str, delimiter: str, n_before: int) -> None:
    """Refuse an unmatched quote, after which Arrow reads several rows as one cell."""
    reader, n_good = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True), 0
    try:
        for _ in reader:
            n_good = reader.line_num
    except csv.Error as error:
        line = n_before + n_good + 1
        raise ValueError(f"Line {line} has a quote that does not enclose a cell.") from error


def _ragged(number: int, text: str, n_cells: int, width: int) -> ValueError:
    return ValueError(
        f"Row {number} has {counted(n_cells, 'cell')}, but most have {width}: {text[:60]!r}. "
        "Correct it, or see --skip-rows and --delimiter."
    )
