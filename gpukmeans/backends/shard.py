"""The unit of work: some rows on one backend, with their private state."""

from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from gpukmeans.backends.array.arithmetic import as_centers
from gpukmeans.backends.array.minimizers import to_tickets, weighted_medians
from gpukmeans.backends.metrics import EUCLIDEAN, SHORTEST
from gpukmeans.backends.protocol import Array, Backend, HostArray, Lottery, Rows, Update

LARGEST_TERM = 1e250  # of a sum


class Shard:
    """Rows that are given centers, and give back labels and the centers that suit those."""

    def __init__(
        self,
        backend: Backend,
        rows: Rows,
        host_weights: HostArray | None,
        n_clusters: int,
        center_dtype: np.dtype[Any],
    ) -> None:
        self.backend, self.rows, self.metric = backend, rows, rows.metric
        self.n_rows, self.n_features = rows.values.shape
        self.n_clusters = n_clusters
        self.center_dtype = center_dtype
        self.weights = None if host_weights is None else backend.put(host_weights)
        self.n_zero_rows, self._fixed_cost = 0, Fraction()
        shares = self._weigh_directions() if self.metric.is_cosine else self.weights
        self._assigner = backend.assigner(rows, n_clusters)
        self._centering = backend.centering(rows, shares, n_clusters, center_dtype)

    def restart(self) -> None:
        """Begin a run, keeping whatever was prepared from the rows alone."""
        self._centering.restart()
        self._assigner.restart()

    def assign(self, centers: Array) -> None:
        """Label each row with its nearest center."""
        self.centers = centers
        self.labels = self._assigner.assign(centers)

    def update(self) -> Update:
        """Return the best center for each cluster."""
        return self._centering.update(self.labels, self.centers)

    def update_after_relocation(self) -> Update:
        """Return the centers once the empty clusters, in order, have taken the farthest rows."""
        xp, empty = self.backend.xp, self._centering.empty_clusters()
        distances = self.backend.label_distances(self.rows, self.centers, self.labels)
        if self.weights is not None:
            distances[self.weights == 0] = -1.0
        cut = max(self.n_rows - len(empty), 0)
        far = xp.flatnonzero(distances >= xp.maximum(xp.partition(distances, cut)[cut], 0.0))
        far = far[xp.argsort(-distances[far], kind="stable")[: len(empty)]]
        labels = self.labels.copy()
        labels[far] = empty[: len(far)].astype(np.int32)
        return self._centering.update(labels, self.centers)

    def inertia(self) -> Fraction:
        """Return the exact weighted sum of distances under the last assignment."""
        return self._cost(self.rows, self.centers, self.labels) + self._fixed_cost

    def spread(self) -> float:
        """Return the typical squared Euclidean distance from a row, or direction, to its center."""
        if self.metric.has_means:
            mean = float(self._cost(self.rows, self.centers, self.labels)) / self.total_weight
            return 2 * mean if self.metric.is_cosine else mean
        # These centers can ignore an outlier, which would then swamp a mean for good.
        xp = self.backend.xp
        squares = self.backend.label_distances(self._euclidean_rows, self.centers, self.labels)
        weights = xp.ones(self.n_rows) if self.weights is None else self.weights
        tickets = to_tickets(xp, weights[None], int(self.n_rows).bit_length())
        return float(weighted_medians(xp, squares[None, None], tickets)[0, 0])

    @cached_property
    def total_weight(self) -> float:
        return float(self.n_rows if self.weights is None else self.backend.total(self.weights))

    @cached_property
    def mean_variance(self) -> float:
        """The weighted variance of rows or directions, over all columns. Known after an update."""
        middle = self._centering.overall(self.centers[:1])
        rows = self.rows if self.metric.is_cosine else self._euclidean_rows
        labels = self.backend.xp.zeros(self.n_rows, np.int32)
        cost = float(self._cost(rows, middle, labels)) / self.total_weight
        return (cost * (2 - cost) if self.metric.is_cosine else cost) / int(self.n_features)

    def take(self, indices: Array) -> Array:
        """Return some rows as centers."""
        points = self.backend.take(self.rows, self.backend.put(indices))
        return as_centers(self.backend.xp, self.metric, points, self.center_dtype)

    def lottery(self, first_center: Array) -> Lottery:
        return self.backend.lottery(self.rows, self.weights, first_center)

    @property
    def _euclidean_rows(self) -> Rows:
        return replace(self.rows, metric=EUCLIDEAN)

    def _cost(self, rows: Rows, centers: Array, labels: Array) -> Fraction:
        return self.backend.total(self.backend.label_distances(rows, centers, labels), self.weights)

    def _weigh_directions(self) -> Array:
        """Return weight / length. A zero row is at distance 1 from any center, so has no say."""
        backend, xp = self.backend, self.backend.xp
        origin, labels = xp.zeros((1, self.n_features)), xp.zeros(self.n_rows, np.int32)
        lengths = xp.sqrt(backend.label_distances(self._euclidean_rows, origin, labels))
        is_zero = lengths < SHORTEST
        self.n_zero_rows = int(is_zero.sum())
        if self.n_zero_rows:
            self._fixed_cost = backend.total(is_zero.astype(np.float64), self.weights)
            self.weights = xp.where(is_zero, 0.0, 1.0 if self.weights is None else self.weights)
            lengths[is_zero] = 1.0
        with np.errstate(over="ignore"):
            shares = (1.0 if self.weights is None else self.weights) / lengths
        if not 0 < (largest := float(shares.max())) * max(self.rows.largest, 1) < LARGEST_TERM:
            raise ValueError(
                f"sample_weight over a row's length reaches {largest:g}; rescale either."
                if largest
                else "The cosine needs directions, but every row of positive weight is zero."
            )
        return shares
