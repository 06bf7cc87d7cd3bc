"""Reading the caller's matrix in place, whatever its dtype and layout.

Kernels never index X. They ask a `Reader` for a batch of rows, which arrives in a small buffer
as float64, zero-padded to whole vectors. Only that one step is compiled for each dtype.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpukmeans.backends.chunks import round_up
from gpukmeans.backends.cpu import simd
from gpukmeans.backends.cpu.compiling import callback, inline
from gpukmeans.backends.cpu.simd import I32, I64, Typed, Vec, VectorType, literal_intrinsic
from gpukmeans.backends.protocol import HostArray

WIDTH = 8  # float64 lanes in a vector, which are also the lanes of the canonical distance
CACHE_LINE = 64
BATCH_VALUES = 2048  # keeps a batch in the first-level cache
FEWEST_BATCH_ROWS, MOST_BATCH_ROWS = 4, 128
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
    size = np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def reader_of(matrix: HostArray) -> Reader:
    """The caller must keep `matrix` alive for as long as the reader."""
    n_features = matrix.shape[1]
    n_padded = round_up(n_features, WIDTH)
    n_rows = min(max(BATCH_VALUES // n_padded, FEWEST_BATCH_ROWS), MOST_BATCH_ROWS)
    values = aligned_empty((n_rows, round_up(n_features + 1, WIDTH)), np.float64)
    values[:, -WIDTH:] = 0
    function = _row_copier(matrix.dtype).address
    ids = np.empty(n_rows, np.int64)
    (row_stride, column_stride), address = matrix.strides, matrix.ctypes.data
    return Reader(function, address, row_stride, column_stride, n_features, n_padded, ids, values)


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
    _call(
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
    size = dtype.itemsize
    is_half, is_bfloat = dtype.name == "float16", dtype.name == "bfloat16"
    stored = np.uint16 if is_half or is_bfloat else np.uint8 if dtype.kind == "b" else dtype.type
    is_bool = dtype.kind == "b"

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
        row_bytes = n_features * size if column_stride == size else 0
        lead = 1 + PREFETCH_LINES * CACHE_LINE // (row_bytes + CACHE_LINE)
        is_run = count > 0 and ids[count - 1] - ids[0] == count - 1  # the processor foresees those
        n_fetched = count if is_run else 0
        for i in range(count):
            while n_fetched < min(i + lead + 1, count):
                first = address + ids[n_fetched] * row_stride
                for line in range(first & -CACHE_LINE, first + row_bytes, CACHE_LINE):
                    simd.prefetch(line)
                n_fetched += 1
            row = address + ids[i] * row_stride
            for j in range(0, n_features, WIDTH):
                if column_stride != size:
                    first = row + j * column_stride
                    raw = _load_strided(first, column_stride, n_features - j, stored, WIDTH)
                else:
                    raw = load_some(row + j * size, n_features - j, stored, WIDTH)
                if is_half:
                    wide = _widen_half(simd.convert(raw, np.float64))
                elif is_bfloat:
                    wide = _widen_bfloat(simd.convert(raw, np.float64))
                elif is_bool:
                    wide = simd.minimum(simd.convert(raw, np.float64), 1.0)
                else:
                    wide = simd.convert(raw, np.float64)
                simd.store(values, i * width + j, wide)

    integer = numba.int64
    pointers = types.CPointer(integer), types.CPointer(numba.float64)
    return callback(copy_rows, (*[integer] * 4, pointers[0], integer, pointers[1], integer))


@inline
def _widen_half(patterns: Vec) -> Vec:
    """Decode float16 by hand, as not every processor has the instruction."""
    bits = simd.convert(patterns, np.int32)
    exponent, fraction = (bits >> 10) & 31, bits & 1023
    significand = simd.where(exponent == 0, fraction * 2, fraction + 1024)
    unit = simd.where(exponent == 31, 255, exponent + (127 - 25)) << 23 | (bits >> 15) << 31
    value = simd.convert(significand, np.float32) * simd.reinterpret(unit, np.float32)
    return simd.convert(value, np.float64)


@inline
def _widen_bfloat(patterns: Vec) -> Vec:
    bits = simd.convert(patterns, np.int32) << 16
    return simd.convert(simd.reinterpret(bits, np.float32), np.float64)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.VectorType(I64, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, simd.repeat(builder, count, lanes))


@literal_intrinsic
def load_some(typing: Any, address: Any, count: Any, dtype: Any, lanes: Any) -> Typed:
    """Read a vector of which only the first `count` lanes exist; the rest are zero."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        pointer = builder.inttoptr(args[0], vector.as_pointer())
        with builder.if_else(builder.icmp_signed(">=", args[1], I64(vector.count))) as branches:
            with branches[0]:
                whole, whole_block = builder.load(pointer, align=1), builder.block
            with branches[1]:
                mask = _first_lanes(builder, args[1], vector.count)
                name = f"llvm.masked.load.{simd.llvm_suffix(vector)}.p0"
                part = simd.call_llvm(builder, name, vector, [pointer, I32(1), mask, vector(None)])
                part_block = builder.block
        result = builder.phi(vector)
        result.add_incoming(whole, whole_block)
        result.add_incoming(part, part_block)
        return result

    return VectorType(dtype.dtype, lanes.literal_value)(address, count, dtype, lanes), code


@literal_intrinsic
def _load_strided(
    typing: Any, address: Any, step: Any, count: Any, dtype: Any, lanes: Any
) -> Typed:
    """Like `load_some`, with lanes `step` bytes apart."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        result = vector(None)
        for lane in range(vector.count):
            exists = builder.icmp_signed("<", I64(lane), args[2])
            offset = builder.select(exists, builder.mul(args[1], I64(lane)), I64(0))
            pointer = builder.inttoptr(builder.add(args[0], offset), vector.element.as_pointer())
            result = builder.insert_element(result, builder.load(pointer, align=1), I32(lane))
        return builder.select(_first_lanes(builder, args[2], vector.count), result, vector(None))

    return VectorType(dtype.dtype, lanes.literal_value)(address, step, count, dtype, lanes), code


@intrinsic
def _call(typing: Any, function: Any, arguments: Any) -> Typed:
    """Call the function at an address with integers, which is also how pointers are passed."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [I64] * len(arguments))
        values = [builder.extract_value(args[1], i) for i in range(len(arguments))]
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.void(function, arguments), code
