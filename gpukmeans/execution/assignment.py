"""An assignment of all rows to centers, and the two rules that Lloyd's algorithm alternates.

An assignment rule turns centers into an `Assignment`. A center rule turns that into new centers.
"""

import operator
from fractions import Fraction
from functools import cached_property, partial

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.protocol import ClusterSums, Update
from gpukmeans.execution import distinct, tasks
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.executors import collect
from gpukmeans.execution.labelings import Costs, Moved
from gpukmeans.execution.shard import Labeling, Nearest, Task, new_token
from gpukmeans.numerics import fixed_point
from gpukmeans.numerics.types import Array, HostArray


class Assignment:
    """It is lazy: shards label their rows when a result is first asked for."""

    def __init__(self, data: Dataset, labeling: Labeling) -> None:
        self.data, self.labeling, self.centers = data, labeling, labeling.centers
        self._score: ops.Score | None = None
        self._sums: ClusterSums | None = None

    def labels(self) -> Array:
        """The shards must be in this process."""
        data, labeling, xp = self.data, self.labeling, self.data.backend.xp
        return collect(data.executor, lambda s: [s.release_labels(labeling)], data.n_rows, xp)[0]

    def sums(self) -> ClusterSums:
        task = operator.methodcaller("sums", self.labeling)
        sums: ClusterSums = self.data.executor.reduce(task, ops.merged)
        self._sums = sums
        return sums

    @property
    def inertia(self) -> Fraction:
        """The exact weighted sum of distances."""
        if self._score is None:
            task = operator.methodcaller("score", self.labeling)
            self._score = self.data.executor.reduce(task, lambda a, b: ops.Score(a.cost + b.cost))
        return self._score.cost + self.data.weights.zero_weight

    @property
    def host_centers(self) -> HostArray:
        """Read only. On a GPU they may have come with the inertia."""
        known = self._score.centers if self._score else None
        return self.data.backend.to_host(self.centers) if known is None else known

    @cached_property
    def sizes(self) -> Array:
        """The rows of each cluster."""
        known = self._score.sizes if self._score else None
        return self._count(None) if known is None else known

    def weights(self) -> Array:
        """Return each cluster's weight, rounded the same way however the rows are split."""
        data = self.data
        if data.is_unweighted:
            return self.sizes.astype(np.float64)
        scale = float(fixed_point.scale_for(np, data.weights.largest, data.n_rows, bits=52))
        return self._count(operator.attrgetter("weights"), scale) / scale

    def is_empty(self) -> Array:
        """Say for each cluster whether it has no row of positive weight."""
        all_count = self.data.weights.n_positive == self.data.n_rows
        return (self.sizes if all_count else self._count(tasks.is_weighted)) == 0

    def spread(self) -> float:
        """Return the typical squared Euclidean distance from a row, or direction, to its center."""
        data = self.data
        if not data.metric.has_means:  # such centers ignore an outlier, which would swamp a mean
            return tasks.median_square(self.labeling, data.only_shard)
        mean = float(self.inertia - data.weights.zero_weight) / float(data.weights.total)
        return 2 * mean if data.metric.is_angular else mean

    def variance(self) -> float:
        """Return the weighted variance of all rows, or directions, averaged over the columns."""
        data, first = self.data, self.centers[:1]
        if data.variance is None:
            sums = self._sums or Assignment(data, Labeling(first)).sums()
            middle = Labeling(ops.pooled_means(data.backend, sums, first, data.metric))
            if data.metric.is_angular:
                cost = float(data.total(Costs(middle))) / float(data.weights.total)
                data.variance = cost * (2 - cost) / data.n_features
            else:
                squares = data.executor.reduce(partial(tasks.squares, middle), operator.add)
                data.variance = float(squares) / float(data.weights.total) / data.n_features
        return data.variance

    def costliest(self, count: int) -> HostArray:
        """Return rows of positive weight, by falling weight · distance; the lowest on a tie."""

        def best_of(*parts: tuple[HostArray, HostArray]) -> tuple[HostArray, HostArray]:
            values, rows = map(np.concatenate, zip(*parts, strict=True))
            order = np.lexsort((rows, -values))[:count]
            return values[order], rows[order]

        task = partial(tasks.farthest, self.labeling, max(count, 1), True)
        return best_of(self.data.executor.reduce(task, best_of))[1]

    def farthest_members(self) -> tuple[HostArray, HostArray]:
        """Return each cluster's greatest weight · distance, and the last row with it, or 0."""

        def better(a: tuple[HostArray, ...], b: tuple[HostArray, ...]) -> tuple[HostArray, ...]:
            wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]))
            return np.where(wins, a[0], b[0]), np.where(wins, a[1], b[1])

        task = partial(tasks.farthest_members, self.labeling)
        costs, rows = self.data.executor.reduce(task, better)
        return costs, np.maximum(rows, 0)

    def relocations(self) -> tuple[HostArray, HostArray]:
        """Return the farthest distinct rows, and the empty clusters that take them."""
        empty = np.flatnonzero(self.is_empty())
        if not len(empty):
            return empty, empty
        task = partial(distinct.farthest, self.labeling, len(empty))
        far = self.data.executor.reduce(task, partial(distinct.merged, len(empty)))
        return np.array([each.row for each in far], np.int64), empty[: len(far)]

    def relocated(self) -> "Assignment":
        return self.moved(*self.relocations())

    def moved(self, rows: HostArray, targets: HostArray) -> "Assignment":
        """Return the same assignment with some rows put into other clusters."""
        base = self.labeling
        return Assignment(self.data, Moved(self.centers, base, rows, targets, run=base.run))

    def _count(self, weights_of: Task | None, scale: float = 1.0) -> Array:
        task = partial(tasks.count, self.labeling, weights_of, scale)
        return self.data.executor.reduce(task, operator.add)


class NearestCenter:
    """The assignment rule of k-means, for one run. Shards carry bounds and sums within a run."""

    def __init__(self, data: Dataset) -> None:
        self.data, self._run = data, new_token()
        self._last = self._ahead = Assignment(data, Nearest(None))

    def __call__(self, centers: Array) -> Assignment:
        """The same array gives the same assignment, with all that is known about it."""
        if centers is not self._last.centers:
            self._last = self._ahead if centers is self._ahead.centers else self._new(centers)
        return self._last

    def prefetch(self, centers: Array) -> None:
        """Right after an update, let a GPU start on the assignment that is likely to come next."""
        if self.data.backend.runs_ahead and self.data.keeps_sums:
            self._ahead = self._new(centers)
            self.data.only_shard.prefetch(self._ahead.labeling)

    def _new(self, centers: Array) -> Assignment:
        return Assignment(self.data, Nearest(centers, run=self._run))


def best_centers(assignment: Assignment) -> Update:
    """The center rule of the dataset's metric: the point of least cost for each cluster."""
    data, labeling = assignment.data, assignment.labeling
    if not data.keeps_sums:
        minimizer = data.only_shard.minimizer(labeling, data.center_dtype)
        return minimizer.update(data.only_shard.labels(labeling), labeling.centers)
    sums = assignment.sums()
    return ops.means(data.backend, sums, labeling.centers, data.center_dtype, data.metric)
