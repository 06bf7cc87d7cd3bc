"""Lloyd's algorithm with a running start.

Late iterations creep on in much the same direction. Carrying centers on along their last step
(Nesterov, 1983) covers that ground in about a third of the iterations.
"""

from gpukmeans.algorithms.lloyd import LloydState
from gpukmeans.execution.dataset import Dataset
from gpukmeans.numerics.types import Array

MOMENTUM = 0.875


def extrapolated(data: Dataset, means: Array, at: LloydState) -> Array:
    """Return the centers that follow `at`, whose clusters have these means."""
    if at.last_means is None:
        return means
    share = min((at.n_iter + 1) / (at.n_iter + 3), MOMENTUM)
    return data.extrapolate(means, at.last_means, share)
