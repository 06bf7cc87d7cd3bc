"""Starting centers for large problems, in a few passes over the rows.

As in k-means|| (Bahmani et al., 2012), rounds of draws by distance give several times too many
centers. Their cells are then merged, the cheapest first, until k are left. With very many rows for
each center, all that is done on a sample.
"""

import numpy as np

from gpukmeans.algorithms.merging import merge_down
from gpukmeans.algorithms.seeding import random_rows
from gpukmeans.backends.dataset import Dataset
from gpukmeans.backends.drawing import draw
from gpukmeans.backends.labelings import Cells, Shares
from gpukmeans.backends.protocol import Array, HostArray

ROUNDS = 3
FAR_SHARE = 64  # one in so many rows of a sample is among the very farthest


def merged_cells(data: Dataset, random_state: np.random.RandomState) -> Array:
    cells, count = None, data.n_clusters
    drawn = data.backend.empty((ROUNDS * count, data.n_features), np.float64)
    for stop in range(count, len(drawn) + 1, count):
        if cells is None:
            rows = random_rows(data, random_state)
        else:
            rows = _draw_evenly(data, Shares(cells), data.n_clusters, random_state)
        data.restart()
        drawn[stop - count : stop] = data.take(rows)
        data.assign(drawn[stop - count : stop])
        cells = Cells(drawn[:stop], cells, data.nearest)
    assert cells is not None
    centers = data.backend.to_host(data.update(cells).centers)
    return data.as_centers(merge_down(data, centers, data.cluster_weights(cells), data.n_clusters))


def representative_sample(data: Dataset, size: int, random_state: np.random.RandomState) -> Dataset:
    """Return about `size` rows, weighted so that their inertia estimates that of all.

    Half are drawn by weight, and half by the distance to k random rows, so that small and distant
    clusters are among them. The very farthest are all taken, lest they draw every ticket.
    """
    data.restart()
    data.assign(data.take(random_rows(data, random_state)))
    far = data.farthest(size // FAR_SHARE + 1, by_cost=True)
    boost = float(data.total(Shares(data.nearest, 0.0, far))) / float(data.weights.total) or 1.0
    shares = Shares(data.nearest, boost, far)
    total = float(data.total(shares))

    drawn = _draw_evenly(data, shares, size, random_state)[: size if total else 0]
    rows, counts = np.unique(np.concatenate([drawn, far]), return_counts=True)
    weights, held = (data.at(rows, some.evaluate) for some in (Shares(None, 1.0), shares))
    chances = np.where(held > 0, held / (total or 1.0) * size, 1.0)  # the expected counts
    weights = weights / weights.max() * (counts / chances)
    return data.subset(rows, weights / weights.max())


def _draw_evenly(
    data: Dataset, shares: Shares, count: int, random_state: np.random.RandomState
) -> HostArray:
    """Draw one row from each of `count` equal parts of the shares."""
    return draw(data, shares, (np.arange(count) + random_state.random_sample(count)) / count)
