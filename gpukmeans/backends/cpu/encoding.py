"""The wide screen's copies of rows and centers: float32, or bytes with a scale for each row."""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.chunks import round_up
from gpukmeans.backends.cpu import simd
from gpukmeans.backends.cpu.bounds import framed, read_points
from gpukmeans.backends.cpu.compiling import kernel
from gpukmeans.backends.cpu.reading import WIDTH, Reader, aligned_empty
from gpukmeans.backends.cpu.target import BYTE_DOT
from gpukmeans.backends.frame import SLACK, Frame
from gpukmeans.backends.protocol import HostArray

LEVELS = BYTE_DOT.levels if BYTE_DOT else 0
ROW_OFFSET = BYTE_DOT.row_offset if BYTE_DOT else 0
SHORT_RUN = BYTE_DOT.short_run if BYTE_DOT else 0
RUN_COLUMNS = 4 * SHORT_RUN or WIDTH  # bytes are padded to a multiple
# Two vectors of this length, even after rounding, have a dot product that fits in 16 bits.
LONGEST_HALF_RUN = 179
FIRST_HALF = 0b00110011  # the columns that meet in the lower 16 bits of a word
ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which lands in the lowest bits
SMALLEST_STEP = 2.0**-60

# Columns of `Encoded.measures`
NORM = 0  # (1 - gamma) times the squared norm
STEP = 1  # what one unit of the copy is worth
ERROR = 2  # how far the copy is from the true point, at most
LENGTH = 3  # of both, at most


class Encoded(NamedTuple):
    words: HostArray  # float32, or int32 holding four bytes
    measures: HostArray


def allocate(n_rows: int, n_features: int, as_bytes: bool) -> Encoded:
    measures = aligned_empty((n_rows, 4), np.float32)
    if as_bytes:
        n_words = round_up(n_features, RUN_COLUMNS) // 4
        return Encoded(aligned_empty((n_rows, n_words), np.int32), measures)
    return Encoded(aligned_empty((n_rows, n_features), np.float32), measures)


def encode(
    reader: Reader, start: int, stop: int, frame: Frame, gamma: float, offset: int, out: Encoded
) -> None:
    """`offset` is added to bytes."""
    if out.words.dtype == np.float32:
        _encode_floats(reader, start, stop, frame, gamma, *out)
    else:
        _encode_bytes(reader, start, stop, frame, gamma, offset, out.words.view(np.int8), out[1])


@kernel
def _encode_floats(
    reader: Reader,
    start: int,
    stop: int,
    frame: Frame,
    gamma: float,
    floats: HostArray,  # OUT
    measures: HostArray,  # OUT
) -> None:
    tail = simd.scratch(np.float32, WIDTH)
    n_features = reader.n_features
    for first in range(start, stop, len(reader.ids)):
        for i in range(read_points(reader, first, stop, frame)):
            row, norm = first + i, simd.splat(0.0, WIDTH)
            for j in range(0, n_features, WIDTH):
                value = framed(reader.values, i, j, frame)
                norm = simd.multiply_add(value, value, norm)
                if row * n_features + j + WIDTH <= stop * n_features:
                    # What spills into the next row is overwritten in its turn.
                    simd.store(floats, (row, j), simd.convert(value, np.float32))
                else:
                    simd.store(tail, 0, simd.convert(value, np.float32))
                    for lane in range(min(WIDTH, n_features - j)):
                        floats[row, j + lane] = tail[lane]
            measures[row, NORM] = simd.fold(norm) * (1 - gamma)
            measures[row, STEP] = 1.0
            measures[row, ERROR] = measures[row, LENGTH] = 0.0  # gamma covers float32


@kernel
def _encode_bytes(
    reader: Reader,
    start: int,
    stop: int,
    frame: Frame,
    gamma: float,
    offset: int,
    codes: HostArray,  # OUT
    measures: HostArray,  # OUT
) -> None:
    values = reader.values
    for first in range(start, stop, len(reader.ids)):
        count = read_points(reader, first, stop, frame)
        for i in range(count):
            largest = simd.splat(SMALLEST_STEP * LEVELS, WIDTH)
            heaviest = 0.0
            for run in range(0, reader.n_padded, RUN_COLUMNS):
                squares = simd.splat(0.0, WIDTH)
                for j in range(run, min(run + RUN_COLUMNS, reader.n_padded), WIDTH):
                    value = framed(values, i, j, frame)
                    simd.store(values, (i, j), value)
                    largest = simd.maximum(largest, simd.absolute(value))
                    squares = simd.multiply_add(value, value, squares)
                if SHORT_RUN:
                    half = simd.fold(simd.where(simd.mask(FIRST_HALF, WIDTH), squares, 0.0))
                    heaviest = max(heaviest, half, simd.fold(squares) - half)
            measures[first + i, STEP] = max(
                simd.greatest(largest) * (1 / LEVELS), np.sqrt(heaviest) * (1 / LONGEST_HALF_RUN)
            )
        for i in range(count):
            row = first + i
            step = np.float64(measures[row, STEP])
            per_step = 1 / step
            norm = error = simd.splat(0.0, WIDTH)
            for j in range(0, reader.n_padded, WIDTH):
                value = simd.load(values, (i, j), WIDTH)
                shifted = simd.multiply_add(value, per_step, ROUNDER)
                residual = simd.multiply_add(shifted - ROUNDER, -step, value)
                norm = simd.multiply_add(value, value, norm)
                error = simd.multiply_add(residual, residual, error)
                low_bits = simd.reinterpret(shifted, np.int64) + offset
                simd.store(codes, (row, j), simd.convert(low_bits, np.int8))
            for j in range(reader.n_padded, codes.shape[1], WIDTH):
                simd.store(codes, (row, j), simd.splat(np.int8(offset), WIDTH))
            squared, away = simd.fold(norm), np.sqrt(simd.fold(error))
            measures[row, NORM] = squared * (1 - gamma)
            measures[row, ERROR] = away * (1 + SLACK)
            measures[row, LENGTH] = (np.sqrt(squared) + away) * (1 + SLACK)
