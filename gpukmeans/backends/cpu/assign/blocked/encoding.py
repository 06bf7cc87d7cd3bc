"""The block screen's copies of rows and centers: float32, or int8 with a step for each point.

Both are made of 32-bit words, stored as float32: one column, or four columns of int8. A block's
strip is [words + measures, BLOCK_ROWS]; the measures, listed below, bound the copy's error. A
center is one line of words, measures and starts. The starts are the initial values of its dot
products, which cancel the offset of unsigned rows. A format without measures stores a center's
words times -2, and starts its dot products from the norm.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.cpu.assign.bounds import ONE, ZERO
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.jit.target import BLOCK_ROWS, BYTE_DOT
from gpukmeans.backends.cpu.read.reader import Reader, aligned_empty, reader_of
from gpukmeans.backends.cpu.read.transposing import copier_of, read_strip
from gpukmeans.numerics.chunks import round_up
from gpukmeans.numerics.frame import UNIT_ROUNDOFF, Frame, gamma_of
from gpukmeans.numerics.types import HostArray

LEVELS = BYTE_DOT.levels if BYTE_DOT else 1
ROW_OFFSET = BYTE_DOT.row_offset if BYTE_DOT else 0
SHORT_RUN = BYTE_DOT.short_run if BYTE_DOT else 0
RUN = SHORT_RUN or 8  # words whose squares are added in float32
# Two vectors of this length, even after rounding, have a dot product that fits in 16 bits.
LONGEST_HALF_RUN = 179
ROUNDER = 1.5 * 2.0**23  # adding it rounds to a whole number, which lands in the lowest bits
SMALLEST_STEP = 2.0**-60
TWO_BLOCKS = 2 * BLOCK_ROWS
# From so many columns on, a margin that grows with them could not tell close centers apart.
MIN_MEASURED_FLOATS = 128
LOST_ERROR = 2.0**-50  # more than squares that underflow can hide

# The measures, after the words. Below MIN_MEASURED_FLOATS columns, float32 has only the first.
NORM = 0  # (1 - gamma) times the squared norm
STEP = 1  # what one unit of the copy is worth; for centers, times -2
ERROR = 2  # a bound on the distance from the copy to the true point; for centers, doubled
LENGTH = 3  # a bound on the lengths of both; for centers, doubled
FIRST_START = 4


class Format(NamedTuple):
    as_bytes: bool
    is_measured: bool  # whether errors are bounded pair by pair, or all left to gamma
    n_words: int
    gamma: np.float32

    @classmethod
    def of(cls, n_features: int, as_bytes: bool) -> "Format":
        if not as_bytes and n_features < MIN_MEASURED_FLOATS:
            return cls(False, False, n_features, np.float32(gamma_of(n_features)))
        n_words = round_up(n_features, 4)
        n_words = round_up(n_words // 4, SHORT_RUN or 1) if as_bytes else n_words
        return cls(as_bytes, True, n_words, np.float32(gamma_of(RUN)))

    @property
    def strip_lines(self) -> int:
        return self.n_words + (FIRST_START if self.is_measured else 1)

    @property
    def center_length(self) -> int:
        n_starts = self.n_words // SHORT_RUN if SHORT_RUN else 1
        return self.strip_lines + n_starts * self.as_bytes

    def new_floats(self, n_features: int) -> HostArray:
        """Return a buffer for the float32 values of a strip before it is encoded."""
        n_lines = self.n_words * (4 if self.as_bytes else self.is_measured)
        floats = aligned_empty((n_lines, BLOCK_ROWS), np.float32)
        floats[n_features:] = 0
        return floats


@inline
def encode_strip(
    copier: int,
    reader: Reader,
    ids: int,
    frame: Frame,
    form: Format,
    offset: int,  # added to bytes
    floats: HostArray,  # scratch
    strip: HostArray,  # OUT
) -> None:
    read_strip(copier, reader, ids, BLOCK_ROWS, frame, floats if form.is_measured else strip)
    if form.is_measured:
        norm, step = _norm_and_step(floats)
        if form.as_bytes:
            error = _round_to_bytes(floats, step, offset, strip) * (ONE + form.n_words * form.gamma)
        else:  # the rounding of a long dot product is counted as the copy's error
            step = simd.splat(ONE, BLOCK_ROWS)
            error = simd.sqrt(norm) * (form.n_words * UNIT_ROUNDOFF)
            for j in range(form.n_words):
                simd.store(strip, j, simd.load(floats, j, BLOCK_ROWS))
        error = error + LOST_ERROR
        simd.store(strip, form.n_words + STEP, step)
        simd.store(strip, form.n_words + ERROR, error)
        simd.store(strip, form.n_words + LENGTH, (simd.sqrt(norm) + error) * (ONE + form.gamma))
    else:
        norm = simd.splat(ZERO, BLOCK_ROWS)
        for j in range(form.n_words):
            column = simd.load(strip, j, BLOCK_ROWS)
            norm = simd.multiply_add(column, column, norm)
    simd.store(strip, form.n_words + NORM, norm * (ONE - form.gamma))


@inline
def _norm_and_step(floats: HostArray) -> tuple[simd.Vec, simd.Vec]:
    largest = heaviest = simd.splat(ZERO, BLOCK_ROWS)
    total = simd.splat(0.0, BLOCK_ROWS)
    for run in range(0, len(floats), 4 * RUN):
        low = high = simd.splat(ZERO, BLOCK_ROWS)
        for j in range(run, min(run + 4 * RUN, len(floats)), 4):
            a, b = simd.load(floats, j, BLOCK_ROWS), simd.load(floats, j + 1, BLOCK_ROWS)
            c, d = simd.load(floats, j + 2, BLOCK_ROWS), simd.load(floats, j + 3, BLOCK_ROWS)
            first = simd.maximum(simd.absolute(a), simd.absolute(b))
            second = simd.maximum(simd.absolute(c), simd.absolute(d))
            largest = simd.maximum(largest, simd.maximum(first, second))
            low = low + simd.multiply_add(a, a, b * b)
            high = high + simd.multiply_add(c, c, d * d)
        if SHORT_RUN:
            heaviest = simd.maximum(heaviest, simd.maximum(low, high))
        total = total + simd.convert(low + high, np.float64)
    step = simd.maximum(largest * (1 / LEVELS), simd.sqrt(heaviest) * (1 / LONGEST_HALF_RUN))
    return simd.convert(total, np.float32), simd.maximum(step, SMALLEST_STEP)


@inline
def _round_to_bytes(floats: HostArray, step: simd.Vec, offset: int, strip: HostArray) -> simd.Vec:
    """Fill the strip, and return how far the rounding moves each point."""
    per_step, rounder, error = 1.0 / step, ROUNDER + offset, simd.splat(ZERO, BLOCK_ROWS)
    for word in range(len(floats) // 4):
        packed, squares = simd.splat(np.int32(0), BLOCK_ROWS), simd.splat(ZERO, BLOCK_ROWS)
        for byte in range(4):
            value = simd.load(floats, 4 * word + byte, BLOCK_ROWS)
            shifted = simd.multiply_add(value, per_step, rounder)
            residual = simd.multiply_add(rounder - shifted, step, value)
            squares = simd.multiply_add(residual, residual, squares)
            packed = packed | (simd.reinterpret(shifted, np.int32) & 255) << 8 * byte
        error = error + squares
        simd.store(strip, word, simd.reinterpret(packed, np.float32))
    return simd.sqrt(error)


def encode_centers(padded: HostArray, n_features: int, frame: Frame, form: Format) -> HostArray:
    """Return a line for each center, and one for a padding center that scores worst."""
    lines = np.empty((len(padded) + 1, form.center_length), np.float32)
    lines[-1] = 0
    lines[-1, form.n_words + NORM] = np.inf
    strip = aligned_empty((form.center_length, BLOCK_ROWS), np.float32)
    copier, reader = copier_of(padded, False), reader_of(padded[:, :n_features])
    _encode_centers(copier, reader, frame, form, form.new_floats(n_features), strip, lines)
    return lines


@kernel
def _encode_centers(
    copier: int,
    reader: Reader,
    frame: Frame,
    form: Format,
    floats: HostArray,  # scratch
    strip: HostArray,  # scratch, [length of a line, BLOCK_ROWS]
    lines: HostArray,  # OUT
) -> None:
    ids, stop = simd.scratch(np.uint32, TWO_BLOCKS), len(lines) - 1
    for first in range(0, stop, BLOCK_ROWS):
        for lane in range(TWO_BLOCKS):
            ids[lane] = min(first + lane, stop - 1)
        encode_strip(copier, reader, simd.address(ids, 0), frame, form, 0, floats, strip)
        if form.is_measured:
            _scale(strip, form.n_words + STEP, form.n_words + ERROR, -2.0)
            _scale(strip, form.n_words + ERROR, form.n_words + FIRST_START, 2.0)
        else:
            _scale(strip, 0, form.n_words, -2.0)
        if form.as_bytes:
            _add_starts(strip, form.n_words)
        for lane in range(min(BLOCK_ROWS, stop - first)):
            for j in range(len(strip)):
                lines[np.uint32(first + lane), j] = strip[j, lane]


@inline
def _scale(strip: HostArray, start: int, stop: int, factor: float) -> None:
    for line in range(start, stop):
        simd.store(strip, line, simd.load(strip, line, BLOCK_ROWS) * factor)


@inline
def _add_starts(strip: HostArray, n_words: int) -> None:
    """A short run has a start for each 16-bit half of its sums."""
    length = SHORT_RUN if SHORT_RUN else n_words
    for run in range(n_words // length):
        low = high = simd.splat(np.int32(0), BLOCK_ROWS)
        for word in range(run * length, (run + 1) * length):
            packed = simd.reinterpret(simd.load(strip, word, BLOCK_ROWS), np.int32)
            low = low + (packed << 24 >> 24) + (packed << 16 >> 24)
            high = high + (packed << 8 >> 24) + (packed >> 24)
        low, high = low * -ROW_OFFSET, high * -ROW_OFFSET
        start = (low & 0xFFFF) | high << 16 if SHORT_RUN else low + high
        simd.store(strip, n_words + FIRST_START + run, simd.reinterpret(start, np.float32))
