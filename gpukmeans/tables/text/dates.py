"""Dates, times and durations in text: "14/03/2021", "Mar 14, 2021 9:05 PM", "26:30:00"."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.tables.text.shapes import MAX_LENGTH, Shape, halfwidth
from gpukmeans.tables.times import DAY

LANGUAGES = ("de", "fr", "es", "it", "pt", "nl", "sv", "da", "pl", "tr", "ru")  # besides English
MONTHS = "january february march april may june july august september october november december"
FIRST_SHORT_YEAR = 50  # as in Windows, 50 is 1950 and 49 is 2049
YEARS = range(1000, 3000)  # beyond them, digits and dashes are more likely a code

YEAR, ANY_YEAR = r"(?P<year>\d{4})", r"(?P<year>\d{4}|\d\d)"
MONTH, NAME = r"(?P<month>\d\d?)", r"(?P<name>(?u:[^\W\d_]){3,12})\.?"
DAY_OF_MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|\.)?"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
HALF = r"(?:(?u:\s)?(?P<half>[ap])\.?m\.?)"
ZONE = r"(?P<zone> ?(?:Z|UTC|GMT)| ?(?:UTC|GMT)?(?P<offset>[-+]\d\d:?\d\d))?"
DATES = (
    rf"{YEAR}(?P<mark>[-/.]){MONTH}(?P=mark)(?P<day>\d\d?)",
    rf"{YEAR}年{MONTH}月(?:(?P<day>\d\d?)日)?",
    rf"(?P<first>\d\d?)(?P<mark>[-/]|\. ?)(?P<other>\d\d?)(?P=mark){YEAR}",
    r"(?P<first>\d\d?)(?P<mark>[-/])(?P<other>\d\d?)(?P=mark)(?P<year>\d\d)",
    r"(?P<first>\d\d)\.(?P<other>\d\d)\.(?P<year>\d\d)",  # 1.2.10 is a version
    rf"{DAY_OF_MONTH}(?:[-/ ]| de | of )?{NAME}(?:[-/ ]|, ?| de )?{ANY_YEAR}",
    rf"{NAME}[-/ ]{DAY_OF_MONTH}(?:[-/ ]|, ?){ANY_YEAR}",
    rf"{YEAR}[-/ ]{NAME}(?:[-/ ](?P<day>\d\d?))?",
)
PATTERNS = (
    *(rf"{WEEKDAY}{date}(?:(?:[T:]|,? {{1,2}}| at | - ){CLOCK}{HALF}?{ZONE})?" for date in DATES),
    rf"{WEEKDAY}{NAME} {{1,2}}(?P<day>\d\d?) {CLOCK}{ZONE} {YEAR}",
    rf"{YEAR}[-/M](?P<month>\d\d)",
    rf"{MONTH}/{YEAR}",
    rf"{YEAR}[- ]?Q(?P<quarter>\d)",
    rf"Q(?P<quarter>\d)[-/ ]{YEAR}",
    rf"{NAME}(?:[-/ ]|, ){YEAR}",
    rf"{NAME}(?:-| ?')(?P<year>\d\d)",
    rf"{CLOCK}{HALF}?",
    rf"(?P<hour>\d\d?){HALF}",
    rf"(?:(?P<days>-?\d{{1,6}}) days?,? \+?)?{CLOCK.replace('d?', 'd{0,4}', 1)}",
    r"(?P<minute>\d\d?):(?P<second>\d\d)[.,](?P<fraction>\d{1,9})",
)
# Compiling those takes a tenth of a second, which plain numbers and labels need not wait for.
MAY_MATCH = re.compile(r"(?i)(?![-+]?\d*+[.,]?\d*+$).*(\d{4}|[-:']\d\d|\d\D++\d\d|\d\s?[ap]\.?m)")


@dataclass(frozen=True)
class Layout:
    """Where a cell has its fields. The same holds for all cells of its shape."""

    spans: Mapping[str, tuple[int, int]]
    month: int | None  # if it is written as a word

    @property
    def kind(self) -> str:
        if "year" in self.spans:
            return "datetime" if "hour" in self.spans else "date"
        return "duration" if "days" in self.spans or "hour" not in self.spans else "time"

    @property
    def zone(self) -> str | None:
        return "UTC" if "zone" in self.spans else None

    @property
    def needs_order(self) -> bool:
        return "first" in self.spans

    @property
    def has_two_parts(self) -> bool:
        """Whether it may be minutes and seconds as well as hours and minutes."""
        return self.spans.keys() == {"hour", "minute"}


@lru_cache(1024)
def match(text: str) -> Layout | None:
    if len(text) > MAX_LENGTH or not MAY_MATCH.match(text := halfwidth(text)):
        return None
    for pattern in _compiled():
        if found := pattern.fullmatch(text):
            spans = {key: found.span(key) for key, part in found.groupdict().items() if part}
            month = _month(found["name"].lower()) if "name" in spans else None
            if month or "name" not in spans:
                return Layout(spans, month)
    return None


def read(shape: Shape, layout: Layout, order: str | None) -> HostArray:
    """Return seconds, with NaN for what no calendar or clock has.

    `order` is "dmy" or "mdy" for dates, and "ms" if two parts are minutes and seconds.
    """
    spans = dict(layout.spans)
    if layout.needs_order:
        first, other = spans["first"], spans["other"]
        spans["day"], spans["month"] = (other, first) if order == "mdy" else (first, other)

    def text(key: str) -> str:
        return halfwidth(shape.example[slice(*spans.get(key, (0, 0)))])

    def field(key: str, default: int = 0) -> HostArray:
        return shape.integers(*spans[key]) if key in spans else np.full(1, default)

    hour, minute, second = field("hour"), field("minute"), field("second")
    is_valid = (minute < 60) & (second < 60)
    if "half" in spans:
        is_valid = is_valid & (hour <= 12)
        hour = hour % 12 + 12 * (text("half") in "pP")
    seconds = hour * 3600 + minute * 60 + second
    if order == "ms" and layout.has_two_parts:
        seconds //= 60
    seconds = seconds + field("days") * (-DAY if text("days").startswith("-") else DAY)
    if "offset" in spans:
        hours, minutes = np.divmod(field("offset"), 100)
        seconds = seconds - (hours * 3600 + minutes * 60) * (-1 if text("offset")[0] == "-" else 1)
    if "year" in spans:
        year, month, day = field("year"), field("month", layout.month or 0), field("day", 1)
        if "quarter" in spans:
            month = 3 * field("quarter") - 2
        if len(text("year")) == 2:
            year += np.where(year < FIRST_SHORT_YEAR, 2000, 1900)
        months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1)
        is_valid = is_valid & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
        is_iso = spans["year"][0] == 0 and "day" in spans and len(text("month")) == 2
        is_known_year = (year > 0) if is_iso else (year >= YEARS.start) & (year < YEARS.stop)
        is_valid &= (hour < 24) & is_known_year
        seconds = seconds + days.view(np.int64) * DAY
    # Python's times end at microseconds, and the same time must give the same bits.
    n_places = len(text("fraction"))
    microseconds = field("fraction") * 10 ** (9 - n_places) // 1000
    return np.where(is_valid, seconds + microseconds * 1000 / 1e9, np.nan)


@cache
def _compiled() -> list[re.Pattern[str]]:
    return [re.compile(each, re.IGNORECASE | re.ASCII) for each in PATTERNS]


def _month(word: str) -> int | None:
    for number, name in enumerate(MONTHS.split(), 1):
        if name.startswith(word):
            return number
    return _foreign_months().get(word)


@cache
def _foreign_months() -> dict[str, int]:
    from babel.dates import get_month_names

    return {
        name.lower().rstrip("."): number
        for language in LANGUAGES
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
        for number, name in get_month_names(width, context, language).items()
    }
