"""Starting centers for large problems, in a few passes over the rows.

As in k-means|| (Bahmani et al., 2012), rounds of draws by distance give several times too many
centers. Their cells are then merged, the cheapest first, until k are left. With very many rows for
each center, all that is done on a sample.
"""

import numpy as np

from gpukmeans.algorithms.merging import merge_down
from gpukmeans.algorithms.seeding import random_rows
from gpukmeans.backends import tickets
from gpukmeans.backends.protocol import Array
from gpukmeans.backends.shard import Shard

ROUNDS = 3
FAR_SHARE = 64  # one in so many rows of a sample is among the very farthest


def merged_cells(shard: Shard, random_state: np.random.RandomState) -> Array:
    backend = shard.backend
    drawn, cells = _draw_in_rounds(shard, random_state)
    centers = shard.centering(len(drawn)).update(cells, drawn).centers
    weights = shard.cluster_weights(cells, len(drawn))
    return shard.as_centers(merge_down(shard, backend.to_host(centers), weights, shard.n_clusters))


def _draw_in_rounds(shard: Shard, random_state: np.random.RandomState) -> tuple[Array, Array]:
    """Draw k rows in each round. Return them all as centers, and each row's nearest."""
    xp, count = shard.backend.xp, shard.n_clusters
    closest, cells = xp.full(shard.n_rows, np.inf), xp.zeros(shard.n_rows, np.int32)
    batches: list[Array] = []
    for turn in range(ROUNDS):
        if turn:
            rows = _draw_evenly(shard, closest, count, random_state)
        else:
            rows = random_rows(shard, random_state)
        batches.append(shard.take(rows))
        shard.restart()
        shard.assign(batches[-1])
        distances = shard.distances()
        cells = xp.where(distances < closest, shard.labels + turn * count, cells)
        closest = xp.minimum(closest, distances)
    return xp.concatenate(batches), cells


def representative_sample(shard: Shard, size: int, random_state: np.random.RandomState) -> Shard:
    """Return about `size` rows, weighted so that their inertia estimates that of all.

    Half are drawn by weight, and half by the distance to k random rows, so that small and distant
    clusters are among them. The very farthest are all taken, lest they draw every ticket.
    """
    backend, xp = shard.backend, shard.backend.xp
    shard.restart()
    shard.assign(shard.take(random_rows(shard, random_state)))
    urgency, cut = shard.distances().copy(), shard.n_rows - size // FAR_SHARE - 1
    costs = shard.weighted(urgency)
    far = xp.flatnonzero(costs > xp.partition(costs, cut)[cut])
    urgency[far] = 0
    urgency += float(backend.total(urgency, shard.weights)) / shard.total_weight or 1.0
    urgency[far] = 0
    total = float(backend.total(urgency, shard.weights))

    drawn = backend.to_host(_draw_evenly(shard, urgency, size, random_state))
    rows, counts = np.unique(drawn[: size if total else 0], return_counts=True)
    rows = backend.put(rows)
    far_weights = xp.ones(len(far)) if shard.weights is None else shard.weights[far]
    weights = xp.concatenate([backend.put(counts / size) * (total / urgency[rows]), far_weights])
    sample = backend.load(shard.rows.values[xp.concatenate([rows, far])], shard.metric)
    return Shard(backend, sample, weights / weights.max(), shard.n_clusters, shard.center_dtype)


def _draw_evenly(
    shard: Shard, values: Array, count: int, random_state: np.random.RandomState
) -> Array:
    """Draw rows by weight · value, one from each of `count` equal shares of the total."""
    uniforms = (np.arange(count) + random_state.random_sample(count)) / count
    return tickets.draw(shard.backend.xp, shard.weighted(values), shard.backend.put(uniforms))
