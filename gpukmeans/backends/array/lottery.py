"""The state of k-means++ in plain array operations, none of which waits for the device."""

from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.backends import tickets
from gpukmeans.backends.protocol import Array, Rows

if TYPE_CHECKING:
    from gpukmeans.backends.array.backend import ArrayBackend


class ArrayLottery:
    """See `protocol.Lottery`."""

    def __init__(
        self, backend: "ArrayBackend", rows: Rows, weights: Array | None, first_center: Array
    ) -> None:
        self.backend, self.rows, self.weights = backend, rows, weights
        self.zeros = backend.xp.zeros(len(rows.values), np.int32)
        self.closest = backend.label_distances(rows, first_center, self.zeros)
        self.rate = backend.xp.zeros(())

    def draw(self, uniforms: Array) -> Array:
        xp, shares = self.backend.xp, self._shares(self.closest)
        has_enough = self._tickets(self.closest).sum() >= tickets.FEWEST_TICKETS
        self.rate = xp.where(has_enough, self.rate, tickets.ticket_rate(xp, shares))
        return tickets.holders(xp, (shares * self.rate).astype(np.int64), uniforms)

    def accept_best(self, candidates: Array) -> Array:
        backend, xp = self.backend, self.backend.xp
        left = xp.zeros(len(candidates), np.int64)
        for chunk, distances in backend.distance_chunks(self.rows, candidates):
            left += self._tickets(xp.minimum(distances.T, self.closest[chunk]), chunk).sum(axis=1)
        best = left.argmin()
        distances = backend.label_distances(self.rows, candidates[best[None]], self.zeros)
        self.closest = xp.minimum(self.closest, distances)
        return best

    def _shares(self, distances: Array, chunk: slice = slice(None)) -> Array:
        return distances if self.weights is None else distances * self.weights[chunk]

    def _tickets(self, distances: Array, chunk: slice = slice(None)) -> Array:
        return (self._shares(distances, chunk) * self.rate).astype(np.int64)
