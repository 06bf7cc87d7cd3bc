"""Rows held against fixed centers, in a single pass."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial
from operator import methodcaller
from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.job import Job
from gpukmeans.backends.protocol import Rows
from gpukmeans.execution import planning
from gpukmeans.execution.executors import collect
from gpukmeans.execution.shard import Shard
from gpukmeans.inputs import tensors
from gpukmeans.inputs.datasets import open_for
from gpukmeans.inputs.missing import complete_rows
from gpukmeans.inputs.validation import (
    as_sparse_or_source,
    as_weights,
    check_rows,
    load_checked,
    magnitude_limit,
)
from gpukmeans.numerics.arithmetic import SHORTEST, narrow, output_dtype, widen
from gpukmeans.numerics.types import Array, HostArray


class Query:
    """What `predict`, `assign`, `transform`, `score` and `pairwise_distances` have in common."""

    def __init__(self, X: Any, job: Job, centers: Any, device: str, n_threads: Any, name: str = ""):
        """`name` is that of the centers, for messages."""
        self.original, self.job, self.matrix, self.metric = X, job, job.matrix, job.metric
        self.centers, self.name = centers, name or "cluster_centers_"
        self.n_rows, self.n_features = job.matrix.shape
        if (width := centers.shape[1]) != self.n_features:
            raise ValueError(f"X has {self.n_features} features, but {self.name} has {width}.")
        self.limit = magnitude_limit(job.metric, self.n_features)
        self.backend = open_for(job, device, n_threads)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(output_dtype(self.matrix), output_dtype(self.centers))

    def labels(self) -> Array:
        matrix, centers = self.matrix, self.centers
        if isinstance(matrix, np.ndarray) and self.job.max_memory is None:
            labels = ops.nearest_unchecked(self.backend, matrix, self.metric, centers, self.limit)
            if labels is not None:
                return tensors.like(self.original, labels)
        return self._collect(lambda rows, centers: [self._nearest(rows, centers)])[0]

    def labels_and_distances(self) -> tuple[Array, Array]:
        backend = self.backend

        def compute(rows: Rows, centers: Array) -> list[Array]:
            labels = self._nearest(rows, centers)
            distances = ops.label_distances(backend, rows, centers, labels)
            return [labels, narrow(backend.xp, self.metric.root(backend.xp, distances), self.dtype)]

        labels, distances = self._collect(compute)
        return labels, distances

    def distance_matrix(self) -> Array:
        matrix_of, dtype = self.backend.distance_matrix, self.dtype
        row_bytes = len(self.centers) * dtype.itemsize
        return self._collect(lambda rows, centers: [matrix_of(rows, centers, dtype)], row_bytes)[0]

    def inertia(self, sample_weight: Any) -> Fraction:
        backend, weights = self.backend, as_weights(sample_weight, self.n_rows)
        limit = magnitude_limit(self.metric, self.n_features, self.n_rows, weights)

        def cost(shard: Shard) -> Fraction:
            rows = check_rows(backend, shard.rows, limit, "X", shard.first)
            own = None if weights is None else backend.put(weights[shard.span])
            return ops.score(backend, rows, own, centers, self._nearest(rows, centers)).cost

        with backend.active():
            centers = self._checked_centers(limit)
            return sum(planning.single_pass(self.job, backend, 0).map(cost), Fraction())

    def _nearest(self, rows: Rows, centers: Array) -> Array:
        if self.metric.is_angular and self._has_zero_center:
            return ops.try_every_center(self.backend, rows, centers)
        return ops.nearest(self.backend, rows, centers)

    @cached_property
    def _has_zero_center(self) -> bool:
        """A user may assign one without direction. Screens put it at the origin: too near."""
        return bool(np.abs(widen(np, self.centers)).max(axis=1).min() < 4 * SHORTEST)

    def _checked_centers(self, limit: float) -> Array:
        wide = widen(np, self.centers)
        return load_checked(self.backend, wide, self.metric, limit, self.name).values

    def _collect(self, compute: Callable[..., list[Array]], row_bytes: int = 0) -> list[Array]:
        """Join the per-row results of all chunks, where the rows are and in their array type."""
        backend = self.backend

        def task(shard: Shard) -> list[Array]:
            return compute(check_rows(backend, shard.rows, self.limit, "X", shard.first), centers)

        with backend.active():
            centers = self._checked_centers(self.limit)
            executor = planning.single_pass(self.job, backend, row_bytes)
            xp = backend.xp if backend.gpu == self.job.gpu else np
            results = collect(executor, task, self.n_rows, xp)
            return [tensors.like(self.original, result) for result in results]


class OmittingQuery:
    """A query of the complete rows. The others get label -1 and distance NaN."""

    def __init__(self, X: Any, query_of: Callable[[Any], Query]) -> None:
        self.original, self.complete = X, complete_rows(X)
        rows, mask = self.complete
        if mask is not None and not mask.any():  # a stand-in row gives results their dtype
            rows = np.ones((1, rows.shape[1]), output_dtype(rows))
        self.query = query_of(rows)

    def labels(self) -> Array:
        with self.complete.numbered_as_in_x():
            return self._expanded(self.query.labels(), -1)

    def labels_and_distances(self) -> tuple[Array, Array]:
        with self.complete.numbered_as_in_x():
            labels, distances = self.query.labels_and_distances()
        return self._expanded(labels, -1), self._expanded(distances, np.nan)

    def distance_matrix(self) -> Array:
        with self.complete.numbered_as_in_x():
            return self._expanded(self.query.distance_matrix(), np.nan)

    def inertia(self, sample_weight: Any) -> Fraction:
        if (mask := self.complete.mask) is None:
            return self.query.inertia(sample_weight)
        weights = self.complete.select(as_weights(sample_weight, len(mask)))
        with self.complete.numbered_as_in_x():
            has_weight = mask.any() if weights is None else weights.any()
            return self.query.inertia(weights) if has_weight else Fraction()

    def _expanded(self, values: Array, fill: float) -> Array:
        return tensors.like(self.original, self.complete.expand(values, fill))


class LazyQuery:
    """A query of a Dask array. Each block gets a `Query` of its own, when it is computed."""

    def __init__(self, job: Job, centers: HostArray, device: str, n_threads: Any, omits: bool):
        self.matrix, self.n_clusters = job.matrix, len(centers)
        self.dtype = np.result_type(output_dtype(job.matrix), output_dtype(centers))
        query_of = partial(_query_of, replace(job, matrix=None), centers, device, n_threads or 1)
        self.query: Any = partial(OmittingQuery, query_of=query_of) if omits else query_of

    def labels(self) -> Any:
        return self._map(methodcaller("labels"), np.empty(0, np.int32))

    def labels_and_distances(self) -> tuple[Any, Any]:
        def stacked(query: Query) -> HostArray:
            parts = [*map(tensors.to_host, query.labels_and_distances())]
            return np.column_stack(parts).astype(float)

        both = self._map(stacked, np.empty((0, 2)))
        return both[:, 0].astype(np.int32), both[:, 1].astype(self.dtype)

    def distance_matrix(self) -> Any:
        return self._map(
            methodcaller("distance_matrix"), np.empty((0, self.n_clusters), self.dtype)
        )

    def inertia(self, sample_weight: Any) -> Fraction:
        import dask

        weights, parts = as_weights(sample_weight, len(self.matrix)), []
        query, convert = self.query, self.matrix.convert
        for rows, block in self.matrix.blocks():
            some = None if weights is None else weights[rows]
            if some is None or some.any():
                parts.append(dask.delayed(lambda X, w: query(convert(X)).inertia(w))(block, some))
        return sum(dask.compute(*parts), Fraction())

    def _map(self, method: Callable[[Query], Array], like: HostArray) -> Any:
        query = self.query
        return self.matrix.map_blocks(lambda block: tensors.to_host(method(query(block))), like)


def _query_of(job: Job, centers: HostArray, device: str, n_threads: int, block: Array) -> Query:
    return Query(block, replace(job, matrix=as_sparse_or_source(block)), centers, device, n_threads)
