"""The state of k-means++ in plain array operations, none of which waits for the device."""

from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.backends.protocol import Rows
from gpukmeans.numerics import fixed_point
from gpukmeans.numerics.types import Array

if TYPE_CHECKING:
    from gpukmeans.backends.array.backend import ArrayBackend


class ArrayD2Sampler:
    """See `protocol.D2Sampler`."""

    def __init__(
        self, backend: "ArrayBackend", rows: Rows, weights: Array | None, first_center: Array
    ) -> None:
        self.backend, self.rows, self.weights = backend, rows, weights
        self.zeros = backend.xp.zeros(len(rows.values), np.int32)
        self.closest = backend.label_distances(rows, first_center, self.zeros)
        self.rate = backend.xp.zeros(())

    def draw(self, uniforms: Array) -> Array:
        xp = self.backend.xp
        shares = self.closest if self.weights is None else self.closest * self.weights
        has_enough = fixed_point.issue(shares, self.rate).sum() >= fixed_point.MIN_TOTAL
        fresh_rate = fixed_point.scale_for(xp, shares.max(), len(shares))
        self.rate = xp.where(has_enough, self.rate, fresh_rate)
        return fixed_point.holders(xp, fixed_point.issue(shares, self.rate), uniforms)

    def accept_best(self, candidates: Array) -> Array:
        backend = self.backend
        left = backend.tickets_left(self.rows, self.weights, self.closest, candidates, self.rate)
        best = left.argmin()
        distances = backend.label_distances(self.rows, candidates[best[None]], self.zeros)
        self.closest = backend.xp.minimum(self.closest, distances)
        return best
