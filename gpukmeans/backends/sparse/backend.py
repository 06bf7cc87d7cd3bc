"""The protocol's operations on sparse rows, in plain array calls.

The canonical distance of a sparse row is |c|² + Σ x (x - 2c) over its entries, and at least 0. As
for dense rows, column j is added to lane j mod 8. So a row that equals a center is at distance 0
exactly, a stored zero changes nothing, and a cosine has the bits that the dense row gives.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.backends.protocol import UNASSIGNED, Backend, ClusterSums, Rows
from gpukmeans.backends.sparse.matrix import Entries, SparseMatrix, SparseRows
from gpukmeans.backends.sparse.means import SparseMeans
from gpukmeans.numerics import limbs
from gpukmeans.numerics.arithmetic import CANONICAL_LANES, as_divisors, fold, from_cosines, widen
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array


@ops.Operation
def sparse_backend(dense: Backend) -> Backend:
    """Return the backend that reads sparse rows on the same device."""
    return SparseBackend(dense)


def _on_dense(operation: ops.Operation[Any, Any]) -> Callable[..., Any]:
    return lambda self, *arguments: operation(self.dense, *arguments)


class SparseBackend(ArrayBackend):
    """See `protocol.Backend`. Dense rows, such as centers or weights, are left to `dense`."""

    def __init__(self, dense: Any) -> None:
        self.dense, self.device, self.gpu, self.xp = dense, dense.device, dense.gpu, dense.xp
        self.n_threads, self.chunk_size = dense.n_threads, dense.chunk_size

    def active(self) -> Any:
        return self.dense.active()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.dense.empty(shape, dtype)

    def put(self, array: Array) -> Array:
        return self.dense.put(array)

    def to_host(self, array: Array) -> Any:
        return array if isinstance(array, SparseMatrix) else super().to_host(array)

    def load(self, values: Array, metric: Metric = EUCLIDEAN) -> Rows:
        if not isinstance(values, SparseMatrix):
            return ops.load(self.dense, values, metric)
        xp, csr = self.xp, values.csr
        # With no entry at all, a stray zero gives kernels an address and the range a value.
        columns, data = (a if csr.nnz else np.zeros(1, a.dtype) for a in (csr.indices, csr.data))
        entries = Entries(*map(self.put, (csr.indptr.astype(np.int64), columns, data)))
        stored = ops.load(self.dense, entries.values[:, None])
        extremes = stored.largest, stored.smallest
        rows = SparseRows(values, *extremes, entries=entries, divisors=xp.ones(1))
        if metric.is_angular:
            origin, labels = xp.zeros((1, values.shape[1])), xp.zeros(len(values), np.int32)
            with np.errstate(all="ignore"):  # the values are checked next
                squares = self.label_distances(rows, origin, labels)
            rows = replace(rows, metric=metric, divisors=as_divisors(xp, squares))
        return rows

    def take(self, rows: Rows, indices: Array) -> Array:
        return self.put(rows.values[indices].csr.astype(np.float64).toarray())

    def distance_chunks(self, rows: Any, centers: Array) -> Iterator[tuple[slice, Array]]:
        norms = self._norms(rows.metric, centers)
        ids = self.xp.arange(len(centers)).astype(np.int32)
        for chunk in ops.chunks(self, len(rows.values), len(centers)):
            yield chunk, self._distances(rows, chunk, centers, norms, ids[None])

    def distance_matrix(
        self, rows: Rows, centers: Array, dtype: np.dtype[Any], as_roots: bool = True
    ) -> Array:
        backend: Any = super() if isinstance(rows, SparseRows) else self.dense
        return backend.distance_matrix(rows, centers, dtype, as_roots)

    def label_distances(self, rows: Any, centers: Array, labels: Array) -> Array:
        norms, distances = self._norms(rows.metric, centers), self.xp.empty(len(labels))
        for chunk in ops.chunks(self, len(labels), 1):
            ids = labels[chunk][:, None]
            distances[chunk] = self._distances(rows, chunk, centers, norms, ids)[:, 0]
        return distances

    def minimizer(self, rows: Rows, weights: Array, n_clusters: int, dtype: Any) -> ops.Minimizer:
        return SparseMeans(self, rows, weights, dtype)

    def reduce(self, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums) -> None:
        """Sparse rows are only added, so `sums` must not count them yet. Some may be unassigned."""
        add = self._add_rows if isinstance(rows, SparseRows) else self.dense.reduce
        add(rows, weights, labels, sums)

    def _add_rows(self, rows: Any, weights: Array | None, labels: Array, sums: ClusterSums) -> None:
        xp, (starts, columns, values) = self.xp, rows.entries
        members, width = xp.flatnonzero(labels != UNASSIGNED), sums.limbs.shape[2]
        if not len(members):
            return
        # Each row ends in one more entry: a 1, in the column of the weights.
        stops = starts[members + 1]
        ends = (stops - starts[members] + 1).cumsum()
        for chunk in ops.chunks(self, int(ends[-1]), 1):
            numbers = xp.arange(chunk.start, chunk.stop)
            owners = xp.searchsorted(ends, numbers, side="right")
            to_go, row = ends[owners] - 1 - numbers, members[owners]
            places = xp.minimum(stops[owners] - to_go, len(values) - 1)
            terms = xp.where(to_go == 0, 1.0, widen(xp, values[places]))
            bins = xp.where(to_go == 0, rows.values.shape[1], columns[places].astype(np.int64))
            bins += labels[row].astype(np.int64) * width
            terms = terms if weights is None else terms * weights[row]
            for limb, digits in limbs.split(xp, terms, sums.span):
                added = xp.bincount(bins, weights=digits, minlength=len(sums.limbs) * width)
                sums.limbs[:, limb - sums.first_limb] += added.reshape(-1, width).astype(np.int64)

    def _norms(self, metric: Metric, centers: Array) -> Array:
        """Return each center's squared length, or for cosine what it is divided by."""
        origin, labels = self.xp.zeros((1, centers.shape[1])), self.xp.zeros(len(centers), np.int32)
        squares = ops.label_distances(self.dense, Rows(centers, np.inf, 0.0), origin, labels)
        return as_divisors(self.xp, squares) if metric.is_angular else squares

    def _distances(
        self, rows: SparseRows, chunk: slice, centers: Array, norms: Array, ids: Array
    ) -> Array:
        """Return distances to the centers that `ids` names: in one line, or in one for each row."""
        xp, (starts, columns, values) = self.xp, rows.entries
        lengths = np.diff(rows.values.csr.indptr[chunk.start : chunk.stop + 1])
        lanes = xp.zeros((CANONICAL_LANES, len(lengths), ids.shape[1]))
        # A step adds one entry of each row that still has one: the longest rows, which come first.
        order = self.put(np.argsort(-lengths))
        firsts, wanted = starts[chunk][order], ids if len(ids) == 1 else ids[order]
        for step, count in enumerate((len(lengths) - np.bincount(lengths).cumsum())[:-1].tolist()):
            places = firsts[:count] + step
            x, column = widen(xp, values[places])[:, None], columns[places]
            c = centers[wanted[:count], column[:, None]]
            terms = x * c if rows.metric.is_angular else x * (x - 2 * c)
            lanes[column & (CANONICAL_LANES - 1), order[:count]] += terms
        if rows.metric.is_angular:
            return from_cosines(xp, fold(lanes) / (rows.divisors[chunk][:, None] * norms[ids]))
        return xp.maximum(norms[ids] + fold(lanes), 0.0)

    capabilities = ops.declare(load, take, distance_chunks, label_distances, minimizer) | {
        each.name: _on_dense(each) for each in (ops.for_each, ops.free_bytes, ops.means, ops.total)
    }
