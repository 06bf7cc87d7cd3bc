"""The canonical distance of docs/exactness.md, to one center or to a panel of eight at once.

`padded` centers are float64 [k, d rounded up to a vector]. `transposed` centers are
[panels, d rounded up + 1, 8], where the extra entry holds the centers' lengths for cosine. Padding
columns are zero in rows and centers alike, so they add nothing.
"""

import numpy as np

from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import by_metric, inline, kernel
from gpukmeans.backends.cpu.jit.simd import Vec
from gpukmeans.backends.cpu.ops import terms
from gpukmeans.backends.cpu.read.reader import WIDTH, Reader, aligned_empty, read_range
from gpukmeans.numerics.arithmetic import SHORTEST
from gpukmeans.numerics.chunks import ceil_div, round_up
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import HostArray

SQUARE = WIDTH * WIDTH


def pad(centers: HostArray) -> HostArray:
    n_clusters, n_features = centers.shape
    if n_features % WIDTH == 0 and centers.flags.carray:
        return centers
    padded = aligned_empty((n_clusters, round_up(n_features, WIDTH)), np.float64)
    padded[:, -WIDTH:] = 0
    padded[:, :n_features] = centers
    return padded


def transpose(metric: Metric, centers: HostArray) -> HostArray:
    """The last panel is filled with copies of the last center."""
    padded = pad(centers)
    shape = ceil_div(len(padded), WIDTH), padded.shape[1] + 1, WIDTH
    transposed = aligned_empty(shape, np.float64)
    _transpose(padded, metric.is_angular, transposed)
    return transposed


@kernel
def _transpose(padded: HostArray, with_divisors: bool, transposed: HostArray) -> None:
    n_padded = padded.shape[1]
    for slot in range(WIDTH * len(transposed)):
        center, panel, lane = min(slot, len(padded) - 1), slot // WIDTH, slot % WIDTH
        for j in range(n_padded):
            transposed[panel, j, lane] = padded[center, j]
        if with_divisors:
            transposed[panel, n_padded, lane] = divisor(padded, center, n_padded)


@inline
def divisor(values: HostArray, i: int, n_padded: int) -> float:
    """Return the length of `values[i]`, or infinity if it has no direction."""
    lanes = simd.splat(0.0, WIDTH)
    for j in range(0, n_padded, WIDTH):
        value = simd.load(values, (i, j), WIDTH)
        lanes = lanes + value * value
    length: float = _divisor_of(lanes)
    return length


@inline
def _divisor_of(squares: Vec) -> float:
    length: float = simd.sqrt(simd.fold(squares))
    return np.inf if length < SHORTEST else length


@inline
def from_cosine(cosine: Vec) -> Vec:
    return simd.minimum(simd.maximum(1.0 - cosine, 0.0), 2.0)


def _distance(metric: Metric, values: HostArray, i: int, padded: HostArray, center: int) -> float:
    lanes = simd.splat(0.0, WIDTH)
    for j in range(0, padded.shape[1], WIDTH):
        x, c = simd.load(values, (i, j), WIDTH), simd.load(padded, (center, j), WIDTH)
        lanes = terms.combine(metric, lanes, terms.term(metric, x, c))
    total: float = terms.fold(metric, lanes)
    return total


def _cosine(metric: Metric, values: HostArray, i: int, padded: HostArray, center: int) -> float:
    dot = row_squares = center_squares = simd.splat(0.0, WIDTH)
    for j in range(0, padded.shape[1], WIDTH):
        x, c = simd.load(values, (i, j), WIDTH), simd.load(padded, (center, j), WIDTH)
        dot, row_squares, center_squares = dot + x * c, row_squares + x * x, center_squares + c * c
    lengths = _divisor_of(row_squares) * _divisor_of(center_squares)
    found: float = from_cosine(simd.fold(dot) / lengths)
    return found


# From `values[i]` to one center
distance = by_metric(_distance, Cosine=_cosine)


@inline
def two_nearest(
    metric: Metric, values: HostArray, i: int, padded: HostArray
) -> tuple[int, float, float]:
    """Try every center. Return the nearest, its distance, and the next smallest distance."""
    label, best, second = 0, np.inf, np.inf
    for center in range(len(padded)):
        found = distance(metric, values, i, padded, center)
        label = center if found < best else label
        second = simd.minimum(second, simd.maximum(best, found))
        best = simd.minimum(best, found)
    return label, best, second


@inline
def _eight_sums(
    metric: Metric, values: HostArray, i: int, transposed: HostArray, panel: int
) -> Vec:
    sums = simd.splat(0.0, SQUARE)  # for each of the canonical lanes, eight centers
    for j in range(0, transposed.shape[1] - 1, WIDTH):
        row = simd.join(_four_repeated(values, i, j), _four_repeated(values, i, j + 4))
        found = terms.term(metric, row, simd.load(transposed, (panel, j), SQUARE))
        sums = terms.combine(metric, sums, found)
    low, high = simd.halves(sums)
    return terms.combine(metric, _fold_four(metric, low), _fold_four(metric, high))


@inline
def _four_repeated(values: HostArray, i: int, j: int) -> Vec:
    return simd.join(
        simd.join(simd.splat(values[i, j], WIDTH), simd.splat(values[i, j + 1], WIDTH)),
        simd.join(simd.splat(values[i, j + 2], WIDTH), simd.splat(values[i, j + 3], WIDTH)),
    )


@inline
def _fold_four(metric: Metric, sums: Vec) -> Vec:
    low, high = simd.halves(sums)
    (a, b), (c, d) = simd.halves(low), simd.halves(high)
    return terms.combine(metric, terms.combine(metric, a, b), terms.combine(metric, c, d))


def _eight_cosines(
    metric: Metric, values: HostArray, i: int, transposed: HostArray, panel: int
) -> Vec:
    n_padded = transposed.shape[1] - 1
    lengths = divisor(values, i, n_padded) * simd.load(transposed, (panel, n_padded), WIDTH)
    return from_cosine(_eight_sums(metric, values, i, transposed, panel) / lengths)


# From `values[i]` to eight centers
eight_distances = by_metric(_eight_sums.py_func, Cosine=_eight_cosines)  # type: ignore[attr-defined]


@kernel
def label_distances(
    metric: Metric,
    reader: Reader,
    start: int,
    stop: int,
    padded: HostArray,
    labels: HostArray,
    out: HostArray,
) -> None:
    for first in range(start, stop, len(reader.ids)):
        for i in range(read_range(reader, first, stop)):
            out[first + i] = distance(metric, reader.values, i, padded, labels[first + i])


@kernel
def distance_matrix(
    metric: Metric,
    reader: Reader,
    start: int,
    stop: int,
    transposed: HostArray,
    as_roots: bool,
    out: HostArray,
) -> None:
    tail = simd.scratch(np.float64, WIDTH)
    n_clusters = out.shape[1]
    for first in range(start, stop, len(reader.ids)):
        count = read_range(reader, first, stop)
        for panel in range(len(transposed)):
            center = panel * WIDTH
            for i in range(count):
                found = eight_distances(metric, reader.values, i, transposed, panel)
                if as_roots:
                    found = terms.root(metric, found)
                if center + WIDTH <= n_clusters:
                    simd.store(out, (first + i, center), simd.convert(found, out.dtype))
                else:
                    simd.store(tail, 0, found)
                    for lane in range(n_clusters - center):
                        out[first + i, center + lane] = tail[lane]
