"""A weighted sample whose inertia estimates that of all rows, whatever the centers.

Rows are drawn by their distance to some rough centers, as for a coreset.
"""

import math
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState

from gpukmeans.algorithms.seeding.oversampling import draw_evenly, with_batch
from gpukmeans.algorithms.seeding.rows import random_rows
from gpukmeans.execution.assignment import Assignment
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import WEIGHTS, Costs, Extended
from gpukmeans.numerics.types import HostArray

FAR_SHARE = 64  # one in so many rows of a sample is among the very farthest
MAX_SKEW = 256  # of the mean distance over the median
MAX_ROUNDS = 12
MAX_BOOST = 2.0**1022  # it stays finite with a distance added
STEEP_DROP = 0.25  # a round that leaves more of the mean distance found no dominant group


class _Sample(NamedTuple):
    rows: HostArray
    weights: HostArray
    far: HostArray  # the very farthest rows
    mean_distance: float  # of the others
    is_skewed: bool


def representative_sample(data: Dataset, n_clusters: int, size: int, rng: RandomState) -> Dataset:
    """Return about `size` rows, with those of small and distant clusters among them.

    The rough centers are k random rows. A far group that they miss, such as a fill value, can take
    nearly all the draws by distance. It shows as a mean distance far above the median, and then
    more centers are drawn.
    """
    rough = with_batch(data, None, data.take(random_rows(data, n_clusters, rng)))
    sample, last_mean = _draw_sample(data, rough, size, rng), math.inf
    for _ in range(MAX_ROUNDS):
        if not sample.is_skewed or sample.mean_distance > STEEP_DROP * last_mean:
            break
        rows, _ = draw_evenly(data, Costs(rough, 0.0, sample.far), n_clusters, rng)
        rough = with_batch(data, rough, data.take(rows))
        sample, last_mean = _draw_sample(data, rough, size, rng), sample.mean_distance
    return data.subset(sample.rows, sample.weights, n_clusters)


def _draw_sample(data: Dataset, rough: Extended, size: int, rng: RandomState) -> _Sample:
    """Draw by weight and by distance alike. The very farthest rows are all taken."""
    assignment = Assignment(data, rough)
    far = assignment.costliest(size // FAR_SHARE + 1)
    mean = float(data.total(Costs(rough, 0.0, far))) / float(data.weights.total)
    # Once rare groups have centers, distance no longer finds them. So each cluster gets a share.
    totals = None if rough.before is None else assignment.weights()
    boost: Any = (mean or 1.0) if totals is None else _boosts(mean or 1.0, totals)
    drawn, total = draw_evenly(data, Costs(rough, boost, far), size, rng)

    rows, counts = np.unique(np.concatenate([drawn if total else far, far]), return_counts=True)
    distances, weights = data.at(rows, methodcaller("distances", rough)), _weights_at(data, rows)
    if totals is not None:
        labels = data.at(rows, methodcaller("labels", rough))
        boost = boost[labels]
    expected = weights * (distances + boost) / (total or 1.0) * size
    # A row that spans two of the equal parts cannot be missed, so it stands for itself alone.
    is_certain, unit = (expected >= 2) | np.isin(rows, far), weights.max()
    weights = weights / unit * (counts / np.where(is_certain, counts, expected))
    if totals is not None:
        weights *= _corrections(weights, is_certain, labels, totals / unit)
    weights /= weights.max()
    return _Sample(rows, weights, far, mean, _is_majority(MAX_SKEW * distances < mean, weights))


def _weights_at(data: Dataset, rows: HostArray) -> HostArray:
    return np.ones(len(rows)) if data.is_unweighted else data.at(rows, WEIGHTS.evaluate)


def _is_majority(is_chosen: HostArray, weights: HostArray) -> bool:
    """Of NumPy's sums only the cumulative one promises an order."""
    return bool(np.where(is_chosen, weights, -weights).cumsum()[-1] > 0)


def _boosts(mean: float, totals: HostArray) -> Any:
    """Return what to add to distances: the mean, and as much again split among the clusters."""
    average = math.fsum(totals.tolist()) / len(totals)
    with np.errstate(divide="ignore", over="ignore"):
        return np.minimum(mean * (1 + average / totals), MAX_BOOST)


def _corrections(
    weights: HostArray, is_certain: HostArray, labels: HostArray, totals: HostArray
) -> HostArray:
    """Return factors that make each cluster weigh what it truly does (post-stratification).

    A rare group gets only a few dozen draws, so its weight would be off by a fifth.
    """
    sums = np.zeros((2, len(totals)))
    np.add.at(sums, (is_certain.astype(np.intp), labels), weights)  # strictly in order
    with np.errstate(over="ignore"):
        factors = (totals - sums[1]) / np.where(sums[0] > 0, sums[0], 1)
    # The bounds are for weights so unequal that the difference is only rounding.
    return np.where(is_certain, 1.0, np.clip(factors, 1 / 4, 4)[labels])
