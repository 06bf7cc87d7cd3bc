"""Assigning each distinct row only once, where few columns repeat a lot, as pixels do.

A hash table with linear probing finds them. As in `numpy.unique`, `inverse` has each row's index
among the distinct ones.
"""

from dataclasses import replace

import numpy as np

from gpukmeans.backends.cpu.assign.assigner import CpuAssigner
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import kernel
from gpukmeans.backends.cpu.read.reader import Reader, read_range, reader_of
from gpukmeans.backends.protocol import Assigner, Footprint, Rows
from gpukmeans.numerics.chunks import ceil_div
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime import threads

MAX_FEATURES = 4
MIN_CLUSTERS = 8
# Each part of the rows has a table of its own, so that threads can work in parallel.
MIN_PART_ROWS, MAX_PART_ROWS = 1 << 17, 1 << 20
MIN_REPEATS = 3  # on average
TRIAL_ROWS, MIN_TRIAL_REPEATS = 8192, 64  # with fewer repeats in the first rows, give up
HASH_FACTORS = np.random.default_rng(0).integers(1 << 62, size=MAX_FEATURES) * 2 + 1


def assigner_for(rows: Rows, n_clusters: int, n_threads: int) -> Assigner:
    n_rows, n_features = rows.values.shape
    is_worth_a_look = n_rows >= MIN_PART_ROWS and n_clusters >= MIN_CLUSTERS
    if is_worth_a_look and n_features <= MAX_FEATURES and (found := _distinct(rows, n_threads)):
        return RepeatsAssigner(*found, n_clusters, n_threads)
    return CpuAssigner(rows, n_clusters, n_threads)


class RepeatsAssigner(CpuAssigner):
    """See `protocol.Assigner`."""

    def __init__(self, distinct: Rows, inverse: HostArray, n_clusters: int, n_threads: int) -> None:
        super().__init__(distinct, n_clusters, n_threads)
        self.distinct, self.inverse = distinct, inverse
        self.labels = np.empty(len(inverse), np.int32)

    def footprint(self) -> Footprint:
        state, copy = super().footprint()
        return Footprint(state + self.distinct.values.nbytes + 2 * self.inverse.nbytes, copy)

    def assign(self, rows: Rows, centers: HostArray) -> HostArray:
        found = super().assign(self.distinct, centers)

        def work(start: int, stop: int) -> None:
            _look_up(found, self.inverse[start:stop], self.labels[start:stop])

        length = threads.chunk_length(len(self.inverse), 0.4, self.n_threads)
        threads.spread(work, len(self.inverse), length, self.n_threads)
        return self.labels


def _distinct(rows: Rows, n_threads: int) -> tuple[Rows, HostArray] | None:
    matrix, inverse = rows.values, np.empty(len(rows.values), np.uint32)
    n_parts = max(min(n_threads, len(matrix) // MIN_PART_ROWS), len(matrix) // MAX_PART_ROWS)
    length, parts = ceil_div(len(matrix), n_parts), {}

    def work(start: int, stop: int) -> bool:
        found = np.empty(((stop - start) // MIN_REPEATS, MAX_FEATURES))
        table = np.zeros(2 << len(found).bit_length(), np.uint32)
        count = _find_distinct(reader_of(matrix[start:stop]), table, found, inverse[start:stop])
        parts[start] = found[:count, : matrix.shape[1]].copy()
        return bool(count)

    if not all(threads.spread(work, len(matrix), length, n_threads)):
        return None
    ordered, first = sorted(parts.items()), 0
    for start, part in ordered:
        inverse[start : start + length] += first
        first += len(part)
    return replace(rows, values=np.concatenate([part for _, part in ordered])), inverse


@kernel
def _find_distinct(reader: Reader, table: HostArray, found: HostArray, inverse: HostArray) -> int:
    """Collect the distinct rows and return their number, or 0 if there are too many."""
    count, last_slot = 0, len(table) - 1
    for first in range(0, len(inverse), len(reader.ids)):
        if first >= TRIAL_ROWS and count > first - MIN_TRIAL_REPEATS:
            return 0
        for i in range(read_range(reader, first, len(inverse))):
            row = simd.load(reader.values, i, MAX_FEATURES)
            bits = simd.reinterpret(row, np.int64)
            mixed = (bits ^ bits >> 32) * simd.load(HASH_FACTORS, 0, MAX_FEATURES)
            slot = np.uint32(simd.fold(mixed) >> 40 & last_slot)
            while table[slot] and simd.bits(simd.load(found, table[slot] - 1, MAX_FEATURES) != row):
                slot = np.uint32(slot + 1 & last_slot)
            if not table[slot]:
                if count == len(found):
                    return 0
                simd.store(found, count, row)
                count = table[slot] = count + 1
            inverse[np.uint32(first + i)] = table[slot] - 1
    return count


@kernel
def _look_up(labels: HostArray, inverse: HostArray, out: HostArray) -> None:
    for i in range(len(inverse)):
        out[i] = labels[inverse[i]]
