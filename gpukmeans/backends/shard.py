"""The unit of work: some rows on one backend, with their private state."""

from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from gpukmeans.backends import tickets
from gpukmeans.backends.array.arithmetic import as_centers, canonical_distance
from gpukmeans.backends.array.minimizers import to_tickets, weighted_medians
from gpukmeans.backends.metrics import EUCLIDEAN, SHORTEST
from gpukmeans.backends.protocol import (
    Array,
    Assigner,
    Backend,
    Centering,
    HostArray,
    Lottery,
    Rows,
    Update,
)

LARGEST_TERM = 1e250  # of a sum


class Shard:
    """Rows that are given centers, and give back labels and the centers that suit those."""

    def __init__(
        self,
        backend: Backend,
        rows: Rows,
        weights: Array | None,
        n_clusters: int,
        center_dtype: np.dtype[Any],
    ) -> None:
        self.backend, self.rows, self.metric = backend, rows, rows.metric
        self.n_rows, self.n_features = rows.values.shape
        self.n_clusters = n_clusters
        self.center_dtype = center_dtype
        self.weights = None if weights is None else backend.put(weights)
        self.n_zero_rows, self._fixed_cost = 0, Fraction()
        self._shares = self._weigh_directions() if self.metric.is_cosine else self.weights

    def restart(self) -> None:
        """Begin a run, keeping whatever was prepared from the rows alone."""
        self._centering.restart()
        self._assigner.restart()

    def assign(self, centers: Array) -> None:
        """Label each row with its nearest center."""
        self.centers = centers
        self.labels = self._assigner.assign(centers)
        self._distances: Array | None = None

    def distances(self) -> Array:
        """Return each row's distance to its center, under the last assignment. Read only."""
        if self._distances is None:
            self._distances = self.distances_to(self.centers, self.labels)
        return self._distances

    def distances_to(self, centers: Array, labels: Array) -> Array:
        return self.backend.label_distances(self.rows, centers, labels)

    def distances_between(self, some: Array, others: Array) -> Array:
        """Return the matrix of distances between two sets of centers."""
        rows = replace(self.rows, values=some)
        return self.backend.distance_matrix(rows, others, np.dtype(np.float64), as_roots=False)

    def distances_pairwise(self, some: Array, others: Array) -> Array:
        return canonical_distance(self.backend.xp, self.metric, some.T, others.T)

    def centering(self, n_clusters: int) -> Centering:
        """Return a way to find centers for labels other than the shard's own."""
        return self.backend.centering(self.rows, self._shares, n_clusters, self.center_dtype)

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def cluster_weights(self, labels: Array, n_clusters: int) -> HostArray:
        """Return each cluster's weight, rounded the same way on every device."""
        xp = self.backend.xp
        if self.weights is None:
            return self.backend.to_host(xp.bincount(labels, minlength=n_clusters)).astype(float)
        return self.backend.to_host(tickets.group_totals(xp, self.weights, labels, n_clusters))

    def farthest_members(self) -> Array:
        """Return the last row of greatest weight · distance in each cluster, or else row 0."""
        xp, costs = self.backend.xp, self.weighted(self.distances())
        greatest, rows = xp.zeros(self.n_clusters), xp.zeros(self.n_clusters, np.int32)
        xp.maximum.at(greatest, self.labels, costs)
        found = xp.flatnonzero(costs == greatest[self.labels]).astype(np.int32)
        xp.maximum.at(rows, self.labels[found], found)
        return rows

    def update(self) -> Update:
        """Return the best center for each cluster."""
        return self._centering.update(self.labels, self.centers)

    def update_after_relocation(self) -> Update:
        """Return the centers once the empty clusters, in order, have taken the farthest rows."""
        xp, empty = self.backend.xp, self._centering.empty_clusters()
        distances = self.distances()
        if self.weights is not None:
            distances = xp.where(self.weights == 0, -1.0, distances)
        cut = max(self.n_rows - len(empty), 0)
        far = xp.flatnonzero(distances >= xp.maximum(xp.partition(distances, cut)[cut], 0.0))
        far = far[xp.argsort(-distances[far], kind="stable")[: len(empty)]]
        labels = self.labels.copy()
        labels[far] = empty[: len(far)].astype(np.int32)
        return self._centering.update(labels, self.centers)

    def inertia(self) -> Fraction:
        """Return the exact weighted sum of distances under the last assignment."""
        return self.backend.total(self.distances(), self.weights) + self._fixed_cost

    def spread(self) -> float:
        """Return the typical squared Euclidean distance from a row, or direction, to its center."""
        if self.metric.has_means:
            mean = float(self.inertia() - self._fixed_cost) / self.total_weight
            return 2 * mean if self.metric.is_cosine else mean
        # These centers can ignore an outlier, which would then swamp a mean for good.
        xp = self.backend.xp
        squares = self.backend.label_distances(self._euclidean_rows, self.centers, self.labels)
        weights = xp.ones(self.n_rows) if self.weights is None else self.weights
        held = to_tickets(xp, weights[None], int(self.n_rows).bit_length())
        return float(weighted_medians(xp, squares[None, None], held)[0, 0])

    @cached_property
    def total_weight(self) -> float:
        return float(self.n_rows if self.weights is None else self.backend.total(self.weights))

    @cached_property
    def mean_variance(self) -> float:
        """The weighted variance of rows or directions, over all columns. Known after an update."""
        middle = self._centering.overall(self.centers[:1])
        rows = self.rows if self.metric.is_cosine else self._euclidean_rows
        labels = self.backend.xp.zeros(self.n_rows, np.int32)
        distances = self.backend.label_distances(rows, middle, labels)
        cost = float(self.backend.total(distances, self.weights)) / self.total_weight
        return (cost * (2 - cost) if self.metric.is_cosine else cost) / int(self.n_features)

    def take(self, indices: Array) -> Array:
        """Return some rows as centers."""
        points = self.backend.take(self.rows, self.backend.put(indices))
        return self.as_centers(points) if self.metric.is_cosine else points

    def as_centers(self, points: Array) -> Array:
        """Round any points as centers are rounded, and keep them where centers can be."""
        xp, points = self.backend.xp, self.backend.put(points)
        if not self.metric.is_cosine:
            points = xp.clip(points, -self.rows.largest, self.rows.largest)
        centers = as_centers(xp, self.metric, points, self.center_dtype)
        if self.metric.is_cosine:
            centers[:, 0] = xp.where(centers.any(axis=1), centers[:, 0], 1.0)
        return centers

    def lottery(self, first_center: Array) -> Lottery:
        return self.backend.lottery(self.rows, self.weights, first_center)

    @cached_property
    def _assigner(self) -> Assigner:
        return self.backend.assigner(self.rows, self.n_clusters)

    @cached_property
    def _centering(self) -> Centering:
        return self.centering(self.n_clusters)

    @property
    def _euclidean_rows(self) -> Rows:
        return replace(self.rows, metric=EUCLIDEAN)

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
