"""Tasks that run on each shard of a dataset. Their results are small, and merge exactly."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.execution.labelings import Costs
from gpukmeans.execution.shard import Labeling, Shard, Task
from gpukmeans.numerics.metrics import EUCLIDEAN
from gpukmeans.numerics.types import Array, HostArray


class Weights(NamedTuple):
    total: Fraction
    largest: float
    n_positive: int
    largest_in_center: float
    n_zero_rows: int
    zero_weight: Fraction


def weights(shard: Shard) -> Weights:
    given, in_center, n_zero_rows, zero_weight = shard.row_weights
    in_center_max = shard.weight_range.largest if shard.weight_range else 1.0
    total = Fraction(shard.n_rows) if given is None else ops.total(shard.backend, given)
    largest = 1.0 if given is None else in_center_max if given is in_center else float(given.max())
    return Weights(total, largest, shard.n_weighted, in_center_max, n_zero_rows, zero_weight)


def total(costs: Costs, shard: Shard) -> Fraction:
    return ops.total(shard.backend, costs.evaluate(shard))


def largest(costs: Costs, shard: Shard) -> Array:
    return costs.evaluate(shard).max()


def squares(labeling: Labeling, shard: Shard) -> Fraction:
    """Return the weighted sum of squared Euclidean distances, whatever the metric."""
    rows, centers = replace(shard.rows, metric=EUCLIDEAN), shard.backend.put(labeling.centers)
    return ops.score(shard.backend, rows, shard.weights, centers, shard.labels(labeling)).cost


def median_square(labeling: Labeling, shard: Shard) -> float:
    xp, found = shard.backend.xp, shard.squared_distances(labeling.centers, shard.labels(labeling))
    weights, n_bits = shard.weighted(xp.ones(shard.n_rows)), shard.n_rows.bit_length()
    weights = ops.to_fixed_point(xp, weights[None], n_bits)
    return float(ops.weighted_medians(xp, found[None, None], weights)[0, 0])


def count(labeling: Labeling, weights_of: Task | None, scale: float, shard: Shard) -> Array:
    """Return each cluster's sum of ceil(scale · weight)."""
    labels, weights = shard.labels(labeling), weights_of and weights_of(shard)
    counts = ops.count(shard.backend, labels, len(labeling.centers), weights, scale)
    return shard.backend.to_host(counts).sum(axis=0)


def is_weighted(shard: Shard) -> Array:
    return None if shard.weights is None else (shard.weights > 0) * 1.0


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
    bits, greatest = xp.abs(Costs(labeling).evaluate(shard)).view(np.uint64), xp.zeros(count, "u8")
    xp.maximum.at(greatest, labels, bits)
    numbers = xp.arange(shard.first + 1, shard.first + shard.n_rows + 1, dtype=np.uint32)
    last = xp.zeros(count, np.uint32)
    xp.maximum.at(last, labels, numbers * (bits == greatest[labels]))
    greatest, last = ops.all_to_host(shard.backend, greatest, last)
    return greatest.view(np.float64), last.astype(np.int64) - 1


def at_rows(values_of: Task, rows: HostArray, shard: Shard) -> HostArray:
    local = shard.backend.put(rows[shard.holds(rows)] - shard.first)
    return shard.backend.to_host(values_of(shard)[local])
