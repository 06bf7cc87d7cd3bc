"""Starting centers for large problems, in a few passes over the rows.

As in k-means|| (Bahmani et al., 2012), rounds of draws by distance give several times too many
centers. Their cells are then merged, the cheapest first, until k are left.
"""

import math
import operator
from fractions import Fraction
from functools import partial

import numpy as np

from gpukmeans.algorithms.seeding.merging import merge_down
from gpukmeans.algorithms.seeding.rows import random_rows
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import Cells, Shares
from gpukmeans.execution.memory import seeding_batch
from gpukmeans.execution.sampling import draw_with_total
from gpukmeans.execution.shard import Shard
from gpukmeans.numerics.types import Array, HostArray

MAX_CYCLES = 32
MIN_CYCLE_GAIN = 0.01  # of the cost
STEEP_DROP = 0.4  # the share of the cost that a round leaves
OUTLIER_DISTANCE = 16  # times the mean
OUTLIER_SHARE = 0.1  # of the cost


def merged_cells(data: Dataset, random_state: np.random.RandomState) -> Array:
    """Add two batches of centers to a first, and merge down to k. Ordinary data needs one cycle.

    The farthest groups take all the draws of a round, and hide the next farthest until they have a
    center. So while the last round cuts the cost steeply and still leaves outliers, the k centers
    become the first batch of another cycle.
    """
    count = seeding_batch(data.n_clusters, data.n_features)
    centers, last_cost = data.take(random_rows(data, random_state, count)), math.inf
    for cycle in range(MAX_CYCLES):
        cells = with_batch(data, None, centers)
        rows, cost = draw_batch(data, cells, count, random_state)
        if cost >= (1 - MIN_CYCLE_GAIN) * last_cost:
            break
        cells = with_batch(data, cells, data.take(rows))
        rows, cost_before = draw_batch(data, cells, count, random_state)
        cells = with_batch(data, cells, data.take(rows))
        centers = _merged(data, cells)
        last_cost = cost if cycle else math.inf  # the random rows may be more than k
        cost_left = float(data.total(Shares(cells)))
        if not (0 < cost_left < STEEP_DROP * cost_before and _has_outliers(data, cells, cost_left)):
            break
    return centers


def with_batch(data: Dataset, cells: Cells | None, batch: Array) -> Cells:
    """Return the cells after adding centers. Only the new ones are compared with the rows."""
    data.restart()
    data.assign(batch)
    centers = batch if cells is None else data.backend.xp.concatenate([cells.centers, batch])
    return Cells(centers, cells, data.nearest)


def draw_batch(
    data: Dataset, cells: Cells, count: int, random_state: np.random.RandomState
) -> tuple[HostArray, float]:
    """Return rows drawn by weight · distance, and the sum of that over all rows."""
    rows, cost = draw_evenly(data, Shares(cells), count, random_state)
    if cost and len(distinct := np.unique(rows)) < count:
        # A row that is drawn twice is an outlier. The next costliest take its spare places.
        others = data.costliest(cells, count)
        rows = np.resize(np.concatenate([distinct, others[~np.isin(others, distinct)]]), count)
    return rows, cost


def draw_evenly(
    data: Dataset, shares: Shares, count: int, random_state: np.random.RandomState
) -> tuple[HostArray, float]:
    """Draw one row from each of `count` equal parts of the shares. Also return their sum."""
    uniforms = (np.arange(count) + random_state.random_sample(count)) / count
    return draw_with_total(data, shares, uniforms)


def _has_outliers(data: Dataset, cells: Cells, cost: float) -> bool:
    limit = OUTLIER_DISTANCE * cost / float(data.weights.total)
    outlying = data.executor.fold(partial(_cost_beyond, cells, limit), operator.add)
    return bool(outlying > OUTLIER_SHARE * cost)


def _cost_beyond(cells: Cells, limit: float, shard: Shard) -> Fraction:
    distances = shard.distances(cells)
    return shard.backend.total(distances * (distances > limit), shard.weights)


def _merged(data: Dataset, cells: Cells) -> Array:
    centers = data.backend.to_host(data.update(cells).centers)
    return data.as_centers(merge_down(data, centers, data.cluster_weights(cells), data.n_clusters))
