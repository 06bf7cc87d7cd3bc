"""Choosing rows as starting centers.

Random numbers are consumed as scikit-learn consumes them, so a seed usually picks the same rows.
"""

import math

import numpy as np
from numpy.random import RandomState

from gpukmeans.execution import sampling
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import WEIGHTS, Costs
from gpukmeans.numerics.types import HostArray


def random_rows(data: Dataset, count: int, rng: RandomState) -> HostArray:
    """Return distinct rows, drawn in proportion to their weights; repeats if too few have any."""
    return np.resize(_draw_distinct(data, count, rng), count)


def plusplus_rows(
    data: Dataset, n_clusters: int, rng: RandomState, n_candidates: int | None = None
) -> HostArray:
    """Greedy k-means++: draw a few rows by their distance, keep the one that helps most."""
    backend = data.backend
    n_candidates = n_candidates or 2 + int(math.log(n_clusters))  # no such logarithm is near whole
    chosen = backend.put(_draw_distinct(data, 1, rng).repeat(n_clusters))
    uniforms = backend.put(rng.random_sample((n_clusters - 1, n_candidates)))
    sampler = sampling.d2_sampler(data, data.take(chosen[:1]))
    for index in range(1, n_clusters):
        drawn = sampler.draw(uniforms[index - 1])
        chosen[index] = drawn[sampler.accept_best(data.take(drawn))]
    rows = backend.to_host(chosen)
    if data.weights.n_positive == data.n_rows:
        return rows
    # Once every row is on a center, draws fall on row 0, which may have no weight.
    return np.where(data.at(rows, WEIGHTS.evaluate) > 0, rows, rows[0])


def _draw_distinct(data: Dataset, count: int, rng: RandomState) -> HostArray:
    """Draw rows without replacement; fewer than `count` if so few have any weight."""
    chosen, weights = np.empty(0, np.int64), data.weights
    boost = 1 / max(weights.largest, 1e-300)
    while len(chosen) < min(count, weights.n_positive):
        uniforms = rng.random_sample(count - len(chosen))
        if data.is_unweighted:
            drawn = (uniforms * (data.n_rows - len(chosen))).astype(np.int64)
            drawn += np.searchsorted(np.sort(chosen) - np.arange(len(chosen)), drawn, side="right")
        else:
            costs = Costs(None, boost, chosen)
            drawn, _ = sampling.draw(data, costs, uniforms)
            if len(chosen) and not drawn.any() and not data.total(costs) > 1e-300:
                break  # what is left is zero in fixed point
        first_seen = np.sort(np.unique(drawn, return_index=True)[1])
        chosen = np.concatenate([chosen, drawn[first_seen]])
    return chosen
