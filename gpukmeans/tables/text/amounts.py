"""Numbers with thousands marks, a currency, a unit or a magnitude: "($1,200.50)", "12.5M"."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.tables.text.shapes import MAX_LENGTH, Shape, count_digits, halfwidth

SPACES = " '\u2019\u00a0\u2009\u202f"
THOUSANDS = {".": f"[,{SPACES}]", ",": f"[.{SPACES}]"}  # by decimal mark
# Digits in threes or, as in India, in twos before the last three. Arrow can run these too.
NUMERALS = {
    mark: rf"([1-9]\d{{0,2}}({thousands}\d{{3}})+{indian}|\d*)([{mark}]\d+)?([eE][-+]?\d+)?"
    for (mark, thousands), indian in zip(
        THOUSANDS.items(), (r"|[1-9]\d?(,\d\d)+,\d{3}", ""), strict=True
    )
}
NUMERAL_WITH_MARK = re.compile(r"^[^\w.,]{0,3}\d+[.,]\d+[^\d.,]*$")
PARTS = re.compile(
    rf"(?P<before>(?:[^\d.,]|(?<=[^\W\d])\.)*+)"
    rf"(?P<digits>[.,]?\d(?:[.,{SPACES}]?\d)*+)(?:[eE](?P<exponent>[-+]?\d{{1,3}}+))?(?P<after>.*)",
    re.ASCII,
)
SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
MAGNITUDES = {
    word: power
    for power, words in {
        3: "k K thousand Tsd",
        5: "lakh lakhs Lakh Lakhs Lac Lacs",
        6: "M mn Mn MM million Million Mio",
        7: "Cr crore Crore",
        9: "B bn Bn billion Billion Mrd",
        12: "T tn trillion Trillion",
        4: "万",
        8: "亿",
    }.items()
    for word in words.split()
}
MAGNITUDES_OF_MONEY = MAGNITUDES | {"m": 6, "b": 9}
LOCAL_CURRENCIES = frozenset({"Rs", "Rp", "RM", "kr", "Kr", "Fr", "zł", "Kč", "Ft", "元", "円"})
# Where these are written, a comma is never the decimal mark.
POINT_CURRENCIES = frozenset({"$", "US$", "USD", "£", "GBP", "¥", "JPY", "₹", "INR", "Rs"})
UNIT = re.compile(r"""[%‰"'℃℉]|[°º] ?[CFK]?|/?[^\W\d_]+[23]?([ ./]{1,2}[^\W\d_]+[23]?){0,2}""")
UNITS_OF_ANY_CASE = (
    r"(?i:kg|km|cm|ml|km/h|m/s|mph|lb|oz|ft|in|mi|sq ?ft|cc|hp|kcal|hr|min|sec|yr"
    r"|second|minute|hour|day|week|month|year|mile)"
)
COMMON_UNIT = re.compile(
    r"[%‰℃℉h]|°[CFK]?|[kcmnµμ]?(g|m[23²³]?|l|L|s)|[kKMGTm]?(Hz|Wh?|V|Ah|Pa|bps)|[kKMGT]i?[Bb]"
    rf"|{UNITS_OF_ANY_CASE}"
)
ORDINAL_ENDINGS = ("st", "nd", "rd", "th")
MAX_EXACT_DIGITS, MAX_EXACT_POWER = 15, 22  # in a float64


@dataclass(frozen=True)
class Amount:
    """How a cell is spelled. The same holds for all cells of its shape."""

    marks: str  # the decimal marks under which it is a number
    span: tuple[int, int]  # of the digits and their marks
    exponent: tuple[int, int] | None = None
    is_negative: bool = False
    power: int = 0  # of ten, for its magnitude
    unit: str = ""
    may_be_code: bool = False  # "12B" is a seat as well as 12 billion

    def numeral(self, text: str) -> str:
        return halfwidth(text[slice(*self.span)])


@lru_cache(1024)
def match(text: str) -> Amount | None:
    if len(text) > MAX_LENGTH:
        return None
    text = halfwidth(text).translate(SIGNS)
    if (parts := PARTS.fullmatch(text)) is None:
        # Accounting formats show zero as a dash beside the currency.
        unit = text.replace("-", "", 1).strip()
        return Amount(".,", (0, 0), unit=unit) if "-" in text and is_currency(unit) else None
    digits = parts["digits"]
    marks = "".join(mark for mark, numeral in NUMERALS.items() if re.fullmatch(numeral, digits))
    before, after, is_negative = _without_sign(parts["before"], parts["after"], digits)
    if not marks or (before and not is_currency(before)):
        return None
    word, _, rest = after.partition(" ")
    magnitudes = MAGNITUDES_OF_MONEY if before or is_currency(rest) else MAGNITUDES
    if power := magnitudes.get(word.rstrip("."), 0):
        after = rest
    after = after.rstrip(".")
    if after and not is_currency(after):
        is_code = re.match(r"0\d", digits) or after.lower() in ORDINAL_ENDINGS
        if is_code or not UNIT.fullmatch(after):
            return None
    unit = " ".join(filter(None, (before, _standard_spelling(after))))
    is_bare = bool(power) and len(word) == 1 and not unit and digits.isdecimal()
    may_be_code = is_bare and (power > 6 or len(digits) > 3)
    exponent = parts.span("exponent") if parts["exponent"] else None
    return Amount(marks, parts.span("digits"), exponent, is_negative, power, unit, may_be_code)


def read(shape: Shape, amount: Amount, mark: str, texts: list[str]) -> HostArray:
    """Return the floats nearest to the cells' exact values, as `float` would."""
    numeral = amount.numeral(shape.example)
    power = amount.power - count_digits(numeral.partition(mark)[2])
    if amount.exponent or count_digits(numeral) > MAX_EXACT_DIGITS or abs(power) > MAX_EXACT_POWER:
        no_marks = dict.fromkeys(map(ord, ".," + SPACES))
        exponent = slice(*amount.exponent or (0, 0))
        numbers = np.array(
            [
                float(f"{amount.numeral(text).translate(no_marks)}e{power + shift}")
                for text in map(texts.__getitem__, shape.indices.tolist())
                for shift in [int(halfwidth(text[exponent]).translate(SIGNS) or 0)]
            ]
        )
    else:
        # Both operands are exact, so the result is rounded once.
        whole, scale = shape.integers(*amount.span), float(10 ** abs(power))
        numbers = whole * scale if power >= 0 else whole / scale
    return -numbers if amount.is_negative else numbers


def is_currency(text: str) -> bool:
    """Accept "€", "US$", "Rs" and the codes of ISO 4217."""
    if not 0 < len(text) <= 4:
        return False
    if unicodedata.category(text[-1]) == "Sc":
        return len(text) == 1 or text[:-1].isalpha()
    return text in LOCAL_CURRENCIES or (len(text) == 3 and text.isupper() and text in _iso_codes())


def is_common_unit(unit: str) -> bool:
    """Other words count as units only if a whole column shares them."""
    return bool(COMMON_UNIT.fullmatch(unit)) or is_currency(unit.partition(" ")[0])


def _without_sign(before: str, after: str, digits: str) -> tuple[str, str, bool]:
    before, after = before.strip(), after.strip()
    is_negative = True
    if "(" in before and ")" in after:
        before, after = before.replace("(", "", 1), after.replace(")", "", 1)
    elif before.startswith("-") or (before.endswith("-") and not before[:-1].isalpha()):
        before = before.replace("-", "", 1)
    elif after == "-" and not digits.isdecimal():  # as ledgers write it; "5-" is a band
        after = ""
    else:
        before, is_negative = before.replace("+", "", 1), False
    return before.strip().rstrip("."), " ".join(after.split()), is_negative


def _standard_spelling(unit: str) -> str:
    """So that "1 Year" and "2 years" share a unit."""
    if unit[:1] in ("°", "º"):
        return "°" + unit[1:].strip()
    if re.fullmatch(r"[A-Za-z]{2,}[sS]", unit) and unit[-3:] != "bps" and not is_currency(unit):
        unit = unit[:-1]
    return unit.lower() if len(unit) > 1 and re.fullmatch(UNITS_OF_ANY_CASE, unit) else unit


@cache
def _iso_codes() -> frozenset[str]:
    from babel.numbers import list_currencies

    # These are words or common prefixes of codes too.
    return frozenset(list_currencies()) - {"ALL", "TOP", "CUP", "PEN", "SOS", "XXX"}
