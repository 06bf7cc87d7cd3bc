"""Lloyd's algorithm on many problems, all of which take each iteration together."""

import numpy as np

from gpukmeans.algorithms.lloyd import LloydState, advance, fill_empty_clusters
from gpukmeans.execution.assignment import NearestCenter
from gpukmeans.execution.batch import Batch, BatchAssignment, Problem
from gpukmeans.numerics.types import HostArray


def lloyd_together(
    batch: Batch, starts: HostArray, *, max_iter: int, tol: float, relocate: bool
) -> tuple[HostArray, BatchAssignment]:
    """Return the [b, k, d] centers and their assignment. Each problem stops by itself."""
    centers, backend = starts.copy(), batch.data.backend
    running = {index: LloydState(start) for index, start in enumerate(starts)}
    while running:
        assignment = batch.assign(centers, np.array(list(running)))
        for index, state in list(running.items()):
            problem = Problem(assignment, index)
            step = problem.best_centers()
            _, state = advance(problem, Problem.best_centers, step, state, tol, relocate)
            centers[index], running[index] = state.centers, state
            if state.converged or state.n_iter == max_iter:
                del running[index]
    assignment = batch.assign(centers, np.arange(len(centers)))
    if relocate and (is_short := assignment.by_problem(assignment.is_empty()).any(axis=1)).any():
        for index in np.flatnonzero(is_short).tolist():
            assign = NearestCenter(batch.alone(index))
            centers[index] = fill_empty_clusters(assign, backend.put(centers[index])).host_centers
        assignment = batch.assign(centers, np.flatnonzero(is_short))
    return centers, assignment
