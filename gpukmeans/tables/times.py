"""Dates, times and durations as seconds, with the same bits from every library, and back."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from gpukmeans.numerics.types import HostArray

EPOCH = datetime(1970, 1, 1)
DAY = 86_400
UTC_EPOCH = EPOCH.replace(tzinfo=UTC)
# A spreadsheet counts days. These are the first days of 1970, 1930 and 2100.
EPOCH_SERIAL, FIRST_SERIAL, LAST_SERIAL = 25_569, 10_959, 73_051
FIRST_COMPACT, LAST_COMPACT = 1800_01_01, 2100_01_01


def array_seconds(times: HostArray) -> HostArray:
    """Convert datetime64 or timedelta64 of any unit. NaT becomes NaN."""
    whole = times.astype(f"{times.dtype.kind}8[s]")
    nanoseconds = (times - whole).astype("m8[ns]")
    seconds = whole.view(np.int64) + nanoseconds.view(np.int64) / 1e9
    return np.where(np.isnat(times), np.nan, seconds)


def to_seconds(value: Any) -> tuple[float, str, str | None] | None:
    """Return the seconds, kind and zone of a time, also in ISO 8601; None for anything else."""
    if isinstance(value, str):
        value = _parse(value)
    zone = None
    if isinstance(value, datetime):
        zone = None if value.tzinfo is None else str(value.tzinfo)
        kind, span = "datetime", value - (EPOCH if zone is None else UTC_EPOCH)
    elif isinstance(value, date):
        kind, span = "date", value - EPOCH.date()
    elif isinstance(value, time):
        kind, span = "time", datetime.combine(EPOCH, value, tzinfo=None) - EPOCH
    elif isinstance(value, timedelta):
        kind, span = "duration", value
    elif isinstance(value, np.datetime64 | np.timedelta64):
        kind = "datetime" if isinstance(value, np.datetime64) else "duration"
        return float(array_seconds(np.array([value]))[0]), kind, None
    else:
        return to_seconds(value.start_time) if hasattr(value, "start_time") else None  # a Period
    nanoseconds = span.microseconds * 1000 + getattr(span, "nanoseconds", 0)
    return span.days * DAY + span.seconds + nanoseconds / 1e9, kind, zone


def from_seconds(seconds: float, kind: str, zone: str | None) -> date | time | timedelta | None:
    """Return None beyond the years that Python's types can hold."""
    with suppress(OverflowError):
        if kind == "duration":
            return timedelta(seconds=seconds)
        if kind == "date":
            return EPOCH.date() + timedelta(days=round(seconds / DAY))
        moment = EPOCH + timedelta(seconds=seconds)
        if kind == "time":
            return moment.time()
        return moment if zone is None else moment.replace(tzinfo=UTC).astimezone(_named(zone))
    return None


def from_serials(numbers: HostArray) -> tuple[HostArray, str] | None:
    """Return the seconds and the kind if all the numbers are dates, as 44269 or as 20210314."""
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if FIRST_COMPACT <= low <= high < LAST_COMPACT:
        return _from_compact(numbers)
    if not FIRST_SERIAL <= low <= high < LAST_SERIAL:
        return None
    kind = "datetime" if (numbers % 1 > 0).any() else "date"
    return np.round((numbers - EPOCH_SERIAL) * DAY), kind


def kind_name(kind: str, zone: str | None) -> str:
    """Describe a kind of value. Values are comparable if their descriptions are equal."""
    if kind in ("date", "datetime"):
        return f"dates {'without' if zone is None else 'with'} a time zone"
    return {"numeric": "numbers", "duration": "durations", "time": "times of day"}[kind]


def _from_compact(numbers: HostArray) -> tuple[HostArray, str] | None:
    is_missing = np.isnan(numbers)
    filled = np.where(is_missing, FIRST_COMPACT, numbers)
    whole = filled.astype(np.int64)
    year, month, day = whole // 10_000, whole // 100 % 100, whole % 100
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    is_date = (whole == filled) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    seconds = np.where(is_missing, np.nan, days.view(np.int64) * DAY)
    return (seconds, "date") if is_date.all() else None


def _parse(text: str) -> date | time | None:
    # `fromisoformat` also accepts bare digits, which would turn numeric codes into times.
    try:
        if text[4:5] == "-":
            return (date if len(text) <= len("1970-01-01") else datetime).fromisoformat(text)
        return time.fromisoformat(text) if text[2:3] == ":" else None
    except ValueError:
        return None


def _named(zone: str) -> tzinfo | None:
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(zone)
    with suppress(ValueError):
        return datetime.strptime(zone.removeprefix("UTC"), "%z").tzinfo
    return UTC
