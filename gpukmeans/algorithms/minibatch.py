"""Mini-batch k-means (Sculley, 2010), reassigning and stopping much as scikit-learn does.

A center is the mean of all the rows that it has been given so far. Their sums are exact, so a step
is an assignment and a reduction like any other.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.algorithms.lloyd import is_negligible
from gpukmeans.backends.protocol import UNASSIGNED, Backend, ClusterSums, Rows
from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.execution import tasks
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import Labeling, Shares
from gpukmeans.numerics import fixed_point, limbs
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.metrics import EUCLIDEAN
from gpukmeans.numerics.types import Array, HostArray

REASSIGNMENT_ROWS = 10  # for each cluster, between two looks for starved centers
OPENING_STEPS = 10
GAUGE_ROWS = 4096
FETCHED_VALUES = 1 << 22  # at a time, from rows that are not all in one place


class Start(NamedTuple):
    centers: Array
    has_rows: HostArray


class Step(NamedTuple):
    inertia: Fraction  # of the batch, before the centers moved
    shift: float


class RunningMeans:
    """Centers that follow batches. Each starts out as `counts` rows at its own place."""

    centers: Array
    counts: HostArray  # the weight that each has been given
    _n_summed: int

    def __init__(
        self,
        backend: Backend,
        centers: Array,
        counts: HostArray,
        dtype: np.dtype[Any],
        reassignment_ratio: float,
        n_unchecked: int = 0,
        has_rows: HostArray | bool = False,
    ) -> None:
        self.has_rows = has_rows  # whether each had any in the sample that it was seeded on
        self.backend, self.dtype, self.ratio = backend, dtype, reassignment_ratio
        self.n_unchecked = n_unchecked  # rows since the last look for starved centers
        self._start_from(centers, counts)

    def step(self, rows: Rows, weights: Array | None, random_state: np.random.RandomState) -> Step:
        backend, n_rows = self.backend, len(rows.values)
        labels = backend.nearest(rows, self.centers)
        distances = backend.label_distances(rows, self.centers, labels)
        inertia = backend.total(distances, weights)
        if self._n_summed + n_rows > limbs.MAX_ROWS:  # a limb holds no more
            self._start_from(self.centers, self.counts)
        sums = self._add(rows, weights, labels)
        update = backend.means(sums, self.centers, self.dtype, False)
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
            weight = n_rows if weights is None else backend.total(weights)
            if self._reassign(rows, costs, float(inertia / weight), random_state):
                shift = math.inf
        return Step(inertia, shift)

    def _reassign(
        self, rows: Rows, costs: Array, spread: float, random_state: np.random.RandomState
    ) -> bool:
        """Put starved centers, the lightest first, on rows drawn by cost. Say whether any were."""
        backend, counts = self.backend, self.counts
        is_starved = counts < min(self.ratio, 1.0) * counts.max()
        n_draws = min(len(spare := self._spare(is_starved, spread)), len(costs) // 2)
        if not n_draws or not (held := _tickets_of(backend.to_host(costs))).any():
            return False
        chosen = np.unique(fixed_point.holders(np, held, random_state.random_sample(n_draws)))
        moved, others = spare[: len(chosen)], spare[len(chosen) :]
        points = backend.take(rows, backend.put(chosen))
        self.centers[backend.put(moved)] = EUCLIDEAN.to_centers(
            backend.xp, points, self.dtype, np.inf
        )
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
                own = backend.load(self.centers[backend.put(used[chunk])])
                gaps = backend.distance_matrix(own, fed, np.dtype(np.float64), as_roots=False)
                with np.errstate(over="ignore"):
                    losses[used[chunk]] *= backend.to_host(gaps.min(axis=1))
        spare = starved[losses[starved] <= spread * math.fsum(counts) / len(counts)]
        return spare[np.argsort(counts[spare], kind="stable")]

    def _start_from(self, centers: Array, counts: HostArray) -> None:
        self.centers, self.counts, self._n_summed = centers, counts, 0
        self._sums: ClusterSums | None = None
        if counts.any():
            own = self.backend.put(np.arange(len(counts), dtype=np.int32))
            self._add(self.backend.load(centers), self.backend.put(counts), own)

    def _add(self, rows: Rows, weights: Array | None, labels: Array) -> ClusterSums:
        backend, sums = self.backend, self._sums
        if sums is None:
            sums = limbs.empty_sums(backend, rows, weights, len(self.counts))
        else:
            span = limbs.sum_span(rows, None if weights is None else backend.load(weights[:, None]))
            fresh = backend.xp.full(len(labels), UNASSIGNED, np.int32)
            sums = replace(limbs.widened(backend, sums, span), labels=fresh)
        backend.reduce(rows, weights, labels, sums)
        self._sums, self._n_summed = sums, self._n_summed + len(labels)
        return sums


def _tickets_of(shares: HostArray) -> HostArray:
    held: HostArray = fixed_point.issue(
        shares, fixed_point.scale_for(np, shares.max(), len(shares))
    )
    return held


class Sampler:
    """Draws rows by weight, with replacement. How many it draws at a time changes none of them."""

    def __init__(
        self, data: Dataset, weights: HostArray | None, random_state: np.random.RandomState
    ) -> None:
        self.data, self.ends = data, None
        self.stream = np.random.RandomState(random_state.randint(1 << 32, size=4, dtype=np.uint32))
        if weights is not None and not data.is_unweighted:
            self.ends = _tickets_of(weights).cumsum()

    def draw(self, count: int) -> Array:
        data, uniforms = self.data, self.stream.random_sample(count)
        if self.ends is None:
            rows = fixed_point.drawn(np, data.n_rows, uniforms)
        else:
            rows = np.searchsorted(
                self.ends, fixed_point.drawn(np, self.ends[-1], uniforms), "right"
            )
        if data.solo:
            values = data.solo.rows.values
            # `take` is several times faster, but would first copy any other array whole.
            is_host = isinstance(values, np.ndarray)
            if is_host and values.flags.c_contiguous and values.flags.aligned:
                return values.take(rows, axis=0)
            return values[data.backend.put(rows)]
        return data.at(rows, tasks.values_of)

    def sample(self, size: int) -> Dataset:
        """Return so many rows, or the data itself if it has no more."""
        data = self.data
        if size >= data.n_rows:
            return data
        return Dataset.whole(data.backend, self.draw(size), None, data.n_clusters)

    def batches(self, size: int) -> Iterator[Rows]:
        data = self.data
        at_once = 1 if data.solo else max(FETCHED_VALUES // (size * data.n_features), 1)
        while True:
            values = self.draw(at_once * size)
            for start in range(0, len(values), size):
                batch = values[start : start + size]
                # Dense rows have been measured as a whole, which serves for any batch of them.
                if data.solo and not isinstance(batch, SparseMatrix):
                    yield replace(data.solo.rows, values=batch)
                else:
                    yield data.backend.load(batch)


def best_start(
    sampler: Sampler,
    size: int,
    seed: Callable[[Dataset, np.random.RandomState], Array],
    n_runs: int,
    random_state: np.random.RandomState,
) -> Start:
    """Seed on a sample of its own each time, and keep the centers that do best on another."""

    def start_on(sample: Dataset) -> Start:
        centers = seed(sample, random_state)
        return Start(centers, sample.sizes(Labeling(centers), only_weighted=True) > 0)

    starts = (start_on(sampler.sample(size)) for _ in range(n_runs))
    if n_runs == 1:
        return next(starts)
    judge = sampler.sample(size)
    return min(starts, key=lambda start: judge.total(Shares(Labeling(start.centers))))


@dataclass
class Progress:
    """The batches' inertia per row, smoothed over about one pass."""

    rate: float
    n_steps: int = 0
    latest: float = math.nan
    smoothed: float = math.nan
    least: float = math.inf
    n_idle: int = 0  # steps since it was least

    def record(self, inertia: float) -> None:
        self.n_steps, self.latest = self.n_steps + 1, inertia
        if self.n_steps <= 2:  # the first batch only tells how good the start was
            self.smoothed = self.least = inertia
        elif self.n_steps <= min(OPENING_STEPS, 1 / self.rate):
            # From one lucky batch the average could only rise, and the fit would end at once.
            self.smoothed = self.least = max(self.smoothed, inertia)
        else:
            self.smoothed = self.smoothed * (1 - self.rate) + inertia * self.rate
            self.n_idle = 0 if self.smoothed < self.least else self.n_idle + 1
            self.least = min(self.least, self.smoothed)


@dataclass(frozen=True)
class Descent:
    batch_size: int
    max_steps: int
    tol: float
    max_no_improvement: int | None

    def run(
        self,
        means: RunningMeans,
        sampler: Sampler,
        random_state: np.random.RandomState,
        on_step: Callable[[Progress], None],
    ) -> Progress:
        progress = Progress(rate=min(2 * self.batch_size / (sampler.data.n_rows + 1), 1))
        patience = math.inf if self.max_no_improvement is None else self.max_no_improvement
        if self.tol:  # a sample gives the variance and the spread that a shift is held against
            gauge = sampler.sample(GAUGE_ROWS)
            gauge.assign(means.centers.copy())
            gauge.update()
        for rows in islice(sampler.batches(self.batch_size), self.max_steps):
            step = means.step(rows, None, random_state)
            progress.record(float(step.inertia) / self.batch_size)
            on_step(progress)
            is_still = self.tol and is_negligible(step.shift, self.tol, gauge)
            if progress.n_steps > 1 and (is_still or progress.n_idle >= patience):
                break
        return progress
