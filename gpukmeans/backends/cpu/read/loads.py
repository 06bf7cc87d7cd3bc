"""Loading values of any dtype from raw addresses, for the readers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpukmeans.backends.cpu.jit import codegen, simd
from gpukmeans.backends.cpu.jit.codegen import I32, I64, Typed, literal_intrinsic
from gpukmeans.backends.cpu.jit.compiling import inline
from gpukmeans.backends.cpu.jit.simd import Vec, VectorType

# What the stored bits mean
AS_STORED, HALF, BFLOAT, BOOLEAN = range(4)
_STORAGE = {
    "float16": (np.uint16, HALF),
    "bfloat16": (np.uint16, BFLOAT),
    "bool": (np.uint8, BOOLEAN),
}


def storage_of(dtype: np.dtype[Any]) -> tuple[Any, int]:
    """Return the type in which kernels load the dtype, and the encoding that `widen` takes."""
    return _STORAGE.get(dtype.name, (dtype.type, AS_STORED))


@inline
def widen(raw: Vec, encoding: int) -> Vec:
    wide = simd.convert(raw, np.float64)
    if encoding == HALF:
        return simd.convert(_decode_half(simd.convert(wide, np.int32)), np.float64)
    if encoding == BFLOAT:
        bits = simd.convert(wide, np.int32) << 16
        return simd.convert(simd.reinterpret(bits, np.float32), np.float64)
    return simd.minimum(wide, 1.0) if encoding == BOOLEAN else wide


@inline
def _decode_half(bits: Vec) -> Vec:
    """Convert float16 with integer operations, since not every processor has an instruction."""
    exponent, fraction = (bits >> 10) & 31, bits & 1023
    significand = simd.where(exponent == 0, fraction * 2, fraction + 1024)
    unit = simd.where(exponent == 31, 255, exponent + (127 - 25)) << 23 | (bits >> 15) << 31
    return simd.convert(significand, np.float32) * simd.reinterpret(unit, np.float32)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.VectorType(I64, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, codegen.broadcast(builder, count, lanes))


def _load_at(builder: Any, address: Any, offset: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(builder.add(address, offset), kind.as_pointer()), align=1)


def _reload(builder: Any, addresses: Any, index: Any) -> Any:
    """LLVM keeps an atomic load in its loop. Hoisted, so many addresses would spill."""
    return builder.load_atomic(builder.gep(addresses, [index]), "monotonic", 8)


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
                name = f"llvm.masked.load.{codegen.llvm_suffix(vector)}.p0"
                part = codegen.call_llvm(
                    builder, name, vector, [pointer, I32(1), mask, vector(None)]
                )
                part_block = builder.block
        result = builder.phi(vector)
        result.add_incoming(whole, whole_block)
        result.add_incoming(part, part_block)
        return result

    return VectorType(dtype.dtype, lanes.literal_value)(address, count, dtype, lanes), code


@literal_intrinsic
def load_strided(typing: Any, address: Any, step: Any, count: Any, dtype: Any, lanes: Any) -> Typed:
    """Like `load_some`, with lanes `step` bytes apart."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        result = vector(None)
        for lane in range(vector.count):
            exists = builder.icmp_signed("<", I64(lane), args[2])
            offset = builder.select(exists, builder.mul(args[1], I64(lane)), I64(0))
            value = _load_at(builder, args[0], offset, vector.element)
            result = builder.insert_element(result, value, I32(lane))
        return builder.select(_first_lanes(builder, args[2], vector.count), result, vector(None))

    return VectorType(dtype.dtype, lanes.literal_value)(address, step, count, dtype, lanes), code


@literal_intrinsic
def load_down(typing: Any, rows: Any, offset: Any, dtype: Any, lanes: Any) -> Typed:
    """Read one value, `offset` bytes on, from each of the addresses in `rows`."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        result = vector(None)
        for lane in map(I32, range(vector.count)):
            row = _reload(builder, args[0], lane)
            value = _load_at(builder, row, args[1], vector.element)
            result = builder.insert_element(result, value, lane)
        return result

    return VectorType(dtype.dtype, lanes.literal_value)(rows, types.int64, dtype, lanes), code


@literal_intrinsic
def prefetch_down(typing: Any, rows: Any, offset: Any, lanes: Any) -> Typed:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for lane in map(I32, range(lanes.literal_value)):
            codegen.emit_prefetch(builder, builder.add(_reload(builder, args[0], lane), args[1]))

    return types.void(rows, types.int64, lanes), code


@literal_intrinsic
def load_across(typing: Any, rows: Any, offset: Any, dtype: Any, lanes: Any, width: Any) -> Typed:
    """Like `load_down` for `width` neighboring columns, one after the other in the result."""
    n_rows, n_columns = lanes.literal_value, width.literal_value

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        run = ir.VectorType(context.get_value_type(dtype.dtype), n_columns)
        starts = (_reload(builder, args[0], I32(row)) for row in range(n_rows))
        parts = [_load_at(builder, start, args[1], run) for start in starts]
        while parts[0].type.count < n_rows:
            parts = codegen.join_pairs(builder, parts)
        # Transpose: each deinterleave moves one bit of the column index into the row index.
        for _ in range(n_columns.bit_length() - 1):
            evens, odds = codegen.deinterleave(builder, parts)
            parts = evens + odds
        while len(parts) > 1:
            parts = codegen.join_pairs(builder, parts)
        return parts[0]

    result = VectorType(dtype.dtype, n_rows * n_columns)
    return result(rows, types.int64, dtype, lanes, width), code


@intrinsic
def call(typing: Any, function: Any, arguments: Any) -> Typed:
    """Call the function at an address with integers, which is also how pointers are passed."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [I64] * len(arguments))
        values = [builder.extract_value(args[1], i) for i in range(len(arguments))]
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.void(function, arguments), code
