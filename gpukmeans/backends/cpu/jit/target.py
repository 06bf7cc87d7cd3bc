"""What the processor offers, and the tile sizes that follow from it.

`NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` are honored, since the features are Numba's.
"""

from dataclasses import dataclass

from numba.core.registry import cpu_target

_FEATURES = frozenset(cpu_target.target_context.codegen().magic_tuple()[2].split(","))

# 32-bit lanes in a vector. Without AVX, LLVM spreads eight over two registers.
LANES = 16 if "+avx512bw" in _FEATURES else 8
# The block screen keeps the dot products of BLOCK_ROWS rows and TILE_CENTERS centers in registers.
BLOCK_ROWS = 32
TILE_CENTERS = 8 if LANES == 16 else 2
# The narrow screen scores this many rows at a time, one in each lane.
STRIP = 4 * LANES


@dataclass(frozen=True)
class ByteDot:
    """An instruction that adds four products of bytes to each 32-bit lane."""

    name: str
    levels: int  # rows and centers are rounded to whole numbers up to this size
    row_offset: int  # added to rows where the instruction wants one side unsigned
    short_run: int = 0  # words whose products are added in 16 bits first; see `tile.py`


BYTE_DOT: ByteDot | None = None
if {"+avx512vnni", "+avxvnni"} & _FEATURES:
    BYTE_DOT = ByteDot("vpdpbusd", 127, 128)
elif "+avx2" in _FEATURES:
    BYTE_DOT = ByteDot("vpmaddubsw", 90, 90, 8)  # 2 · 180 · 90 stays below where it saturates
elif "+dotprod" in _FEATURES:
    BYTE_DOT = ByteDot("sdot", 127, 0)
