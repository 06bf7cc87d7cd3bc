"""Telling identifiers and codes from measurements, by a column's name and by its values."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.tables import cells
from gpukmeans.tables.cells import Coded
from gpukmeans.tables.unparsable import are_whole

# These match a name as lowercase words, so "UserID" is "user id" and "acid" stays one word.
NUMBERED = (
    "sample|serial|account|acct|order|invoice|ticket|customer|client|patient|case|record|row|card"
    "|code|id|part|item|product|store|flight|employee|member|student|roll|policy|batch|lot|ref"
    "|reference|tracking|registration|specimen|subject|phone|telephone|mobile|contact|fax"
)
CODE_NAME = re.compile(
    r"index|unnamed 0|index level 0|plz|postleitzahl|cep|code postal|c[oó]digo postal|邮编"
    r"|(.* )?(id|uuid|guid|sku|isbn|ean|upc|ssn|zip|postal|(geoid|zcta|statefp|countyfp)\d*)"
    r"|.*(?<! of) code|(.* )?((zip|post|postal|pin|bar) ?(code|cd)|zip ?[45])"
    r"|(.* )?(state|county)?fips( \w+)?"
    rf"|(.* )?({NUMBERED}|cust|emp) ?(number|num|no|nr|#|id|key)|\w*nummer|\w+ nr|\w{{4,}}nr"
    r"|(.* )?(user|person|passenger|session|transaction|movie|device|loan|vendor|shop)(id| ?key)"
)
DATE_NAME = re.compile(r"(.*(?<!\bto) )?(date|dob|fecha)|date of .*|(birth|start|end)date|\w*datum")
PHONE_NAME = re.compile(r"(.* )?(phone|telephone|tel|telefon|mobile|fax)( \d)?")
# These could also name a count, so the values must rise from row to row as well.
COUNTER_NAME = re.compile(rf"{NUMBERED}|number|num|no|nr|#|obs|s no|sl no|sr no")
MAX_NAME_LENGTH = 200
MIN_CODE, MIN_PHONE_NUMBER = 100, 10**6
# Postcodes such as "02134", and international phone numbers.
PADDED_CODE = re.compile(r"0\d{4,}|\+\d{10,15}")

MIN_ROWS_TO_JUDGE = 8  # in fewer, all values may well differ by chance
# Measurements repeat by chance, and serial numbers do not. A column counts as serial numbers only
# if at least so many repeats are expected. Rising order is evidence too, so it needs fewer.
MIN_EXPECTED_REPEATS, MIN_EXPECTED_REPEATS_IF_RISING = 30, 10
MAX_REPEAT_SHARE = 0.05  # of those expected; some rows may have been entered twice
MIN_WORDS_OF_TEXT = 4
# Of the steps from row to row, half rise by chance. In 100 rows, 60% hardly ever do.
MIN_RISING_SHARE, MIN_ROWS_FOR_TREND, MIN_RECORD_NUMBER = 0.6, 100, 10**5


def is_named_as_code(name: Hashable, numbers: HostArray | None = None) -> bool:
    """Some names count only together with the column's whole `numbers`."""
    words = _words(name)
    if CODE_NAME.fullmatch(words):
        return True
    if words == "code" or PHONE_NAME.fullmatch(words):  # small numbers may be scores or counts
        least = MIN_CODE if words == "code" else MIN_PHONE_NUMBER
        return numbers is None or bool(np.fmin.reduce(numbers) >= least)
    if numbers is None or not COUNTER_NAME.fullmatch(words):
        return False
    return len(numbers) >= MIN_ROWS_TO_JUDGE and bool((numbers[1:] > numbers[:-1]).all())


def is_named_as_date(name: Hashable) -> bool:
    return bool(DATE_NAME.fullmatch(_words(name)))


def are_padded_codes(values: list[Any]) -> bool:
    """Whether these numbers are spelled as no measurement is."""
    if not all(isinstance(value, str) and value.lstrip("+").isdecimal() for value in values):
        return False
    if not any(map(PADDED_CODE.fullmatch, values)):
        return False
    # A padded measurement comes nearer to zero.
    return min(len(value.lstrip("+0")) for value in values) >= len(str(MIN_CODE))


def are_record_numbers(numbers: HostArray, other_columns: list[HostArray]) -> bool:
    """Whether these were issued roughly in order, and are far longer than the other numbers.

    A column that is wholly in order may be a measurement by which the table was sorted.
    """
    if len(numbers) < MIN_ROWS_FOR_TREND or not other_columns or not are_whole(numbers):
        return False
    n_rising, n_falling = (numbers[1:] > numbers[:-1]).sum(), (numbers[1:] < numbers[:-1]).sum()
    if not n_falling or n_rising < MIN_RISING_SHARE * len(numbers):
        return False
    largest = max(float(np.fmax.reduce(np.abs(values))) for values in other_columns)
    are_long = 2 * (numbers >= max(MIN_RECORD_NUMBER, 100 * largest)).sum() > len(numbers)
    return bool(are_long and 2 * len(np.unique(numbers)) > len(numbers))


def why_mostly_unique(found: Coded, rows: HostArray | slice, is_named_as_id: bool) -> str | None:
    if found.declared == "ordered":
        return None
    counts = found.counts(rows)
    n_unique = np.count_nonzero(counts == 1)
    if 2 * n_unique <= counts.sum() or (n_unique < MIN_ROWS_TO_JUDGE and not is_named_as_id):
        return None
    codes = found.codes[rows]
    sample = [str(found.values[code]) for code in codes[codes != cells.MISSING][:100]]
    words = " ".join(sample).split()
    is_text = len(words) >= MIN_WORDS_OF_TEXT * len(sample) and any(map(str.isalpha, words))
    return "free text" if is_text else "identifier"


def are_serial_numbers(values: HostArray) -> bool:
    whole = values[~np.isnan(values)]
    if len(whole) < max(MIN_ROWS_TO_JUDGE, len(values) / 2):
        return False
    n_rows, low, high = len(whole), float(whole.min()), float(whole.max())
    if high - low + 1 < n_rows * (1 - MAX_REPEAT_SHARE) or max(-low, high) >= 2.0**62:
        return False
    steps = np.diff(np.sort(whole).astype(np.int64))
    is_rising = bool((whole[1:] > whole[:-1]).all())
    if (steps == 1).all() and (is_rising or low in (0, 1)):
        return True
    # Possible values are counted in the greatest common step, so that the unit makes no difference.
    n_possible = int(steps.sum()) // int(np.gcd.reduce(steps)) + 1
    expected = min(n_rows * (n_rows - 1) / 2 / n_possible, n_rows)
    n_repeats = int(np.count_nonzero(steps == 0))
    enough = MIN_EXPECTED_REPEATS_IF_RISING if is_rising else MIN_EXPECTED_REPEATS
    return expected >= enough and n_repeats <= MAX_REPEAT_SHARE * expected


def _words(name: Hashable) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?=#)", " ", str(name)[-MAX_NAME_LENGTH:])
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))
