"""What a dataset asks of each of its shards. Answers are small, on the host, and merge exactly."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpukmeans.backends.protocol import ClusterSums
from gpukmeans.execution.labelings import Labeling, Shares
from gpukmeans.execution.shard import Shard
from gpukmeans.numerics import fixed_point
from gpukmeans.numerics.metrics import EUCLIDEAN
from gpukmeans.numerics.types import Array, HostArray


class Weights(NamedTuple):
    total: Fraction
    largest: float
    n_positive: int
    largest_share: float
    n_zero_rows: int
    zero_weight: Fraction


def weights(shard: Shard) -> Weights:
    given, zero_rows = shard.weights, shard.weighing[2:]
    largest_share = shard.share_range.largest if shard.share_range else 1.0
    if given is None:
        return Weights(Fraction(shard.n_rows), 1.0, shard.n_rows, largest_share, *zero_rows)
    largest = largest_share if given is shard.weighing.shares else float(given.max())
    return Weights(shard.backend.total(given), largest, shard.n_weighted, largest_share, *zero_rows)


def sums(labeling: Labeling, shard: Shard) -> ClusterSums:
    found = shard.sums(labeling)
    limbs, moved = (part.copy() for part in shard.backend.all_to_host(found.limbs, found.moved))
    found.moved.fill(0)
    return replace(found, limbs=limbs, labels=None, moved=moved)


def total(shares: Shares, shard: Shard) -> Fraction:
    return shard.backend.total(shares.evaluate(shard))


def cost(labeling: Labeling, shard: Shard) -> Fraction:
    return shard.score(labeling).cost


def squared_distances(labeling: Labeling, shard: Shard) -> Fraction:
    rows, centers = replace(shard.rows, metric=EUCLIDEAN), shard.backend.put(labeling.centers)
    return shard.backend.cost(rows, shard.weights, centers, shard.labels(labeling))


def sizes(labeling: Labeling, only_weighted: bool, shard: Shard) -> HostArray:
    weights = shard.weights if only_weighted else None
    return _count(labeling, None if weights is None else (weights > 0) * 1.0, 1.0, shard)


def cluster_tickets(labeling: Labeling, rate: float, shard: Shard) -> HostArray:
    return _count(labeling, shard.weights, rate, shard)


def _count(labeling: Labeling, weights: Array | None, rate: float, shard: Shard) -> HostArray:
    counts = shard.backend.count(shard.labels(labeling), len(labeling.centers), weights, rate)
    found: HostArray = shard.backend.to_host(counts).sum(axis=0)
    return found


def farthest(
    labeling: Labeling, count: int, by_cost: bool, shard: Shard
) -> tuple[HostArray, HostArray]:
    """Return the greatest distances, or weighted distances, and their rows of positive weight.

    They lie in the blocks of rows with the greatest maxima, so only those leave the device.
    """
    backend, values = shard.backend, shard.distances(labeling)
    if shard.weights is not None:
        values = shard.weighted(values) if by_cost else values
        values = backend.xp.where(shard.weights == 0, -1.0, values)
    length = max(math.isqrt(shard.n_rows // count), 1)
    whole = shard.n_rows // length * length
    blocks = _greatest(backend.to_host(values[:whole].reshape(-1, length).max(axis=1)), count)
    rows = np.append(blocks[:, None] * length + np.arange(length), np.arange(whole, shard.n_rows))
    found = backend.to_host(values[backend.put(rows)])
    chosen = _greatest(found, count)
    return found[chosen], rows[chosen] + shard.first


def _greatest(values: HostArray, count: int) -> HostArray:
    """Return the places of the greatest values from 0 up, in order; the first ones on a tie."""
    cut = max(len(values) - count, 0)
    least = max(np.partition(values, cut)[cut], 0.0) if len(values) else 0.0
    above = np.flatnonzero(values > least)
    return np.union1d(above, np.flatnonzero(values == least)[: count - len(above)])


def farthest_members(labeling: Labeling, shard: Shard) -> tuple[HostArray, HostArray]:
    """Return each cluster's greatest weighted distance, and the last row that has it, or -1."""
    xp, labels, count = shard.backend.xp, shard.labels(labeling), len(labeling.centers)
    # CuPy would round a float64 maximum through float32. The bits have the same order, but for -0.
    bits, greatest = xp.abs(Shares(labeling).evaluate(shard)).view(np.uint64), xp.zeros(count, "u8")
    xp.maximum.at(greatest, labels, bits)
    numbers = xp.arange(shard.first + 1, shard.first + shard.n_rows + 1, dtype=np.uint32)
    last = xp.zeros(count, np.uint32)
    xp.maximum.at(last, labels, numbers * (bits == greatest[labels]))
    greatest, last = shard.backend.all_to_host(greatest, last)
    return greatest.view(np.float64), last.astype(np.int64) - 1


def largest(shares: Shares, shard: Shard) -> float:
    return float(shares.evaluate(shard).max())


def count_tickets(shares: Shares, rate: float, shard: Shard) -> int:
    return int(fixed_point.issue(shares.evaluate(shard), rate).sum())


def holders(shares: Shares, rate: float, drawn: dict[int, HostArray], shard: Shard) -> HostArray:
    """`drawn` has each shard's tickets, by its first row."""
    backend, ends = shard.backend, fixed_point.issue(shares.evaluate(shard), rate).cumsum()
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
