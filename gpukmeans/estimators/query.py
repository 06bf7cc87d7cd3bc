"""Rows held against fixed centers, a chunk at a time."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpukmeans.backends import selection
from gpukmeans.backends.protocol import Rows
from gpukmeans.execution import memory
from gpukmeans.inputs import tensors
from gpukmeans.inputs.datasets import open_for
from gpukmeans.inputs.validation import as_weights, load_checked, magnitude_limit
from gpukmeans.numerics.arithmetic import SHORTEST, narrow, output_dtype, widen
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime import threads

CHUNK_BYTES = 1 << 27
CENTER_BYTES = 64  # for each of their values


class Query:
    """What `predict`, `assign`, `transform`, `score` and `pairwise_distances` have in common."""

    def __init__(
        self,
        original: Any,
        job: selection.Job,
        centers: HostArray,
        device: str,
        n_threads: int | None,
        centers_name: str = "cluster_centers_",
    ) -> None:
        self.original, self.job, self.matrix, self.metric = original, job, job.matrix, job.metric
        self.n_rows, self.n_features = job.matrix.shape
        if centers.shape[1] != self.n_features:
            raise ValueError(
                f"X has {self.n_features} features, but {centers_name} has {centers.shape[1]}."
            )
        self.limit = magnitude_limit(job.metric, self.n_features)
        self.centers, self.centers_name = centers, centers_name
        self.backend = open_for(job, device, n_threads)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(output_dtype(self.matrix), output_dtype(self.centers))

    def labels(self) -> Array:
        if isinstance(self.matrix, np.ndarray) and self.job.max_memory is None:
            labels = self.backend.nearest_unchecked(
                self.matrix, self.metric, self.centers, self.limit
            )
            if labels is not None:
                return tensors.like(self.original, labels)
        return self._collect(lambda rows, centers: [self._nearest(rows, centers)])[0]

    def labels_and_distances(self) -> tuple[Array, Array]:
        backend = self.backend

        def compute(rows: Rows, centers: Array) -> list[Array]:
            labels = self._nearest(rows, centers)
            distances = self.metric.root(backend.xp, backend.label_distances(rows, centers, labels))
            return [labels, narrow(backend.xp, distances, self.dtype)]

        labels, distances = self._collect(compute)
        return labels, distances

    def distance_matrix(self) -> Array:
        def compute(rows: Rows, centers: Array) -> list[Array]:
            return [self.backend.distance_matrix(rows, centers, self.dtype)]

        return self._collect(compute, len(self.centers) * self.dtype.itemsize)[0]

    def inertia(self, sample_weight: Any) -> Fraction:
        backend, weights = self.backend, as_weights(sample_weight, self.n_rows)
        limit = magnitude_limit(self.metric, self.n_features, self.n_rows, weights)
        total = Fraction()
        with backend.active():
            centers = self._checked_centers(limit)
            for chunk, rows in self._chunks(limit, result_bytes=0):
                chunk_weights = None if weights is None else backend.put(weights[chunk])
                total += backend.cost(rows, chunk_weights, centers, self._nearest(rows, centers))
        return total

    def _nearest(self, rows: Rows, centers: Array) -> Array:
        if self.metric.is_angular and self._has_faint_center:
            return self.backend.try_every_center(rows, centers)
        return self.backend.nearest(rows, centers)

    @cached_property
    def _has_faint_center(self) -> bool:
        """A user may assign one without direction. Screens put it at the origin: too near."""
        return bool(np.abs(widen(np, self.centers)).max(axis=1).min() < 4 * SHORTEST)

    def _checked_centers(self, limit: float) -> Array:
        wide = widen(np, self.centers)
        return load_checked(self.backend, wide, self.metric, limit, self.centers_name).values

    def _chunks(self, limit: float, result_bytes: int) -> Iterator[tuple[slice, Rows]]:
        job, backend = self.job, self.backend
        fixed = memory.workspace_of(job, backend) + CENTER_BYTES * self.centers.size
        # The CPU reads an array in place, and screens a little of it at a time.
        in_place = backend.device == "cpu" and not job.is_read_in_parts
        row_bytes = (32 if in_place else memory.needs_of(job, backend).per_row) + 2 * result_bytes
        row_bytes += memory.upload_of(job, backend)  # of the next chunk
        memory.refuse_below(fixed + row_bytes, job)
        size = CHUNK_BYTES if job.max_memory is None else min(job.max_memory - fixed, CHUNK_BYTES)
        chunks = list(row_chunks(self.n_rows, row_bytes, size))
        reads = [partial(operator.getitem, self.matrix, chunk) for chunk in chunks]
        parts: Iterator[Array] = (read() for read in reads)
        if len(reads) > 1 and memory.is_fetched(job, backend):
            parts = threads.one_ahead([partial(backend.fetch, read) for read in reads])
        for chunk, part in zip(chunks, parts, strict=True):
            yield chunk, load_checked(backend, part, self.metric, limit, "X", chunk.start)

    def _collect(
        self, compute: Callable[[Rows, Array], list[Array]], result_bytes: int = 0
    ) -> list[Array]:
        """Join the per-row results of all chunks, where the rows are and in their array type."""
        backend = self.backend
        stay = backend.device == f"cuda:{self.job.gpu}"
        xp, results = backend.xp if stay else np, []
        with backend.active():
            centers = self._checked_centers(self.limit)
            for chunk, rows in self._chunks(self.limit, result_bytes):
                parts = [part if stay else backend.to_host(part) for part in compute(rows, centers)]
                if len(parts[0]) == self.n_rows:
                    results = parts
                    break
                results = results or [xp.empty((self.n_rows, *p.shape[1:]), p.dtype) for p in parts]
                for result, part in zip(results, parts, strict=True):
                    result[chunk] = part
            return [tensors.like(self.original, result) for result in results]


class LazyQuery:
    """A query of a Dask array. Each block gets a `Query` of its own, when it is computed."""

    def __init__(
        self, job: selection.Job, centers: HostArray, device: str, n_threads: int | None
    ) -> None:
        self.matrix, self.n_clusters = job.matrix, len(centers)
        self.dtype = np.result_type(output_dtype(job.matrix), output_dtype(centers))
        self.query = partial(
            _block_query, replace(job, matrix=None), centers, device, n_threads or 1
        )

    def labels(self) -> Any:
        return self._map(Query.labels, np.empty(0, np.int32))

    def labels_and_distances(self) -> tuple[Any, Any]:
        like = np.empty((0, 2))
        both = self._map(
            lambda query: np.column_stack(
                [*map(tensors.to_host, query.labels_and_distances())]
            ).astype(float),
            like,
        )
        return both[:, 0].astype(np.int32), both[:, 1].astype(self.dtype)

    def distance_matrix(self) -> Any:
        return self._map(Query.distance_matrix, np.empty((0, self.n_clusters), self.dtype))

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


def _block_query(
    job: selection.Job, centers: HostArray, device: str, n_threads: int, block: Array
) -> Query:
    return Query(block, replace(job, matrix=block), centers, device, n_threads)
