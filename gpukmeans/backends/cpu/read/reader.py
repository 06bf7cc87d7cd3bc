"""Reading the caller's matrix in place, whatever its dtype and layout.

Kernels never index X. They ask a `Reader` for a batch of rows, which arrives in a small buffer
as float64, zero-padded to whole vectors. Only that one step is compiled for each dtype. Screens
get their float32 from `transposing.py`.
"""

import ctypes
import math
import threading
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import callback, inline
from gpukmeans.backends.cpu.read.loads import call, load_some, load_strided, storage_of, widen
from gpukmeans.numerics.chunks import round_up
from gpukmeans.numerics.types import HostArray

WIDTH = 8  # float64 lanes in a vector, which are also the lanes of the canonical distance
CACHE_LINE = 64
BATCH_VALUES = 2048  # keeps a batch in the first-level cache
BATCH_MULTIPLE, MAX_BATCH_ROWS = 4, 128
PREFETCH_LINES = 48  # about as many as a core can wait for at once


class Reader(NamedTuple):
    """One thread's view of a matrix."""

    function: int
    address: int
    row_stride: int
    column_stride: int
    n_features: int
    n_padded: int
    ids: HostArray  # IN: the rows wanted
    values: HostArray  # OUT: [len(ids), more than n_features]


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> HostArray:
    """Allocate an array whose vectors do not straddle cache lines."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # `.ctypes` is slow
    return np.ndarray(shape, dtype, memory, -address % CACHE_LINE)


def reader_of(matrix: HostArray, is_second: bool = False) -> Reader:
    """The caller must keep `matrix` alive. A thread's next reader reuses the buffers."""
    function, n_features = _row_copier(matrix.dtype).address, matrix.shape[1]
    (row_stride, column_stride), buffers = matrix.strides, _thread.buffers(n_features, is_second)
    return Reader(function, matrix.ctypes.data, row_stride, column_stride, n_features, *buffers)


def _new_buffers(n_features: int, is_second: bool) -> tuple[int, HostArray, HostArray]:
    """`is_second` is only a cache key, so that a thread can hold two readers."""
    n_padded = round_up(n_features, WIDTH)
    n_rows = min(round_up(BATCH_VALUES // n_padded or 1, BATCH_MULTIPLE), MAX_BATCH_ROWS)
    values = aligned_empty((n_rows, round_up(n_features + 1, WIDTH)), np.float64)
    values.fill(0)
    return n_padded, np.empty(n_rows, np.int64), values


class _Thread(threading.local):
    def __init__(self) -> None:
        self.buffers = lru_cache(maxsize=4)(_new_buffers)


_thread = _Thread()


@inline
def read_range(reader: Reader, start: int, stop: int) -> int:
    """Read as many rows from `start` on as a batch holds, and return their number."""
    count = min(len(reader.ids), stop - start)
    for i in range(count):
        reader.ids[i] = start + i
    read(reader, count)
    return count


@inline
def read(reader: Reader, count: int) -> None:
    """Read the rows in `reader.ids[:count]`."""
    call(
        reader.function,
        (
            reader.address,
            reader.row_stride,
            reader.column_stride,
            reader.n_features,
            simd.address(reader.ids, 0),
            count,
            simd.address(reader.values, 0),
            reader.values.shape[1],
        ),
    )


@cache
def _row_copier(dtype: np.dtype[Any]) -> Any:
    size, (stored, encoding) = dtype.itemsize, storage_of(dtype)

    def copy_rows(
        address: int,
        row_stride: int,
        column_stride: int,
        n_features: int,
        ids: Any,
        count: int,
        values: Any,
        width: int,
    ) -> None:
        if column_stride != size:
            for j in range(0, n_features, WIDTH):
                for i in range(count):
                    first = address + ids[i] * row_stride + j * column_stride
                    raw = load_strided(first, column_stride, n_features - j, stored, WIDTH)
                    simd.store(values, i * width + j, widen(raw, encoding))
            return
        row_bytes, n_left = n_features * size, n_features & (WIDTH - 1)
        is_run = count > 0 and ids[count - 1] - ids[0] == count - 1  # prefetched by the hardware
        if not is_run:
            for i in range(count):
                simd.prefetch(address + ids[i] * row_stride)
        ahead = 1 + PREFETCH_LINES * CACHE_LINE // row_bytes
        for i in range(count):
            if row_bytes > CACHE_LINE and i + ahead < count and not is_run:
                first = address + ids[i + ahead] * row_stride
                for line in range(first & -CACHE_LINE, first + row_bytes, CACHE_LINE):
                    simd.prefetch(line)
            row, whole = address + ids[i] * row_stride, n_features - n_left
            for j in range(0, whole, WIDTH):
                raw = load_some(row + j * size, WIDTH, stored, WIDTH)
                simd.store(values, i * width + j, widen(raw, encoding))
            if n_left:
                raw = load_some(row + whole * size, n_left, stored, WIDTH)
                simd.store(values, i * width + whole, widen(raw, encoding))

    integer = numba.int64
    pointers = types.CPointer(integer), types.CPointer(numba.float64)
    return callback(copy_rows, (*[integer] * 4, pointers[0], integer, pointers[1], integer))
