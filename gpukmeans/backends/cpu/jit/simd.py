"""A vector type for Numba, over LLVM's vectors, so that SIMD kernels read as Python.

Operators work lane by lane, and a scalar beside a vector is repeated in the vector's dtype.
Nothing is reordered or fused except by `multiply_add`. Nothing checks bounds.
"""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpukmeans.backends.cpu.jit import codegen
from gpukmeans.backends.cpu.jit.codegen import I32, I64, Typed, literal_intrinsic, llvm_suffix

Vec: TypeAlias = Any  # how kernels annotate a vector


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _as(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    if isinstance(wanted, VectorType) and not isinstance(given, VectorType):
        scalar = context.cast(builder, value, given, wanted.dtype)
        return codegen.broadcast(builder, scalar, wanted.lanes)
    return context.cast(builder, value, given, wanted)


def _common(*operands: Any) -> Any:
    """Return the type of the vector among the operands, or else of the first of them."""
    return next((kind for kind in operands if isinstance(kind, VectorType)), operands[0])


def _operands(context: Any, builder: Any, kinds: Sequence[Any], args: Sequence[Any]) -> list[Any]:
    wanted = _common(*kinds)
    return [_as(context, builder, arg, kind, wanted) for arg, kind in zip(args, kinds, strict=True)]


def _is_float(kind: Any) -> bool:
    return isinstance(kind.dtype if isinstance(kind, VectorType) else kind, types.Float)


def _compare(builder: Any, symbol: str, kind: Any, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(kind) else builder.icmp_signed)(symbol, a, b)


_ARITHMETIC = {
    operator.add: ("fadd", "add"),
    operator.sub: ("fsub", "sub"),
    operator.mul: ("fmul", "mul"),
    operator.truediv: ("fdiv", ""),
    operator.and_: ("", "and_"),
    operator.or_: ("", "or_"),
    operator.xor: ("", "xor"),
    operator.lshift: ("", "shl"),
    operator.rshift: ("", "ashr"),
}
_COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


def _define_operator(function: Any) -> None:
    def typer(a: Any, b: Any) -> Any:
        kind = _common(a, b)
        if not isinstance(kind, VectorType):
            return None
        return VectorType(types.boolean, kind.lanes) if function in _COMPARISONS else kind

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _common(*signature.args)
        a, b = _operands(context, builder, signature.args, args)
        if function in _COMPARISONS:
            return _compare(builder, _COMPARISONS[function], kind, a, b)
        for_floats, for_integers = _ARITHMETIC[function]
        return getattr(builder, for_floats if _is_float(kind) else for_integers)(a, b)

    type_callable(function)(lambda context: typer)
    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *pair)(lower)


for _function in (*_ARITHMETIC, *_COMPARISONS):
    _define_operator(_function)


@literal_intrinsic
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Typed:
    """Read `lanes` neighboring elements from `array[index]` on."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = codegen.element_pointer(context, builder, array, args[0], index, args[1])
        vector = context.get_value_type(signature.return_type)
        return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)

    return VectorType(array.dtype, lanes.literal_value)(array, index, lanes), code


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Typed:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = codegen.element_pointer(context, builder, array, args[0], index, args[1])
        builder.store(args[2], builder.bitcast(pointer, args[2].type.as_pointer()), align=1)

    return (types.void(array, index, vector), code) if array.dtype == vector.dtype else None


@literal_intrinsic
def splat(typing: Any, scalar: Any, lanes: Any) -> Typed:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return codegen.broadcast(builder, args[0], lanes.literal_value)

    return VectorType(types.unliteral(scalar), lanes.literal_value)(scalar, lanes), code


@literal_intrinsic
def scratch(typing: Any, dtype: Any, size: Any) -> Typed:
    """Return uninitialized memory on the kernel's stack."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(dtype.dtype)
        memory = cgutils.alloca_once(builder, element, size=size.literal_value)
        memory.align = 64
        return memory

    return types.CPointer(dtype.dtype)(dtype, size), code


@intrinsic
def gather(typing: Any, array: Any, indices: Any) -> Typed:
    """Return `array[i]` for each lane i of `indices`."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.get_value_type(signature.return_type)(None)
        for lane in map(I32, range(indices.lanes)):
            index = builder.extract_element(args[1], lane)
            item = codegen.element_pointer(context, builder, array, args[0], indices.dtype, index)
            result = builder.insert_element(result, builder.load(item), lane)
        return result

    return VectorType(array.dtype, indices.lanes)(array, indices), code


@intrinsic
def permute(typing: Any, vector: Any, indices: Any) -> Typed:
    """Return `vector[i mod 16]` for each lane i of `indices`. It takes AVX-512 and float32."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return codegen.call_llvm(builder, "llvm.x86.avx512.permvar.sf.512", args[0].type, args)

    return vector(vector, indices), code


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Typed:
    """Convert each lane's value, as `astype` does."""
    old, new = vector.dtype, dtype.dtype

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if old == new:
            return args[0]
        if _is_float(old) and _is_float(new):
            name = "fpext" if new.bitwidth > old.bitwidth else "fptrunc"
        elif _is_float(old):
            name = "fptosi"
        elif _is_float(new):
            name = "sitofp" if old.signed else "uitofp"
        elif new.bitwidth < old.bitwidth:
            name = "trunc"
        else:
            name = "sext" if old.signed else "zext"
        return getattr(builder, name)(args[0], context.get_value_type(signature.return_type))

    return VectorType(new, vector.lanes)(vector, dtype), code


@intrinsic
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Typed:
    """Read the same bits as another dtype, as `view` does."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    lanes = vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth
    return VectorType(dtype.dtype, lanes)(vector, dtype), code


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Typed:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, (a, b), args[1:]))

    return _common(a, b)(mask, a, b), code


def _chooser(symbol: str) -> tuple[Any, Any]:
    """Define a minimum or maximum: of two operands, and of one vector's lanes."""

    def choose(builder: Any, kind: Any, a: Any, b: Any) -> Any:
        return builder.select(_compare(builder, symbol, kind, a, b), a, b)

    @intrinsic
    def of_two(typing: Any, a: Any, b: Any) -> Typed:
        def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return choose(builder, _common(a, b), *_operands(context, builder, (a, b), args))

        return _common(a, b)(a, b), code

    @intrinsic
    def of_lanes(typing: Any, vector: Any) -> Typed:
        def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            while (count := value.type.count) > 1:
                value = choose(builder, vector, *codegen.split(builder, value, count // 2))
            return builder.extract_element(value, I32(0))

        return vector.dtype(vector), code

    return of_two, of_lanes


# `minimum` and `maximum` also take two scalars, in the dtype of the first. NaN gives the second.
minimum, least = _chooser("<")
maximum, greatest = _chooser(">")


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@literal_intrinsic
def least_lanes(typing: Any, vector: Any, lanes: Any) -> Typed:
    """Split floats into vectors of `lanes`, and return their elementwise minimum."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = codegen.split(builder, args[0], lanes.literal_value)
        return reduce(partial(_lesser, builder), parts)

    return VectorType(vector.dtype, lanes.literal_value)(vector, lanes), code


@literal_intrinsic
def least_of_runs(typing: Any, vector: Any, lanes: Any) -> Typed:
    """Split floats into `lanes` vectors of `lanes`, and return the minimum of each."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = codegen.split(builder, args[0], lanes.literal_value)
        while len(parts) > 1:
            parts = list(map(partial(_lesser, builder), *codegen.deinterleave(builder, parts)))
        return parts[0]

    return VectorType(vector.dtype, lanes.literal_value)(vector, lanes), code


def _float_function(name: str) -> Any:
    @intrinsic
    def function(typing: Any, value: Any) -> Typed:
        def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = args[0].type
            return codegen.call_llvm(builder, f"llvm.{name}.{llvm_suffix(kind)}", kind, args)

        return value(value), code

    return function


sqrt, absolute = _float_function("sqrt"), _float_function("fabs")


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Typed:
    """Return a·b + c, rounded once or twice as suits the processor: for screens only."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _operands(context, builder, signature.args, args)
        kind = operands[0].type
        return codegen.call_llvm(builder, f"llvm.fmuladd.{llvm_suffix(kind)}", kind, operands)

    return _common(a, b, c)(a, b, c), code


@intrinsic
def fold(typing: Any, vector: Any) -> Typed:
    """Add neighboring lanes in pairs until one is left: the canonical order."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, add = args[0], builder.fadd if _is_float(vector) else builder.add
        for level in range(vector.lanes.bit_length() - 1):
            partners = [lane ^ (1 << level) for lane in range(vector.lanes)]
            value = add(value, codegen.shuffle(builder, value, value, partners))
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), code


@intrinsic
def add_neighbors(typing: Any, vector: Any) -> Typed:
    """One step of `fold`, for floats: the result has half the lanes."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = codegen.split(builder, args[0], vector.lanes // 2)
        (evens,), (odds,) = codegen.deinterleave(builder, parts)
        return builder.fadd(evens, odds)

    return VectorType(vector.dtype, vector.lanes // 2)(vector), code


@intrinsic
def join(typing: Any, a: Any, b: Any) -> Typed:
    """Return the lanes of `a`, followed by those of `b`."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return codegen.shuffle(builder, args[0], args[1], range(2 * a.lanes))

    return VectorType(a.dtype, 2 * a.lanes)(a, b), code


@intrinsic
def halves(typing: Any, vector: Any) -> Typed:
    """Undo `join`."""
    half = VectorType(vector.dtype, vector.lanes // 2)

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = codegen.split(builder, args[0], half.lanes)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(half, 2)(vector), code


@intrinsic
def bits(typing: Any, mask: Any) -> Typed:
    """Return a comparison's result as an integer, lane 0 in the lowest bit."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), I64)

    return types.int64(mask), code


@literal_intrinsic
def mask(typing: Any, value: Any, lanes: Any) -> Typed:
    """Undo `bits`."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        narrowed = builder.trunc(args[0], ir.IntType(lanes.literal_value))
        return builder.bitcast(narrowed, context.get_value_type(signature.return_type))

    return VectorType(types.boolean, lanes.literal_value)(types.int64, lanes), code


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Typed:
    """Return the position of the lowest bit that is set, or 64."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), code


@intrinsic
def count(typing: Any, value: Any) -> Typed:
    """Return the number of bits that are set."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), code


@intrinsic
def address(typing: Any, array: Any, index: Any) -> Typed:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = codegen.element_pointer(context, builder, array, args[0], index, args[1])
        return builder.ptrtoint(pointer, I64)

    return types.int64(array, index), code


@intrinsic
def prefetch(typing: Any, location: Any) -> Typed:
    """Start reading the cache line at an address, which need not be valid."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        codegen.emit_prefetch(builder, args[0])

    return types.void(types.int64), code
