"""Drawing rows; see `fixed_point.py`."""

from typing import Protocol

import numpy as np

from gpukmeans.backends.ops.distances import distance_chunks
from gpukmeans.backends.ops.operation import Operation
from gpukmeans.backends.ops.rows import all_to_host
from gpukmeans.backends.protocol import Backend, Rows
from gpukmeans.numerics import fixed_point
from gpukmeans.numerics.types import Array, HostArray


class D2Sampler(Protocol):
    """The state of k-means++: each row's distance to the closest center chosen so far."""

    def draw(self, uniforms: Array) -> Array:
        """Return the rows that these numbers from [0, 1) draw, by weight · distance."""

    def accept_best(self, candidates: Array) -> Array:
        """Choose the center that lowers the cost most, and return its place among these."""


@Operation
def d2_sampler(backend: Backend, rows: Rows, weights: Array, first: Array) -> D2Sampler | None:
    """Return a sampler for these rows alone, if there is a faster one than that for any shards."""
    return None


@Operation
def draw(backend: Backend, costs: Array, uniforms: HostArray) -> tuple[HostArray, float]:
    """Return the rows that these numbers draw, and the sum of the costs in fixed point."""
    xp, scale = backend.xp, fixed_point.scale_for(backend.xp, costs.max(), len(costs))
    ends = fixed_point.quantize(costs, scale).cumsum()
    rows = fixed_point.inverse_cdf(xp, ends, backend.put(uniforms))
    rows, total = all_to_host(backend, rows, ends[-1:] / scale)
    return rows, float(total[0])


def costs_left(
    backend: Backend, rows: Rows, weights: Array, closest: Array, candidates: Array, scale: Array
) -> Array:
    """Return the cost in fixed point that each candidate center would leave."""
    left = backend.xp.zeros(len(candidates), np.int64)
    for chunk, distances in distance_chunks(backend, rows, candidates):
        costs = backend.xp.minimum(distances.T, closest[chunk])
        costs = costs if weights is None else costs * weights[chunk]
        left += fixed_point.quantize(costs, scale).sum(axis=1)
    return left
