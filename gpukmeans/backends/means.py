"""Centers that come from exact sums: means, and for cosine mean directions."""

from typing import Any

import numpy as np

from gpukmeans.backends.limbs import sum_span
from gpukmeans.backends.protocol import UNASSIGNED, Array, Backend, ClusterSums, Rows, Update

SUM_COLUMNS_STEP = 8  # kernels read and write whole vectors of sums


class Means:
    """See `protocol.Centering`. Only the rows that moved are added and subtracted."""

    def __init__(
        self,
        backend: Backend,
        rows: Rows,
        weights: Array | None,
        n_clusters: int,
        dtype: np.dtype[Any],
    ) -> None:
        self.backend, self.rows, self.weights, self.dtype = backend, rows, weights, dtype
        n_rows, self.n_features = rows.values.shape
        span = sum_span(rows, None if weights is None else backend.load(weights[:, None]))
        n_columns = (self.n_features // SUM_COLUMNS_STEP + 1) * SUM_COLUMNS_STEP
        self.sums = ClusterSums(
            limbs=backend.empty((n_clusters, len(span), n_columns), np.int64),
            first_limb=span.start,
            labels=backend.xp.empty(n_rows, np.int32),
            moved=backend.xp.zeros(1, np.int64),
        )
        self.restart()

    def restart(self) -> None:
        self.sums.limbs.fill(0)
        self.sums.labels.fill(UNASSIGNED)

    def update(self, labels: Array, centers: Array) -> Update:
        self.backend.reduce(self.rows, self.weights, labels, self.sums)
        return self.backend.means(self.sums, centers, self.dtype, self.rows.metric.is_cosine)

    def empty_clusters(self) -> Array:
        weight_limbs = self.sums.limbs[:, :, self.n_features]
        return self.backend.xp.flatnonzero(~weight_limbs.any(axis=1))

    def overall(self, fallback: Array) -> Array:
        xp, sums = self.backend.xp, self.sums
        limbs = sums.limbs.sum(axis=0, keepdims=True)
        pooled = ClusterSums(limbs, sums.first_limb, sums.labels, xp.zeros(1, np.int64))
        as_direction = self.rows.metric.is_cosine
        return self.backend.means(pooled, fallback, np.dtype(np.float64), as_direction).centers
