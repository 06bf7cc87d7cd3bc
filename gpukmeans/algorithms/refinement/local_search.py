"""Leaving a local optimum: propose other centers, run a few iterations, keep what is better."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction

from gpukmeans.algorithms.effort import REFINED_ON_SAMPLE
from gpukmeans.algorithms.lloyd import Clustering
from gpukmeans.algorithms.refinement.row_moves import propose_row_moves
from gpukmeans.algorithms.refinement.splits import OUTLIER_COST
from gpukmeans.algorithms.refinement.swaps import propose_swaps
from gpukmeans.execution.assignment import Assignment, NearestCenter
from gpukmeans.execution.labelings import Costs
from gpukmeans.numerics.types import Array

TRIAL_ITERATIONS = 12
# Data without clusters offers slight gains without end. They are measured against one cluster's
# share of the inertia, as that is about what a misplaced center costs.
SLIGHT_GAIN, MAX_SLIGHT_GAINS = Fraction(1, 100), 4
MAX_ROW_MOVE_PAIRS = 1 << 15  # rows times clusters

Descend = Callable[[Array, int], Clustering]


def refine(
    assign: NearestCenter, run: Clustering, descend: Descend, max_iter: int, trial_iter: int
) -> Clustering:
    """Improve a run. `descend(centers, count)` is Lloyd's algorithm.

    All iterations, the run's own too, count towards `max_iter`. Proposals that may well fail get
    only the first `trial_iter` of those added here.
    """
    best, n_iter, n_clusters = run, run.n_iter, len(run.centers)
    last_trial = max_iter - max(max_iter // 4, TRIAL_ITERATIONS + 1)  # the rest is for converging
    last_unsure = n_iter + trial_iter - TRIAL_ITERATIONS
    improved = run.converged and n_clusters > 1
    if improved and trial_iter == REFINED_ON_SAMPLE:
        improved = _has_outliers(assign(run.centers), run.inertia)
    n_slight = 0

    while improved and best.inertia > 0 and n_iter <= last_trial and n_slight < MAX_SLIGHT_GAINS:
        improved = False
        for centers in _proposals(assign, best.centers, may_try=n_iter <= last_unsure):
            trial = descend(centers, TRIAL_ITERATIONS)
            n_iter += trial.n_iter
            if improved := trial.inertia < best.inertia:
                n_slight += best.inertia - trial.inertia < SLIGHT_GAIN * best.inertia / n_clusters
                best = trial
            if improved or n_iter > last_trial:
                break

    if best is not run and not best.converged:
        final = descend(best.centers, max_iter - n_iter)
        n_iter += final.n_iter
        best = min(final, run, key=lambda found: found.inertia)
    return replace(best, n_iter=n_iter)


def _has_outliers(assignment: Assignment, inertia: Fraction) -> bool:
    data, costs = assignment.data, Costs(assignment.labeling)
    return float(data.largest_of(costs)) > OUTLIER_COST * float(inertia / data.weights.n_positive)


def _proposals(assign: NearestCenter, centers: Array, may_try: bool) -> Iterator[Array]:
    yield from propose_swaps(assign(centers), may_try)
    if assign.data.n_rows * len(centers) <= MAX_ROW_MOVE_PAIRS:
        yield from propose_row_moves(assign(centers))
