"""Exact sums, and the centers that come from them."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.backends.ops.distances import label_distances
from gpukmeans.backends.ops.operation import Operation
from gpukmeans.backends.ops.rows import chunks, load, zeros
from gpukmeans.backends.protocol import UNASSIGNED, Backend, ClusterSums, Rows, Update
from gpukmeans.numerics import limbs
from gpukmeans.numerics.arithmetic import narrow, widen
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray

_PRECISION = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}


class Score(NamedTuple):
    """The cost of an assignment. A GPU adds what would otherwise take a wait of its own."""

    cost: Fraction
    sizes: HostArray | None = None
    centers: HostArray | None = None


def range_of(backend: Backend, weights: Array | None) -> Rows | None:
    return None if weights is None else replace(load(backend, weights[:, None]), values=None)


def sum_span(rows: Rows, weights: Rows | None) -> range:
    """Return the limbs that the sums of w·x and of w need, given the `range_of` the weights."""
    smallest, largest = min(rows.smallest, 1.0), max(rows.largest, 1.0)
    if weights is not None and weights.largest > 0:
        return limbs.limb_span(smallest * weights.smallest, largest * weights.largest)
    return limbs.limb_span(smallest, largest, _PRECISION.get(rows.values.dtype.name, 1))


def empty_sums(backend: Backend, rows: Rows, weights: Rows | None, n_clusters: int) -> ClusterSums:
    """`weights` is their `range_of`."""
    (n_rows, n_features), span = rows.values.shape, sum_span(rows, weights)
    cleared = backend.empty((n_clusters, len(span), limbs.sum_columns(n_features)), np.int64)
    cleared.fill(0)
    labels = backend.xp.full(n_rows, UNASSIGNED, np.int32)
    return ClusterSums(cleared, span.start, labels, zeros(backend, 1))


def widened(sums: ClusterSums, span: range, empty: Any = np.empty) -> ClusterSums:
    """Return the same sums, with room for the limbs of this span too. `empty` allocates."""
    first, stop = min(sums.span.start, span.start), max(sums.span.stop, span.stop)
    if stop - first == len(sums.span):
        return sums
    wider = empty((len(sums.limbs), stop - first, sums.limbs.shape[2]), np.int64)
    wider.fill(0)
    wider[:, sums.span.start - first : sums.span.stop - first] = sums.limbs
    return replace(sums, limbs=wider, first_limb=first)


def merged(a: ClusterSums, b: ClusterSums) -> ClusterSums:
    """Add the sums of two shards, on the host. Each has the limbs that its own rows need."""
    a, b = widened(a, b.span), widened(b, a.span)
    return ClusterSums(a.limbs + b.limbs, a.first_limb, None, a.moved + b.moved)


def pooled_means(backend: Backend, sums: ClusterSums, centers: Array, metric: Metric) -> Array:
    """Return the float64 mean of each run of clusters. There are as many runs as `centers`."""
    pooled = sums.limbs.reshape(len(centers), -1, *sums.limbs.shape[1:]).sum(axis=1)
    sums = replace(sums, limbs=pooled, moved=zeros(backend, 1))
    return means(backend, sums, centers, np.dtype(np.float64), metric).centers


@Operation
def start_sums(
    backend: Backend, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums
) -> None:
    """Like `reduce`, for sums that count no row yet."""
    backend.reduce(rows, weights, labels, sums)


@Operation
def means(
    backend: Backend, sums: ClusterSums, centers: Array, dtype: np.dtype[Any], metric: Metric
) -> Update:
    """Round the projected means to `dtype`. A cluster without one keeps its center."""
    xp, (n_clusters, n_features) = backend.xp, centers.shape
    found, empty = xp.empty_like(centers), xp.empty(n_clusters, np.bool_)
    for chunk in chunks(backend, n_clusters, 8 * n_features):
        totals = limbs.to_float(xp, sums.limbs[chunk, :, : n_features + 1], sums.first_limb)
        weight = totals[:, n_features:]
        empty[chunk] = weight[:, 0] == 0
        mean = metric.project(xp, totals[:, :n_features] / xp.where(weight == 0, 1.0, weight))
        keeps = ~mean.any(axis=1, keepdims=True) if metric.is_angular else weight == 0
        found[chunk] = xp.where(keeps, centers[chunk], widen(xp, narrow(xp, mean, dtype)))
    return Update(found, shift_of(backend, found, centers), int(sums.moved[0]), int(empty.sum()))


def shift_of(backend: Backend, new: Array, old: Array) -> float:
    return math.fsum(backend.to_host(EUCLIDEAN.distances(backend.xp, new.T, old.T)).tolist())


@Operation
def extrapolate(
    backend: Backend,
    points: Array,
    earlier: Array,
    share: float,
    bound: float,
    metric: Metric,
    dtype: np.dtype[Any],
) -> Array:
    """Return points + share · (points - earlier), as `Metric.to_centers` rounds them."""
    points = points + share * (points - earlier) if share else points
    return metric.to_centers(backend.xp, points, dtype, bound)


@Operation
def total(backend: Backend, values: Array, weights: Array | None = None) -> Fraction:
    """Return the exact sum of float64(weight · value); no value is negative."""
    xp, sums = backend.xp, backend.xp.zeros(limbs.ALL_LIMBS, np.int64)
    for chunk in chunks(backend, len(values), 1):
        terms = values[chunk] if weights is None else values[chunk] * weights[chunk]
        terms = terms[terms > 0]
        if len(terms):
            span = limbs.limb_span(float(terms.min()), float(terms.max()))
            for limb, digits in limbs.split(xp, terms, span):
                sums[limb] += digits.astype(np.int64).sum()
    return limbs.to_fraction(backend.to_host(sums))


@Operation
def score(
    backend: Backend, rows: Rows, weights: Array | None, centers: Array, labels: Array
) -> Score:
    """Its cost is the `total` of the `label_distances`."""
    return Score(total(backend, label_distances(backend, rows, centers, labels), weights))


@Operation
def count(
    backend: Backend, labels: Array, n_clusters: int, weights: Array | None, scale: float
) -> Array:
    """Return lines [any, k] that add up to each cluster's sum of ceil(scale · weight)."""
    xp, counts = backend.xp, backend.xp.zeros((1, n_clusters), np.int64)
    for chunk in chunks(backend, len(labels), 1):  # `bincount` is exact for whole floats to 2^53
        amounts = None if weights is None else xp.ceil(weights[chunk] * scale)
        counts += xp.bincount(labels[chunk], amounts, n_clusters).astype(np.int64)
    return counts if weights is not None or scale == 1 else counts * math.ceil(scale)
