"""Pieces of LLVM code from which intrinsics are built."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Typed: TypeAlias = tuple[Any, Callable[..., Any]] | None  # an intrinsic's signature and code

I32, I64 = ir.IntType(32), ir.IntType(64)
literal_intrinsic = intrinsic(prefer_literal=True)


def call_llvm(builder: Any, name: str, result: Any, args: Sequence[Any]) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def emit_prefetch(builder: Any, location: Any) -> None:
    pointer = builder.inttoptr(location, I32.as_pointer())
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, *map(I32, (0, 3, 1))])


def llvm_suffix(kind: Any) -> str:
    is_vector = isinstance(kind, ir.VectorType)
    return f"v{kind.count}{kind.element.intrinsic_name}" if is_vector else str(kind.intrinsic_name)


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def join_pairs(builder: Any, parts: Sequence[Any]) -> list[Any]:
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]


def deinterleave(builder: Any, parts: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Return the even and the odd lanes of the joined vectors, in vectors of the same length."""
    pairs, end = list(zip(parts[::2], parts[1::2], strict=True)), 2 * parts[0].type.count
    evens, odds = ([shuffle(builder, a, b, range(odd, end, 2)) for a, b in pairs] for odd in (0, 1))
    return evens, odds


def split(builder: Any, vector: Any, lanes: int) -> list[Any]:
    starts = range(0, vector.type.count, lanes)
    return [shuffle(builder, vector, vector, range(start, start + lanes)) for start in starts]


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return shuffle(builder, single, single, [0] * lanes)


def element_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index_type: Any, index: Any
) -> Any:
    """Return the address of `array[index]`, for an integer or a tuple of them."""
    indices = [(index, index_type)]
    if isinstance(index_type, types.BaseTuple):
        indices = list(zip(cgutils.unpack_tuple(builder, index), index_type, strict=True))
    offsets = [context.cast(builder, value, kind, types.intp) for value, kind in indices]
    if isinstance(array_type, types.CPointer):
        return builder.gep(array, offsets)
    offsets += [I64(0)] * (array_type.ndim - len(offsets))
    struct = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, struct, offsets)
