"""One sheet of an Excel or OpenDocument workbook as a grid of cells."""

import re
import unicodedata
import zipfile
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from gpukmeans.cli.files.numerals import is_numeral, unmistakable
from gpukmeans.cli.files.opening import File
from gpukmeans.cli.files.source import NoRowsError, Source, find, positions

MAX_DESCRIPTION_ROWS = 500
STYLED_ROWS = 200
CODE_FORMAT = re.compile(r"0(0|\\?-)*0")  # such as 00000, which shows 501 as 00501
HEADER_ROWS = 10  # a sheet's header is among its first rows
DESCRIPTION_NAME = re.compile(
    r"(?i)read ?me|notes?|about|info(rmation)?|meta ?data|(data )?(dictionary|description)|"
    r"code ?book|contents|cover|legend|instructions|definitions"
)
# A sheet's column can mix these, so it is kept as a union.
CELL_TYPES = {
    str: pa.string(),
    float: pa.float64(),
    bool: pa.bool_(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
}
OPENPYXL_ERRORS = LookupError, OSError, SyntaxError, TypeError, ValueError


class ErrorCell(str):
    """Such as #DIV/0!. It is written out as its text, but read as an empty cell."""


def read_workbook(file: File, options: Namespace) -> Source:
    try:
        has_merges, has_formats = True, False
        if zipfile.is_zipfile(file.stream):
            archive = zipfile.ZipFile(file.stream)
            file.check_unpacked(sum(part.file_size for part in archive.infolist()))
            has_merges = "mimetype" not in archive.namelist()  # Calamine lacks OpenDocument's
            has_formats = "xl/workbook.xml" in archive.namelist()
        file.stream.seek(0)
        book = CalamineWorkbook.from_filelike(file.stream)
        sheet = _choose_sheet(book, options.sheet, has_merges)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{file.name} is not a readable workbook: {error}") from error

    n_above = sheet.start[0] if sheet.start else 0
    rows = _rows(sheet, has_merges)
    # Only the labelled file shows error cells, and in Parquet they are missing values.
    if has_formats and options.labels and options.labels.suffix.lower() != ".parquet":
        _restore_errors(rows, file, sheet)
    rows = rows[max(options.skip_rows - n_above, 0) :]
    if not rows:
        raise NoRowsError(f"Sheet {sheet.name!r} of {file.name} is empty.")
    columns = list(zip(*rows, strict=True))
    names = positions(len(columns))
    formats = _number_formats(file, sheet) if has_formats else {}
    texts = [_column_text(column, formats.get(index, "")) for index, column in enumerate(columns)]
    return Source(
        pa.table(texts, names),
        f"sheet {sheet.name!r}",
        has_header=False,
        row_numbers=max(n_above, options.skip_rows) + 1 + np.arange(len(rows)),
        skipped=[f"sheet {name!r}" for name in book.sheet_names if name != sheet.name],
        originals=pa.table(list(map(_as_union, columns)), names),
        number_formats=formats,
    )


def _choose_sheet(book: CalamineWorkbook, wanted: str | None, has_merges: bool) -> CalamineSheet:
    """By default take the first sheet that is neither a cover page nor about another sheet."""
    load = partial(book.get_sheet_by_name, load_merged_cells=has_merges)
    if wanted is not None:
        return load(find(wanted, book.sheet_names, "--sheet", "sheet"))
    shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    tables = []
    for sheet in map(load, shown):
        if sheet.width > 1:
            tables.append(sheet)
        if tables and tables[0].height > MAX_DESCRIPTION_ROWS and _has_numbers(tables[0]):
            return tables[0]
    data = (sheet for sheet in tables if not any(_describes(sheet, other) for other in tables))
    return next(data, None) or (tables[0] if tables else load((shown or book.sheet_names)[0]))


def _describes(sheet: CalamineSheet, other: CalamineSheet) -> bool:
    if sheet is other or other.height < 3:
        return False
    if DESCRIPTION_NAME.fullmatch(sheet.name.replace("_", " ").strip()):
        return not DESCRIPTION_NAME.fullmatch(other.name.replace("_", " ").strip())
    is_smaller = sheet.height * sheet.width < other.height * other.width
    if is_smaller and not _has_numbers(sheet) and _has_numbers(other):
        return True
    # A data dictionary lists the other sheet's columns, each once.
    headers = [set(map(_key, cells)) - {""} for cells in other.to_python(nrows=HEADER_ROWS)]
    header = max(headers, key=len, default=set())
    for column in list(zip(*sheet.to_python(nrows=MAX_DESCRIPTION_ROWS), strict=True))[:3]:
        listed = [key for key in map(_key, column) if key in header and not is_numeral(key)]
        if len(listed) == len(set(listed)) > max(len(header) / 2, 1):
            return True
    return False


def _key(cell: object) -> str:
    return str(cell).strip().casefold()


def _has_numbers(sheet: CalamineSheet) -> bool:
    """Whether some column is nearly all numbers, also if they are stored as text."""
    rows = sheet.to_python(nrows=100)
    for column in zip(*rows[len(rows) // 10 + 1 :], strict=True):
        filled = [cell for cell in column if cell != ""]
        n_numbers = sum(not isinstance(cell, str) or is_numeral(cell) for cell in filled)
        if n_numbers >= max(0.8 * len(filled), 2):
            return True
    return False


def _rows(sheet: CalamineSheet, has_merges: bool) -> list[list[Any]]:
    """Copy a vertically merged cell into each of its rows."""
    rows: list[list[Any]] = sheet.to_python()
    top, left = sheet.start or (0, 0)
    merges = sheet.merged_cell_ranges if has_merges else None
    for (first, column), (last, _) in merges or ():
        if first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _number_formats(file: File, sheet: CalamineSheet) -> dict[int, str]:
    """Return each column's usual format for numbers. Calamine, the faster reader, has none."""
    import openpyxl

    top, left = sheet.start or (0, 0)
    counts = defaultdict[int, Counter[str]](Counter)
    try:
        book = openpyxl.load_workbook(file.stream, read_only=True, data_only=True, keep_links=False)
        for row in book[sheet.name].iter_rows(
            top + 1, top + STYLED_ROWS, left + 1, left + sheet.width
        ):
            for index, cell in enumerate(row):
                if type(cell.value) in (int, float):
                    counts[index][cell.number_format] += 1
    except OPENPYXL_ERRORS:
        return {}  # it refuses some styles that Excel takes, and the values do not depend on them
    usual = {index: each.most_common(1)[0][0] for index, each in counts.items()}
    return {index: each for index, each in usual.items() if each and each != "General"}


def _restore_errors(rows: list[list[Any]], file: File, sheet: CalamineSheet) -> None:
    """Calamine reads #DIV/0! as an empty cell. The slower reader is only asked if there is one."""
    import openpyxl

    archive = zipfile.ZipFile(file.stream)
    parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
    if not any(b' t="e"' in archive.read(name) for name in parts):
        return
    top, left = sheet.start or (0, 0)
    with suppress(*OPENPYXL_ERRORS):
        book = openpyxl.load_workbook(file.stream, read_only=True, data_only=True, keep_links=False)
        found = book[sheet.name].iter_rows(top + 1, top + len(rows), left + 1, left + sheet.width)
        for row, cells in zip(rows, found, strict=False):
            for index, cell in enumerate(cells):
                if cell.data_type == "e" and row[index] == "":
                    row[index] = ErrorCell(cell.value or "")


def _column_text(cells: Sequence[Any], number_format: str) -> list[str]:
    """Keep the leading zeros and dashes that a format gives to codes."""
    texts = list(map(_as_text, cells))
    if CODE_FORMAT.fullmatch(number_format):
        template = number_format.replace("\\", "").replace("0", "{}")
        n_digits = number_format.count("0")
        for index, text in enumerate(texts):
            if not isinstance(cells[index], str) and text.isdecimal() and len(text) <= n_digits:
                texts[index] = template.format(*text.zfill(n_digits))
    return texts


def _as_text(value: object) -> str:
    if isinstance(value, ErrorCell):
        return ""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, float):
        return unicodedata.normalize("NFC", str(value))
    return unmistakable(repr(value).removesuffix(".0"))


def _as_union(cells: Sequence[Any]) -> pa.Array:
    numbers = {kind: number for number, kind in enumerate(CELL_TYPES)}
    groups = defaultdict[int, list[Any]](list)
    kinds, offsets = [], []
    for cell in cells:
        cell = float(cell) if type(cell) is int else cell
        kinds.append(numbers[str if isinstance(cell, str) else type(cell)])
        offsets.append(len(groups[kinds[-1]]))
        groups[kinds[-1]].append(None if cell == "" else cell)
    children = [pa.array(groups[number], kind) for number, kind in enumerate(CELL_TYPES.values())]
    return pa.UnionArray.from_dense(pa.array(kinds, "int8"), pa.array(offsets, "int32"), children)
