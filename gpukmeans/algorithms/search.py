"""A whole fit: starting centers, Lloyd's algorithm, refinement, and the best of several runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpukmeans.algorithms import effort
from gpukmeans.algorithms.callbacks import Callback, Iteration
from gpukmeans.algorithms.checkpoint_state import CheckpointState, Diverged
from gpukmeans.algorithms.lloyd import Clustering, LloydState, fill_empty_clusters, lloyd
from gpukmeans.algorithms.momentum import extrapolated
from gpukmeans.algorithms.refinement.local_search import refine
from gpukmeans.algorithms.resolution import check_resolution
from gpukmeans.algorithms.seeding.coreset import representative_sample
from gpukmeans.algorithms.seeding.oversampling import merged_cells
from gpukmeans.algorithms.seeding.rows import plusplus_rows, random_rows
from gpukmeans.backends.protocol import Update
from gpukmeans.execution.dataset import Dataset
from gpukmeans.numerics.types import Array


@dataclass(frozen=True)
class Search:
    seed: Callable[[Dataset, np.random.RandomState], Array]
    n_runs: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    relocate: bool = True
    with_momentum: bool = True
    trial_iter: int | None = 300  # see `refine`; None for no refinement

    def best_run(
        self,
        data: Dataset,
        random_state: np.random.RandomState,
        callback: Callback | None = None,
        journal: CheckpointState | None = None,
    ) -> tuple[Clustering, list[Iteration]]:
        """Return the run of least inertia and its iterations, and leave it assigned."""
        callback, journal = callback or Callback(), journal or CheckpointState()
        journal.begin(random_state)
        best: tuple[Clustering, list[Iteration]] | None = None
        if earlier := journal.best_finished(data):
            best = earlier, []
        for _ in range(journal.progress.n_finished, self.n_runs):
            run = _Run(self, data, callback, journal)
            found = run.result(random_state), run.history
            best = min(best or found, found, key=lambda pair: pair[0].inertia)
            if run.is_stopped:
                break
            journal.finish_run(data, best[0], random_state)
        assert best is not None
        if self.relocate:
            best = fill_empty_clusters(data, best[0]), best[1]
        data.assign(best[0].centers)
        check_resolution(data, best[0])
        return best


class _Stopped(Exception):
    """A callback wants no more iterations."""


class _Run:
    def __init__(
        self, search: Search, data: Dataset, callback: Callback, journal: CheckpointState
    ) -> None:
        self.search, self.data, self.callback, self.journal = search, data, callback, journal
        self.history: list[Iteration] = []
        self.best: Clustering | None = None
        self.is_stopped = False

    def result(self, random_state: np.random.RandomState) -> Clustering:
        search, data, callback = self.search, self.data, self.callback
        callback.begin("seeding")
        centers = self.journal.seed(data, lambda: search.seed(data, random_state), random_state)
        data.restart()
        try:
            callback.begin("iterating")
            run = self._descend(centers, search.max_iter)
            if search.trial_iter is not None:
                callback.begin("refining")
                run = refine(data, run, self._descend, search.max_iter, search.trial_iter)
            self.journal.check_replayed()
        except Diverged:
            self.journal.keep_only_centers(data)
            return self.result(random_state)
        except _Stopped:
            run = Clustering(data.nearest.centers, data.inertia(), 0, False)
            run = min(self.best or run, run, key=lambda found: found.inertia)
            run, self.is_stopped = replace(run, n_iter=len(self.history), converged=False), True
        callback.end(run)
        return run

    def _descend(self, centers: Array, max_iter: int) -> Clustering:
        if not self.search.with_momentum or max_iter <= 2:
            return self._iterate(centers, max_iter)
        # Only plain iterations can tell that the centers have come to rest.
        hurried = self._iterate(centers, max_iter - 1, leap=partial(extrapolated, self.data))
        run = self._iterate(hurried.centers, max_iter - hurried.n_iter)
        return replace(run, n_iter=hurried.n_iter + run.n_iter)

    def _iterate(self, centers: Array, max_iter: int, **options: Any) -> Clustering:
        iterate = partial(
            lloyd, self.data, max_iter=max_iter, tol=self.search.tol, relocate=self.search.relocate,
            on_iteration=self._note, **options,
        )  # fmt: skip
        run = self.journal.descend(self.data, centers, max_iter, iterate)
        self.best = min(self.best or run, run, key=lambda found: found.inertia)
        return run

    def _note(self, update: Update, at: LloydState) -> None:
        inertia = float(self.data.inertia()) if self.callback.wants_inertia else math.nan
        self.history.append(Iteration(len(self.history), inertia, update.n_moved, update.shift))
        self.journal.reach(at)
        if self.callback.step(self.history[-1], update.centers):
            self.data.assign(update.centers)
            raise _Stopped


def seed_by_distance(
    data: Dataset, random_state: np.random.RandomState, journal: CheckpointState | None = None
) -> Array:
    """Greedy k-means++ takes a pass for each center, so large problems draw in batches."""
    if size := effort.sample_size(data):
        sample = representative_sample(data, size, random_state)
        search = Search(merged_cells, trial_iter=4 * effort.affordable_trials(sample, False))
        inner = journal.of_sample() if journal else None
        return data.backend.put(search.best_run(sample, random_state, journal=inner)[0].centers)
    if effort.is_large(data):
        return merged_cells(data, random_state)
    return data.take(plusplus_rows(data, random_state))


def seed_at_random(data: Dataset, random_state: np.random.RandomState) -> Array:
    return data.take(random_rows(data, random_state))
