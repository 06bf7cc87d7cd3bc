"""A whole fit: starting centers, Lloyd's algorithm, refinement, and the best of several runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from numpy.random import RandomState

from gpukmeans.algorithms import effort
from gpukmeans.algorithms.callbacks import Callback, Iteration
from gpukmeans.algorithms.lloyd import Clustering, LloydState, fill_empty_clusters, lloyd
from gpukmeans.algorithms.momentum import extrapolated
from gpukmeans.algorithms.refinement.local_search import refine
from gpukmeans.algorithms.resolution import check_resolution
from gpukmeans.algorithms.seeding.coreset import representative_sample
from gpukmeans.algorithms.seeding.oversampling import oversampled_centers
from gpukmeans.algorithms.seeding.rows import plusplus_rows, random_rows
from gpukmeans.backends.protocol import Update
from gpukmeans.execution.assignment import Assignment, NearestCenter, best_centers
from gpukmeans.execution.dataset import Dataset
from gpukmeans.numerics.types import Array

Seeder = Callable[[Dataset, int, RandomState], Array]
BY_INERTIA, BY_RESULT = attrgetter("inertia"), attrgetter("result.inertia")


class Result(NamedTuple):
    assignment: Assignment
    clustering: Clustering
    history: list[Iteration]


@dataclass(frozen=True)
class Search:
    n_clusters: int
    seed: Seeder
    n_runs: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    relocate: bool = True
    with_momentum: bool = True
    trial_iter: int | None = 300  # see `refine`; None for no refinement

    def fit(self, data: Dataset, rng: RandomState, callback: Callback | None = None) -> Result:
        run = self.best_run(data, rng, callback or Callback())
        found, centers = run.result, run.result.centers
        final = fill_empty_clusters(run.assign, centers) if self.relocate else run.assign(centers)
        if final.centers is not centers:
            found = replace(found, centers=final.centers, inertia=final.inertia)
        check_resolution(final)
        return Result(final, found, run.history)

    def best_run(self, data: Dataset, rng: RandomState, callback: Callback) -> "Run":
        best = run = Run(self, data, callback).complete(rng)
        for _ in range(1, self.n_runs):
            if not run.is_stopped:
                best = min(best, run := Run(self, data, callback).complete(rng), key=BY_RESULT)
        return best


class _Stopped(Exception):
    """A callback wants no more iterations. The argument is the centers that it saw."""


class Run:
    """One start, with all that follows from it."""

    result: Clustering

    def __init__(self, search: Search, data: Dataset, callback: Callback) -> None:
        self.search, self.data, self.callback = search, data, callback
        self.assign = NearestCenter(data)
        self.history: list[Iteration] = []
        self.is_stopped = False
        self._best: Clustering | None = None

    def complete(self, rng: RandomState) -> "Run":
        search, callback = self.search, self.callback
        callback.begin("seeding")
        centers = self.seed(rng)
        try:
            callback.begin("iterating")
            found = self._descend(centers, search.max_iter)
            if search.trial_iter is not None:
                callback.begin("refining")
                limits = search.max_iter, search.trial_iter
                found = refine(self.assign, found, self._descend, *limits)
        except _Stopped as stop:
            found = Clustering(stop.args[0], self.assign(stop.args[0]).inertia, 0, False)
            found = min(self._best or found, found, key=BY_INERTIA)
            found, self.is_stopped = replace(found, n_iter=len(self.history), converged=False), True
        self.end(found)
        return self

    def seed(self, rng: RandomState) -> Array:
        return self.search.seed(self.data, self.search.n_clusters, rng)

    def iterate(self, state: LloydState, max_iter: int, **options: Any) -> Clustering:
        return lloyd(
            self.assign, best_centers, state, max_iter=max_iter, tol=self.search.tol,
            relocate=self.search.relocate, on_iteration=self.on_iteration, **options,
        )  # fmt: skip

    def on_iteration(self, assignment: Assignment, step: Update, state: LloydState) -> None:
        inertia = float(assignment.inertia) if self.callback.wants_inertia else math.nan
        self.history.append(Iteration(len(self.history), inertia, step.n_moved, step.shift))
        if self.callback.step(self.history[-1], step.centers):
            raise _Stopped(step.centers)

    def end(self, result: Clustering) -> None:
        self.result = result
        self.callback.end(result)

    def _descend(self, centers: Array, max_iter: int) -> Clustering:
        n_iter = 0
        if self.search.with_momentum and max_iter > 2:
            momentum = partial(extrapolated, self.data)
            first = self.iterate(LloydState(centers), max_iter - 1, extrapolate=momentum)
            centers, n_iter = self._kept(first).centers, first.n_iter
        # Only plain iterations can tell that the centers have stopped moving.
        found = self._kept(self.iterate(LloydState(centers), max_iter - n_iter))
        return replace(found, n_iter=n_iter + found.n_iter)

    def _kept(self, found: Clustering) -> Clustering:
        self._best = min(self._best or found, found, key=BY_INERTIA)
        return found


def seed_by_distance(
    data: Dataset, n_clusters: int, rng: RandomState, new_search: Callable[..., Search] = Search
) -> Array:
    """Greedy k-means++ takes a pass for each center, so large problems draw in batches."""
    if size := effort.sample_size(data, n_clusters):
        sample = representative_sample(data, n_clusters, size, rng)
        trial_iter = 4 * effort.affordable_trials(sample, n_clusters, False)
        search = new_search(n_clusters, oversampled_centers, trial_iter=trial_iter)
        return data.backend.put(search.fit(sample, rng).assignment.centers)
    if effort.is_large(data, n_clusters):
        return oversampled_centers(data, n_clusters, rng)
    return data.take(plusplus_rows(data, n_clusters, rng))


def seed_at_random(data: Dataset, n_clusters: int, rng: RandomState) -> Array:
    return data.take(random_rows(data, n_clusters, rng))
