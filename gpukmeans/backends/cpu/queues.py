"""Lists that kernels build without a branch for each entry."""

import numpy as np

from gpukmeans.backends.cpu import simd
from gpukmeans.backends.cpu.compiling import inline
from gpukmeans.backends.cpu.reading import CACHE_LINE
from gpukmeans.backends.protocol import HostArray

STEP = 8  # a list needs room for so many entries beyond its last
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
SET_BITS = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.uint8)  # of each byte, first
LINE_OFFSETS = np.arange(STEP) * CACHE_LINE


@inline
def append(queue: HostArray, count: int, first: int, marked: int, n_bits: int) -> int:
    """Append `first` plus the position of each bit that is set, and return the new length."""
    for shift in range(0, n_bits, STEP):
        byte = marked >> shift & 255
        positions = simd.convert(simd.load(SET_BITS, byte, STEP), np.uint32)
        simd.store(queue, count, positions + (first + shift))
        count += simd.count(byte)
    return count


@inline
def append_lines(lines: HostArray, count: int, address: int, n_bytes: int) -> int:
    """Append the cache lines of some memory, as far as there is room."""
    n_lines = (address % CACHE_LINE + n_bytes + CACHE_LINE - 1) // CACHE_LINE
    n_lines = min(n_lines, len(lines) - STEP - count)
    for at in range(0, n_lines, STEP):
        simd.store(
            lines, count + at, simd.load(LINE_OFFSETS, 0, STEP) + (address + at * CACHE_LINE)
        )
    return count + n_lines
