"""All the rows of a job, over however many shards. This is what algorithms work on."""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.job import Job
from gpukmeans.backends.protocol import Backend, Rows
from gpukmeans.backends.selection import cpu_backend
from gpukmeans.backends.sparse.matrix import SparseMatrix, working_columns
from gpukmeans.execution import tasks
from gpukmeans.execution.executors import Executor
from gpukmeans.execution.labelings import Costs
from gpukmeans.execution.shard import LocalExecutor, Shard, Task
from gpukmeans.numerics.arithmetic import output_dtype, widen
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray

MAX_HOST_PRODUCTS = 1 << 22  # of work on centers alone

# Makes a dataset of some rows of another, with new weights, for so many clusters.
Subsetter = Callable[["Dataset", HostArray, HostArray, int], "Dataset"]


class Dataset:
    """Centers live on `backend`: that of the only shard, or else the CPU.

    `matrix` is consulted for its shape and dtype alone.
    """

    def __init__(
        self, backend: Backend, executor: Executor, matrix: Any, metric: Metric, subset: Subsetter
    ) -> None:
        self.backend, self.executor, self.metric, self._subset = backend, executor, metric, subset
        self.n_rows, self.n_features = map(int, matrix.shape)
        self.working_columns = working_columns(matrix)
        self.keeps_sums = metric.has_means and not isinstance(matrix, SparseMatrix)
        self.dtype: np.dtype[Any] = matrix.dtype
        self.center_dtype = output_dtype(matrix)
        self.variance: float | None = None  # kept here once an `Assignment` has measured it

    @classmethod
    def whole(
        cls, backend: Backend, matrix: Array, weights: Array | None, metric: Metric = EUCLIDEAN
    ) -> "Dataset":
        shard = Shard(backend, lambda: matrix, range(matrix.shape[0]), weights, metric)
        return cls(backend, LocalExecutor(shard), matrix, metric, _copied_subset)

    @property
    def only_shard(self) -> Shard:
        """For the jobs that are always planned with all rows in one shard."""
        assert self.executor.shard is not None
        return self.executor.shard

    # Rows

    @cached_property
    def largest(self) -> float:
        """The greatest magnitude; not finite if any value is not."""
        return float(np.max(self.executor.map(operator.attrgetter("rows.largest"))))

    @cached_property
    def weights(self) -> tasks.Weights:
        parts = zip(*self.executor.map(tasks.weights), strict=True)
        merges: list[Callable[[Any], Any]] = [sum, max, sum, max, sum, sum]
        return tasks.Weights(*(merge(part) for merge, part in zip(merges, parts, strict=True)))

    @property
    def is_unweighted(self) -> bool:
        return self.weights.total == self.n_rows and self.weights.largest == 1

    def total(self, costs: Costs) -> Fraction:
        return Fraction(self.executor.reduce(partial(tasks.total, costs), operator.add))

    def largest_of(self, costs: Costs) -> Array:
        return self.executor.reduce(partial(tasks.largest, costs), max)

    def at(self, rows: HostArray, task: Task) -> HostArray:
        """Return some rows' entries of an array that each shard can make."""
        order, starts = np.argsort(rows, kind="stable"), np.array(self.executor.starts)
        only = np.unique(starts[np.searchsorted(starts, rows, side="right") - 1]).tolist()
        found = np.concatenate(self.executor.map(partial(tasks.at_rows, task, rows[order]), only))
        return found if (np.diff(order) > 0).all() else found[np.argsort(order)]

    def values_at(self, rows: HostArray) -> Array:
        """Return some rows in their own dtype."""
        if not (shard := self.executor.shard):
            return self.at(rows, operator.attrgetter("rows.values"))
        values = shard.rows.values
        # `take` is several times faster, but would first copy any other array whole.
        if isinstance(values, np.ndarray) and values.flags.c_contiguous and values.flags.aligned:
            return values.take(rows, axis=0)
        return values[self.backend.put(rows)]

    def subset(self, rows: HostArray, weights: HostArray, n_clusters: int) -> "Dataset":
        return self._subset(self, rows, weights, n_clusters)

    # Centers

    def take(self, rows: Array) -> Array:
        """Return some rows as centers."""
        if shard := self.executor.shard:
            points = ops.take(self.backend, shard.rows, self.backend.put(rows))
        else:
            points = widen(np, self.values_at(rows))
        return self.as_centers(points) if self.metric.is_angular else points

    def as_centers(self, points: Array) -> Array:
        """Round any points as centers are rounded, and keep them where centers can be."""
        points = self.backend.xp.ascontiguousarray(self.backend.put(points))
        return self.extrapolate(points, points, 0.0)

    def extrapolate(self, centers: Array, earlier: Array, share: float) -> Array:
        """Move centers on by a share of their step from earlier ones."""
        rounding = self.largest, self.metric, self.center_dtype
        return ops.extrapolate(self.backend, centers, earlier, share, *rounding)

    def backend_for(self, centers: HostArray, n_others: int) -> Backend:
        """Say where to compare centers. For a few, the CPU is done before a GPU could answer."""
        job = Job(centers, n_others, metric=self.metric)
        is_small = self.backend.gpu is not None and job.n_products <= MAX_HOST_PRODUCTS
        return cpu_backend(1, job) if is_small else self.backend

    def distances_on(self, backend: Backend, some: Array, others: Array) -> Array:
        """Return the matrix of distances between two sets of centers, on that backend."""
        rows = Rows(backend.put(some), self.largest, 0.0, self.metric)
        return backend.distance_matrix(rows, backend.put(others), np.dtype(np.float64), False)


def _copied_subset(data: Dataset, rows: HostArray, weights: HostArray, n_clusters: int) -> Dataset:
    return Dataset.whole(data.backend, data.values_at(rows), weights, data.metric)
