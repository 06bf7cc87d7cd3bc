"""All the rows of a job, over however many shards. This is what algorithms work on."""

import operator
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpukmeans.backends.array.minimizers import to_tickets, weighted_medians
from gpukmeans.backends.protocol import Backend, ClusterSums, Rows, Score, Update
from gpukmeans.backends.selection import Job, cpu_backend
from gpukmeans.backends.sparse.matrix import SparseMatrix, working_columns
from gpukmeans.execution import distinct, tasks
from gpukmeans.execution.executors import Executor, Solo
from gpukmeans.execution.labelings import Labeling, Moved, Nearest, Shares, new_token
from gpukmeans.execution.shard import Shard
from gpukmeans.numerics import fixed_point, limbs
from gpukmeans.numerics.arithmetic import output_dtype, widen
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray

MAX_HOST_PRODUCTS = 1 << 22  # of work on centers alone

# Makes a dataset of some rows of another, with new weights.
Subsetter = Callable[["Dataset", HostArray, HostArray], "Dataset"]


class Dataset:
    """Centers live on `backend`: that of the only shard, or else the CPU.

    `matrix` is consulted for its shape and dtype alone.
    """

    def __init__(
        self,
        backend: Backend,
        executor: Executor,
        matrix: Any,
        metric: Metric,
        n_clusters: int,
        subsetter: Subsetter | None = None,
    ) -> None:
        self.backend, self.executor, self.metric, self.n_clusters = (
            backend,
            executor,
            metric,
            n_clusters,
        )
        self.n_rows, self.n_features = map(int, matrix.shape)
        self.working_columns = working_columns(matrix)
        self._keeps_sums = metric.has_means and not isinstance(matrix, SparseMatrix)
        self.dtype: np.dtype[Any] = matrix.dtype
        self.center_dtype = output_dtype(matrix)
        self.solo = executor.shard if isinstance(executor, Solo) else None
        self._subsetter = subsetter
        self.restart()

    @classmethod
    def whole(
        cls,
        backend: Backend,
        matrix: Array,
        weights: Array | None,
        n_clusters: int,
        metric: Metric = EUCLIDEAN,
    ) -> "Dataset":
        shard = Shard(backend, lambda: matrix, range(matrix.shape[0]), weights, metric)
        return cls(backend, Solo(shard), matrix, metric, n_clusters)

    @property
    def only_shard(self) -> Shard:
        """For the jobs that are always planned with all rows in one shard."""
        assert self.solo is not None
        return self.solo

    # The steps of Lloyd's algorithm

    def restart(self) -> None:
        """Begin a run, keeping whatever was prepared from the rows alone."""
        self.nearest = self._ahead = Nearest(None, run=new_token())

    def assign(self, centers: Array) -> None:
        """Label each row with its nearest center. Shards do so when they are next asked."""
        if centers is not self.nearest.centers:
            is_ahead = centers is self._ahead.centers
            self.nearest = self._ahead if is_ahead else Nearest(centers, run=self.nearest.run)
            self._score: Score | None = None
            self._sizes: HostArray | None = None

    def prefetch(self, centers: Array) -> None:
        """Right after `update`, let a GPU start on the assignment that is likely to come next."""
        if self.solo and self._keeps_sums and self.backend.runs_ahead:
            self._ahead = Nearest(centers, run=self.nearest.run)
            self.solo.prefetch(self._ahead)

    def update(self, labeling: Labeling | None = None) -> Update:
        """Return the best center for each cluster."""
        labeling = labeling or self.nearest
        if self.solo and not self._keeps_sums:
            minimizers = self.solo.minimizers(labeling, self.center_dtype)
            return minimizers.update(self.solo.labels(labeling), labeling.centers)
        sums = self._sums(labeling)
        if labeling.run is not None:
            self._last_sums = sums
        return self.backend.means(sums, labeling.centers, self.center_dtype, self.metric.is_angular)

    def update_after_relocation(self) -> Update:
        """Return the centers once the empty clusters, in order, have taken the farthest rows."""
        return self.update(self.moved(*self.relocations()))

    def relocations(self) -> tuple[HostArray, HostArray]:
        """Return the farthest distinct rows, and the clusters without weight that take them."""
        empty = np.flatnonzero(self.sizes(only_weighted=True) == 0)
        if not len(empty):
            return empty, empty
        question = partial(distinct.farthest, self.nearest, len(empty))
        far = self.executor.fold(question, partial(distinct.merged, len(empty)))
        return np.array([each.row for each in far], np.int64), empty[: len(far)]

    def labels(self, labeling: Labeling | None = None) -> Array:
        """Return these labels or the last assignment, from shards of this process."""
        chosen = labeling or self.nearest
        if self.solo:
            return self.solo.release_labels(chosen)
        labels = np.empty(self.n_rows, np.int32)

        def write(shard: Shard) -> None:
            part = shard.backend.to_host(shard.labels(chosen))
            labels[shard.first : shard.first + shard.n_rows] = part

        self.executor.each(write)
        return labels

    def inertia(self) -> Fraction:
        """Return the exact weighted sum of distances under the last assignment."""
        if self._score is None and self.solo:
            self._score = self.solo.score(self.nearest)
        elif self._score is None:
            self._score = Score(self.executor.fold(partial(tasks.cost, self.nearest), operator.add))
        return self._score.cost + self.weights.zero_weight

    def spread(self) -> float:
        """Return the typical squared Euclidean distance from a row, or direction, to its center."""
        if self.solo is None or self.metric.has_means:
            mean = float(self.inertia() - self.weights.zero_weight) / float(self.weights.total)
            return 2 * mean if self.metric.is_angular else mean
        # These centers can ignore an outlier, which would then swamp a mean for good.
        xp, shard = self.backend.xp, self.solo
        squares = shard.squared_distances(self.nearest.centers, shard.labels(self.nearest))
        held = to_tickets(xp, shard.weighted(xp.ones(self.n_rows))[None], self.n_rows.bit_length())
        return float(weighted_medians(xp, squares[None, None], held)[0, 0])

    @cached_property
    def mean_variance(self) -> float:
        """The weighted variance of rows or directions, over all columns. Known after an update."""
        first, is_angular = self.nearest.centers[:1], self.metric.is_angular
        sums = self._last_sums if self._keeps_sums else self._sums(Labeling(first))
        sums = limbs.pooled(self.backend.xp, sums)
        middle = Labeling(self.backend.means(sums, first, np.dtype(np.float64), is_angular).centers)
        if is_angular:
            cost = float(self.total(Shares(middle))) / float(self.weights.total)
            return cost * (2 - cost) / self.n_features
        squares = self.executor.fold(partial(tasks.squared_distances, middle), operator.add)
        return float(squares) / float(self.weights.total) / self.n_features

    # Facts about the rows

    @cached_property
    def largest(self) -> float:
        """The greatest magnitude; not finite if any value is not."""
        return float(np.max(self.executor.each(operator.attrgetter("rows.largest"))))

    @cached_property
    def weights(self) -> tasks.Weights:
        parts = zip(*self.executor.each(tasks.weights), strict=True)
        merges: list[Callable[[Any], Any]] = [sum, max, sum, max, sum, sum]
        return tasks.Weights(*(merge(part) for merge, part in zip(merges, parts, strict=True)))

    @property
    def is_unweighted(self) -> bool:
        return self.weights.total == self.n_rows and self.weights.largest == 1

    def total(self, shares: Shares) -> Fraction:
        found: Fraction = self.executor.fold(partial(tasks.total, shares), operator.add)
        return found

    def sizes(self, labeling: Labeling | None = None, only_weighted: bool = False) -> HostArray:
        """Count each cluster's rows. The result is read only."""
        labeling = labeling or self.nearest
        only_weighted = only_weighted and self.weights.n_positive < self.n_rows
        is_kept = labeling is self.nearest and not only_weighted
        if is_kept and self._sizes is None and self._score:
            self._sizes = self._score.sizes
        if is_kept and self._sizes is not None:
            return self._sizes
        question = partial(tasks.sizes, labeling, only_weighted)
        found: HostArray = self.executor.fold(question, operator.add)
        if is_kept:
            self._sizes = found
        return found

    def cluster_weights(self, labeling: Labeling) -> HostArray:
        """Return each cluster's weight, rounded the same way however the rows are split."""
        if self.is_unweighted:
            return self.sizes(labeling).astype(np.float64)
        rate = float(fixed_point.scale_for(np, self.weights.largest, self.n_rows, bits=52))
        held: HostArray = self.executor.fold(partial(tasks.cluster_tickets, labeling, rate), np.add)
        return held / rate

    def costliest(self, labeling: Labeling, count: int) -> HostArray:
        """Return rows of positive weight, by falling weight · distance; the lowest on a tie."""

        def best_of(*parts: tuple[HostArray, HostArray]) -> tuple[HostArray, HostArray]:
            values, rows = map(np.concatenate, zip(*parts, strict=True))
            order = np.lexsort((rows, -values))[:count]
            return values[order], rows[order]

        question = partial(tasks.farthest, labeling, max(count, 1), True)
        return best_of(self.executor.fold(question, best_of))[1]

    def farthest_members(self) -> tuple[HostArray, HostArray]:
        """Return each cluster's greatest weight · distance, and the last row with it, or 0."""

        def better(a: tuple[HostArray, ...], b: tuple[HostArray, ...]) -> tuple[HostArray, ...]:
            wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]))
            return np.where(wins, a[0], b[0]), np.where(wins, a[1], b[1])

        costs, rows = self.executor.fold(partial(tasks.farthest_members, self.nearest), better)
        return costs, np.maximum(rows, 0)

    def moved(self, rows: HostArray, targets: HostArray) -> Moved:
        """Return the last assignment with some rows put into other clusters."""
        return Moved(self.nearest.centers, self.nearest, rows, targets, run=self.nearest.run)

    def at(self, rows: HostArray, values_of: Callable[[Shard], Array]) -> HostArray:
        """Return some rows' entries of an array that each shard can make."""
        order, starts = np.argsort(rows, kind="stable"), np.array(self.executor.starts)
        only = np.unique(starts[np.searchsorted(starts, rows, side="right") - 1]).tolist()
        found = np.concatenate(
            self.executor.each(partial(tasks.at_rows, values_of, rows[order]), only)
        )
        return found if (np.diff(order) > 0).all() else found[np.argsort(order)]

    def subset(self, rows: HostArray, weights: HostArray) -> "Dataset":
        if self._subsetter is not None:
            return self._subsetter(self, rows, weights)
        values = self.only_shard.rows.values[self.backend.put(rows)]
        return Dataset.whole(self.backend, values, weights, self.n_clusters, self.metric)

    # Centers

    def take(self, rows: Array) -> Array:
        """Return some rows as centers."""
        if self.solo:
            points = self.backend.take(self.solo.rows, self.backend.put(rows))
        else:
            points = widen(np, self.at(rows, tasks.values_of))
        return self.as_centers(points) if self.metric.is_angular else points

    def to_host(self, centers: Array) -> HostArray:
        """The result is read only. Those of the last assignment may have come with its inertia."""
        known = self._score.centers if centers is self.nearest.centers and self._score else None
        return self.backend.to_host(centers) if known is None else known

    def as_centers(self, points: Array) -> Array:
        """Round any points as centers are rounded, and keep them where centers can be."""
        points = self.backend.xp.ascontiguousarray(self.backend.put(points))
        return self.extrapolate(points, points, 0.0)

    def extrapolate(self, centers: Array, earlier: Array, share: float) -> Array:
        """Carry centers on by a share of their step from earlier ones."""
        return self.backend.extrapolate(
            centers, earlier, share, self.largest, self.metric, self.center_dtype
        )

    def backend_for(self, centers: HostArray, n_others: int) -> Backend:
        """Say where to compare centers. For a few, the CPU is done before a GPU could answer."""
        job = Job(centers, n_others, metric=self.metric)
        is_small = self.backend.xp is not np and job.n_products <= MAX_HOST_PRODUCTS
        return cpu_backend(1, job) if is_small else self.backend

    def distances_on(self, backend: Backend, some: Array, others: Array) -> Array:
        """Return the matrix of distances between two sets of centers on that backend."""
        rows = Rows(some, self.largest, 0.0, self.metric)
        return backend.distance_matrix(rows, others, np.dtype(np.float64), as_roots=False)

    def distances_between(self, some: HostArray, others: HostArray) -> HostArray:
        backend = self.backend_for(some, len(others))
        return backend.to_host(self.distances_on(backend, backend.put(some), backend.put(others)))

    def distances_pairwise(self, some: HostArray, others: HostArray) -> HostArray:
        found: HostArray = self.metric.distances(np, some.T, others.T)
        return found

    def _sums(self, labeling: Labeling) -> ClusterSums:
        if self.solo:  # they stay on the device
            return self.solo.sums(labeling)
        sums: ClusterSums = self.executor.fold(partial(tasks.sums, labeling), limbs.merged)
        return replace(sums, limbs=np.require(sums.limbs, requirements=["C", "W"]))
