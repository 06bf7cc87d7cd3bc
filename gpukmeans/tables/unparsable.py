"""Columns of numbers or times in which some cells are neither: words, codes, bands or mistakes."""

import re
from collections.abc import Hashable
from itertools import compress
from typing import Any

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.tables import times
from gpukmeans.tables.text import amounts, dates
from gpukmeans.tables.text.parsing import DATE_KINDS, SAMPLED_VALUES, Parsed
from gpukmeans.tables.text.shapes import MAX_LENGTH

MAX_MISSING_WORDS, MIN_DISTINCT_NUMBERS = 3, 10
DOUBTFUL_SECONDS = (2040 - 1970) * 365.25 * times.DAY
MIN_VALUES_OF_RARE_UNIT = 4  # "4G" and "5G" alone are categories
# Such as "3+", "< 0 DM", "18-25", "5 or more" and "under 18".
BAND = re.compile(
    r"(?i)([<>≤≥]|under|over|less than|more than|up to).*"
    r"|\D?\d[\d.,]*+\D{0,3}(\+\D*| ?(-|\N{EN DASH}|to) ?\D?\d[\d.,]*+\D*)"
    r"|\d++[ -]?(or |and )?(more|less|over|under|above|below|plus)"
)
# Such as "C7003", "A/5 21171", "85123A", "12345-6789" and "(555) 123-4567".
CODE = re.compile(
    r"[A-Z][^a-z]*\d[A-Z]*|[A-Za-z]{1,3}[-_]?\d+|\d+[-/ ]?[A-Z]{1,2}|\d+[a-f]"
    r"|\+?\(?\d++\)?([-/ ]\(?\d++\)?)++|\d++(\.\d++){2,}"
)
YEAR_AND_MORE = re.compile(r"\d{4}[-/]\d\d")  # a season or a code, unless all are months
AMBIGUITIES = {
    "decimal": "could have a decimal mark or a thousands mark. Give $point or $comma",
    "order": "could have the day or the month first. Give $dayfirst or $monthfirst",
    "other order": "is no date in the order given. Choose between $dayfirst and $monthfirst",
}


def missing_words(parsed: Parsed) -> tuple[str, ...]:
    """Return the unparsable values if they are just a few words, such as "refused"."""
    n_words, values = int(parsed.is_unparsable.sum()), parsed.cells.values
    if parsed.ambiguity or n_words > min(MAX_MISSING_WORDS, len(values) - MIN_DISTINCT_NUMBERS):
        return ()
    words = list(compress(values, parsed.is_unparsable))
    # Text with a digit, such as "<5" or "1,200", is a real value and must not count as missing.
    if all(isinstance(word, str) and not re.search(r"\d", word) for word in words):
        return tuple(sorted(words))
    return ()


def is_ordinary_text(parsed: Parsed) -> bool:
    """Whether the cells only resemble numbers or times, as "12 Main St" and "2011-12" do."""
    values, is_read = parsed.cells.values, ~np.isnan(parsed.numbers)
    if parsed.kind != "numeric":
        is_short = all(YEAR_AND_MORE.fullmatch(str(value)) for value in _sample(values))
        return not parsed.is_complete and (is_short or 2 * is_read.sum() <= len(values))
    if (unit := parsed.notation.unit) and not amounts.is_common_unit(unit) and _are_whole(parsed):
        is_shared = parsed.is_complete or parsed.ambiguity or missing_words(parsed)
        return not is_shared or len(values) < MIN_VALUES_OF_RARE_UNIT
    texts = map(str, _sample(values))
    return not is_read.any() and not any(map(amounts.NUMERAL_WITH_MARK.search, texts))


def are_categories(parsed: Parsed) -> bool:
    """Whether the numbers are codes or bands like the other cells, rather than measurements."""
    if parsed.kind != "numeric" or parsed.ambiguity or not _are_whole(parsed):
        return False
    values, counts = parsed.cells.values, parsed.cells.counts()
    others = [str(each) for each in _sample(list(compress(values, parsed.is_unparsable)))]
    others = [text if len(text) <= MAX_LENGTH else "" for text in others]
    are_few, do_repeat = len(values) <= MIN_DISTINCT_NUMBERS, counts.sum() >= 2 * len(values)
    if all(map(BAND.fullmatch, others)) and (are_few or do_repeat):
        return True
    # Words count neither way: a few of the Titanic's tickets are just "LINE".
    with_digits = [text for text in others if re.search(r"\d", text)]
    n_codes = sum(map(_is_code, with_digits))
    are_codes = 2 * n_codes > len(with_digits) and not parsed.notation.unit
    return are_codes or (are_few and bool(do_repeat))


def crosses_centuries(parsed: Parsed) -> bool:
    """Whether years of two digits come near their last, as the 45 of someone born in 1945 does."""
    if parsed.kind not in DATE_KINDS:
        return False
    late = compress(parsed.cells.values, parsed.numbers >= DOUBTFUL_SECONDS)
    return any(isinstance(each, str) and not re.search(r"\d{4}", each) for each in late)


def first_problem(name: Hashable, parsed: Parsed) -> dict[str, Any]:
    """Return the column, row and quoted value of the first cell that was not read."""
    is_bad = np.append(parsed.is_unparsable, False)
    if parsed.ambiguity:
        is_bad[:] = False
        is_bad[parsed.ambiguity.indices] = True
    coded = parsed.cells
    row = int(is_bad[coded.codes].argmax())
    return {"column": name, "row": row, "value": f"{coded.values[coded.codes[row]]!r:.80}"}


def ambiguity_template(parsed: Parsed) -> str | None:
    if parsed.ambiguity is None:
        return None
    return f"Column $column holds $value at row $row, which {AMBIGUITIES[parsed.ambiguity.cause]}."


def are_whole(values: HostArray) -> bool:
    """Ignore NaN. The first values are tried first, since they usually decide."""
    return not any((np.floor(part) < part).any() for part in (values[:64], values))


def _are_whole(parsed: Parsed) -> bool:
    return are_whole(parsed.numbers)


def _is_code(text: str) -> bool:
    is_date = dates.match(text) and times.to_seconds(text)
    return bool(CODE.fullmatch(text)) and not _has_unit(text) and not is_date


def _has_unit(text: str) -> bool:
    amount = amounts.match(text)
    return amount is not None and len(amount.unit) > 1 and amounts.is_common_unit(amount.unit)


def _sample(values: list[Any]) -> list[Any]:
    return values[:: len(values) // SAMPLED_VALUES + 1]
