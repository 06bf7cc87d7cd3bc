"""How well clusters are separated, by two scores of Euclidean distances to their means."""

import math

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.execution.assignment import Assignment
from gpukmeans.numerics import fixed_point
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.metrics import EUCLIDEAN
from gpukmeans.numerics.types import Array


def separation_scores(assignment: Assignment) -> tuple[float, float]:
    """Return the Calinski-Harabasz and Davies-Bouldin scores. Both are NaN for one cluster."""
    data, shard = assignment.data, assignment.data.only_shard
    backend, xp, wide = data.backend, data.backend.xp, np.dtype(np.float64)
    weights, labels = assignment.weights(), shard.labels(assignment.labeling)
    used = np.flatnonzero(weights)
    if len(used) < 2:
        return math.nan, math.nan
    sums = ops.empty_sums(backend, shard.rows, ops.range_of(backend, shard.weights), len(weights))
    backend.reduce(shard.rows, shard.weights, labels, sums)
    means = ops.means(backend, sums, assignment.centers, wide, EUCLIDEAN).centers
    middle = ops.pooled_means(backend, sums, means[:1], EUCLIDEAN)
    squares = shard.squared_distances(means, labels)

    def distances(some: Array, others: Array) -> Array:
        return backend.to_host(backend.distance_matrix(ops.load(backend, some), others, wide))

    within = float(ops.total(backend, squares, shard.weights))
    between = math.fsum((distances(means, middle)[:, 0] ** 2 * weights).tolist())
    n_rows = data.weights.n_positive
    calinski_harabasz = between / within * (n_rows - len(used)) / (len(used) - 1) if within else 1.0

    costs = shard.weighted(xp.sqrt(squares))
    scale = fixed_point.scale_for(xp, costs.max(), data.n_rows, bits=52)  # for an exact `bincount`
    totals = xp.bincount(labels, weights=xp.ceil(costs * scale), minlength=len(weights)) / scale
    radii, means = backend.to_host(totals)[used] / weights[used], means[backend.put(used)]
    worst = []
    for chunk in row_chunks(len(used), len(used), 1 << 20):
        apart = distances(means[chunk], means)
        ratios = (radii[chunk, None] + radii) / np.where(apart > 0, apart, np.inf)
        worst += ratios.max(axis=1).tolist()
    return calinski_harabasz, math.fsum(worst) / len(used)
