"""Proposals that move centers from where they help least to where they would help most.

A swap merges two clusters and splits a third. With the Euclidean distance it is sure to pay if the
split gains more than the merge costs. Lloyd's iterations improve on both, so less can do too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.merging import Merge, apply_merges, cheapest_merges, ranked, ward_costs
from gpukmeans.backends.dataset import Dataset
from gpukmeans.backends.labelings import Sides
from gpukmeans.backends.protocol import Array, HostArray

SPLIT_ITERATIONS = 2
# Of gain over cost. Between 1 and CLEAR_PROMISE a swap pays, but hardly for its iterations.
LEAST_PROMISE, CLEAR_PROMISE = 0.25, 1.5
SINGLE_TRIES = 3
MATERIAL_GAIN = 1e-3  # of the inertia; a swap that is sure to gain this much is clear too
OUTLIER_COST = 16  # times that of the average row


class Swap(NamedTuple):
    merge: Merge
    split: int
    is_clear: bool


def propose_swaps(data: Dataset, may_guess: bool) -> Iterator[Array]:
    """Yield new centers for the dataset's last assignment, boldest first, until one is taken."""
    backend, count = data.backend, data.n_clusters
    centers = backend.to_host(data.nearest.centers)
    halves, half_weights, gains = _split_all(data)
    weights = half_weights[0::2] + half_weights[1::2]
    ids = np.arange(count)
    costs, targets = cheapest_merges(data, centers, weights, ids, ids)
    swaps = _pair_up(ranked(costs, ids, targets), gains, MATERIAL_GAIN * float(data.inertia()))

    clear = [swap for swap in swaps if swap.is_clear]
    plans = [clear] if clear else []
    if may_guess:
        plans += [swaps[:size] for size in (len(swaps) // 4, len(swaps) // 12) if size > 1]
        plans += [[swap] for swap in swaps[:SINGLE_TRIES]]
    for plan in dict.fromkeys(map(tuple, plans)):
        proposal = centers.copy()
        apply_merges(proposal, weights.copy(), [swap.merge for swap in plan])
        for merge, split, _ in plan:
            proposal[[split, merge.source]] = halves[2 * split : 2 * split + 2]
        yield data.as_centers(proposal)


def _split_all(data: Dataset) -> tuple[HostArray, HostArray, HostArray]:
    """Cut each cluster in two. Return the halves' centers and weights, and what each cut gains."""
    costs, rows = data.farthest_members()
    far, centers = data.take(rows), data.nearest.centers
    # The first cut goes through the center, across the way to the farthest row.
    found = _split(data, far, data.as_centers(2 * centers - far), SPLIT_ITERATIONS)
    if costs.max() > OUTLIER_COST * float(data.inertia() / data.weights.n_positive):
        # A few far rows barely move the mean of a half, so only a cut near them sets them apart.
        halves, weights, gains = _split(data, far, centers, 1)
        pairs = (wins := gains > found[2]).repeat(2)
        found[0][pairs], found[1][pairs], found[2][wins] = (
            halves[pairs],
            weights[pairs],
            gains[wins],
        )
    return found


def _split(
    data: Dataset, first: Array, second: Array, n_iter: int
) -> tuple[HostArray, HostArray, HostArray]:
    """Run 2-means within each cluster, from these centers."""
    backend = data.backend
    halves = backend.xp.stack([first, second], axis=1).reshape(2 * data.n_clusters, -1)
    for _ in range(n_iter):
        sides = Sides(halves, data.nearest)
        halves = data.update(sides).centers
    weights = data.cluster_weights(sides)
    apart = backend.to_host(data.distances_pairwise(halves[0::2], halves[1::2]))
    return backend.to_host(halves), weights, ward_costs(apart, weights[0::2], weights[1::2])


def _pair_up(merges: list[Merge], gains: HostArray, material: float) -> list[Swap]:
    """Match the best splits with the cheapest merges, so that no cluster takes part twice."""
    swaps: list[Swap] = []
    taken: set[int] = set()
    waiting = merges[::-1]
    for split in np.argsort(-gains, kind="stable").tolist():
        if split in taken:
            continue
        while waiting and not taken.isdisjoint(waiting[-1][1:]):
            waiting.pop()
        free = (m for m in reversed(waiting) if split not in m[1:] and taken.isdisjoint(m[1:]))
        merge = next(free, None)
        if merge is not None and gains[split] > LEAST_PROMISE * merge.cost:
            is_clear = gains[split] > min(CLEAR_PROMISE * merge.cost, merge.cost + material)
            swaps.append(Swap(merge, split, is_clear))
            taken |= {split, merge.source, merge.target}
        elif not waiting or gains[split] <= LEAST_PROMISE * waiting[-1].cost:
            break
    return swaps
