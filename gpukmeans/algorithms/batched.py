"""Lloyd's algorithm on many problems, all of which take each iteration together."""

import numpy as np

from gpukmeans.algorithms.lloyd import Clustering, LloydState, advance, fill_empty_clusters
from gpukmeans.execution.batch import Stack
from gpukmeans.numerics.types import HostArray


def lloyd_together(
    stack: Stack, starts: HostArray, *, max_iter: int, tol: float, relocate: bool
) -> HostArray:
    """Return the [b, k, d] centers, and leave them assigned. Each problem stops by itself."""
    centers, problems = starts.copy(), stack.problems()
    running = {index: LloydState(start) for index, start in enumerate(starts)}
    while running:
        stack.assign(centers, np.array(list(running)))
        for index, at in list(running.items()):
            _, at = advance(problems[index], problems[index].update(), at, tol, relocate)
            centers[index], running[index] = at.centers, at
            if at.converged or at.n_iter == max_iter:
                del running[index]
    stack.assign(centers, np.arange(len(centers)))
    if relocate and len(short := np.flatnonzero(~stack.sizes(only_weighted=True).all(axis=1))):
        for index in short.tolist():
            run = Clustering(stack.backend.put(centers[index]), problems[index].inertia(), 0, False)
            run = fill_empty_clusters(stack.alone(index), run)
            centers[index] = stack.backend.to_host(run.centers)
        stack.assign(centers, short)
    return centers
