"""Lloyd's algorithm on many problems, all of which take each iteration together."""

import numpy as np

from gpukmeans.algorithms.lloyd import Position, advance
from gpukmeans.backends.protocol import HostArray
from gpukmeans.backends.stack import Stack


def lloyd_together(
    stack: Stack, starts: HostArray, *, max_iter: int, tol: float, relocate: bool
) -> HostArray:
    """Return the [b, k, d] centers, and leave them assigned. Each problem stops by itself."""
    centers, problems = starts.copy(), stack.problems()
    running = {index: Position(start) for index, start in enumerate(starts)}
    while running:
        stack.assign(centers, np.array(list(running)))
        for index, at in list(running.items()):
            _, at = advance(problems[index], at, tol, relocate)
            centers[index], running[index] = at.centers, at
            if at.converged or at.n_iter == max_iter:
                del running[index]
    stack.assign(centers, np.arange(len(centers)))
    return centers
