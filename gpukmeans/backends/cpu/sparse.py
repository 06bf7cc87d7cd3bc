"""Numba kernels for sparse rows. Every distance is the canonical one; there is no screen.

A *table* is the centers transposed, [d, k rounded up to a vector], so that an entry meets all
centers in one run of memory. Reading it sets the pace, so it is float32 where that loses nothing.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import by_metric, inline, kernel
from gpukmeans.backends.cpu.jit.simd import Vec
from gpukmeans.backends.cpu.ops.distance import from_cosine
from gpukmeans.backends.cpu.ops.summing import digits_of
from gpukmeans.backends.cpu.read.reader import CACHE_LINE, WIDTH
from gpukmeans.backends.protocol import UNASSIGNED, ClusterSums
from gpukmeans.backends.sparse.backend import SparseBackend
from gpukmeans.backends.sparse.matrix import Entries, SparseRows
from gpukmeans.numerics.chunks import round_up, row_chunks
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import HostArray

BLOCK = 256  # centers whose lanes stay in the first-level cache
BLOCK_LANES = BLOCK * WIDTH
AHEAD = 12  # entries between a prefetch and its use
CHUNK_DISTANCES = 1 << 20


class CpuSparseBackend(SparseBackend):
    """See `protocol.Backend`."""

    def distance_chunks(self, rows: Any, centers: HostArray) -> Iterator[tuple[slice, HostArray]]:
        table = self._table(centers, rows.values.dtype)
        norms = np.resize(self._norms(rows.metric, centers), table.shape[1])
        for chunk in row_chunks(len(rows.values), len(norms), CHUNK_DISTANCES):
            out = np.empty((chunk.stop - chunk.start, len(norms)))
            work = partial(
                to_all, rows.metric, rows.entries, rows.divisors, table, norms, chunk.start, out
            )
            self.dense.spread(work, len(out), _row_cost(rows) * len(norms) / WIDTH)
            yield chunk, out[:, : len(centers)]

    def label_distances(self, rows: Any, centers: HostArray, labels: HostArray) -> HostArray:
        out, norms = np.empty(len(labels)), self._norms(rows.metric, centers)
        work = partial(
            to_labeled, rows.metric, rows.entries, rows.divisors,
            np.ascontiguousarray(centers), norms, labels, out,
        )  # fmt: skip
        self.dense.spread(work, len(out), _row_cost(rows))
        return out

    def _add_rows(
        self, rows: Any, weights: HostArray | None, labels: HostArray, sums: ClusterSums
    ) -> None:
        weights, n_features = np.empty(0) if weights is None else weights, rows.values.shape[1]
        members = np.flatnonzero(labels != UNASSIGNED)
        add_rows(rows.entries, n_features, weights, members, labels, sums.first_limb, sums.limbs)

    def _table(self, centers: HostArray, dtype: np.dtype[Any]) -> HostArray:
        table: HostArray = self.empty((centers.shape[1], round_up(len(centers), WIDTH)), dtype)
        work = partial(transpose, np.ascontiguousarray(centers), table)
        is_exact = all(self.dense.spread(work, len(table), table.shape[1]))
        return table if is_exact else self._table(centers, np.dtype(np.float64))

    capabilities = SparseBackend.capabilities | ops.declare(distance_chunks, label_distances)


def _row_cost(rows: SparseRows) -> float:
    return 2.0 * (len(rows.entries.values) / len(rows.values) + WIDTH)


def _by_squares(metric: Metric, sums: Vec, divisors: HostArray, row: int, norms: Vec) -> Vec:
    return simd.maximum(norms + sums, 0.0)


def _by_angle(metric: Metric, sums: Vec, divisors: HostArray, row: int, norms: Vec) -> Vec:
    return from_cosine(sums / (divisors[row] * norms))


_term = by_metric(lambda _, x, c: x * (x - (c + c)), Cosine=lambda _, x, c: x * c)
_distance = by_metric(_by_squares, Cosine=_by_angle)


@kernel
def transpose(centers: HostArray, table: HostArray, start: int, stop: int) -> bool:
    """Fill some lines of the table, and return whether its dtype holds them exactly."""
    is_exact = True
    for first in range(start, stop, BLOCK):
        for slot in range(table.shape[1]):
            center = min(slot, len(centers) - 1)
            for j in range(np.uint64(first), np.uint64(min(first + BLOCK, stop))):
                table[j, slot] = centers[center, j]
                is_exact &= table[j, slot] == centers[center, j]
    return is_exact


@kernel
def to_all(
    metric: Metric,
    entries: Entries,
    divisors: HostArray,
    table: HostArray,
    norms: HostArray,
    first_row: int,
    out: HostArray,  # OUT: the distances of the rows from `first_row` on
    start: int,
    stop: int,
) -> None:
    starts, columns, values = entries
    lanes = simd.scratch(np.float64, BLOCK_LANES)  # [center / 8, lane, center % 8]
    for block in range(0, len(norms), BLOCK):
        count = min(BLOCK, len(norms) - block)
        for row in range(first_row + start, first_row + stop):
            for j in range(0, count * WIDTH, WIDTH):
                simd.store(lanes, j, simd.splat(0.0, WIDTH))
            for place in range(starts[row], starts[row + 1]):
                coming = simd.address(table, (columns[min(place + AHEAD, len(columns) - 1)], block))
                for offset in range(0, count * table.itemsize, CACHE_LINE):
                    simd.prefetch(coming + offset)
                x, column = np.float64(values[place]), columns[place]
                lane = (column & (WIDTH - 1)) * WIDTH
                for j in range(0, count, WIDTH):
                    c = simd.convert(simd.load(table, (column, block + j), WIDTH), np.float64)
                    at = j * WIDTH + lane
                    simd.store(lanes, at, simd.load(lanes, at, WIDTH) + _term(metric, x, c))
            for j in range(0, count, WIDTH):
                sums = _four_lanes(lanes, j * WIDTH) + _four_lanes(lanes, (j + 4) * WIDTH)
                found = _distance(metric, sums, divisors, row, simd.load(norms, block + j, WIDTH))
                simd.store(out, (row - first_row, block + j), found)


@inline
def _four_lanes(lanes: Any, at: int) -> Vec:
    first = simd.load(lanes, at, WIDTH) + simd.load(lanes, at + WIDTH, WIDTH)
    at += 2 * WIDTH
    return first + (simd.load(lanes, at, WIDTH) + simd.load(lanes, at + WIDTH, WIDTH))


@kernel
def to_labeled(
    metric: Metric,
    entries: Entries,
    divisors: HostArray,
    centers: HostArray,
    norms: HostArray,
    labels: HostArray,
    out: HostArray,  # OUT
    start: int,
    stop: int,
) -> None:
    starts, columns, values = entries
    lanes = simd.scratch(np.float64, WIDTH)
    for row in range(start, stop):
        label = np.uint32(labels[row])
        simd.store(lanes, 0, simd.splat(0.0, WIDTH))
        for place in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            x, c = np.float64(values[place]), centers[label, np.uint64(columns[place])]
            lanes[columns[place] & (WIDTH - 1)] += _term(metric, x, c)
        total = simd.fold(simd.load(lanes, 0, WIDTH))
        out[row] = _distance(metric, total, divisors, row, norms[label])


@kernel
def add_rows(
    entries: Entries,
    n_features: int,
    weights: HostArray,  # empty if there are none
    members: HostArray,
    labels: HostArray,
    first_limb: int,
    limbs: HostArray,  # INOUT
) -> None:
    starts, columns, values = entries
    for index, row in enumerate(members):
        # Members lie far apart, so the next one is fetched while this one is added.
        coming = members[min(index + 1, len(members) - 1)]
        for ahead in range(starts[coming], starts[coming + 1], WIDTH):
            simd.prefetch(simd.address(columns, ahead))
            simd.prefetch(simd.address(values, ahead))
        weight, sums = weights[row] if len(weights) else 1.0, limbs[labels[row]]
        _add(weight, n_features, first_limb, sums)
        for place in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            _add(np.float64(values[place]) * weight, columns[place], first_limb, sums)


@inline
def _add(term: float, column: int, first_limb: int, sums: HostArray) -> None:
    lowest, (low, middle, high) = digits_of(term)
    sign = -1 if term < 0 else 1
    # Visiting every limb keeps the addresses independent of the term, which is faster.
    for limb in range(len(sums)):
        above = first_limb + limb - lowest
        digit = low * (above == 0) + middle * (above == 1) + high * (above == 2)
        sums[limb, np.uint64(column)] += sign * digit
