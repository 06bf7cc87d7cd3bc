"""Merging clusters, judged from their centers and weights alone.

Merging a and b adds distance(a, b) / (1/weight(a) + 1/weight(b)) to the inertia (Ward, 1963).
For the other metrics that is an estimate, which only ever ranks proposals.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.memory import MERGE_PAIRS
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import Array, HostArray

STEPS = 8  # one in so many of the merges that are left is made at a time
SKETCH_COLUMNS = 2048


class Merge(NamedTuple):
    cost: float
    source: int  # the cluster that goes
    target: int


def ward_costs(distances: Array, weights: Array, other_weights: Array) -> Array:
    with np.errstate(divide="ignore", over="ignore"):
        return distances / (1 / weights + 1 / other_weights)


def cheapest_merges(
    data: Dataset, centers: HostArray, weights: HostArray, sources: HostArray, targets: HostArray
) -> tuple[HostArray, HostArray]:
    """Return the cost and target of each source's cheapest merge. Sources are among the targets."""
    backend = data.backend_for(centers[: len(sources)], len(targets))
    xp = backend.xp
    others, masses = backend.put(centers[targets]), backend.put(weights[targets])
    places = backend.put(np.searchsorted(targets, sources))
    best, costs = xp.empty(len(sources), np.int64), xp.empty(len(sources))
    for chunk in row_chunks(len(sources), len(targets), MERGE_PAIRS):
        own = places[chunk]
        distances = data.distances_on(backend, others[own], others)
        matrix, lines = ward_costs(distances, masses[own][:, None], masses), xp.arange(len(own))
        matrix[lines, own] = np.inf
        best[chunk] = matrix.argmin(axis=1)
        costs[chunk] = matrix[lines, best[chunk]]
    costs, best = ops.all_to_host(backend, costs, best)
    return costs, targets[best]


def ranked(costs: HostArray, sources: HostArray, targets: HostArray) -> list[Merge]:
    return sorted(map(Merge, costs.tolist(), sources.tolist(), targets.tolist()))


def merge_down(data: Dataset, centers: HostArray, weights: HostArray, count: int) -> HostArray:
    """Merge clusters, the cheapest first and a few at a time, until `count` are left.

    Merging makes other merges no cheaper, so a cost is renewed only when it is among the least.
    `centers` is used up.
    """
    judged, weights = _sketch(centers, max(data.working_columns, SKETCH_COLUMNS)), weights.copy()
    costs, targets = np.zeros(len(centers)), np.arange(len(centers))
    is_stale = np.ones(len(centers), bool)
    while (excess := len(alive := np.flatnonzero(weights)) - count) > 0:
        wanted = min(excess, max(excess // STEPS, count // (8 * STEPS), 1))
        order = alive[np.argsort(costs[alive], kind="stable")]
        if is_stale[order[:wanted]].any():
            some = order[: max(4 * wanted, np.count_nonzero(costs[alive] == 0))]
            some = some[is_stale[some]]
            costs[some], targets[some] = cheapest_merges(data, judged, weights, some, alive)
            is_stale[some] = False
            continue
        sources = order[:wanted]
        merges = _independent(ranked(costs[sources], sources, targets[sources]))
        if judged is not centers:
            apply_merges(judged, weights.copy(), merges)
        apply_merges(centers, weights, merges)
        is_changed = np.zeros(len(centers), bool)
        is_changed[[merge[1:] for merge in merges]] = True
        is_stale |= is_changed | is_changed[targets]
    return centers[np.sort(np.argsort(weights == 0, kind="stable")[:count])]


def _sketch(centers: HostArray, width: int) -> HostArray:
    """Add columns with random signs until `width` are left, which roughly keeps distances.

    Only the centers of sparse rows are that much wider than the work that a row takes.
    """
    if centers.shape[1] <= width:
        return centers
    sketch, random_state = np.zeros((len(centers), width)), np.random.RandomState(0)
    for columns in row_chunks(centers.shape[1], 1, width):
        count = columns.stop - columns.start
        sketch[:, :count] += centers[:, columns] * random_state.choice([-1.0, 1.0], count)
    return sketch


def _independent(merges: list[Merge]) -> list[Merge]:
    """Leave out merges until no cluster both goes and takes another in."""
    chosen, sources, targets = [], set(), set()
    for merge in merges:
        if merge.source not in targets and merge.target not in sources:
            chosen.append(merge)
            sources.add(merge.source)
            targets.add(merge.target)
    return chosen


def apply_merges(centers: HostArray, weights: HostArray, merges: Iterable[Merge]) -> None:
    """Move each target to the middle of the two, in place. The source is left without weight."""
    for _, source, target in merges:
        if weights[source]:
            weights[target] += weights[source]
            share = weights[source] / weights[target]
            centers[target] += (centers[source] - centers[target]) * share
            weights[source] = 0
