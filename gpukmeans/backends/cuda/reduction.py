"""Launching the kernels that keep the clusters' sums and take their means."""

from typing import Any
from weakref import WeakKeyDictionary, proxy

import cupy
import numpy as np

from gpukmeans.backends.cuda.checks import known_answers as checks
from gpukmeans.backends.cuda.checks.first_use import verify
from gpukmeans.backends.cuda.cupy_backend import CupyBackend
from gpukmeans.backends.cuda.kernels import centers as center_kernels
from gpukmeans.backends.cuda.kernels import reduction
from gpukmeans.backends.cuda.launcher import Launch, launch, matrix_arguments, prepare
from gpukmeans.backends.cuda.tiles import block_for, power_of_two
from gpukmeans.backends.protocol import ClusterSums
from gpukmeans.numerics.chunks import ceil_div, round_up
from gpukmeans.numerics.types import Array

SCANNED_VALUES = 1 << 12  # in the rows whose labels a warp compares at a time
MOVING_WARPS = 32  # for each multiprocessor
SORTED_ROWS, SORTED_CLUSTERS = 2048, 512  # at a time
RUN_ROWS = 256
# Rows are sorted in blocks, with so many for each cluster. Each run of a label costs its atomics.
BLOCK_ROWS_PER_CLUSTER, MIN_BLOCK_ROWS = 32, 4096
MIN_SORTED_ROWS, MIN_SORTED_ROWS_PER_CLUSTER = 2048, 8


class Reducer:
    """It keeps the launches for each `ClusterSums`, since an iteration must prepare none."""

    def __init__(self, backend: CupyBackend) -> None:
        self.backend, self.card = proxy(backend), backend.card
        self._moves: WeakKeyDictionary[ClusterSums, Launch] = WeakKeyDictionary()
        self._means: WeakKeyDictionary[ClusterSums, dict[Any, Launch]] = WeakKeyDictionary()

    def move(self, values: Array, weights: Array | None, labels: Array, sums: ClusterSums) -> None:
        """The same sums always come with the same rows and weights, though at any address."""
        if not (prepared := self._moves.get(sums)):
            verify(self.backend, checks.check_moves, values)
            n_rows, n_features = values.shape
            rows, columns, warps = block_for("move_rows", n_features)
            n_programs = MOVING_WARPS // warps * self.backend.n_multiprocessors
            n_scanned = min(max(SCANNED_VALUES // power_of_two(n_features), 8), 64)
            prepared = self._moves[sums] = prepare(
                self.card, reduction.move_rows, min(ceil_div(n_rows, n_scanned), n_programs),
                *self._arguments(values, weights, labels, sums), n_features, sums.limbs.shape[2],
                n_scanned, rows, columns, warps=warps,
            )  # fmt: skip
        if weights is None:
            prepared.run(X=values, labels=labels)
        else:
            prepared.run(X=values, labels=labels, weights=weights)

    def add_all(
        self, values: Array, weights: Array | None, labels: Array, sums: ClusterSums
    ) -> None:
        if len(labels) < max(MIN_SORTED_ROWS, MIN_SORTED_ROWS_PER_CLUSTER * len(sums.limbs)):
            self.move(values, weights, labels, sums)
        else:
            block_rows = max(BLOCK_ROWS_PER_CLUSTER * len(sums.limbs), MIN_BLOCK_ROWS)
            self.add_sorted(values, weights, labels, sums, round_up(block_rows, RUN_ROWS))

    def add_sorted(
        self,
        values: Array,
        weights: Array | None,
        labels: Array,
        sums: ClusterSums,
        block_rows: int,
    ) -> None:
        verify(self.backend, checks.check_first_sums, values)
        (n_rows, n_features), (n_clusters, n_limbs, width) = values.shape, sums.limbs.shape
        order, ends = self.sort(labels, n_clusters, block_rows)
        rows, columns, warps = block_for("add_sorted_rows", n_features)
        n_tiles = ceil_div(n_features, columns) + 1
        launch(
            self.card, reduction.add_sorted_rows,
            ceil_div(n_rows, RUN_ROWS) * ceil_div(n_limbs, 2) * n_tiles,
            *self._arguments(values, weights, labels, sums), order, ends, np.int32(n_clusters),
            np.int32(block_rows), n_features, width, RUN_ROWS, rows, columns, warps=warps,
        )  # fmt: skip

    def sort(self, labels: Array, n_clusters: int, block_rows: int) -> tuple[Array, Array]:
        """See `sort_rows`."""
        verify(self.backend, checks.check_sort)
        n_blocks = ceil_div(len(labels), block_rows)
        order, ends = cupy.empty_like(labels), cupy.empty((n_blocks, n_clusters), np.int32)
        launch(
            self.card, reduction.sort_rows, n_blocks,
            labels, np.int32(len(labels)), np.int32(n_clusters), np.int32(block_rows), order, ends,
            SORTED_ROWS, SORTED_CLUSTERS, warps=16,
        )  # fmt: skip
        return order, ends

    def means_launch(
        self, sums: ClusterSums, centers: Array, dtype: np.dtype[Any], as_directions: bool
    ) -> Launch:
        """Return a launch that still needs its `old`, `new` and `status`."""
        launches = self._means.get(sums) or self._means.setdefault(sums, {})
        if not (prepared := launches.get((dtype, as_directions))):
            (n_clusters, n_features), (_, n_limbs, width) = centers.shape, sums.limbs.shape
            verify(self.backend, checks.check_means, None, n_features, as_directions)
            rows, columns, warps = block_for("take_means", n_features)
            prepared = launches[dtype, as_directions] = prepare(
                self.card, center_kernels.take_means, ceil_div(n_clusters, rows),
                sums.limbs, np.int32(sums.first_limb), np.int32(n_limbs), sums.moved,
                np.int32(n_clusters), centers, centers, sums.moved, np.int32(dtype == np.float32),
                int(as_directions), n_features, width, rows, columns, warps=warps,
            )  # fmt: skip
        return prepared

    def _arguments(
        self, values: Array, weights: Array | None, labels: Array, sums: ClusterSums
    ) -> tuple[Any, ...]:
        return (
            *matrix_arguments(values, wide_loads=False), np.int32(len(values)),
            *self.backend.weight_arguments(weights), labels, sums.labels, sums.limbs,
            np.int32(sums.first_limb), np.int32(sums.limbs.shape[1]), sums.moved,
        )  # fmt: skip
