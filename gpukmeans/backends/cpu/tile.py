"""The inner loop of the wide screen: TILE_ROWS x PANEL dot products, held in registers.

Rows and centers are both runs of 32-bit words. A word is one float32 or four bytes, so the two
screens differ in one instruction.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpukmeans.backends.cpu.simd import (
    I32,
    I64,
    Typed,
    call_llvm,
    element_pointer,
    llvm_suffix,
    repeat,
    shuffle,
)
from gpukmeans.backends.cpu.target import BYTE_DOT, LANES, PANEL, TILE_ROWS


@intrinsic
def dot_tile(typing: Any, words: Any, ids: Any, panels: Any, at: Any, out: Any) -> Typed:
    """Write the dot products of some rows with one panel of centers, as float32.

    `at` is (position in `ids`, panel, column of `out`). A panel is [1 + words, PANEL]: the value
    from which each center's sum starts, then the centers' words, transposed.
    """

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def pointer(argument: int, *indices: Any) -> Any:
            index_type = types.UniTuple(types.intp, len(indices))
            index = context.make_tuple(builder, index_type, indices)
            kind = signature.args[argument]
            return element_pointer(context, builder, kind, args[argument], index_type, index)

        def load_vectors(first: Any) -> list[Any]:
            pointers = [builder.gep(first, [I64(lane)]) for lane in range(0, PANEL, LANES)]
            return [builder.load(builder.bitcast(p, vector.as_pointer()), align=4) for p in pointers]

        position, panel, column = cgutils.unpack_tuple(builder, args[3])
        vector = ir.VectorType(context.get_value_type(words.dtype), LANES)
        floats = ir.VectorType(ir.FloatType(), LANES)
        step = _add_float_product if words.dtype == types.float32 else _add_byte_products
        rows = [
            pointer(0, builder.load(pointer(1, builder.add(position, I64(r)))))
            for r in range(TILE_ROWS)
        ]
        starts = load_vectors(pointer(2, panel))
        sums = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in rows]

        shape = context.make_array(words)(context, builder, args[0]).shape
        with cgutils.for_range(builder, builder.extract_value(shape, 1)) as loop:
            centers = load_vectors(pointer(2, panel, builder.add(loop.index, I64(1))))
            for row, row_sums in zip(rows, sums, strict=True):
                word = repeat(builder, builder.load(builder.gep(row, [loop.index])), LANES)
                for center, total in zip(centers, row_sums, strict=True):
                    builder.store(step(builder, builder.load(total), word, center), total)

        for r, row_sums in enumerate(sums):
            for v, total in enumerate(map(builder.load, row_sums)):
                target = pointer(4, I64(r), builder.add(column, I64(v * LANES)))
                value = total if vector == floats else builder.sitofp(total, floats)
                builder.store(value, builder.bitcast(target, floats.as_pointer()), align=4)

    return types.void(words, ids, panels, at, out), code


def _add_float_product(builder: Any, total: Any, row: Any, centers: Any) -> Any:
    name = f"llvm.fmuladd.{llvm_suffix(total.type)}"
    return call_llvm(builder, name, total.type, [row, centers, total])


def _add_byte_products(builder: Any, total: Any, row: Any, centers: Any) -> Any:
    assert BYTE_DOT is not None
    width = 32 * LANES

    def as_bytes(words: Any) -> Any:
        return builder.bitcast(words, ir.VectorType(ir.IntType(8), 4 * words.type.count))

    if BYTE_DOT.name == "vpdpbusd":
        # Newer versions of LLVM want bytes here, and upgrade this form themselves.
        name = f"llvm.x86.avx512.vpdpbusd.{width}"
        return call_llvm(builder, name, total.type, [total, row, centers])
    if BYTE_DOT.name == "vpmaddubsw":
        names = ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
        first, second = names if width == 512 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
        shorts = ir.VectorType(ir.IntType(16), 2 * LANES)
        pairs = call_llvm(builder, f"llvm.x86.{first}", shorts, [as_bytes(row), as_bytes(centers)])
        ones = shorts([1] * shorts.count)
        return builder.add(total, call_llvm(builder, f"llvm.x86.{second}", total.type, [pairs, ones]))
    halves = []
    for lanes in range(4), range(4, 8):
        start, a, b = (shuffle(builder, value, value, lanes) for value in (total, row, centers))
        operands = [start, as_bytes(a), as_bytes(b)]
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        halves.append(call_llvm(builder, name, ir.VectorType(I32, 4), operands))
    return shuffle(builder, halves[0], halves[1], range(8))
