"""Writing a table as an Excel sheet. Text stays text, so no cell is ever a formula."""

import math
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpukmeans.cli.output.cells import as_text, cell_text, python_values

SHEET_SHAPE = 1 << 20, 1 << 14
MAX_TEXT_LENGTH = 32_767
MAX_INTEGER = 10**15  # a spreadsheet rounds longer ones
FIRST_DAY = date(1900, 3, 1)  # Excel's calendar is wrong before it
BATCH_CELLS = 1 << 18
# A datetime is also a date, so it comes first.
TIME_FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


class _AllDigits(float):
    """XlsxWriter would print 16 digits, and a float needs up to 17."""

    def __format__(self, spec: str) -> str:
        return float.__repr__(self)


def write_sheet(
    header: Sequence[Any],
    columns: Sequence[pa.ChunkedArray],
    number_formats: dict[int, str],
    path: Path,
) -> None:
    import xlsxwriter

    settings = {"constant_memory": True, "use_zip64": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, settings) as book:
        sheet = book.add_worksheet("clusters")
        formats: dict[Any, Any] = {  # by the type of a time, or the position of a number
            kind: book.add_format({"num_format": each}) for kind, each in TIME_FORMATS.items()
        }
        _write_row(sheet, 0, header, formats)
        formats |= {
            at: book.add_format({"num_format": each}) for at, each in number_formats.items()
        }
        step = BATCH_CELLS // len(columns)
        for start in range(0, len(columns[0]), step):
            batch = [_values(column[start : start + step]) for column in columns]
            for row, values in enumerate(zip(*batch, strict=True), start + 1):
                _write_row(sheet, row, values, formats)


def _values(column: pa.ChunkedArray) -> list[Any]:
    if column.type in (pa.float16(), pa.float32()):  # so that 0.1 gains no digits
        column = as_text(column.cast(pa.float32())).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    try:
        return python_values(column)
    except (OverflowError, ValueError):  # times that Python's types cannot hold
        return python_values(as_text(column))


def _write_row(sheet: Any, row: int, values: Sequence[Any], formats: dict[Any, Any]) -> None:
    for position, value in enumerate(values):
        if isinstance(value, bool):
            sheet.write_boolean(row, position, value)
        elif _is_number(value):
            number = value if type(value) is int else _AllDigits(value)
            sheet.write_number(row, position, number, formats.get(position))
        elif _is_time(value):
            style = next(formats[kind] for kind in TIME_FORMATS if isinstance(value, kind))
            sheet.write_datetime(row, position, value, style)
        elif value == value and (text := cell_text(value)):  # NaN is a missing value
            _write_text(sheet, row, position, text)


def _is_number(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return Decimal(repr(float(value))) == value
    return isinstance(value, int) and abs(value) < MAX_INTEGER


def _is_time(value: Any) -> bool:
    """A sheet has no time zones, early dates or negative durations."""
    if isinstance(value, timedelta):
        return value.days >= 0
    if getattr(value, "tzinfo", None) is not None:
        return False
    return isinstance(value, time) or (
        isinstance(value, date) and value.toordinal() >= FIRST_DAY.toordinal()
    )


def _write_text(sheet: Any, row: int, position: int, text: str) -> None:
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(
            f"A cell of {len(text):,} characters is too long for a sheet. Use .csv or .parquet."
        )
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for markup
        sheet.write_rich_string(row, position, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, position, text)
