"""Every operation of the protocol in plain array calls, a chunk at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from gpukmeans.backends.array.d2_sampler import ArrayD2Sampler
from gpukmeans.backends.array.minimizers import ArrayMinimizers, gradient_terms
from gpukmeans.backends.protocol import (
    UNASSIGNED,
    Assigner,
    ClusterSums,
    D2Sampler,
    Footprint,
    Minimizers,
    Rows,
    Score,
    SilhouetteSums,
    Update,
)
from gpukmeans.numerics import limbs
from gpukmeans.numerics.arithmetic import CANONICAL_LANES, narrow, widen
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.fixed_point import drawn, issue, scale_for
from gpukmeans.numerics.frame import can_screen
from gpukmeans.numerics.metrics import COSINE, EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray


class ArrayBackend:
    """See `protocol.Backend`. As it stands it runs on NumPy; subclasses set `xp` to CuPy."""

    device = "cpu"
    xp: Any = np
    n_threads = 1
    runs_ahead = False
    tile_side = 360
    chunk_size = 1 << 17  # values in a temporary array; at most 2^21, see `_add`

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def free_bytes(self) -> int | None:
        return None

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype)

    def zeros(self, count: int) -> Array:
        return self.xp.zeros(count, np.int64)

    def put(self, array: Array) -> Array:
        return self.to_host(array)

    def fetch(self, read: Callable[[], Array]) -> Array:
        return self.put(read())

    def to_host(self, array: Array) -> HostArray:
        host: HostArray = array if isinstance(array, np.ndarray) else array.get()
        return host

    def all_to_host(self, *arrays: Array) -> list[HostArray]:
        return [self.to_host(array) for array in arrays]

    def load(self, values: Array, metric: Metric = EUCLIDEAN) -> Rows:
        xp, values = self.xp, self.put(values)
        largest, smallest = xp.zeros(()), xp.full((), math.inf)
        for chunk in self._chunks(*values.shape):
            magnitudes = xp.abs(widen(xp, values[chunk]))
            largest = xp.maximum(largest, magnitudes.max())
            smallest = xp.minimum(smallest, xp.where(magnitudes > 0, magnitudes, math.inf).min())
        return Rows(values, float(largest), float(smallest), metric)

    def take(self, rows: Rows, indices: Array) -> Array:
        return widen(self.xp, rows.values[indices])

    def distance_chunks(self, rows: Rows, centers: Array) -> Iterator[tuple[slice, Array]]:
        """Yield slices of the rows with their distances to all centers."""
        n_rows, n_features = rows.values.shape
        columns = self.xp.ascontiguousarray(centers.T)[:, :, None]
        row_size = n_features + len(centers) * min(n_features, CANONICAL_LANES)
        for chunk in self._chunks(n_rows, row_size):
            values = widen(self.xp, rows.values[chunk].T)
            yield chunk, rows.metric.distances(self.xp, values[:, None, :], columns).T

    def distance_matrix(
        self, rows: Rows, centers: Array, dtype: np.dtype[Any], as_roots: bool = True
    ) -> Array:
        matrix = self.xp.empty((len(rows.values), len(centers)), dtype)
        for chunk, distances in self.distance_chunks(rows, centers):
            found = rows.metric.root(self.xp, distances) if as_roots else distances
            matrix[chunk] = narrow(self.xp, found, dtype)
        return matrix

    def label_distances(self, rows: Rows, centers: Array, labels: Array) -> Array:
        distances = self.xp.empty(len(labels), np.float64)
        for chunk in self._chunks(*rows.values.shape):
            values = widen(self.xp, rows.values[chunk])
            distances[chunk] = rows.metric.distances(self.xp, values.T, centers[labels[chunk]].T)
        return distances

    def cost(self, rows: Rows, weights: Array | None, centers: Array, labels: Array) -> Fraction:
        return self.total(self.label_distances(rows, centers, labels), weights)

    def score(self, rows: Rows, weights: Array | None, centers: Array, labels: Array) -> Score:
        return Score(self.cost(rows, weights, centers, labels))

    def count(self, labels: Array, n_clusters: int, weights: Array | None, rate: float) -> Array:
        """`bincount` is exact for whole floats up to 2^53."""
        xp, counts = self.xp, self.xp.zeros((1, n_clusters), np.int64)
        for chunk in self._chunks(len(labels), 1):  # each is widened to int64
            amounts = None if weights is None else xp.ceil(weights[chunk] * rate)
            counts += xp.bincount(labels[chunk], amounts, n_clusters).astype(np.int64)
        return counts if weights is not None or rate == 1 else counts * math.ceil(rate)

    def nearest(self, rows: Rows, centers: Array) -> Array:
        if can_screen(rows.values.shape[1], len(centers)):
            return self._screen_once(rows, centers)
        return self.try_every_center(rows, centers)

    def nearest_unchecked(
        self, values: Array, metric: Metric, centers: HostArray, limit: float
    ) -> HostArray | None:
        return None

    def nearest_each(self, rows: Rows, centers: Array, problems: HostArray, labels: Array) -> None:
        n_rows, n_clusters = len(labels) // len(centers), centers.shape[1]
        for problem in problems.tolist():
            own = slice(problem * n_rows, (problem + 1) * n_rows)
            found = self.nearest(replace(rows, values=rows.values[own]), centers[problem])
            labels[own] = found + problem * n_clusters

    def assigner(self, rows: Rows, n_clusters: int) -> Assigner:
        if can_screen(rows.values.shape[1], n_clusters):
            return self._screening_assigner(rows, n_clusters)
        return StatelessAssigner(self.nearest)

    def _screen_once(self, rows: Rows, centers: Array) -> Array:
        return self.try_every_center(rows, centers)

    def try_every_center(self, rows: Rows, centers: Array) -> Array:
        labels = self.xp.empty(len(rows.values), np.int32)
        for chunk, distances in self.distance_chunks(rows, centers):
            labels[chunk] = distances.argmin(axis=1)
        return labels

    def _screening_assigner(self, rows: Rows, n_clusters: int) -> Assigner:
        return StatelessAssigner(self.nearest)

    def minimizers(
        self, rows: Rows, weights: Array | None, n_clusters: int, dtype: np.dtype[Any]
    ) -> Minimizers:
        return ArrayMinimizers(self, rows, weights, n_clusters, dtype)

    def columns_of(self, matrix: Array, indices: Array) -> Array:
        """Return the rows that `indices` [a, b] names, as float64 [a, columns, b]."""
        return widen(self.xp, matrix[indices].transpose(0, 2, 1))

    def gradient_terms(
        self, values: Array, tickets: Array, lines: Array, points: Array, reach: Array, q: float
    ) -> tuple[Array, Array]:
        return gradient_terms(self.xp, values, tickets, lines, points, reach, q)

    def for_each(self, work: Callable[[Any, Any], None], items: Sequence[Any]) -> None:
        for item in items:
            work(self, item)

    def start_sums(
        self, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums
    ) -> None:
        self.reduce(rows, weights, labels, sums)

    def reduce(self, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums) -> None:
        xp, n_features = self.xp, rows.values.shape[1]
        changed = labels != sums.labels
        moved = xp.flatnonzero(changed if weights is None else changed & (weights > 0))
        for chunk in self._chunks(len(moved), n_features + 1):
            indices = moved[chunk]
            terms = xp.ones((len(indices), n_features + 1))
            terms[:, :n_features] = self.take(rows, indices)
            if weights is not None:
                terms *= weights[indices][:, None]
            self._add(terms, sums.labels[indices], labels[indices], sums)
        sums.labels[:] = labels
        sums.moved.fill(len(moved))

    def means(
        self, sums: ClusterSums, centers: Array, dtype: np.dtype[Any], as_directions: bool
    ) -> Update:
        xp, (n_clusters, n_features) = self.xp, centers.shape
        means, empty = xp.empty_like(centers), xp.empty(n_clusters, np.bool_)
        for chunk in self._chunks(n_clusters, 8 * n_features):
            totals = limbs.to_float(xp, sums.limbs[chunk, :, : n_features + 1], sums.first_limb)
            weight = totals[:, n_features:]
            empty[chunk] = weight[:, 0] == 0
            mean, keeps = totals[:, :n_features] / xp.where(weight == 0, 1.0, weight), weight == 0
            if as_directions:
                mean = COSINE.project(xp, mean)
                keeps = ~mean.any(axis=1, keepdims=True)
            means[chunk] = xp.where(keeps, centers[chunk], widen(xp, narrow(xp, mean, dtype)))
        shifts = self.to_host(EUCLIDEAN.distances(xp, means.T, centers.T))
        return Update(means, math.fsum(shifts.tolist()), int(sums.moved[0]), int(empty.sum()))

    def extrapolate(
        self,
        points: Array,
        earlier: Array,
        share: float,
        bound: float,
        metric: Metric,
        dtype: np.dtype[Any],
    ) -> Array:
        xp, points = self.xp, points + share * (points - earlier) if share else points
        return metric.to_centers(xp, points, dtype, bound)

    def total(self, values: Array, weights: Array | None = None) -> Fraction:
        xp = self.xp
        sums = xp.zeros(limbs.ALL_LIMBS, np.int64)
        for chunk in self._chunks(len(values), 1):
            terms = values[chunk] if weights is None else values[chunk] * weights[chunk]
            terms = terms[terms > 0]
            if len(terms):
                span = limbs.limb_span(float(terms.min()), float(terms.max()))
                for limb, digits in limbs.split(xp, terms, span):
                    sums[limb] += digits.astype(np.int64).sum()
        return limbs.to_fraction(self.to_host(sums))

    def add_distances(self, distances: Array, seen: SilhouetteSums, seeing: SilhouetteSums) -> None:
        # On the host, since only NumPy's cumulative sum promises an order.
        terms = self.to_host(distances * seen.weights[:, None])
        labels, closing = self.to_host(seen.labels), self.to_host(seen.closing)
        xp, start = self.xp, 0
        for last in np.union1d(np.flatnonzero(closing), len(terms) - 1).tolist():
            terms[start] += self.to_host(seeing.running)
            sums, start = self.put(terms[start : last + 1].cumsum(axis=0)[-1]), last + 1
            if closing[last]:
                is_own = seeing.labels == labels[last]
                seeing.own[:] = xp.where(is_own, sums, seeing.own)
                means = xp.where(is_own, np.inf, sums / closing[last])
                seeing.other[:] = xp.minimum(seeing.other, means)
            seeing.running[:] = 0.0 if closing[last] else sums

    def draw(self, shares: Array, uniforms: HostArray) -> tuple[HostArray, float]:
        xp, rate = self.xp, scale_for(self.xp, shares.max(), len(shares))
        ends = issue(shares, rate).cumsum()
        rows = xp.searchsorted(ends, drawn(xp, ends[-1], self.put(uniforms)), side="right")
        rows, total = self.all_to_host(rows, ends[-1:] / rate)
        return rows, float(total[0])

    def tickets_left(
        self, rows: Rows, weights: Array | None, closest: Array, candidates: Array, rate: Array
    ) -> Array:
        left = self.xp.zeros(len(candidates), np.int64)
        for chunk, distances in self.distance_chunks(rows, candidates):
            shares = self.xp.minimum(distances.T, closest[chunk])
            left += issue(shares if weights is None else shares * weights[chunk], rate).sum(axis=1)
        return left

    def lottery(self, rows: Rows, weights: Array | None, first_center: Array) -> D2Sampler:
        return ArrayD2Sampler(self, rows, weights, first_center)

    def _chunks(self, n_rows: int, row_size: int) -> Iterator[slice]:
        return row_chunks(n_rows, row_size, self.chunk_size)

    def _add(self, terms: Array, old: Array, new: Array, sums: ClusterSums) -> None:
        """Move terms between clusters. `bincount` adds in float64, exactly for 2^21 digits."""
        xp, width = self.xp, terms.shape[1]
        n_clusters, n_limbs, _ = sums.limbs.shape
        # Rows that were in no cluster leave a spare one.
        old = xp.where(old == UNASSIGNED, n_clusters, old)
        cells = xp.stack([new, old]).astype(np.int64)[:, :, None] * width + xp.arange(width)
        span = range(sums.first_limb, sums.first_limb + n_limbs)
        for limb, digits in limbs.split(xp, terms, span):
            change = xp.bincount(
                cells.ravel(),
                weights=xp.stack([digits, -digits]).ravel(),
                minlength=(n_clusters + 1) * width,
            )
            change = change.reshape(-1, width)[:n_clusters].astype(np.int64)
            sums.limbs[:, limb - span.start, :width] += change


@dataclass(frozen=True)
class StatelessAssigner:
    find_labels: Callable[[Rows, Array], Array]

    def assign(self, rows: Rows, centers: Array) -> Array:
        return self.find_labels(rows, centers)

    def restart(self) -> None:
        """There is nothing to forget."""

    def footprint(self) -> Footprint:
        return Footprint(0, 0)

    def rest(self, keep_copy: bool) -> None:
        """Nothing is held."""
