"""Lists that kernels build without a branch for each entry."""

import numpy as np

from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline
from gpukmeans.backends.cpu.read.reader import CACHE_LINE
from gpukmeans.numerics.types import HostArray

STEP = 8  # a list needs room for so many entries beyond its last
LANE_NUMBERS = np.arange(STEP)
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
SET_BITS = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.uint8)  # positions, by byte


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
def append_lines(lines: HostArray, count: int, room: int, address: int, n_bytes: int) -> int:
    """Append the cache lines of some memory, as far as there is room."""
    n_lines = min((address % CACHE_LINE + n_bytes - 1) // CACHE_LINE + 1, room - STEP - count)
    for at in range(0, n_lines, STEP):
        first = address + at * CACHE_LINE
        simd.store(lines, count + at, simd.load(LANE_NUMBERS, 0, STEP) * CACHE_LINE + first)
    return count + n_lines


@inline
def prefetch_some(lines: HostArray, count: int, first: int, step: int) -> None:
    """Prefetch a few cache lines. All at once would stall the arithmetic."""
    for at in range(first, min(first + step, count)):
        simd.prefetch(lines[np.uint32(at)])
