"""Proposals that move half of a cluster to a neighbor.

A tight group of rows, such as the copies of one, pulls its own center towards itself. Lloyd's
algorithm then keeps it there, even if the group as a whole would cost less elsewhere.
"""

from collections.abc import Iterator

import numpy as np

from gpukmeans.algorithms.refinement.splits import Splits, is_worth_trying
from gpukmeans.algorithms.seeding.merging import ward_costs
from gpukmeans.execution.dataset import Dataset
from gpukmeans.numerics.types import Array, HostArray

MIN_PROMISE = 0.6  # of what the split gains over what it costs to merge the half
# By the triangle inequality, a half with that promise has at least this gain over its share of
# the cost of merging its whole cluster. Well separated clusters have no such half.
MIN_GAIN = 0.19
MAX_CANDIDATES, MAX_TRIES = 64, 2


def propose_half_moves(
    data: Dataset, centers: HostArray, splits: Splits, merge_costs: HostArray, inertia: float
) -> Iterator[Array]:
    """Yield the centers after each of the best moves. `merge_costs` are the clusters' cheapest."""
    weights = splits.weights[:, 0] + splits.weights[:, 1]
    shares = splits.weights / np.where(weights > 0, weights, 1)[:, None]
    margins = (splits.gains[:, None] - MIN_GAIN * shares * merge_costs[:, None]).ravel()
    order = np.argsort(-margins, kind="stable")[:MAX_CANDIDATES]
    sources, sides = np.divmod(order[margins[order] > 0], 2)
    if not len(sources):
        return

    halves, half_weights = splits.centers[sources, sides], splits.weights[sources, sides]
    backend = data.backend_for(halves, len(centers))
    distances = backend.to_host(data.distances_on(backend, halves, centers))
    matrix = ward_costs(distances, half_weights[:, None], weights)
    matrix[np.arange(len(sources)), sources] = np.inf
    targets, costs, gains = matrix.argmin(axis=1), matrix.min(axis=1), splits.gains[sources]
    order = np.argsort(costs - gains, kind="stable")
    order = order[is_worth_trying(gains, costs, inertia, MIN_PROMISE)[order]]
    for move in order[:MAX_TRIES].tolist():
        proposal, source, target = centers.copy(), sources[move], targets[move]
        proposal[source] = splits.centers[source, 1 - sides[move]]
        share = half_weights[move] / (half_weights[move] + weights[target])
        proposal[target] += (halves[move] - centers[target]) * share
        yield data.as_centers(proposal)
