"""The tuned GPU backend: the protocol's operations as Triton kernels."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import cupy
import numpy as np

from gpukmeans.backends import limbs
from gpukmeans.backends.chunks import ceil_div
from gpukmeans.backends.cuda import known_answer, status
from gpukmeans.backends.cuda.assigner import CudaAssigner
from gpukmeans.backends.cuda.card import Card
from gpukmeans.backends.cuda.cupy_backend import CupyBackend
from gpukmeans.backends.cuda.kernels import decision, distance, summing, tallying
from gpukmeans.backends.cuda.launcher import matrix_arguments, prepare
from gpukmeans.backends.cuda.tiles import STACKED, elementwise_tile, screens_for
from gpukmeans.backends.metrics import EUCLIDEAN, Metric
from gpukmeans.backends.protocol import Array, Assigner, ClusterSums, HostArray, Rows, Tally, Update

DISTANCE_ROWS = 128
MATRIX_ROWS, MATRIX_CENTERS = 32, 16
SCANNED_ROWS = 256
STACKED_ROWS, STACKED_CENTERS = 32, 16
SUMMED_ROWS = 4096
TALLIED_ROWS = 32


class TritonBackend(CupyBackend):
    """See `protocol.Backend`."""

    def __init__(self, card: Card, only_screen: str | None = None) -> None:
        super().__init__(card)
        self.only_screen = only_screen

    def screens_for(self, n_features: int, n_clusters: int) -> list[str]:
        return [self.only_screen] if self.only_screen else list(screens_for(n_features, n_clusters))

    @cached_property
    def status(self) -> status.Status:
        return status.Status(cupy)

    def verify(self, values: Array, metric: Metric, n_clusters: int, screen: str | None) -> None:
        known_answer.verify(self, values, metric, n_clusters, screen)

    def load(self, values: Array, metric: Metric = EUCLIDEAN) -> Rows:
        extremes = cupy.asarray(np.array([0.0, np.inf]).view(np.int64))

        def measure(part: Array) -> None:
            rows, columns = elementwise_tile(part.shape[1], 2048)
            n_programs = min(ceil_div(len(part), rows), 8 * self.card.n_multiprocessors)
            prepare(
                self.card, summing.magnitude_range, n_programs,
                *matrix_arguments(part), np.int32(len(part)), extremes,
                part.shape[1], rows, columns, warps=8,
            ).run()  # fmt: skip

        values = self.put(values, on_arrival=measure)
        largest, smallest = extremes.get().view(np.float64)
        return Rows(values, float(largest), float(smallest), metric)

    def distance_chunks(self, rows: Rows, centers: Array) -> Iterator[tuple[slice, Array]]:
        for chunk in self._chunks(len(rows.values), len(centers)):
            part = replace(rows, values=rows.values[chunk])
            yield chunk, self.distance_matrix(part, centers, np.dtype(np.float64), as_roots=False)

    def distance_matrix(
        self, rows: Rows, centers: Array, dtype: np.dtype[Any], as_roots: bool = True
    ) -> Array:
        self.verify(rows.values, rows.metric, 2, None)
        (n_rows, n_features), n_clusters = rows.values.shape, len(centers)
        matrix = cupy.empty((n_rows, n_clusters), dtype)
        n_programs = ceil_div(n_rows, MATRIX_ROWS) * ceil_div(n_clusters, MATRIX_CENTERS)
        prepare(
            self.card, distance.distance_matrix, n_programs,
            *matrix_arguments(rows.values), np.int32(n_rows), centers, np.int32(n_clusters), matrix,
            as_roots, n_features, rows.metric.p, MATRIX_ROWS, MATRIX_CENTERS, warps=8,
        ).run()  # fmt: skip
        return matrix

    def label_distances(self, rows: Rows, centers: Array, labels: Array) -> Array:
        n_rows, n_features = rows.values.shape
        distances = cupy.empty(n_rows, np.float64)
        prepare(
            self.card, distance.label_distances, ceil_div(n_rows, DISTANCE_ROWS),
            *matrix_arguments(rows.values), np.int32(n_rows), centers, labels, distances,
            n_features, rows.metric.p, DISTANCE_ROWS, warps=8,
        ).run()  # fmt: skip
        return distances

    def nearest_each(self, rows: Rows, centers: Array, problems: HostArray, labels: Array) -> None:
        n_problems, n_clusters, n_features = centers.shape
        self.verify(rows.values, rows.metric, n_clusters, STACKED)
        n_rows = len(labels) // n_problems
        prepare(
            self.card, decision.decide_in_stack, len(problems) * ceil_div(n_rows, STACKED_ROWS),
            *matrix_arguments(rows.values), np.int32(n_rows), centers, np.int32(n_clusters),
            self.put(problems.astype(np.int32)), labels,
            n_features, rows.metric.p, STACKED_ROWS, STACKED_CENTERS, warps=8,
        ).run()  # fmt: skip

    def _screen_once(self, rows: Rows, centers: Array) -> Array:
        points = self.frame_of(centers, rows.metric)
        return CudaAssigner(self, rows, len(centers), points).assign(rows, centers)

    def _screening_assigner(self, rows: Rows, n_clusters: int) -> Assigner:
        return CudaAssigner(self, rows, n_clusters, self.frame_of(rows.values, rows.metric))

    def reduce(self, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums) -> None:
        (n_rows, n_features), (_, n_limbs, width) = rows.values.shape, sums.limbs.shape
        tile_rows, columns = elementwise_tile(n_features + 1, 1024)
        prepare(
            self.card, summing.move_rows, ceil_div(n_rows, SCANNED_ROWS),
            *matrix_arguments(rows.values), np.int32(n_rows), *self._weights(weights), labels,
            sums.labels, sums.limbs, np.int32(sums.first_limb), np.int32(n_limbs), sums.moved,
            n_features, width, SCANNED_ROWS, min(tile_rows, 32), columns, warps=8,
        ).run()  # fmt: skip

    def means(
        self, sums: ClusterSums, centers: Array, dtype: np.dtype[Any], as_directions: bool
    ) -> Update:
        (n_clusters, n_features), (_, n_limbs, width) = centers.shape, sums.limbs.shape
        means = cupy.empty(centers.shape, np.float64)
        tile_rows, columns = elementwise_tile(max(n_features, 8), 256)
        prepare(
            self.card, summing.take_means, ceil_div(n_clusters, tile_rows),
            sums.limbs, np.int32(sums.first_limb), np.int32(n_limbs), sums.moved,
            np.int32(n_clusters), centers, means, self.status.counters,
            dtype == np.float32, int(as_directions), n_features, width, tile_rows, columns, warps=8,
        ).run()  # fmt: skip
        news = self.status.read()
        shift = float(limbs.to_fraction(news[: limbs.ALL_LIMBS]))
        return Update(means, shift, int(news[status.N_MOVED]), int(news[status.N_EMPTY]))

    def total(self, values: Array, weights: Array | None = None) -> Fraction:
        total = cupy.zeros(limbs.ALL_LIMBS, np.int64)
        prepare(
            self.card, summing.add_up, ceil_div(len(values), SUMMED_ROWS),
            values, *self._weights(weights), np.int32(len(values)), total, SUMMED_ROWS, warps=8,
        ).run()  # fmt: skip
        return limbs.to_fraction(total.get())

    def add_distances(self, distances: Array, seen: Tally, seeing: Tally) -> None:
        sizes = *(stride // distances.itemsize for stride in distances.strides), *distances.shape
        prepare(
            self.card, tallying.add_distances, ceil_div(distances.shape[1], TALLIED_ROWS),
            distances, *map(np.int32, sizes), seen.labels, seen.weights, seen.closing,
            seeing.labels, seeing.running, seeing.own, seeing.other, TALLIED_ROWS, warps=1,
        ).run()  # fmt: skip

    @cached_property
    def _one(self) -> Array:
        return cupy.ones(1, np.float64)

    def _weights(self, weights: Array | None) -> tuple[Array, np.int32]:
        """Return pointer and stride, so that one compiled kernel serves with and without."""
        return (self._one, np.int32(0)) if weights is None else (weights, np.int32(1))
