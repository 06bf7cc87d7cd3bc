"""A weighted sample whose inertia estimates that of all rows, whatever the centers.

Rows are drawn by their distance to some rough centers, as for a coreset (Bachem et al., 2018).
"""

import math
from operator import attrgetter, methodcaller
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.batched_seeding import draw_batch, draw_evenly, with_batch
from gpukmeans.algorithms.seeding import random_rows
from gpukmeans.backends.dataset import Dataset
from gpukmeans.backends.labelings import Cells, Shares
from gpukmeans.backends.protocol import HostArray

FAR_SHARE = 64  # one in so many rows of a sample is among the very farthest
MAX_SKEW = 256  # of the mean distance over the median
MAX_ROUNDS = 8
STEEP_DROP = 0.25  # a round that leaves more of the mean distance found no dominant group


class _Sample(NamedTuple):
    rows: HostArray
    weights: HostArray
    mean_distance: float  # of all rows but the very farthest
    is_skewed: bool


def representative_sample(data: Dataset, size: int, random_state: np.random.RandomState) -> Dataset:
    """Return about `size` rows, with those of small and distant clusters among them.

    The rough centers are k random rows. A far group that they miss, such as a fill value, can take
    nearly all the draws by distance. It shows as a mean distance far above the median, and then
    more centers are drawn.
    """
    cells = with_batch(data, None, data.take(random_rows(data, random_state)))
    sample, last_mean = _draw_sample(data, cells, size, random_state), math.inf
    for _ in range(MAX_ROUNDS):
        if not sample.is_skewed or sample.mean_distance > STEEP_DROP * last_mean:
            break
        rows, _ = draw_batch(data, cells, data.n_clusters, random_state)
        cells = with_batch(data, cells, data.take(rows))
        sample, last_mean = _draw_sample(data, cells, size, random_state), sample.mean_distance
    return data.subset(sample.rows, sample.weights)


def _draw_sample(
    data: Dataset, cells: Cells, size: int, random_state: np.random.RandomState
) -> _Sample:
    """Draw by weight and by distance alike. The very farthest rows are all taken."""
    far = data.costliest(cells, size // FAR_SHARE + 1)
    mean = float(data.total(Shares(cells, 0.0, far))) / float(data.weights.total)
    boost: float | HostArray = mean or 1.0
    if cells.before is not None:  # rare groups now have centers, so distance no longer finds them
        boost = boost * (1 + _rarity(data.cluster_weights(cells)))
    drawn, total = draw_evenly(data, Shares(cells, boost, far), size, random_state)

    rows, counts = np.unique(np.concatenate([drawn if total else far, far]), return_counts=True)
    distances = data.at(rows, methodcaller("distances", cells))
    weights = np.ones(len(rows)) if data.is_unweighted else data.at(rows, attrgetter("weights"))
    if isinstance(boost, np.ndarray):
        boost = boost[data.at(rows, methodcaller("labels", cells))]
    expected = weights * (distances + boost) / (total or 1.0) * size
    # A row that spans two of the equal parts cannot be missed, so it stands for itself alone.
    is_certain = (expected >= 2) | np.isin(rows, far)
    weights = weights / weights.max() * (counts / np.where(is_certain, counts, expected))
    weights /= weights.max()
    # Of NumPy's sums only the cumulative one promises an order.
    balance = np.where(MAX_SKEW * distances < mean, weights, -weights).cumsum()[-1]
    return _Sample(rows, weights, mean, bool(balance > 0))


def _rarity(weights: HostArray) -> HostArray:
    """Return the average cell's weight over each cell's own, within bounds that keep it finite."""
    average = math.fsum(weights.tolist()) / len(weights)
    rarity: HostArray = average / np.maximum(weights, average * 2.0**-40)
    return rarity
