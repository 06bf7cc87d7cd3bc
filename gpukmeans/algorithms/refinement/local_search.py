"""Leaving a local optimum: propose other centers, run a few iterations, keep what is better."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial

from gpukmeans.algorithms.effort import REFINED_ON_SAMPLE
from gpukmeans.algorithms.lloyd import Clustering
from gpukmeans.algorithms.refinement.row_moves import propose_row_moves
from gpukmeans.algorithms.refinement.splits import OUTLIER_COST
from gpukmeans.algorithms.refinement.swaps import propose_swaps
from gpukmeans.execution import tasks
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import Shares
from gpukmeans.numerics.types import Array

TRIAL_ITERATIONS = 12
# Data without clusters offers slight gains without end. They are measured against one cluster's
# share of the inertia, as that is about what a misplaced center costs.
SLIGHT_GAIN, MAX_SLIGHT_GAINS = Fraction(1, 100), 4
MAX_ROW_MOVE_CELLS = 1 << 15  # rows times clusters


def refine(
    data: Dataset,
    run: Clustering,
    descend: Callable[[Array, int], Clustering],
    max_iter: int,
    trial_iter: int,
) -> Clustering:
    """Improve a run. `descend(centers, count)` is Lloyd's algorithm.

    All iterations, the run's own too, count towards `max_iter`. Proposals that may well fail get
    only the first `trial_iter` of those added here.
    """
    best, n_iter = run, run.n_iter
    last_trial = max_iter - max(max_iter // 4, TRIAL_ITERATIONS + 1)  # the rest is for converging
    last_guess = n_iter + trial_iter - TRIAL_ITERATIONS
    improved = run.converged and data.n_clusters > 1
    if improved and trial_iter == REFINED_ON_SAMPLE:
        improved = _has_outliers(data, run)
    n_slight = 0

    while improved and best.inertia > 0 and n_iter <= last_trial and n_slight < MAX_SLIGHT_GAINS:
        improved = False
        for centers in _proposals(data, best, may_try=n_iter <= last_guess):
            trial = descend(centers, TRIAL_ITERATIONS)
            n_iter += trial.n_iter
            if improved := trial.inertia < best.inertia:
                n_slight += (
                    best.inertia - trial.inertia < SLIGHT_GAIN * best.inertia / data.n_clusters
                )
                best = trial
            if improved or n_iter > last_trial:
                break

    if best is not run and not best.converged:
        final = descend(best.centers, max_iter - n_iter)
        n_iter += final.n_iter
        best = min(final, run, key=lambda found: found.inertia)
    return replace(best, n_iter=n_iter)


def _has_outliers(data: Dataset, run: Clustering) -> bool:
    data.assign(run.centers)
    greatest = data.executor.fold(partial(tasks.largest, Shares(data.nearest)), max)
    return bool(greatest > OUTLIER_COST * float(run.inertia / data.weights.n_positive))


def _proposals(data: Dataset, best: Clustering, may_try: bool) -> Iterator[Array]:
    data.assign(best.centers)
    yield from propose_swaps(data, may_try)
    if data.n_rows * data.n_clusters <= MAX_ROW_MOVE_CELLS:
        data.assign(best.centers)
        yield from propose_row_moves(data)
