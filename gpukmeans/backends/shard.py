"""The unit of work: some rows on one backend, with their private state."""

from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from gpukmeans.backends.limbs import sum_span
from gpukmeans.backends.protocol import (
    UNASSIGNED,
    Array,
    Backend,
    ClusterSums,
    HostArray,
    Lottery,
    Rows,
    Update,
)

SUM_COLUMNS_STEP = 8  # kernels read and write whole vectors of sums


class Shard:
    """Rows that are given centers and give back labels and exact sums."""

    def __init__(
        self,
        backend: Backend,
        rows: Rows,
        host_weights: HostArray | None,
        n_clusters: int,
        center_dtype: np.dtype[Any],
    ) -> None:
        self.backend = backend
        self.rows = rows
        self.host_weights = host_weights
        self.n_rows, self.n_features = rows.values.shape
        self.n_clusters = n_clusters
        self.center_dtype = center_dtype
        weights = None if host_weights is None else backend.load(host_weights[:, None])
        self._weights = None if weights is None else weights.values[:, 0]
        self._assigner = backend.assigner(rows, n_clusters)

        xp, span = backend.xp, sum_span(rows, weights)
        n_columns = (self.n_features // SUM_COLUMNS_STEP + 1) * SUM_COLUMNS_STEP
        self._sums = ClusterSums(
            limbs=backend.empty((n_clusters, len(span), n_columns), np.int64),
            first_limb=span.start,
            labels=xp.empty(self.n_rows, np.int32),
            moved=xp.zeros(1, np.int64),
        )

    def restart(self) -> None:
        """Begin a run, keeping whatever was prepared from the rows alone."""
        self._sums.limbs.fill(0)
        self._sums.labels.fill(UNASSIGNED)
        self._assigner.restart()

    def assign(self, centers: Array) -> None:
        """Label each row with its nearest center."""
        self.centers = centers
        self.labels = self._assigner.assign(centers)

    def means(self) -> Update:
        """Return the mean of each cluster."""
        return self._means_of(self.labels)

    def means_after_relocation(self) -> Update:
        """Return the means once the empty clusters, in order, have taken the farthest rows."""
        xp = self.backend.xp
        weight_limbs = self._sums.limbs[:, :, self.n_features]
        empty = xp.flatnonzero(~weight_limbs.any(axis=1))
        distances = self.backend.label_distances(self.rows, self.centers, self.labels)
        if self._weights is not None:
            distances[self._weights == 0] = -1.0
        cut = max(self.n_rows - len(empty), 0)
        far = xp.flatnonzero(distances >= xp.maximum(xp.partition(distances, cut)[cut], 0.0))
        far = far[xp.argsort(-distances[far], kind="stable")[: len(empty)]]
        labels = self.labels.copy()
        labels[far] = empty[: len(far)].astype(np.int32)
        return self._means_of(labels)

    def inertia(self) -> Fraction:
        """Return the exact weighted sum of distances under the last assignment."""
        return self._cost(self.centers, self.labels)

    @cached_property
    def total_weight(self) -> float:
        return float(self.n_rows if self._weights is None else self.backend.total(self._weights))

    @cached_property
    def mean_variance(self) -> float:
        """The weighted variance, averaged over columns. Known once means have been taken."""
        xp, sums = self.backend.xp, self._sums
        labels = xp.zeros(self.n_rows, np.int32)
        limbs = sums.limbs.sum(axis=0, keepdims=True)
        pooled = ClusterSums(limbs, sums.first_limb, labels, xp.zeros(1, np.int64))
        mean = self.backend.means(pooled, self.centers[:1], np.dtype(np.float64)).centers
        return float(self._cost(mean, labels)) / self.total_weight / int(self.n_features)

    def take(self, indices: Array) -> Array:
        """Return some rows as centers."""
        return self.backend.take(self.rows, self.backend.put(indices))

    def lottery(self, first_center: Array) -> Lottery:
        return self.backend.lottery(self.rows, self._weights, first_center)

    def _means_of(self, labels: Array) -> Update:
        self.backend.reduce(self.rows, self._weights, labels, self._sums)
        return self.backend.means(self._sums, self.centers, self.center_dtype)

    def _cost(self, centers: Array, labels: Array) -> Fraction:
        distances = self.backend.label_distances(self.rows, centers, labels)
        return self.backend.total(distances, self._weights)
