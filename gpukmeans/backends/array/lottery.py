"""The state of k-means++ in plain array operations."""

from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.backends.protocol import Array, HostArray, Rows

if TYPE_CHECKING:
    from gpukmeans.backends.array.backend import ArrayBackend


class ArrayLottery:
    """See `protocol.Lottery`."""

    def __init__(
        self, backend: "ArrayBackend", rows: Rows, weights: Array | None, first_center: Array
    ) -> None:
        self.backend = backend
        self.rows = rows
        self.weights = weights
        self.closest = self._distances_to(first_center)

    def potential(self) -> Fraction:
        return self.backend.total(self.closest, self.weights)

    def issue(self, rate: float) -> int:
        self.rate = rate
        return int(self._tickets(self.closest).sum())

    def holders(self, tickets: HostArray) -> Array:
        ends = self._tickets(self.closest).cumsum()
        return self.backend.xp.searchsorted(ends, self.backend.put(tickets), side="right")

    def gains(self, candidates: Array) -> HostArray:
        xp = self.backend.xp
        self.candidates = candidates
        gains = xp.zeros(len(candidates), np.int64)
        for chunk, distances in self.backend.distance_chunks(self.rows, candidates):
            closest = self.closest[chunk]
            left = self._tickets(xp.minimum(distances.T, closest), chunk)
            gains += (self._tickets(closest, chunk) - left).sum(axis=1)
        return self.backend.to_host(gains)

    def accept(self, index: int) -> None:
        distances = self._distances_to(self.candidates[index : index + 1])
        self.closest = self.backend.xp.minimum(self.closest, distances)

    def _distances_to(self, center: Array) -> Array:
        labels = self.backend.xp.zeros(len(self.rows.values), np.int32)
        return self.backend.label_distances(self.rows, center, labels)

    def _tickets(self, distances: Array, chunk: slice = slice(None)) -> Array:
        if self.weights is not None:
            distances = distances * self.weights[chunk]
        return (distances * self.rate).astype(np.int64)
