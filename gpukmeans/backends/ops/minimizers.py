"""Centers for Minkowski distances: in each column, the c of least sum of w·|x - c|^p.

For p = 1 that is the weighted median, and otherwise the root of the derivative. Weights and terms
are rounded to fixed point before they are added, so the order of the rows changes no bit.

Clusters of similar size form a batch [clusters, columns, size], in which the smaller are padded
with weightless repeats of a member. Only clusters whose members have changed are recomputed.
"""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from gpukmeans.backends.ops.operation import Operation
from gpukmeans.backends.ops.rows import for_each
from gpukmeans.backends.ops.sums import shift_of
from gpukmeans.backends.protocol import UNASSIGNED, Backend, Rows, Update
from gpukmeans.numerics.arithmetic import narrow, power, widen
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.metrics import MANHATTAN
from gpukmeans.numerics.roots import find_roots
from gpukmeans.numerics.types import Array, HostArray

TOTAL_BITS = 61


class Minimizer(Protocol):
    """Follows the labels of the same rows, and finds centers without keeping sums."""

    def update(self, labels: Array, centers: Array) -> Update:
        """Round the new centers to their dtype. A cluster without weight keeps its center."""


@Operation
def minimizer(
    backend: Backend, rows: Rows, weights: Array, n_clusters: int, dtype: Any
) -> Minimizer:
    return _ColumnMinimizer(backend, rows, weights, n_clusters, dtype)


class _ColumnMinimizer:
    def __init__(self, backend: Backend, rows: Rows, weights: Array, n_clusters: int, dtype: Any):
        self.backend, self.rows, self.weights, self.dtype = backend, rows, weights, dtype
        self.n_clusters = n_clusters
        self.labels = backend.xp.full(len(rows.values), UNASSIGNED, np.int32)
        self.found = backend.xp.empty((n_clusters, rows.values.shape[1]))  # for those labels

    def update(self, labels: Array, centers: Array) -> Update:
        backend, xp = self.backend, self.backend.xp
        old = self.labels
        self.labels = labels.copy()
        if self.weights is not None:
            self.labels[self.weights == 0] = UNASSIGNED
        moved = xp.flatnonzero(self.labels != old)
        changed = xp.zeros(self.n_clusters + 1, np.bool_)  # the last stands for UNASSIGNED
        changed[old[moved]] = changed[self.labels[moved]] = True
        changed[-1] = False

        members = xp.flatnonzero(changed[self.labels])
        keys = self.labels[members].astype(np.min_scalar_type(self.n_clusters))
        members = members[xp.argsort(keys, kind="stable")]
        counts = xp.bincount(self.labels + 1, minlength=self.n_clusters + 1)[1:]
        sizes = backend.to_host(counts * changed[:-1])
        starts = sizes.cumsum() - sizes

        def work(_: object, batch: tuple[HostArray, slice]) -> None:
            clusters, columns = batch
            ids, ends = backend.put(clusters), backend.put(sizes[clusters])[:, None]
            places = xp.arange(int(sizes[clusters].max()))
            indices = members[backend.put(starts[clusters])[:, None] + xp.minimum(places, ends - 1)]
            values = columns_of(backend, self.rows.values[:, columns], indices)
            found = self._minimize(values, indices, sizes[clusters])
            self.found[ids, columns] = widen(xp, narrow(xp, found, self.dtype)) + 0.0  # not -0

        for_each(backend, work, list(self._batches(sizes)))
        new = xp.where(counts[:, None] > 0, self.found, centers)
        return Update(new, shift_of(backend, new, centers), len(moved), int((counts == 0).sum()))

    def _batches(self, sizes: HostArray) -> Iterator[tuple[HostArray, slice]]:
        n_features, room = self.rows.values.shape[1], self.backend.chunk_size
        clusters = np.argsort(-sizes)[: np.count_nonzero(sizes)]
        while len(clusters):
            size = int(sizes[clusters[0]])
            batch = clusters[: max(room // (size * n_features), 1)]
            batch = batch[2 * sizes[batch] >= size]
            clusters = clusters[len(batch) :]
            yield from ((batch, columns) for columns in row_chunks(n_features, size, 4 * room))

    def _minimize(self, values: Array, indices: Array, sizes: HostArray) -> Array:
        backend, xp, metric = self.backend, self.backend.xp, self.rows.metric
        counts = backend.put(sizes)[:, None]
        is_member = xp.arange(indices.shape[1]) < counts
        if metric == MANHATTAN and self.weights is None:
            return _medians(xp, values, is_member, counts)
        weights = xp.where(is_member, 1.0 if self.weights is None else self.weights[indices], 0.0)
        weights = to_fixed_point(xp, weights, backend.put(np.frexp(sizes)[1])[:, None])
        if metric == MANHATTAN:
            return weighted_medians(xp, values, weights)

        n_columns = values.shape[1]
        values = values.reshape(-1, values.shape[2])
        low, high = values.min(axis=1), values.max(axis=1)

        def imbalance(lines: Array, points: Array) -> Array:
            reach = xp.maximum(points - low[lines], high[lines] - points)
            up, down = gradient_terms(backend, values, weights, lines, points, reach, metric.p - 1)
            # Each term was rounded, so a smaller difference is noise.
            excess = xp.where(xp.abs(down - up) > counts[lines // n_columns, 0], down - up, 0)
            return excess / xp.maximum(down + up, 1)

        precision = float(np.finfo(self.dtype).eps)
        return find_roots(xp, imbalance, low, high, precision).reshape(-1, n_columns)


def to_fixed_point(xp: Any, weights: Array, size_bits: Any) -> Array:
    """Scale each line of fewer than 2^size_bits weights to whole floats whose sum fits in int64."""
    exponents = xp.frexp(weights.max(axis=1, keepdims=True))[1]
    return xp.ceil(xp.ldexp(weights, (TOTAL_BITS - size_bits - exponents).astype(np.int32)))


def weighted_medians(xp: Any, values: Array, weights: Array) -> Array:
    """Return the middle of the interval in which half the weight lies on either side."""
    order = xp.argsort(values, axis=2)
    clusters, columns = xp.arange(len(values))[:, None], xp.arange(values.shape[1])
    ends = weights.astype(np.int64)[clusters[:, :, None], order].cumsum(axis=2)
    excess = 2 * ends - ends[:, :, -1:]
    lower = values[clusters, columns, order[clusters, columns, (excess < 0).sum(axis=2)]]
    upper = values[clusters, columns, order[clusters, columns, (excess <= 0).sum(axis=2)]]
    return (lower + upper) / 2


def _medians(xp: Any, values: Array, is_member: Array, counts: Array) -> Array:
    ordered = xp.where(is_member[:, None, :], values, np.inf)
    ordered.sort(axis=2)
    clusters, columns = xp.arange(len(values))[:, None], xp.arange(values.shape[1])
    lower, upper = (ordered[clusters, columns, place] for place in ((counts - 1) // 2, counts // 2))
    return (lower + upper) / 2


@Operation
def columns_of(backend: Backend, matrix: Array, indices: Array) -> Array:
    """Return the rows that `indices` [a, b] names, as float64 [a, columns, b]."""
    return widen(backend.xp, matrix[indices].transpose(0, 2, 1))


@Operation
def gradient_terms(
    backend: Backend, values: Array, weights: Array, lines: Array, at: Array, reach: Array, q: float
) -> tuple[Array, Array]:
    """Sum weight · (|value - at| / reach) ** q over the values above and below each point `at`.

    `lines` says which of the lines of `values` the points belong to.
    """
    xp, offsets = backend.xp, values[lines] - at[:, None]
    terms = power(xp, xp.abs(offsets) / reach[:, None], q)
    terms = (terms * weights[lines // (len(values) // len(weights))]).astype(np.int64)
    up = xp.where(offsets > 0, terms, 0).sum(axis=1)
    return up, terms.sum(axis=1) - up
