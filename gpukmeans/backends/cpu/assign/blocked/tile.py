"""The inner loop of the block screen: a strip of rows against TILE_CENTERS centers, in registers.

`encoding.py` lays out both. Rounding to int8 moves a dot product by at most each point's error
times the other's length. The low score subtracts that, and the high score adds it, so the true
score lies between them. Neither includes the row's norm.

AVX2 needs a second multiplication to widen products of bytes, so they are first added in 16 bits
over a short run of words. Those sums may wrap on the way, but the encoding makes each result fit.
"""

from itertools import chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpukmeans.backends.cpu.assign.blocked.encoding import (
    ERROR,
    FIRST_START,
    LENGTH,
    NORM,
    SHORT_RUN,
    STEP,
    Format,
)
from gpukmeans.backends.cpu.jit import codegen
from gpukmeans.backends.cpu.jit.codegen import I32, I64, Typed, call_llvm, element_pointer
from gpukmeans.backends.cpu.jit.compiling import inline
from gpukmeans.backends.cpu.jit.simd import Vec, VectorType
from gpukmeans.backends.cpu.jit.target import BLOCK_ROWS, BYTE_DOT, LANES, TILE_CENTERS
from gpukmeans.numerics.types import HostArray

FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(I32, LANES)
SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
VECTORS = range(0, BLOCK_ROWS, LANES)  # of a strip's line


def _tile_of(as_bytes: bool, is_measured: bool) -> Any:
    in_runs = as_bytes and SHORT_RUN
    word_type, first_start = (INTEGERS, FIRST_START) if as_bytes else (FLOATS, NORM)
    add_products = _add_byte_products if as_bytes else _add_float_product

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        n_words, at, slot = args[1], args[4], args[6]

        def pointer(argument: int, index: Any) -> Any:
            kind = signature.args[argument]
            return element_pointer(context, builder, kind, args[argument], types.intp, index)

        def vector_at(first: Any, line: Any, lane: int, kind: Any) -> Any:
            index = builder.add(builder.mul(line, I64(BLOCK_ROWS)), I64(lane))
            return builder.bitcast(builder.gep(first, [index]), kind.as_pointer())

        def of_rows(line: Any, kind: Any = FLOATS) -> list[Any]:
            return [builder.load(vector_at(strip, line, lane, kind), align=4) for lane in VECTORS]

        def of_center(center: Any, index: Any, kind: Any = FLOATS) -> Any:
            value = builder.load(builder.gep(center, [index]))
            return builder.bitcast(codegen.broadcast(builder, value, LANES), kind)

        def starts(run: Any, kind: Any) -> list[list[Any]]:
            index = builder.add(builder.add(n_words, I64(first_start)), run)
            return [[of_center(center, index, kind)] * len(VECTORS) for center in centers]

        def add_word(index: Any, totals: list[list[Any]]) -> list[list[Any]]:
            rows = of_rows(index, word_type)
            words = (of_center(center, index, word_type) for center in centers)
            return [
                [add_products(builder, *pair, word) for pair in zip(line, rows, strict=True)]
                for line, word in zip(totals, words, strict=True)
            ]

        strip, scores = pointer(0, I64(0)), pointer(5, slot)
        ids = (builder.load(pointer(3, builder.add(at, I64(c)))) for c in range(TILE_CENTERS))
        centers = [pointer(2, builder.zext(number, I64)) for number in ids]
        zeros = [[word_type(None)] * len(VECTORS)] * TILE_CENTERS
        first = zeros if in_runs or (is_measured and not as_bytes) else starts(I64(0), word_type)
        sums = [[cgutils.alloca_once_value(builder, start) for start in line] for line in first]
        n_steps = builder.udiv(n_words, I64(SHORT_RUN)) if in_runs else n_words
        with cgutils.for_range(builder, n_steps) as loop:
            if in_runs:
                totals, word = starts(loop.index, SHORTS), builder.mul(loop.index, I64(SHORT_RUN))
                for ahead in range(SHORT_RUN):
                    totals = add_word(builder.add(word, I64(ahead)), totals)
            else:
                totals = add_word(loop.index, [list(map(builder.load, line)) for line in sums])
            for target, total in zip(chain(*sums), chain(*totals), strict=True):
                if in_runs:
                    total = builder.add(builder.load(target), _add_pairs(builder, total))
                builder.store(total, target)

        names = (NORM, STEP, ERROR, LENGTH) if is_measured else ()
        indices = {name: builder.add(n_words, I64(name)) for name in names}
        row_measures = {name: of_rows(index) for name, index in indices.items()}
        best = codegen.split(builder, args[7], LANES)
        for c, center in enumerate(centers):
            measures = {name: of_center(center, index) for name, index in indices.items()}
            for v, lane in enumerate(VECTORS):
                low = high = builder.load(sums[c][v])
                if is_measured:
                    row = {name: line[v] for name, line in row_measures.items()}
                    low, high = _measured_scores(builder, low, row, measures)
                builder.store(low, vector_at(scores, I64(c), lane, FLOATS), align=4)
                best[v] = builder.select(builder.fcmp_ordered("<", best[v], high), best[v], high)
        while len(best) > 1:
            best = codegen.join_pairs(builder, best)
        return best[0]

    @intrinsic
    def score(
        typing: Any, strip: Any, n_words: Any, lines: Any, ids: Any, at: Any, scores: Any,
        slot: Any, best: Any,
    ) -> Typed:  # fmt: skip
        arguments = strip, types.intp, lines, ids, types.intp, scores, types.intp, best
        return VectorType(types.float32, BLOCK_ROWS)(*arguments), code

    return score


def _measured_scores(builder: Any, dots: Any, row: Any, center: Any) -> tuple[Any, Any]:
    dots = dots if dots.type == FLOATS else builder.sitofp(dots, FLOATS)
    scaled = builder.fmul(dots, center[STEP])
    middle = _add_float_product(builder, center[NORM], scaled, row[STEP])
    spread = builder.fmul(row[LENGTH], center[ERROR])
    spread = _add_float_product(builder, spread, row[ERROR], center[LENGTH])
    return builder.fsub(middle, spread), builder.fadd(middle, spread)


def _add_float_product(builder: Any, total: Any, rows: Any, center: Any) -> Any:
    name = f"llvm.fmuladd.{codegen.llvm_suffix(total.type)}"
    return call_llvm(builder, name, total.type, [rows, center, total])


def _add_byte_products(builder: Any, total: Any, rows: Any, center: Any) -> Any:
    assert BYTE_DOT is not None

    def as_bytes(words: Any) -> Any:
        return builder.bitcast(words, ir.VectorType(ir.IntType(8), 4 * words.type.count))

    if BYTE_DOT.name == "vpdpbusd":
        # Newer versions of LLVM want bytes here, and upgrade this form themselves.
        name = f"llvm.x86.avx512.vpdpbusd.{32 * LANES}"
        return call_llvm(builder, name, total.type, [total, rows, center])
    if BYTE_DOT.name == "vpmaddubsw":
        name = "llvm.x86." + ("avx512.pmaddubs.w.512" if LANES == 16 else "avx2.pmadd.ub.sw")
        return builder.add(
            total, call_llvm(builder, name, SHORTS, [as_bytes(rows), as_bytes(center)])
        )
    halves = []
    for lanes in range(4), range(4, 8):
        start, a, b = (codegen.shuffle(builder, v, v, lanes) for v in (total, rows, center))
        operands = [start, as_bytes(a), as_bytes(b)]
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        halves.append(call_llvm(builder, name, ir.VectorType(I32, 4), operands))
    return codegen.shuffle(builder, halves[0], halves[1], range(8))


def _add_pairs(builder: Any, shorts: Any) -> Any:
    name = "llvm.x86." + ("avx512.pmaddw.d.512" if LANES == 16 else "avx2.pmadd.wd")
    return call_llvm(builder, name, INTEGERS, [shorts, SHORTS([1] * SHORTS.count)])


_score_few_floats = _tile_of(as_bytes=False, is_measured=False)
_score_floats = _tile_of(as_bytes=False, is_measured=True)
_score_bytes = _tile_of(as_bytes=BYTE_DOT is not None, is_measured=True)


@inline
def score_tile(
    form: Format,
    strip: HostArray,
    lines: HostArray,
    ids: HostArray,
    at: int,
    scores: HostArray,
    slot: int,
    best: Vec,
) -> Vec:
    """Score the centers from `ids[at]` on into `scores[slot:]`.

    Return each row's least high score, `best` included.
    """
    if form.as_bytes:
        return _score_bytes(strip, form.n_words, lines, ids, at, scores, slot, best)
    if form.is_measured:
        return _score_floats(strip, form.n_words, lines, ids, at, scores, slot, best)
    return _score_few_floats(strip, form.n_words, lines, ids, at, scores, slot, best)
