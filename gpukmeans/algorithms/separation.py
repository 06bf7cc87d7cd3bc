"""How well clusters are separated, by two scores of Euclidean distances to their means."""

import math
from dataclasses import replace

import numpy as np

from gpukmeans.backends import tickets
from gpukmeans.backends.chunks import row_chunks
from gpukmeans.backends.metrics import EUCLIDEAN
from gpukmeans.backends.protocol import Array
from gpukmeans.backends.shard import Shard


def separation_scores(source: Shard, labels: Array) -> tuple[float, float]:
    """Return the Calinski-Harabasz and Davies-Bouldin scores. Both are NaN for one cluster."""
    backend, xp, count = source.backend, source.backend.xp, source.n_clusters
    rows = replace(source.rows, metric=EUCLIDEAN)
    shard = Shard(backend, rows, source.weights, count, np.dtype(np.float64))
    weights = shard.cluster_weights(labels, count)
    used = np.flatnonzero(weights)
    if len(used) < 2:
        return math.nan, math.nan
    centering = shard.centering(count)
    means = centering.update(labels, xp.zeros((count, shard.n_features))).centers
    squares = shard.distances_to(means, labels)

    within = float(backend.total(squares, shard.weights))
    offsets = shard.distances_between(means, centering.overall(means[:1]))
    between = math.fsum((backend.to_host(offsets)[:, 0] * weights).tolist())
    n_rows = shard.n_rows if shard.weights is None else int((shard.weights > 0).sum())
    calinski_harabasz = between / within * (n_rows - len(used)) / (len(used) - 1) if within else 1.0

    sums = tickets.group_totals(xp, shard.weighted(xp.sqrt(squares)), labels, count)
    radii, means = backend.to_host(sums)[used] / weights[used], means[backend.put(used)]
    worst = []
    for chunk in row_chunks(len(used), len(used), 1 << 20):
        gaps = np.sqrt(backend.to_host(shard.distances_between(means[chunk], means)))
        ratios = (radii[chunk, None] + radii) / np.where(gaps > 0, gaps, np.inf)
        worst += ratios.max(axis=1).tolist()
    return calinski_harabasz, math.fsum(worst) / len(used)
