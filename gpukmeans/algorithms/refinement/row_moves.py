"""Proposals that move single rows, which pays where clusters are small (Hartigan, 1975).

A row pulls its own center towards itself. Without that pull, another center may be the nearer.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpukmeans.algorithms.seeding.merging import ward_costs
from gpukmeans.execution.assignment import Assignment, best_centers
from gpukmeans.execution.shard import Labeling, Shard
from gpukmeans.numerics.types import Array, HostArray


def propose_row_moves(assignment: Assignment) -> Iterator[Array]:
    """Yield the centers after every move that would pay alone, and then after the best only."""
    task = partial(_paying_moves, assignment.labeling, assignment.weights())
    found = zip(*assignment.data.executor.map(task), strict=True)
    rows, targets, gains = map(np.concatenate, found)
    choices: list[Any] = [slice(None), [gains.argmax()]][: len(rows)] if len(rows) else []
    for chosen in choices:
        yield best_centers(assignment.moved(rows[chosen], targets[chosen])).centers


def _paying_moves(nearest: Labeling, totals: HostArray, shard: Shard) -> tuple[HostArray, ...]:
    """Return rows, the clusters to which they would best move, and what that would gain."""
    backend, rows = shard.backend, np.arange(shard.n_rows)
    labels = backend.to_host(shard.labels(nearest))
    weights = backend.to_host(shard.weighted(backend.xp.ones(shard.n_rows)))
    centers, wide = backend.put(nearest.centers), np.dtype(np.float64)
    distances = backend.to_host(backend.distance_matrix(shard.rows, centers, wide, as_roots=False))

    rest = totals[labels] - weights
    can_leave = rest > weights * 2.0**-20
    saved = np.where(can_leave, distances[rows, labels], 0) * weights
    saved *= totals[labels] / np.where(can_leave, rest, 1)
    added = ward_costs(distances, weights[:, None], totals)
    added[rows, labels] = np.inf
    targets = added.argmin(axis=1)
    gains = saved - added[rows, targets]
    movers = np.flatnonzero(gains > 0)
    return movers + shard.first, targets[movers], gains[movers]
