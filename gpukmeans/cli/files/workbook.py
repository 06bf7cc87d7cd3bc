"""One sheet of an Excel or OpenDocument workbook as a grid of cells."""

import unicodedata
import zipfile
from argparse import Namespace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from gpukmeans.cli.files import limits
from gpukmeans.cli.files.source import Source, find, positions


def read_workbook(path: Path, options: Namespace) -> Source:
    has_merges = path.suffix.lower() != ".ods"  # Calamine cannot read those of OpenDocument
    try:
        with path.open("rb") as file:
            if zipfile.is_zipfile(file):
                parts = zipfile.ZipFile(file).infolist()
                limits.check_unpacked(path, sum(part.file_size for part in parts))
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file)
        sheet = _choose_sheet(book, options.sheet, has_merges)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a readable workbook: {error}") from error

    n_above = sheet.start[0] if sheet.start else 0
    rows = _rows(sheet, has_merges)[max(options.skip_rows - n_above, 0) :]
    if not rows:
        raise ValueError(f"Sheet {sheet.name!r} of {path} is empty.")
    columns = [list(map(_as_text, column)) for column in zip(*rows, strict=True)]
    row_numbers = max(n_above, options.skip_rows) + 1 + np.arange(len(rows))
    cells = pa.table(columns, positions(len(columns)))
    others = [f"sheet {name!r}" for name in book.sheet_names if name != sheet.name]
    return Source(cells, f"sheet {sheet.name!r}", False, None, row_numbers, others)


def _choose_sheet(book: CalamineWorkbook, wanted: str | None, has_merges: bool) -> CalamineSheet:
    """By default take the first sheet with more than one column, which skips a cover page."""
    load = partial(book.get_sheet_by_name, load_merged_cells=has_merges)
    if wanted is not None:
        return load(find(wanted, book.sheet_names, "--sheet", "sheet"))
    shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    tables = (sheet for sheet in map(load, shown) if sheet.width > 1)
    return next(tables, None) or load((shown or book.sheet_names)[0])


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


def _as_text(value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, float):
        return unicodedata.normalize("NFC", str(value))
    text = repr(value).removesuffix(".0")
    return text + "0" * (text[-4:-3] == ".")  # in 1.234 the point could be a thousands mark
