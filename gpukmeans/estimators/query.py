"""Rows held against fixed centers, a chunk at a time."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from gpukmeans.backends import selection
from gpukmeans.backends.array.arithmetic import narrow, output_dtype, root
from gpukmeans.backends.array.backend import ArrayBackend
from gpukmeans.backends.chunks import row_chunks
from gpukmeans.backends.metrics import Metric
from gpukmeans.backends.protocol import Array, HostArray, Rows
from gpukmeans.data import tensors
from gpukmeans.data.validation import as_weights, load_checked, magnitude_limit

CHUNK_BYTES = 1 << 27


class Query:
    """What `predict`, `assign`, `transform`, `score` and `pairwise_distances` have in common."""

    def __init__(
        self,
        original: Any,
        matrix: Array,
        centers: HostArray,
        metric: Metric,
        device: str,
        n_threads: int | None,
        centers_name: str = "cluster_centers_",
    ) -> None:
        self.original, self.matrix, self.metric = original, matrix, metric
        self.n_rows, self.n_features = matrix.shape
        if centers.shape[1] != self.n_features:
            raise ValueError(
                f"X has {self.n_features} features, but {centers_name} has {centers.shape[1]}."
            )
        self.limit = magnitude_limit(metric, self.n_features)
        load_checked(ArrayBackend(), centers, metric, self.limit, centers_name)
        self.centers = centers.astype(np.float64, order="C")
        self.dtype = np.result_type(output_dtype(matrix), output_dtype(centers))
        self.job = selection.Job(matrix, len(centers), metric=metric)
        self.backend = selection.select_backend(device, n_threads, self.job)

    def labels(self) -> Array:
        return self._collect(lambda rows, centers: [self.backend.nearest(rows, centers)])[0]

    def labels_and_distances(self) -> tuple[Array, Array]:
        backend = self.backend

        def compute(rows: Rows, centers: Array) -> list[Array]:
            labels = backend.nearest(rows, centers)
            distances = root(
                backend.xp, self.metric, backend.label_distances(rows, centers, labels)
            )
            return [labels, narrow(backend.xp, distances, self.dtype)]

        labels, distances = self._collect(compute)
        return labels, distances

    def distance_matrix(self) -> Array:
        def compute(rows: Rows, centers: Array) -> list[Array]:
            return [self.backend.distance_matrix(rows, centers, self.dtype)]

        return self._collect(compute, len(self.centers) * self.dtype.itemsize)[0]

    def inertia(self, sample_weight: Any) -> float:
        backend, weights = self.backend, as_weights(sample_weight, self.n_rows)
        limit = magnitude_limit(self.metric, self.n_features, self.n_rows, weights)
        load_checked(ArrayBackend(), self.centers, self.metric, limit, "cluster_centers_")
        total = Fraction()
        with backend.active():
            centers = backend.put(self.centers)
            for chunk, rows in self._chunks(limit, result_bytes=0):
                distances = backend.label_distances(rows, centers, backend.nearest(rows, centers))
                chunk_weights = None if weights is None else backend.put(weights[chunk])
                total += backend.total(distances, chunk_weights)
        return float(total)

    def _chunks(self, limit: float, result_bytes: int) -> Iterator[tuple[slice, Rows]]:
        row_bytes = self.n_features * self.matrix.dtype.itemsize + result_bytes + 32
        for chunk in row_chunks(self.n_rows, row_bytes, CHUNK_BYTES):
            part = self.matrix[chunk]
            yield chunk, load_checked(self.backend, part, self.metric, limit, "X", chunk.start)

    def _collect(
        self, compute: Callable[[Rows, Array], list[Array]], result_bytes: int = 0
    ) -> list[Array]:
        """Join the per-row results of all chunks, where the rows are and in their array type."""
        backend = self.backend
        stay = backend.device == f"cuda:{self.job.gpu}"
        xp, results = backend.xp if stay else np, []
        with backend.active():
            centers = backend.put(self.centers)
            for chunk, rows in self._chunks(self.limit, result_bytes):
                parts = [part if stay else backend.to_host(part) for part in compute(rows, centers)]
                if len(parts[0]) == self.n_rows:
                    results = parts
                    break
                results = results or [xp.empty((self.n_rows, *p.shape[1:]), p.dtype) for p in parts]
                for result, part in zip(results, parts, strict=True):
                    result[chunk] = part
            return [tensors.like(self.original, result) for result in results]
