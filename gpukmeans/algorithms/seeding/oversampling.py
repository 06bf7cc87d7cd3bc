"""Starting centers for large problems, in a few passes over the rows.

As in k-means|| (Bahmani et al., 2012), rounds of draws by distance give several times too many
centers. Their clusters are then merged, the cheapest first, until k are left.
"""

import math
import operator
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.random import RandomState

from gpukmeans.algorithms.seeding.merging import merge_down
from gpukmeans.algorithms.seeding.rows import random_rows
from gpukmeans.backends import ops
from gpukmeans.execution.assignment import Assignment, best_centers
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import Costs, Extended
from gpukmeans.execution.memory import seeding_batch
from gpukmeans.execution.sampling import Drawn, draw
from gpukmeans.execution.shard import Nearest, Shard, new_token
from gpukmeans.numerics.types import Array

MAX_CYCLES = 32
MIN_CYCLE_GAIN = 0.01  # of the cost
STEEP_DROP = 0.4  # the share of the cost that a round leaves
OUTLIER_DISTANCE = 16  # times the mean
OUTLIER_SHARE = 0.1  # of the cost


def oversampled_centers(data: Dataset, n_clusters: int, rng: RandomState) -> Array:
    """Add two batches of centers to a first, and merge down to k. Ordinary data needs one cycle.

    The farthest groups take all the draws of a round, and hide the next farthest until they have a
    center. So while the last round cuts the cost steeply and still leaves outliers, the k centers
    become the first batch of another cycle.
    """
    count = seeding_batch(n_clusters, data.n_features)
    centers, last_cost = data.take(random_rows(data, count, rng)), math.inf
    for cycle in range(MAX_CYCLES):
        found = with_batch(data, None, centers)
        rows, cost = draw_batch(data, found, count, rng)
        if cost >= (1 - MIN_CYCLE_GAIN) * last_cost:
            break
        found = with_batch(data, found, data.take(rows))
        rows, cost_before = draw_batch(data, found, count, rng)
        found = with_batch(data, found, data.take(rows))
        assignment = Assignment(data, found)
        means = data.backend.to_host(best_centers(assignment).centers)
        centers = data.as_centers(merge_down(data, means, assignment.weights(), n_clusters))
        last_cost = cost if cycle else math.inf  # the random rows may be more than k
        cost_left = float(data.total(Costs(found)))
        if not (0 < cost_left < STEEP_DROP * cost_before and _has_outliers(data, found, cost_left)):
            break
    return centers


def with_batch(data: Dataset, found: Extended | None, batch: Array) -> Extended:
    """Return the labeling after adding centers. Only the new ones are compared with the rows."""
    centers = batch if found is None else data.backend.xp.concatenate([found.centers, batch])
    return Extended(centers, found, Nearest(batch, run=new_token()))


def draw_batch(data: Dataset, found: Extended, count: int, rng: RandomState) -> Drawn:
    """Return rows drawn by weight · distance, and the sum of that over all rows."""
    rows, cost = draw_evenly(data, Costs(found), count, rng)
    if cost and len(distinct := np.unique(rows)) < count:
        # A row that is drawn twice is an outlier. The next costliest take its spare places.
        others = Assignment(data, found).costliest(count)
        rows = np.resize(np.concatenate([distinct, others[~np.isin(others, distinct)]]), count)
    return rows, cost


def draw_evenly(data: Dataset, costs: Costs, count: int, rng: RandomState) -> Drawn:
    """Draw one row from each of `count` equal parts of the costs. Also return their sum."""
    uniforms = (np.arange(count) + rng.random_sample(count)) / count
    return draw(data, costs, uniforms)


def _has_outliers(data: Dataset, found: Extended, cost: float) -> bool:
    limit = OUTLIER_DISTANCE * cost / float(data.weights.total)
    outlying = data.executor.reduce(partial(_cost_beyond, found, limit), operator.add)
    return bool(outlying > OUTLIER_SHARE * cost)


def _cost_beyond(found: Extended, limit: float, shard: Shard) -> Fraction:
    distances = shard.distances(found)
    return ops.total(shard.backend, distances * (distances > limit), shard.weights)
