"""Mini-batch k-means (Sculley, 2010), reassigning and stopping much as scikit-learn does.

A center is the mean of all the rows that it has been given so far. Their sums are exact, so a step
is an assignment and a reduction like any other.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.random import RandomState

from gpukmeans.algorithms.callbacks import Callback, Iteration
from gpukmeans.algorithms.lloyd import is_negligible
from gpukmeans.algorithms.search import Seeder
from gpukmeans.backends import ops
from gpukmeans.backends.protocol import UNASSIGNED, ClusterSums, Rows
from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.execution.assignment import Assignment
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.shard import Labeling
from gpukmeans.numerics import fixed_point, limbs
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import Array, HostArray

REASSIGNMENT_ROWS = 10  # for each cluster, between two looks for starved centers
OPENING_STEPS = 10
TOLERANCE_ROWS = 4096
FETCHED_VALUES = 1 << 22  # at a time, from rows that are not all in one place


class RunningMeans:
    """Centers that follow batches. Each starts out as `counts` rows at its own place."""

    centers: Array
    counts: HostArray  # the weight that each has been given
    has_rows: HostArray | bool = False  # whether each had any in the sample that it was seeded on
    n_unchecked = 0  # rows since the last look for starved centers
    _n_summed: int

    def __init__(self, data: Dataset, centers: Array, counts: Any, dtype: Any, ratio: float):
        self.backend, self.metric, self.dtype, self.ratio = data.backend, data.metric, dtype, ratio
        self._start_from(centers, counts)

    def step(self, rows: Rows, weights: Array | None, rng: RandomState) -> tuple[float, float]:
        """Return the inertia of the batch before the centers move, and their squared shift."""
        backend, n_rows = self.backend, len(rows.values)
        labels = ops.nearest(backend, rows, self.centers)
        distances = ops.label_distances(backend, rows, self.centers, labels)
        inertia = ops.total(backend, distances, weights)
        if self._n_summed + n_rows > limbs.MAX_ROWS:  # a limb holds no more
            self._start_from(self.centers, self.counts)
        sums = self._add(rows, weights, labels)
        update = ops.means(backend, sums, self.centers, self.dtype, self.metric)
        self.centers, shift = update.centers, update.shift
        if weights is None:
            self.counts = self.counts + np.bincount(backend.to_host(labels), None, len(self.counts))
        else:
            held = backend.to_host(sums.limbs[:, :, rows.values.shape[1], None])
            self.counts = limbs.to_float(np, held, sums.first_limb)[:, 0]

        # Any sooner, many a well-seeded center would seem starved only because it is rare.
        self.n_unchecked += n_rows
        if self.n_unchecked >= REASSIGNMENT_ROWS * len(self.counts):
            self.n_unchecked = 0
            costs = distances if weights is None else distances * weights
            weight = n_rows if weights is None else ops.total(backend, weights)
            if self._reassign(rows, costs, float(inertia / weight), rng):
                shift = math.inf
        return float(inertia), shift

    def _reassign(self, rows: Rows, costs: Array, spread: float, rng: RandomState) -> bool:
        """Put starved centers, the lightest first, on rows drawn by cost. Say whether any were."""
        backend, counts = self.backend, self.counts
        is_starved = counts < min(self.ratio, 1.0) * counts.max()
        n_draws = min(len(spare := self._spare(is_starved, spread)), len(costs) // 2)
        if not n_draws or not (ends := _cumulative(backend.to_host(costs)))[-1]:
            return False
        chosen = np.unique(fixed_point.inverse_cdf(np, ends, rng.random_sample(n_draws)))
        moved, others = spare[: len(chosen)], spare[len(chosen) :]
        points = ops.take(backend, rows, backend.put(chosen))
        points = self.metric.to_centers(backend.xp, points, self.dtype, np.inf)
        self.centers[backend.put(moved)] = points
        # With less they would be starved again at once.
        counts[moved] = counts[others[0]] if len(others) else counts[~is_starved].min()
        self._start_from(self.centers, counts)
        return True

    def _spare(self, is_starved: HostArray, spread: float) -> HostArray:
        """Return the starved centers, the lightest first, but not those of rare and far rows.

        Those would cost more in another cluster than all the rows of a typical one do.
        """
        backend, counts, starved = self.backend, self.counts, np.flatnonzero(is_starved)
        losses = np.where(counts > 0, counts, self.has_rows)
        if len(used := starved[losses[starved] > 0]):
            fed = self.centers[backend.put(np.flatnonzero(~is_starved))]
            for chunk in row_chunks(len(used), len(fed), backend.chunk_size):
                own = ops.load(backend, self.centers[backend.put(used[chunk])], self.metric)
                apart = backend.distance_matrix(own, fed, np.dtype(np.float64), as_roots=False)
                with np.errstate(over="ignore"):
                    losses[used[chunk]] *= backend.to_host(apart.min(axis=1))
        spare = starved[losses[starved] <= spread * math.fsum(counts) / len(counts)]
        return spare[np.argsort(counts[spare], kind="stable")]

    def _start_from(self, centers: Array, counts: HostArray) -> None:
        self.centers, self.counts, self._n_summed = centers, counts, 0
        self._sums: ClusterSums | None = None
        if counts.any():
            own = self.backend.put(np.arange(len(counts), dtype=np.int32))
            self._add(ops.load(self.backend, centers), self.backend.put(counts), own)

    def _add(self, rows: Rows, weights: Array | None, labels: Array) -> ClusterSums:
        backend, sums = self.backend, self._sums
        weight_range = ops.range_of(backend, weights)
        if sums is None:
            sums = ops.empty_sums(backend, rows, weight_range, len(self.counts))
        else:
            span = ops.sum_span(rows, weight_range)
            fresh = backend.xp.full(len(labels), UNASSIGNED, np.int32)
            sums = replace(ops.widened(sums, span, backend.empty), labels=fresh)
        backend.reduce(rows, weights, labels, sums)
        self._sums, self._n_summed = sums, self._n_summed + len(labels)
        return sums


def _cumulative(weights: HostArray) -> Array:
    scale = fixed_point.scale_for(np, weights.max(), len(weights))
    return fixed_point.quantize(weights, scale).cumsum()


class Sampler:
    """Draws rows by weight, with replacement. How many it draws at a time changes none of them."""

    def __init__(self, data: Dataset, weights: HostArray | None, rng: RandomState) -> None:
        self.data, self.ends = data, None
        self.stream = np.random.RandomState(rng.randint(1 << 32, size=4, dtype=np.uint32))
        if weights is not None and not data.is_unweighted:
            self.ends = _cumulative(weights)

    def draw(self, count: int) -> Array:
        data, uniforms = self.data, self.stream.random_sample(count)
        if self.ends is None:
            return data.values_at(fixed_point.below(np, data.n_rows, uniforms))
        return data.values_at(fixed_point.inverse_cdf(np, self.ends, uniforms))

    def sample(self, size: int) -> Dataset:
        """Return so many rows, or the data itself if it has no more."""
        data = self.data
        if size >= data.n_rows:
            return data
        return Dataset.whole(data.backend, self.draw(size), None, data.metric)

    def batches(self, size: int) -> Iterator[Rows]:
        data, shard = self.data, self.data.executor.shard
        at_once = 1 if shard else max(FETCHED_VALUES // (size * data.n_features), 1)
        while True:
            values = self.draw(at_once * size)
            for start in range(0, len(values), size):
                batch = values[start : start + size]
                # Dense rows have been measured as a whole, which serves for any batch of them.
                if shard and not isinstance(batch, SparseMatrix):
                    yield replace(shard.rows, values=batch)
                else:
                    yield ops.load(data.backend, batch, data.metric)


def best_start(
    sampler: Sampler, size: int, seed: Seeder, n_clusters: int, n_runs: int, rng: RandomState
) -> Assignment:
    """Seed on a sample of its own each time, and keep the centers that do best on another."""
    samples = (sampler.sample(size) for _ in range(n_runs))
    starts = (Assignment(each, Labeling(seed(each, n_clusters, rng))) for each in samples)
    if n_runs == 1:
        return next(starts)
    held_out = sampler.sample(size)
    return min(starts, key=lambda start: Assignment(held_out, Labeling(start.centers)).inertia)


@dataclass
class Progress:
    """The batches' inertia per row, smoothed over about one pass."""

    rate: float
    n_steps: int = 0
    smoothed: float = math.nan
    least: float = math.inf
    n_idle: int = 0  # steps since it was least

    def record(self, inertia: float) -> None:
        self.n_steps += 1
        if self.n_steps <= 2:  # the first batch only tells how good the start was
            self.smoothed = self.least = inertia
        elif self.n_steps <= min(OPENING_STEPS, 1 / self.rate):
            # From one lucky batch the average could only rise, and the fit would end at once.
            self.smoothed = self.least = max(self.smoothed, inertia)
        else:
            self.smoothed = self.smoothed * (1 - self.rate) + inertia * self.rate
            self.n_idle = 0 if self.smoothed < self.least else self.n_idle + 1
            self.least = min(self.least, self.smoothed)


class Descent:
    """The steps of one fit."""

    def __init__(self, sampler: Sampler, batch_size: int, max_steps: int) -> None:
        self.sampler, self.batch_size, self.max_steps = sampler, batch_size, max_steps
        self.progress = Progress(rate=min(2 * batch_size / (sampler.data.n_rows + 1), 1))

    def run(
        self, means: RunningMeans, tol: float, patience: float, rng: RandomState, callback: Callback
    ) -> None:
        """`patience` is the steps in a row that may fail to lower the smoothed inertia."""
        progress, size = self.progress, self.batch_size
        if tol:  # a sample gives the variance and the spread that a shift is held against
            sample = Assignment(self.sampler.sample(TOLERANCE_ROWS), Labeling(means.centers.copy()))
        for index, rows in enumerate(islice(self.sampler.batches(size), self.max_steps)):
            inertia, shift = means.step(rows, None, rng)
            progress.record(inertia / size)
            if callback.step(Iteration(index, inertia / size, size, shift), means.centers):
                break
            is_still = tol and is_negligible(shift, tol, sample)
            if index and (is_still or progress.n_idle >= patience):
                break
