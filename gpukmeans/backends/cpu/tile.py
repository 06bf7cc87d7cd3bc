"""The inner loop of the wide screen: TILE_ROWS x PANEL scores, held in registers.

Rows and centers are both runs of 32-bit words. A word is one float32 or four bytes. Rounding to
bytes moves a dot product by at most each point's error times the other's length; a score is low
by that much, and a high score is high by that much. Neither includes the row's norm.

AVX2 needs a second multiplication to widen products of bytes, so they are first added in 16 bits
over a short run of words. Those sums may wrap on the way, but the encoding makes each result fit.
"""

from itertools import chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpukmeans.backends.cpu.encoding import ERROR, LENGTH, NORM, SHORT_RUN, STEP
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

# A panel is [lines, PANEL]: the centers' measures, with the factors of a score already in them,
# their words, and the values from which their dot products start, a line for each run.
FIRST_WORD = 4

FLOATS = ir.VectorType(ir.FloatType(), LANES)
SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)


@intrinsic
def score_tile(
    typing: Any, words: Any, measures: Any, ids: Any, panels: Any, at: Any, out: Any, extremes: Any
) -> Typed:
    """Score some rows against one panel. `at` is (position in `ids`, panel, column of `out`).

    `extremes` is [TILE_ROWS, 2, LANES], flat: each lane's least score and least high score so far.
    """
    as_bytes = words.dtype != types.float32

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def pointer(argument: int, *indices: Any) -> Any:
            index_type = types.UniTuple(types.intp, len(indices))
            index = context.make_tuple(builder, index_type, indices)
            kind = signature.args[argument]
            return element_pointer(context, builder, kind, args[argument], index_type, index)

        def vector_at(first: Any, lane: int, kind: Any = FLOATS) -> Any:
            return builder.bitcast(builder.gep(first, [I64(lane)]), kind.as_pointer())

        def panel_line(line: Any, kind: Any = FLOATS) -> list[Any]:
            first = builder.gep(pointer(3, panel), [builder.mul(line, I64(PANEL))])
            return [builder.load(vector_at(first, lane, kind), align=4) for lane in lanes]

        def broadcast(first: Any, index: Any) -> Any:
            return repeat(builder, builder.load(builder.gep(first, [index])), LANES)

        def keep_least(lane: int, values: list[Any]) -> None:
            place = vector_at(args[6], lane)
            least = builder.load(place, align=4)
            for value in values:
                least = builder.select(builder.fcmp_ordered("<", least, value), least, value)
            builder.store(least, place, align=4)

        position, panel, column = cgutils.unpack_tuple(builder, args[4])
        lanes = range(0, PANEL, LANES)
        word_vector = ir.VectorType(context.get_value_type(words.dtype), LANES)
        add_products = _add_byte_products if as_bytes else _add_float_product
        places = [builder.add(position, I64(r)) for r in range(TILE_ROWS)]
        rows = [builder.zext(builder.load(pointer(2, place)), I64) for place in places]
        row_words = [pointer(0, row) for row in rows]
        n_words = builder.extract_value(
            context.make_array(words)(context, builder, args[0]).shape, 1
        )
        first_start = builder.add(n_words, I64(FIRST_WORD))

        def add_word(index: Any, totals: list[list[Any]]) -> list[list[Any]]:
            centers = panel_line(builder.add(index, I64(FIRST_WORD)), word_vector)
            repeated = (broadcast(first, index) for first in row_words)
            return [
                [add_products(builder, total, word, center) for total, center in zip(line, centers)]  # noqa: B905
                for line, word in zip(totals, repeated, strict=True)
            ]

        in_runs = as_bytes and SHORT_RUN
        starts = (
            [word_vector(None)] * len(lanes) if in_runs else panel_line(first_start, word_vector)
        )
        sums = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in rows]
        n_steps = builder.udiv(n_words, I64(SHORT_RUN)) if in_runs else n_words
        with cgutils.for_range(builder, n_steps) as loop:
            if in_runs:
                totals = [panel_line(builder.add(first_start, loop.index), SHORTS)] * len(rows)
                first = builder.mul(loop.index, I64(SHORT_RUN))
                for word in range(SHORT_RUN):
                    totals = add_word(builder.add(first, I64(word)), totals)
            else:
                totals = add_word(loop.index, [list(map(builder.load, line)) for line in sums])
            for place, total in zip(chain(*sums), chain(*totals), strict=True):
                if in_runs:
                    total = builder.add(builder.load(place), _add_pairs(builder, total))
                builder.store(total, place)

        of_centers = {name: panel_line(I64(name)) for name in (NORM, STEP, LENGTH, ERROR)}
        for r, row in enumerate(rows):
            of_row = {name: broadcast(pointer(1, row), I64(name)) for name in of_centers}
            lows, highs = [], []
            for v, lane in enumerate(lanes):
                of_center = {name: line[v] for name, line in of_centers.items()}
                finish = _byte_scores if as_bytes else _float_scores
                low, high = finish(builder, builder.load(sums[r][v]), of_row, of_center)
                builder.store(low, vector_at(pointer(5, I64(r), column), lane), align=4)
                lows.append(low)
                highs.append(high)
            keep_least(2 * LANES * r, lows)
            keep_least(2 * LANES * r + LANES, highs)

    return types.void(words, measures, ids, panels, at, out, extremes), code


def _float_scores(builder: Any, dots: Any, row: Any, center: Any) -> tuple[Any, Any]:
    score = _add_float_product(builder, center[NORM], dots, center[STEP])
    return score, score


def _byte_scores(builder: Any, dots: Any, row: Any, center: Any) -> tuple[Any, Any]:
    scaled = builder.fmul(builder.sitofp(dots, FLOATS), center[STEP])
    middle = _add_float_product(builder, center[NORM], scaled, row[STEP])
    spread = builder.fmul(row[LENGTH], center[ERROR])
    spread = _add_float_product(builder, spread, row[ERROR], center[LENGTH])
    return builder.fsub(middle, spread), builder.fadd(middle, spread)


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
        name = "llvm.x86." + ("avx512.pmaddubs.w.512" if LANES == 16 else "avx2.pmadd.ub.sw")
        return builder.add(
            total, call_llvm(builder, name, SHORTS, [as_bytes(row), as_bytes(centers)])
        )
    halves = []
    for lanes in range(4), range(4, 8):
        start, a, b = (shuffle(builder, value, value, lanes) for value in (total, row, centers))
        operands = [start, as_bytes(a), as_bytes(b)]
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        halves.append(call_llvm(builder, name, ir.VectorType(I32, 4), operands))
    return shuffle(builder, halves[0], halves[1], range(8))


def _add_pairs(builder: Any, shorts: Any) -> Any:
    name = "llvm.x86." + ("avx512.pmaddw.d.512" if LANES == 16 else "avx2.pmadd.wd")
    return call_llvm(builder, name, ir.VectorType(I32, LANES), [shorts, SHORTS([1] * SHORTS.count)])
