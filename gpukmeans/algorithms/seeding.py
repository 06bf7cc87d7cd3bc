"""Choosing rows as starting centers.

Random numbers are consumed as scikit-learn consumes them, so a seed usually picks the same rows.
"""

import math

import numpy as np

from gpukmeans.backends import tickets
from gpukmeans.backends.protocol import Array, HostArray
from gpukmeans.backends.shard import Shard


def random_rows(shard: Shard, random_state: np.random.RandomState) -> HostArray:
    """Return distinct rows, drawn in proportion to their weights; repeats if too few have any."""
    return np.resize(_draw_distinct(shard, shard.n_clusters, random_state), shard.n_clusters)


def plusplus_rows(
    shard: Shard, random_state: np.random.RandomState, n_candidates: int | None = None
) -> Array:
    """Greedy k-means++: draw a few rows by their distance, keep the one that helps most."""
    backend, n_clusters = shard.backend, shard.n_clusters
    n_candidates = n_candidates or 2 + int(math.log(n_clusters))  # no such logarithm is near whole
    chosen = backend.put(_draw_distinct(shard, 1, random_state).repeat(n_clusters))
    uniforms = backend.put(random_state.random_sample((n_clusters - 1, n_candidates)))
    lottery = shard.lottery(shard.take(chosen[:1]))
    for index in range(1, n_clusters):
        drawn = lottery.draw(uniforms[index - 1])
        chosen[index] = drawn[lottery.accept_best(shard.take(drawn))]
    if shard.weights is None:
        return chosen
    # Once every row is on a center, draws fall on row 0, which may have no weight.
    return backend.xp.where(shard.weights[chosen] > 0, chosen, chosen[0])


def _draw_distinct(shard: Shard, count: int, random_state: np.random.RandomState) -> HostArray:
    """Draw rows without replacement; fewer than `count` if so few have any weight."""
    weights = None if shard.weights is None else shard.backend.to_host(shard.weights).copy()
    chosen = np.empty(0, np.int64)
    while len(chosen) < count and (weights is None or weights.any()):
        uniforms = random_state.random_sample(count - len(chosen))
        if weights is None:
            drawn = (uniforms * (shard.n_rows - len(chosen))).astype(np.int64)
            drawn += np.searchsorted(np.sort(chosen) - np.arange(len(chosen)), drawn, side="right")
        else:
            drawn = tickets.draw(np, weights / weights.max(), uniforms)
            weights[drawn] = 0
        first_seen = np.sort(np.unique(drawn, return_index=True)[1])
        chosen = np.concatenate([chosen, drawn[first_seen]])
    return chosen
