"""A whole fit: starting centers, Lloyd's algorithm, refinement, and the best of several runs.

Methods and effort follow the problem's size alone, never the device or the clock.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpukmeans.algorithms.batched_seeding import merged_cells, representative_sample
from gpukmeans.algorithms.lloyd import Clustering, lloyd
from gpukmeans.algorithms.momentum import Momentum
from gpukmeans.algorithms.refinement import refine
from gpukmeans.algorithms.resolution import check_resolution
from gpukmeans.algorithms.seeding import plusplus_rows, random_rows
from gpukmeans.backends.protocol import Array
from gpukmeans.backends.shard import Shard

MOST_SMALL_WORK = 10**7  # rows · clusters · (columns + 8)
GUESSING_WORK = 5 * 10**9  # iterations · rows · (clusters + 64) · (columns + 8)
SAMPLED_ROWS = 1024  # for each cluster


@dataclass(frozen=True)
class Search:
    seed: Callable[[Shard, np.random.RandomState], Array]
    n_runs: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    relocate: bool = True
    with_momentum: bool = True
    guessing_iter: int | None = 300  # see `refine`; None for no refinement
    report: Callable[[str], object] | None = None

    def best_run(self, shard: Shard, random_state: np.random.RandomState) -> Clustering:
        runs = (self.run(shard, random_state) for _ in range(self.n_runs))
        best = min(runs, key=lambda run: run.inertia)
        check_resolution(shard, best)
        return best

    def run(self, shard: Shard, random_state: np.random.RandomState) -> Clustering:
        report, iterations = self.report or (lambda line: None), itertools.count()

        def on_iteration() -> None:
            if self.report:
                report(f"Iteration {next(iterations)}, inertia {float(shard.inertia())}.")

        centers = self.seed(shard, random_state)
        report("Initialization complete")
        shard.restart()
        run = plain = self._descend(shard, centers, self.max_iter, on_iteration)
        if self.guessing_iter is not None:
            descend = partial(self._descend, shard)
            run = refine(shard, plain, descend, self.max_iter, self.guessing_iter)
            report(f"Refined for {run.n_iter - plain.n_iter} iterations.")
        outcome = "Converged" if run.converged else "Stopped by max_iter"
        report(f"{outcome} at iteration {run.n_iter - 1}, inertia {float(run.inertia)}.")
        return run

    def _descend(
        self,
        shard: Shard,
        centers: Array,
        max_iter: int,
        on_iteration: Callable[[], None] = lambda: None,
    ) -> Clustering:
        iterate = partial(lloyd, tol=self.tol, relocate=self.relocate, on_iteration=on_iteration)
        if not self.with_momentum or max_iter <= 2:
            return iterate(shard, centers, max_iter=max_iter)
        # Only plain iterations can tell that the centers have come to rest.
        hurried = iterate(shard, centers, max_iter=max_iter - 1, leap=Momentum(shard))
        run = iterate(shard, hurried.centers, max_iter=max_iter - hurried.n_iter)
        return replace(run, n_iter=hurried.n_iter + run.n_iter)


def is_large(shard: Shard) -> bool:
    return bool(shard.n_rows * shard.n_clusters * (shard.n_features + 8) > MOST_SMALL_WORK)


def affordable_guessing(shard: Shard, by_distance: bool) -> int:
    """Return the iterations that refinement may spend on guesses, by default."""
    if by_distance and _sample_size(shard):  # the sample's own refinement has guessed already
        return 0
    return GUESSING_WORK // int(shard.n_rows * (shard.n_clusters + 64) * (shard.n_features + 8))


def seed_by_distance(shard: Shard, random_state: np.random.RandomState) -> Array:
    """Greedy k-means++ takes a pass for each center, so large problems draw in batches."""
    if size := _sample_size(shard):
        sample = representative_sample(shard, size, random_state)
        search = Search(merged_cells, guessing_iter=4 * affordable_guessing(sample, False))
        return search.run(sample, random_state).centers
    if is_large(shard):
        return merged_cells(shard, random_state)
    return shard.take(plusplus_rows(shard, random_state))


def seed_at_random(shard: Shard, random_state: np.random.RandomState) -> Array:
    return shard.take(random_rows(shard, random_state))


def _sample_size(shard: Shard) -> int:
    """Return the rows of the sample whose fit gives the starting centers, or 0 for none."""
    size = SAMPLED_ROWS * max(shard.n_clusters, 16)
    return size if shard.n_rows >= 4 * size else 0
