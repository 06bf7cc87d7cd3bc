"""Proposals that move centers from where they help least to where they would help most.

A swap merges two clusters and splits one. With the Euclidean distance it pays if the split gains
more than the merge costs. Lloyd's iterations improve on both, so less can do too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.refinement.half_moves import propose_half_moves
from gpukmeans.algorithms.refinement.splits import is_material, is_worth_trying, split_all
from gpukmeans.algorithms.seeding.merging import Merge, apply_merges, cheapest_merges, ranked
from gpukmeans.execution.assignment import Assignment
from gpukmeans.numerics.types import Array, HostArray

# Of gain over cost. Between 1 and CLEAR_PROMISE a swap pays, but hardly for its iterations,
# unless what it saves is a material share of the inertia.
MIN_PROMISE, CLEAR_PROMISE = 0.25, 1.5
SINGLE_TRIES = 3


class Swap(NamedTuple):
    merge: Merge
    split: int
    is_clear: bool


def propose_swaps(assignment: Assignment, may_try: bool) -> Iterator[Array]:
    """Yield new centers to try, the largest change first, until one is taken."""
    data, centers, splits = assignment.data, assignment.host_centers, split_all(assignment)
    weights, ids = splits.weights[:, 0] + splits.weights[:, 1], np.arange(len(centers))
    costs, targets = cheapest_merges(data, centers, weights, ids, ids)
    inertia = float(assignment.inertia)
    swaps = _pair_up(ranked(costs, ids, targets), splits.gains, inertia)

    clear = [swap for swap in swaps if swap.is_clear]
    plans = [clear] if clear else []
    if may_try:
        plans += [swaps[:size] for size in (len(swaps) // 4, len(swaps) // 12) if size > 1]
        plans += [[swap] for swap in swaps[:SINGLE_TRIES]]
    for plan in dict.fromkeys(map(tuple, plans)):
        proposal = centers.copy()
        apply_merges(proposal, weights.copy(), [swap.merge for swap in plan])
        for merge, split, _ in plan:
            proposal[[split, merge.source]] = splits.centers[split]
        yield data.as_centers(proposal)
    if may_try:
        yield from propose_half_moves(data, centers, splits, costs, inertia)


def _pair_up(merges: list[Merge], gains: HostArray, inertia: float) -> list[Swap]:
    """Match the best splits with the cheapest merges, so that no two swaps share a cluster."""
    swaps: list[Swap] = []
    taken: set[int] = set()
    waiting = merges[::-1]
    for split in np.argsort(-gains, kind="stable").tolist():
        if split in taken:
            continue
        while waiting and not taken.isdisjoint(waiting[-1][1:]):
            waiting.pop()
        free = (m for m in reversed(waiting) if taken.isdisjoint(m[1:]))
        merge = next((m for m in free if _may_pay_for(m, split, gains[split], inertia)), None)
        if merge is not None and gains[split] > MIN_PROMISE * merge.cost:
            is_clear = gains[split] > CLEAR_PROMISE * merge.cost
            is_clear |= is_material(gains[split], merge.cost, inertia)
            swaps.append(Swap(merge, split, is_clear))
            taken |= {split, merge.source, merge.target}
        elif not waiting or gains[split] <= MIN_PROMISE * waiting[-1].cost:
            break
    return swaps


def _may_pay_for(merge: Merge, split: int, gain: float, inertia: float) -> bool:
    """The split cluster may be the merge's target: so one outlier gives its center to another."""
    if split == merge.target:
        return bool(is_worth_trying(gain, merge.cost, inertia, MIN_PROMISE))
    return split != merge.source
