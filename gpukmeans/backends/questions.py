"""What a dataset asks of each of its shards. Answers are small, on the host, and merge exactly."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpukmeans.backends import tickets
from gpukmeans.backends.chunks import row_chunks
from gpukmeans.backends.labelings import Labeling, Shares
from gpukmeans.backends.metrics import EUCLIDEAN
from gpukmeans.backends.protocol import Array, ClusterSums, HostArray
from gpukmeans.backends.shard import Shard


class Weights(NamedTuple):
    total: Fraction
    largest: float
    n_positive: int
    largest_share: float
    n_zero_rows: int
    zero_weight: Fraction


def weights(shard: Shard) -> Weights:
    given, shares, zero_rows = *shard.weighing[:2], shard.weighing[2:]
    largest_share = 1.0 if shares is None else float(shares.max())
    if given is None:
        return Weights(Fraction(shard.n_rows), 1.0, shard.n_rows, largest_share, *zero_rows)
    total, n_positive = shard.backend.total(given), int((given > 0).sum())
    return Weights(total, float(given.max()), n_positive, largest_share, *zero_rows)


def sums(labeling: Labeling, shard: Shard) -> ClusterSums:
    found, to_host = shard.sums(labeling), shard.backend.to_host
    moved = to_host(found.moved).copy()
    found.moved.fill(0)
    return replace(found, limbs=to_host(found.limbs).copy(), labels=None, moved=moved)


def total(shares: Shares, shard: Shard) -> Fraction:
    return shard.backend.total(shares.evaluate(shard))


def cost(labeling: Labeling, shard: Shard) -> Fraction:
    return shard.cost(labeling)


def squared_gaps(labeling: Labeling, shard: Shard) -> Fraction:
    rows, centers = replace(shard.rows, metric=EUCLIDEAN), shard.backend.put(labeling.centers)
    return shard.backend.cost(rows, shard.weights, centers, shard.labels(labeling))


def sizes(labeling: Labeling, only_weighted: bool, shard: Shard) -> HostArray:
    labels = shard.labels(labeling)
    labels = labels[shard.weights > 0] if only_weighted and shard.weights is not None else labels
    backend, count = shard.backend, len(labeling.centers)
    found = backend.xp.zeros(count, np.int64)
    for chunk in row_chunks(len(labels), 1, backend.chunk_size):  # each is widened to int64
        found += backend.xp.bincount(labels[chunk], minlength=count)
    return backend.to_host(found)


def cluster_tickets(labeling: Labeling, rate: float, shard: Shard) -> HostArray:
    """`bincount` is exact for whole floats up to 2^53."""
    xp = shard.backend.xp
    held = xp.ceil(shard.weighted(xp.full(shard.n_rows, rate)))
    counts = xp.bincount(shard.labels(labeling), weights=held, minlength=len(labeling.centers))
    return shard.backend.to_host(counts)


def farthest(
    labeling: Labeling, count: int, by_cost: bool, shard: Shard
) -> tuple[HostArray, HostArray]:
    """Return the greatest distances, or weighted distances, and their rows of positive weight."""
    xp, values = shard.backend.xp, shard.distances(labeling)
    if shard.weights is not None:
        values = xp.where(shard.weights == 0, -1.0, shard.weighted(values) if by_cost else values)
    cut = max(shard.n_rows - count, 0)
    least = xp.maximum(xp.partition(values, cut)[cut], 0.0)
    rows = xp.concatenate([xp.flatnonzero(values > least), xp.flatnonzero(values == least)[:count]])
    return shard.backend.to_host(values[rows]), shard.backend.to_host(rows) + shard.first


def farthest_members(labeling: Labeling, shard: Shard) -> tuple[HostArray, HostArray]:
    """Return each cluster's greatest weighted distance, and the last row that has it, or -1."""
    xp, labels, count = shard.backend.xp, shard.labels(labeling), len(labeling.centers)
    costs, greatest = Shares(labeling).evaluate(shard), xp.zeros(count)
    xp.maximum.at(greatest, labels, costs)
    found, rows = xp.flatnonzero(costs == greatest[labels]), xp.full(count, -1, np.int32)
    xp.maximum.at(rows, labels[found], (found + shard.first).astype(np.int32))
    return shard.backend.to_host(greatest), shard.backend.to_host(rows)


def largest(shares: Shares, shard: Shard) -> float:
    return float(shares.evaluate(shard).max())


def count_tickets(shares: Shares, rate: float, shard: Shard) -> int:
    return int(tickets.issue(shares.evaluate(shard), rate).sum())


def holders(shares: Shares, rate: float, drawn: dict[int, HostArray], shard: Shard) -> HostArray:
    """`drawn` has each shard's tickets, by its first row."""
    backend, ends = shard.backend, tickets.issue(shares.evaluate(shard), rate).cumsum()
    rows = backend.xp.searchsorted(ends, backend.put(drawn[shard.first]), side="right")
    return backend.to_host(rows) + shard.first


def tickets_left(labeling: Labeling, rate: float, candidates: Array, shard: Shard) -> HostArray:
    backend, closest = shard.backend, shard.distances(labeling)
    left = backend.tickets_left(shard.rows, shard.weights, closest, backend.put(candidates), rate)
    return backend.to_host(left)


def at_rows(values_of: Callable[[Shard], Array], rows: HostArray, shard: Shard) -> HostArray:
    local = shard.backend.put(rows[shard.holds(rows)] - shard.first)
    return shard.backend.to_host(values_of(shard)[local])


def values_of(shard: Shard) -> Array:
    return shard.rows.values
