"""The protocol in plain array calls, a chunk at a time. The other backends start from it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.protocol import UNASSIGNED, Assigner, Backend, ClusterSums, Footprint, Rows
from gpukmeans.numerics import limbs
from gpukmeans.numerics.arithmetic import CANONICAL_LANES, narrow, widen
from gpukmeans.numerics.types import Array, HostArray


class ArrayBackend:
    """See `protocol.Backend`. As it stands it runs on NumPy; subclasses set `xp` to CuPy."""

    device = "cpu"
    gpu: int | None = None
    xp: Any = np
    n_threads = 1
    runs_ahead = False
    tile_side = 360
    chunk_size = 1 << 17  # at most 2^21, see `_add`

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype)

    def put(self, array: Array) -> Array:
        return self.to_host(array)

    def to_host(self, array: Array) -> HostArray:
        host: HostArray = array if isinstance(array, np.ndarray) else array.get()
        return host

    def distance_matrix(
        self, rows: Rows, centers: Array, dtype: np.dtype[Any], as_roots: bool = True
    ) -> Array:
        matrix = self.xp.empty((len(rows.values), len(centers)), dtype)
        for chunk, distances in self.distance_chunks(rows, centers):
            found = rows.metric.root(self.xp, distances) if as_roots else distances
            matrix[chunk] = narrow(self.xp, found, dtype)
        return matrix

    def distance_chunks(self, rows: Rows, centers: Array) -> Iterator[tuple[slice, Array]]:
        n_rows, n_features = rows.values.shape
        columns = self.xp.ascontiguousarray(centers.T)[:, :, None]
        row_size = n_features + len(centers) * min(n_features, CANONICAL_LANES)
        for chunk in ops.chunks(self, n_rows, row_size):
            values = widen(self.xp, rows.values[chunk].T)
            yield chunk, rows.metric.distances(self.xp, values[:, None, :], columns).T

    def assigner(self, rows: Rows, n_clusters: int) -> Assigner:
        return StatelessAssigner(self, ops.try_every_center)

    def reduce(self, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums) -> None:
        xp, n_features = self.xp, rows.values.shape[1]
        changed = labels != sums.labels
        moved = xp.flatnonzero(changed if weights is None else changed & (weights > 0))
        for chunk in ops.chunks(self, len(moved), n_features + 1):
            indices = moved[chunk]
            terms = xp.ones((len(indices), n_features + 1))
            terms[:, :n_features] = ops.take(self, rows, indices)
            if weights is not None:
                terms *= weights[indices][:, None]
            self._add(terms, sums.labels[indices], labels[indices], sums)
        sums.labels[:] = labels
        sums.moved.fill(len(moved))

    def _add(self, terms: Array, old: Array, new: Array, sums: ClusterSums) -> None:
        """Move terms between clusters. `bincount` adds in float64, exactly for 2^21 digits."""
        xp, width, n_clusters = self.xp, terms.shape[1], len(sums.limbs)
        old = xp.where(old == UNASSIGNED, n_clusters, old)  # such rows leave a spare cluster
        bins = xp.stack([new, old]).astype(np.int64)[:, :, None] * width + xp.arange(width)
        for limb, digits in limbs.split(xp, terms, sums.span):
            amounts = xp.stack([digits, -digits]).ravel()
            change = xp.bincount(bins.ravel(), amounts, (n_clusters + 1) * width)
            change = change.reshape(-1, width)[:n_clusters].astype(np.int64)
            sums.limbs[:, limb - sums.first_limb, :width] += change

    capabilities = ops.declare(distance_chunks)


@dataclass(frozen=True)
class StatelessAssigner:
    backend: Backend
    find_labels: Callable[[Backend, Rows, Array], Array]

    def assign(self, rows: Rows, centers: Array) -> Array:
        return self.find_labels(self.backend, rows, centers)

    def restart(self) -> None:
        """There is nothing to forget."""

    def footprint(self) -> Footprint:
        return Footprint(0, 0)

    def evict(self, keep_copy: bool) -> None:
        """Nothing is held."""
