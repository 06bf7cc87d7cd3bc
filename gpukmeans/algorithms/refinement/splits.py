"""Cutting each cluster in two, to learn where another center would help most."""

from typing import Any, NamedTuple

import numpy as np

from gpukmeans.algorithms.seeding.merging import ward_costs
from gpukmeans.execution.assignment import Assignment, best_centers
from gpukmeans.execution.labelings import Halves
from gpukmeans.numerics.types import Array, HostArray

SPLIT_ITERATIONS = 2
OUTLIER_COST = 16  # times that of the average row
MATERIAL_GAIN, LARGE_GAIN = 1e-3, 0.03  # of the inertia


class Splits(NamedTuple):
    centers: HostArray  # [k, 2, d]
    weights: HostArray  # [k, 2]
    gains: HostArray  # [k]


def split_all(assignment: Assignment) -> Splits:
    """Return the halves of each cluster, and what each cut gains."""
    data, (costs, rows) = assignment.data, assignment.farthest_members()
    far, centers = data.take(rows), assignment.centers
    # The first cut goes through the center, across the way to the farthest row.
    splits = _two_means(assignment, far, data.as_centers(2 * centers - far), SPLIT_ITERATIONS)
    if costs.max() > OUTLIER_COST * float(assignment.inertia / data.weights.n_positive):
        # A few far rows barely move the mean of a half, so only a cut near them sets them apart.
        others = _two_means(assignment, far, centers, 1)
        is_better = others.gains > splits.gains
        for kept, other in zip(splits, others, strict=True):
            kept[is_better] = other[is_better]
    return splits


def is_material(gain: Any, cost: Any, inertia: float) -> Any:
    """Whether a split, paid for by a merge, is sure to lower the inertia noticeably."""
    return gain - cost > MATERIAL_GAIN * inertia


def is_worth_trying(gain: Any, cost: Any, inertia: float, min_promise: float) -> Any:
    """A split that gains only `min_promise` of its cost is still tried if much is at stake."""
    is_large = gain > LARGE_GAIN * inertia
    return is_material(gain, cost, inertia) | (is_large & (gain > min_promise * cost))


def _two_means(assignment: Assignment, first: Array, second: Array, n_iter: int) -> Splits:
    """Run Lloyd's algorithm within each cluster, from these two centers."""
    data, backend, count = assignment.data, assignment.data.backend, len(first)
    halves = backend.xp.stack([first, second], axis=1).reshape(2 * count, -1)
    for _ in range(n_iter):
        halved = Assignment(data, Halves(halves, assignment.labeling))
        halves = best_centers(halved).centers
    weights, halves = halved.weights().reshape(count, 2), backend.to_host(halves)
    apart = data.metric.distances(np, halves[0::2].T, halves[1::2].T)
    gains = ward_costs(apart, weights[:, 0], weights[:, 1])
    return Splits(halves.reshape(count, 2, -1), weights, gains)
