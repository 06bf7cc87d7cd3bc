"""The tuned CPU backend: the protocol's operations as kernels spread over threads."""

import math
import threading
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.array_backend import ArrayBackend, StatelessAssigner
from gpukmeans.backends.cpu.assign import assigner, exhaustive, repeats
from gpukmeans.backends.cpu.jit.scheduling import share
from gpukmeans.backends.cpu.ops import columns, distance, silhouette_sums, squares, summing
from gpukmeans.backends.cpu.ops.d2_sampler import CpuD2Sampler
from gpukmeans.backends.cpu.read.reader import aligned_empty, reader_of
from gpukmeans.backends.cpu.sparse import CpuSparseBackend
from gpukmeans.backends.protocol import Assigner, ClusterSums, Rows, Update
from gpukmeans.numerics import limbs
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.chunks import ceil_div
from gpukmeans.numerics.frame import can_screen
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime import threads
from gpukmeans.runtime.futures import Result

FLAT_ROW = 512
COST_ROWS = 1 << 15  # their distances stay in the cache
SAMPLED_LABELS = 256  # tell how many rows are about to move
MAX_PRIVATE_SUMS = 1 << 16  # limbs; beyond it threads split the clusters instead of the rows
NO_WEIGHTS = np.empty(0)


class CpuBackend(ArrayBackend):
    """See `protocol.Backend`."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def spread(
        self, work: Callable[[int, int], Result], count: int, cost: float, multiple: int = 1
    ) -> list[Result]:
        """Call `work(start, stop)` over `count` items that take about `cost` nanoseconds each."""
        if count * cost <= threads.SHORTEST_CHUNK:
            return [work(0, count)]
        length = threads.chunk_length(count, cost, self.n_threads, multiple)
        return threads.spread(work, count, length, self.n_threads)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> HostArray:
        return aligned_empty(shape, dtype)

    def load(self, values: HostArray, metric: Metric = EUCLIDEAN) -> Rows:
        values = self.put(values)
        parts = [values]
        if values.flags.forc and values.size > 8 * FLAT_ROW:  # long rows are read faster
            flat = values.ravel(order="K")
            cut = len(flat) - len(flat) % FLAT_ROW
            parts = [flat[:cut].reshape(-1, FLAT_ROW), flat[None, cut:]]
        highs, lows = zip(*(bits for p in parts if p.size for bits in self._ranges(p)), strict=True)
        largest, smallest = np.array([max(highs), min(lows)]).view(np.float64).tolist()
        return Rows(values, largest, smallest, metric)

    def distance_matrix(
        self, rows: Rows, centers: HostArray, dtype: np.dtype[Any], as_roots: bool = True
    ) -> HostArray:
        matrix = np.empty((len(rows.values), len(centers)), dtype)
        if squares.suits(rows.metric, centers.shape[1]):
            fill, laid_out = squares.distance_matrix, distance.pad(centers)
        else:
            fill, laid_out = distance.distance_matrix, distance.transpose(rows.metric, centers)

        def work(start: int, stop: int) -> None:
            fill(rows.metric, reader_of(rows.values), start, stop, laid_out, as_roots, matrix)

        self.spread(work, len(matrix), laid_out.size / 16)
        return matrix

    def label_distances(self, rows: Rows, centers: HostArray, labels: HostArray) -> HostArray:
        distances, padded = np.empty(len(labels)), distance.pad(centers)

        def work(start: int, stop: int) -> None:
            reader = reader_of(rows.values)
            distance.label_distances(rows.metric, reader, start, stop, padded, labels, distances)

        self.spread(work, len(labels), padded.shape[1] / 4)
        return distances

    def score(self, rows: Rows, weights: Array, centers: HostArray, labels: HostArray) -> ops.Score:
        padded = distance.pad(centers)

        def work(start: int, stop: int) -> HostArray:
            part = np.zeros(limbs.ALL_LIMBS, np.int64)
            out = np.empty(min(stop - start, COST_ROWS))
            for first in range(start, stop, COST_ROWS):
                some = slice(first, min(first + COST_ROWS, stop))
                count, reader = some.stop - first, reader_of(rows.values[some])
                distance.label_distances(rows.metric, reader, 0, count, padded, labels[some], out)
                summing.add_up(out, _or_empty(weights)[some], 0, count, part)
            return part

        parts = self.spread(work, len(labels), 2 + padded.shape[1] / 4)
        return ops.Score(limbs.to_fraction(reduce(np.add, parts)))

    def nearest_unchecked(
        self, values: HostArray, metric: Metric, centers: HostArray, limit: float
    ) -> HostArray | None:
        if metric != EUCLIDEAN:
            return None
        if exhaustive.suits(values, len(centers)):
            labels, total = exhaustive.nearest(metric, values, centers)
            # No row or center lies further from the first row than twice the root of the total.
            bound = float(np.abs(widen(np, values[:1])).max()) + 2 * math.sqrt(total)
        elif can_screen(values.shape[1], len(centers)) and self.load(centers).largest <= limit:
            labels, bound = assigner.nearest(metric, values, widen(np, centers), self.n_threads)
            bound = bound if bound <= limit else self.load(values).largest
        else:
            return None
        return labels if bound <= limit else None

    def try_every_center(self, rows: Rows, centers: HostArray) -> HostArray:
        labels = np.empty(len(rows.values), np.int32)

        def work(start: int, stop: int) -> None:
            some = rows.values[start:stop]
            labels[start:stop] = exhaustive.nearest(rows.metric, some, centers)[0]

        self.spread(work, len(labels), len(centers) * (1 + centers.shape[1] / 8))
        return labels

    def nearest(self, rows: Rows, centers: HostArray) -> HostArray:
        if not can_screen(rows.values.shape[1], len(centers)):
            return self.try_every_center(rows, centers)
        if exhaustive.suits(rows.values, len(centers)):
            return exhaustive.nearest(rows.metric, rows.values, centers)[0]
        return assigner.nearest(rows.metric, rows.values, centers, self.n_threads)[0]

    def assigner(self, rows: Rows, n_clusters: int) -> Assigner:
        values = rows.values
        if exhaustive.suits(values, n_clusters) or not can_screen(values.shape[1], n_clusters):
            return StatelessAssigner(self, ops.nearest)
        return repeats.assigner_for(rows, n_clusters, self.n_threads)

    def columns_of(self, matrix: HostArray, indices: HostArray) -> HostArray:
        found = np.empty((len(indices), matrix.shape[1], indices.shape[1]))
        columns.gather_columns(reader_of(matrix), indices, found)
        return found

    def gradient_terms(
        self, values: Array, weights: Array, lines: Array, points: Array, reach: Array, q: float
    ) -> tuple[Array, Array]:
        up, down = sums = np.empty((2, len(lines)), np.int64)
        columns.gradient_terms(values, weights, lines, points, reach, q, sums)
        return up, down

    def for_each(self, work: Callable[[Any, Any], None], items: Sequence[Any]) -> None:
        worker = CpuBackend(max(self.n_threads // max(len(items), 1), 1))
        if items:
            threads.spread(lambda at, _: work(worker, items[at]), len(items), 1, self.n_threads)

    def reduce(
        self, rows: Rows, weights: HostArray | None, labels: HostArray, sums: ClusterSums
    ) -> None:
        (n_clusters, n_limbs, n_columns), step = sums.limbs.shape, len(labels) // SAMPLED_LABELS + 1
        moving = np.count_nonzero(labels[::step] != sums.labels[::step]) * step / len(labels)
        row_cost = 0.3 + moving * (8 + n_limbs * n_columns / 4)

        def move(schedule: HostArray, low: int, high: int, out: HostArray) -> Any:
            return summing.move_rows(
                reader_of(rows.values), schedule, _or_empty(weights), sums.labels, labels,
                (low, high), sums.first_limb, out,
            )  # fmt: skip

        def move_clusters(low: int, high: int) -> int:
            work = partial(move, low=low, high=high, out=sums.limbs)
            return sum(share(work, len(labels), row_cost, n_threads=1))

        def move_rows(schedule: HostArray) -> Any:
            change = aligned_empty(sums.limbs.shape, np.int64)
            change.fill(0)
            n_moved = move(schedule, 0, n_clusters, change)
            with lock:
                np.add(sums.limbs, change, out=sums.limbs)
            return n_moved

        n_threads = min(self.n_threads, int(len(labels) * row_cost // threads.SHORTEST_CHUNK))
        if n_threads <= 1:
            sums.moved[0] = move_clusters(0, n_clusters)
        elif sums.limbs.size <= MAX_PRIVATE_SUMS:
            lock = threading.Lock()
            sums.moved[0] = sum(share(move_rows, len(labels), row_cost, n_threads))
        else:
            length = ceil_div(n_clusters, n_threads)
            sums.moved[0] = sum(threads.spread(move_clusters, n_clusters, length, n_threads))
            sums.labels[:] = labels

    def means(
        self, sums: ClusterSums, centers: HostArray, dtype: np.dtype[Any], metric: Metric
    ) -> Update:
        n_clusters, n_features = centers.shape
        old = distance.pad(centers)
        new, shifts = aligned_empty(old.shape, np.float64), np.empty(n_clusters)

        def work(start: int, stop: int) -> Any:
            return summing.take_means(
                sums.limbs, sums.first_limb, start, stop, n_features, dtype == np.float32,
                metric.is_angular, old, new, shifts,
            )  # fmt: skip

        n_empty = sum(self.spread(work, n_clusters, sums.limbs[0].size / 2))
        shift = math.fsum(shifts.tolist())
        return Update(new[:, :n_features], shift, int(sums.moved[0]), n_empty)

    def total(self, values: HostArray, weights: HostArray | None = None) -> Fraction:
        def work(start: int, stop: int) -> HostArray:
            part = np.zeros(limbs.ALL_LIMBS, np.int64)
            summing.add_up(values, _or_empty(weights), start, stop, part)
            return part

        return limbs.to_fraction(reduce(np.add, self.spread(work, len(values), 1.5)))

    def add_distances(self, distances: HostArray, sources: Any, targets: Any) -> None:
        silhouette_sums.add_distances(distances, sources, targets)

    def d2_sampler(self, rows: Rows, weights: HostArray | None, first: HostArray) -> ops.D2Sampler:
        return CpuD2Sampler(self, self.spread, rows, _or_empty(weights), first)

    def sparse_backend(self) -> CpuSparseBackend:
        return CpuSparseBackend(self)

    def _ranges(self, matrix: HostArray) -> list[tuple[int, int]]:
        def work(start: int, stop: int) -> Any:
            return summing.magnitude_range(reader_of(matrix), start, stop)

        return self.spread(work, len(matrix), 1 + matrix.shape[1] / 4)

    capabilities = ops.declare(
        load, for_each, label_distances, score, nearest, nearest_unchecked, try_every_center, means,
        total, columns_of, gradient_terms, add_distances, d2_sampler, sparse_backend,
    )  # fmt: skip


def _or_empty(weights: HostArray | None) -> HostArray:
    """Kernels take no weights as an empty array, so that they are compiled once."""
    return NO_WEIGHTS if weights is None else weights
