"""Distances and labels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpukmeans.backends.ops.operation import Operation
from gpukmeans.backends.ops.rows import chunks
from gpukmeans.backends.protocol import Backend, Rows
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import Array, HostArray


class SilhouetteSums(NamedTuple):
    """Rows in the order of their clusters, each adding up its distances to all rows."""

    labels: Array
    weights: Array
    closing: Array  # the cluster's weight at its last row, and otherwise 0
    running: Array  # the sum over the cluster that is being added
    own: Array  # the sum over the row's own cluster
    other: Array  # the least mean over another

    def part(self, rows: slice) -> "SilhouetteSums":
        return SilhouetteSums(*(array[rows] for array in self))


@Operation
def distance_chunks(backend: Backend, rows: Rows, centers: Array) -> Iterator[tuple[slice, Array]]:
    """Yield slices of the rows with their distances to all centers."""
    for chunk in chunks(backend, len(rows.values), len(centers)):
        part = Rows(rows.values[chunk], rows.largest, rows.smallest, rows.metric)
        yield chunk, backend.distance_matrix(part, centers, np.dtype(np.float64), as_roots=False)


@Operation
def label_distances(backend: Backend, rows: Rows, centers: Array, labels: Array) -> Array:
    """Return each row's distance to the center that its label names."""
    xp, distances = backend.xp, backend.xp.empty(len(labels), np.float64)
    for chunk in chunks(backend, *rows.values.shape):
        values = widen(xp, rows.values[chunk])
        distances[chunk] = rows.metric.distances(xp, values.T, centers[labels[chunk]].T)
    return distances


@Operation
def nearest(backend: Backend, rows: Rows, centers: Array) -> Array:
    """Assign rows once."""
    return backend.assigner(rows, len(centers)).assign(rows, centers)


@Operation
def try_every_center(backend: Backend, rows: Rows, centers: Array) -> Array:
    """Like `nearest` without a screen: slow, but for any centers."""
    labels = backend.xp.empty(len(rows.values), np.int32)
    for chunk, distances in distance_chunks(backend, rows, centers):
        labels[chunk] = distances.argmin(axis=1)
    return labels


@Operation
def nearest_unchecked(
    backend: Backend, values: Array, metric: Metric, centers: HostArray, limit: float
) -> HostArray | None:
    """A shortcut for rows that are not loaded, and centers of any dtype.

    Return None if there is none, or if a magnitude may not be within `limit`.
    """
    return None


@Operation
def nearest_each(
    backend: Backend, rows: Rows, centers: Array, problems: HostArray, labels: Array
) -> None:
    """Label the rows of some problems of a `Batch`, each among its own centers [b, k, d]."""
    n_rows, n_clusters = len(labels) // len(centers), centers.shape[1]
    for problem in problems.tolist():
        own = slice(problem * n_rows, (problem + 1) * n_rows)
        found = nearest(backend, replace(rows, values=rows.values[own]), centers[problem])
        labels[own] = found + problem * n_clusters


@Operation
def add_distances(
    backend: Backend, distances: Array, sources: SilhouetteSums, targets: SilhouetteSums
) -> None:
    """Add weighted distances [sources, targets] to the sums of the targets, strictly in order."""
    # This runs on the host, since only NumPy's cumulative sum promises an order.
    terms = backend.to_host(distances * sources.weights[:, None])
    labels, closing = backend.to_host(sources.labels), backend.to_host(sources.closing)
    xp, start = backend.xp, 0
    for last in np.union1d(np.flatnonzero(closing), len(terms) - 1).tolist():
        terms[start] += backend.to_host(targets.running)
        sums, start = backend.put(terms[start : last + 1].cumsum(axis=0)[-1]), last + 1
        if closing[last]:
            is_own = targets.labels == labels[last]
            targets.own[:] = xp.where(is_own, sums, targets.own)
            means = xp.where(is_own, np.inf, sums / closing[last])
            targets.other[:] = xp.minimum(targets.other, means)
        targets.running[:] = 0.0 if closing[last] else sums
