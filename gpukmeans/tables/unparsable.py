"""Unparsable values in columns that otherwise hold numbers or times."""

import re
from itertools import filterfalse, islice

import numpy as np

from gpukmeans.tables import cells
from gpukmeans.tables.cells import Coded

MAX_MISSING_WORDS, MIN_DISTINCT_NUMBERS = 3, 10
SAMPLED_VALUES = 1000
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Such as "$1,200", "12 kg", "3/4/2024" and "13 Jan 24", whose values depend on a locale or a unit.
FORMATTED = re.compile(
    r"[-+(<>$€£¥\u2212 ]*\d+([,.'\s]\d{3})*([.,]\d+)?(\s?[%$€£¥)]|\s[^\d\s]{1,3})?"
    r"|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}( .*)?|\d{4}-(0\d|1[0-2])|(-?\d+ days?,? )?\d+(:\d\d)+.*"
    rf"|(\d\d?[-. ]+)?(?i:{MONTHS})[a-z]{{0,6}}[-., ]+\d[-\d,: ]+"
)


def missing_words(coded: Coded) -> tuple[str, ...]:
    """Return the unparsable values if they are just a few words, such as "refused"."""
    values = cells.without_placeholders(coded).values
    words = list(islice(filterfalse(cells.kind_of, values), MAX_MISSING_WORDS + 1))
    are_few = len(words) <= min(MAX_MISSING_WORDS, len(values) - MIN_DISTINCT_NUMBERS)
    # Text with a digit, such as "<5" or "1,200", is a real value and must not count as missing.
    if are_few and all(isinstance(word, str) and not re.search(r"\d", word) for word in words):
        return tuple(sorted(words))
    return ()


def looks_numeric(coded: Coded) -> bool:
    """Tell whether a person would take most of the distinct values for numbers or times."""
    values = cells.without_placeholders(coded).values
    sample = values[:: len(values) // SAMPLED_VALUES + 1]
    n_alike = sum(bool(cells.kind_of(value) or FORMATTED.fullmatch(str(value))) for value in sample)
    return 2 * n_alike > len(sample)


def first_unparsable(coded: Coded, words: tuple[str, ...] = ()) -> tuple[int, str]:
    """Return the row and quoted value of the first unparsable cell. `words` count as missing."""
    coded = cells.without_placeholders(coded, words)
    kinds = list(map(cells.kind_of, coded.values))
    usual = max(sorted(set(filter(None, kinds))), key=kinds.count, default="")
    row = int(coded.per_row((kind != usual for kind in kinds), False, np.bool_).argmax())
    return row, f"{coded.values[coded.codes[row]]!r:.80}"
