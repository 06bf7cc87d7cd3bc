"""One sheet of an Excel or OpenDocument workbook as a grid of cells."""

import unicodedata
import zipfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from gpukmeans.cli.files import limits
from gpukmeans.cli.files.source import Reading, Source, find, positions


def read_workbook(path: Path, reading: Reading) -> Source:
    try:
        with path.open("rb") as file:
            if zipfile.is_zipfile(file):
                parts = zipfile.ZipFile(file).infolist()
                limits.check_unpacked(path, sum(part.file_size for part in parts))
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file, load_merged_cells=False)
        sheet = _choose_sheet(book, reading.sheet)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a readable workbook: {error}") from error

    n_above = sheet.start[0] if sheet.start else 0
    rows = sheet.to_python()[max(reading.skip_rows - n_above, 0) :]
    if not rows:
        raise ValueError(f"Sheet {sheet.name!r} of {path} is empty.")
    columns = [list(map(_as_text, column)) for column in zip(*rows, strict=True)]
    row_numbers = max(n_above, reading.skip_rows) + 1 + np.arange(len(rows))
    cells = pa.table(columns, positions(len(columns)))
    others = [f"sheet {name!r}" for name in book.sheet_names if name != sheet.name]
    return Source(cells, f"sheet {sheet.name!r}", False, None, row_numbers, others)


def _choose_sheet(book: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    """By default the first that has more than one column, and so is more than a cover page."""
    if wanted is not None:
        return book.get_sheet_by_name(find(wanted, book.sheet_names, "--sheet", "sheet"))
    tables = (sheet for sheet in map(book.get_sheet_by_name, book.sheet_names) if sheet.width > 1)
    return next(tables, None) or book.get_sheet_by_index(0)


def _as_text(value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, float):
        return unicodedata.normalize("NFC", str(value))
    text = repr(value).removesuffix(".0")
    return text + "0" * (text[-4:-3] == ".")  # 1.234 could pass for a thousand and more
