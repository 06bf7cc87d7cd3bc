"""The Euclidean distance matrix of many columns: four rows against four centers, in registers.

Each load then serves four distances. This needs the 32 registers of AVX-512. Centers are `padded`,
and the order of additions is the canonical one; see `distance.py`.
"""

import numpy as np

from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.jit.simd import Vec
from gpukmeans.backends.cpu.jit.target import LANES
from gpukmeans.backends.cpu.ops import terms
from gpukmeans.backends.cpu.read.reader import WIDTH, Reader, read_range
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import HostArray

MIN_FEATURES = 96
CACHED_VALUES = 1 << 16  # centers are taken in chunks of this size, which stay in the cache
SIDE = 4
PAIRS = SIDE * SIDE
SUMS = PAIRS * WIDTH


def suits(metric: Metric, n_features: int) -> bool:
    return LANES == 16 and metric == EUCLIDEAN and n_features >= MIN_FEATURES


@kernel
def distance_matrix(
    metric: Metric,
    reader: Reader,
    start: int,
    stop: int,
    padded: HostArray,
    as_roots: bool,
    out: HostArray,
) -> None:
    found = simd.scratch(np.float64, PAIRS)
    n_cached = max(CACHED_VALUES // padded.shape[1] // SIDE, 8) * SIDE
    for base in range(0, len(padded), n_cached):
        for first in range(start, stop, len(reader.ids)):
            count = read_range(reader, first, stop)
            for center in range(base, min(base + n_cached, len(padded)), SIDE):
                for i in range(0, count, SIDE):
                    square = _square(metric, reader.values, i, padded, center)
                    simd.store(found, 0, terms.root(metric, square) if as_roots else square)
                    for row in range(min(SIDE, count - i)):
                        for at in range(min(SIDE, len(padded) - center)):
                            out[first + i + row, center + at] = found[row * SIDE + at]


@inline
def _square(metric: Metric, values: HostArray, i: int, padded: HostArray, center: int) -> Vec:
    sums = simd.splat(0.0, SUMS)
    for j in range(0, padded.shape[1], WIDTH):
        (a, b, c, d), (e, f, g, h) = _four(values, i, j), _four(padded, center, j)
        rows = _joined(
            _joined(a, a, a, a), _joined(b, b, b, b), _joined(c, c, c, c), _joined(d, d, d, d)
        )
        centers = _joined(e, f, g, h)
        sums = sums + terms.term(metric, rows, _joined(centers, centers, centers, centers))
    return simd.add_neighbors(simd.add_neighbors(simd.add_neighbors(sums)))


@inline
def _four(array: HostArray, first: int, j: int) -> tuple[Vec, Vec, Vec, Vec]:
    """Load from four rows. Past the end of the array, the last row is repeated."""
    last = len(array) - 1
    return (
        simd.load(array, (first, j), WIDTH),
        simd.load(array, (min(first + 1, last), j), WIDTH),
        simd.load(array, (min(first + 2, last), j), WIDTH),
        simd.load(array, (min(first + 3, last), j), WIDTH),
    )


@inline
def _joined(a: Vec, b: Vec, c: Vec, d: Vec) -> Vec:
    return simd.join(simd.join(a, b), simd.join(c, d))
