"""Proposals that move single rows, which pays where clusters are small (Hartigan, 1975).

A row pulls its own center towards itself. Without that pull, another center may be the nearer.
"""

from collections.abc import Iterator

import numpy as np

from gpukmeans.algorithms.merging import ward_costs
from gpukmeans.backends.protocol import Array
from gpukmeans.backends.shard import Shard


def propose_row_moves(shard: Shard) -> Iterator[Array]:
    """Yield the centers after every move that would pay alone, and then after the best only."""
    backend, centers, count = shard.backend, shard.centers, shard.n_clusters
    labels, rows = backend.to_host(shard.labels).copy(), np.arange(shard.n_rows)
    weights = np.ones(shard.n_rows) if shard.weights is None else backend.to_host(shard.weights)
    totals = shard.cluster_weights(shard.labels, count)
    distances = backend.to_host(
        backend.distance_matrix(shard.rows, centers, np.dtype(float), False)
    )

    rest = totals[labels] - weights
    can_leave = rest > weights * 2.0**-20
    saved = np.where(can_leave, distances[rows, labels], 0) * weights
    saved *= totals[labels] / np.where(can_leave, rest, 1)
    added = ward_costs(distances, weights[:, None], totals)
    added[rows, labels] = np.inf
    targets = added.argmin(axis=1)
    gains = saved - added[rows, targets]

    movers = np.flatnonzero(gains > 0)
    for chosen in [movers, gains.argmax(keepdims=True)][: len(movers)]:
        moved = labels.copy()
        moved[chosen] = targets[chosen]
        yield shard.centering(count).update(backend.put(moved), centers).centers
