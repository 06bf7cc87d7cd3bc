"""Grouping text by its shape, which is all that remains when the digits are masked.

A million prices have a dozen shapes, such as "$9,999.99". So a pattern is matched against one
example of each shape, and NumPy then reads the same digits of all the other cells.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from gpukmeans.numerics.types import HostArray

DIGITS = b"0123456789"
MASK = bytes.maketrans(DIGITS, b"9" * len(DIGITS))
OTHER_BYTES = bytes(range(256)).translate(None, DIGITS)
FULLWIDTH = re.compile("[\uff01-\uff5e]")
HALFWIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
MAX_LENGTH = 80  # longer text is matched against no pattern, which bounds the time for a cell


@dataclass(frozen=True)
class Shape:
    """Cells that differ only in their digits, and agree on whether the first digit is 0."""

    example: str
    indices: HostArray  # of the cells
    digits: HostArray  # of all cells of the column, one after another
    starts: HostArray  # of these cells in `digits`

    def integers(self, start: int, stop: int) -> HostArray:
        """Return what each cell's digits spell, within these characters of the example."""
        first, last = count_digits(self.example[:start]), count_digits(self.example[:stop])
        numbers = np.zeros(len(self.starts), np.int64)
        for position in range(first, last):
            numbers *= 10
            numbers += self.digits[position:].take(self.starts)
        return numbers


def group(texts: list[str]) -> Iterator[Shape]:
    if not texts:
        return
    joined = "\0".join(texts)
    if joined.count("\0") >= len(texts):
        joined = "\0".join(text.replace("\0", "\1") for text in texts)
    data = _encoded(joined)
    index: dict[bytes, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(index.__getitem__, data.translate(MASK).split(b"\0")), np.intp)
    digits = np.frombuffer(data.translate(None, OTHER_BYTES) + b"1", np.uint8) - ord("0")
    lengths = np.array([masked.count(b"9") for masked in index])[codes]
    starts = lengths.cumsum() - lengths
    codes = 2 * codes + ((digits[starts] == 0) & (lengths > 0))
    narrow = codes.astype(np.min_scalar_type(2 * len(index)))  # these sort in linear time
    sizes = np.bincount(codes)
    for indices in np.split(np.argsort(narrow, kind="stable"), sizes[sizes > 0].cumsum()[:-1]):
        yield Shape(texts[indices[0]], indices, digits, starts[indices])


def halfwidth(text: str) -> str:
    """Replace the wide digits and marks of East Asian keyboards, one character for one."""
    return text if text.isascii() or not FULLWIDTH.search(text) else text.translate(HALFWIDTH)


def count_digits(text: str) -> int:
    return len(_encoded(text).translate(None, OTHER_BYTES))


def _encoded(text: str) -> bytes:
    return halfwidth(text).encode(errors="surrogatepass")
