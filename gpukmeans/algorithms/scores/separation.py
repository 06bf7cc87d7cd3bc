"""How well clusters are separated, by two scores of Euclidean distances to their means."""

import math

import numpy as np

from gpukmeans.execution.dataset import Dataset
from gpukmeans.numerics import fixed_point, limbs
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import Array


def separation_scores(data: Dataset) -> tuple[float, float]:
    """Return the Calinski-Harabasz and Davies-Bouldin scores of the last assignment.

    Both are NaN for one cluster.
    """
    backend, xp, shard = data.backend, data.backend.xp, data.only_shard
    weights, labels = data.cluster_weights(data.nearest), shard.labels(data.nearest)
    used = np.flatnonzero(weights)
    if len(used) < 2:
        return math.nan, math.nan
    sums, wide = limbs.empty_sums(backend, shard.rows, shard.weights, len(weights)), np.dtype(float)
    backend.reduce(shard.rows, shard.weights, labels, sums)
    means = backend.means(sums, data.nearest.centers, wide, False).centers
    middle = backend.means(limbs.pooled(xp, sums), means[:1], wide, False).centers
    squares = shard.squared_distances(means, labels)

    def gaps_between(some: Array, others: Array) -> Array:
        return backend.to_host(backend.distance_matrix(backend.load(some), others, wide))

    within = float(backend.total(squares, shard.weights))
    between = math.fsum((gaps_between(means, middle)[:, 0] ** 2 * weights).tolist())
    n_rows = data.weights.n_positive
    calinski_harabasz = between / within * (n_rows - len(used)) / (len(used) - 1) if within else 1.0

    costs = shard.weighted(xp.sqrt(squares))
    rate = fixed_point.scale_for(xp, costs.max(), data.n_rows, bits=52)  # `bincount` is then exact
    totals = xp.bincount(labels, weights=xp.ceil(costs * rate), minlength=len(weights)) / rate
    radii, means = backend.to_host(totals)[used] / weights[used], means[backend.put(used)]
    worst = []
    for chunk in row_chunks(len(used), len(used), 1 << 20):
        gaps = gaps_between(means[chunk], means)
        ratios = (radii[chunk, None] + radii) / np.where(gaps > 0, gaps, np.inf)
        worst += ratios.max(axis=1).tolist()
    return calinski_harabasz, math.fsum(worst) / len(used)
