"""The means of sparse rows.

Exact sums for all clusters would take several times the memory of the centers, and far more than
the rows. So none are kept: they are added up afresh, a few clusters at a time.
"""

from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.protocol import UNASSIGNED, Backend, Rows, Update
from gpukmeans.numerics.chunks import ceil_div, row_chunks
from gpukmeans.numerics.types import Array

MAX_BATCHES = 64  # each looks at every label


class SparseMeans:
    """See `ops.Minimizer`."""

    def __init__(self, backend: Any, rows: Rows, weights: Array | None, dtype: Any) -> None:
        self.backend, self.rows, self.weights, self.dtype = backend, rows, weights, dtype
        self.labels = backend.xp.full(len(rows.values), UNASSIGNED, np.int32)
        self.weight_range = ops.range_of(backend, weights)

    def update(self, labels: Array, centers: Array) -> Update:
        backend, xp, (n_clusters, n_features) = self.backend, self.backend.xp, centers.shape
        if self.weights is not None:
            labels = xp.where(self.weights > 0, labels, UNASSIGNED)
        n_moved, self.labels = int((labels != self.labels).sum()), labels.copy()
        means, n_empty = backend.empty(centers.shape, np.float64), []

        def find(dense: Backend, batch: slice) -> None:
            sums = ops.empty_sums(dense, self.rows, self.weight_range, batch.stop - batch.start)
            is_member = (labels >= batch.start) & (labels < batch.stop)
            places = xp.where(is_member, labels - batch.start, UNASSIGNED)
            backend.reduce(self.rows, self.weights, places, sums)
            found = ops.means(dense, sums, centers[batch], self.dtype, self.rows.metric)
            means[batch] = found.centers
            n_empty.append(found.n_empty)

        size = min(backend.chunk_size, means.size // backend.n_threads)
        size = max(size, ceil_div(n_clusters, MAX_BATCHES) * n_features)
        ops.for_each(backend, find, list(row_chunks(n_clusters, n_features, size)))
        ids = xp.arange(n_clusters).astype(np.int32)
        shifts = ops.label_distances(backend.dense, Rows(means, np.inf, 0.0), centers, ids)
        return Update(means, float(ops.total(backend, shifts)), n_moved, sum(n_empty))
