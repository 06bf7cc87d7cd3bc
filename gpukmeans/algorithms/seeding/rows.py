"""Choosing rows as starting centers.

Random numbers are consumed as scikit-learn consumes them, so a seed usually picks the same rows.
"""

import math

import numpy as np

from gpukmeans.execution import sampling
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import Shares
from gpukmeans.numerics.types import HostArray


def random_rows(
    data: Dataset, random_state: np.random.RandomState, count: int | None = None
) -> HostArray:
    """Return distinct rows, drawn in proportion to their weights; repeats if too few have any."""
    count = count or data.n_clusters
    return np.resize(_draw_distinct(data, count, random_state), count)


def plusplus_rows(
    data: Dataset, random_state: np.random.RandomState, n_candidates: int | None = None
) -> HostArray:
    """Greedy k-means++: draw a few rows by their distance, keep the one that helps most."""
    backend, n_clusters = data.backend, data.n_clusters
    n_candidates = n_candidates or 2 + int(math.log(n_clusters))  # no such logarithm is near whole
    chosen = backend.put(_draw_distinct(data, 1, random_state).repeat(n_clusters))
    uniforms = backend.put(random_state.random_sample((n_clusters - 1, n_candidates)))
    lottery = sampling.lottery(data, data.take(chosen[:1]))
    for index in range(1, n_clusters):
        drawn = lottery.draw(uniforms[index - 1])
        chosen[index] = drawn[lottery.accept_best(data.take(drawn))]
    rows = backend.to_host(chosen)
    if data.weights.n_positive == data.n_rows:
        return rows
    # Once every row is on a center, draws fall on row 0, which may have no weight.
    return np.where(data.at(rows, Shares(None, 1.0).evaluate) > 0, rows, rows[0])


def _draw_distinct(data: Dataset, count: int, random_state: np.random.RandomState) -> HostArray:
    """Draw rows without replacement; fewer than `count` if so few have any weight."""
    chosen, weights = np.empty(0, np.int64), data.weights
    boost = 1 / max(weights.largest, 1e-300)
    while len(chosen) < min(count, weights.n_positive):
        uniforms = random_state.random_sample(count - len(chosen))
        if data.is_unweighted:
            drawn = (uniforms * (data.n_rows - len(chosen))).astype(np.int64)
            drawn += np.searchsorted(np.sort(chosen) - np.arange(len(chosen)), drawn, side="right")
        else:
            shares = Shares(None, boost, chosen)
            drawn = sampling.draw(data, shares, uniforms)
            if len(chosen) and not drawn.any() and not data.total(shares) > 1e-300:
                break  # what is left is too light to hold a ticket
        first_seen = np.sort(np.unique(drawn, return_index=True)[1])
        chosen = np.concatenate([chosen, drawn[first_seen]])
    return chosen
