"""Lloyd's algorithm with momentum.

Late iterations creep on in much the same direction. Extrapolating centers along their last step
(Nesterov, 1983) covers that ground in about a third of the iterations.
"""

from gpukmeans.algorithms.lloyd import LloydState
from gpukmeans.execution.dataset import Dataset
from gpukmeans.numerics.types import Array

MOMENTUM = 0.875


def extrapolated(data: Dataset, means: Array, state: LloydState) -> Array:
    """Return the centers that follow `state`, whose clusters have these means."""
    if state.last_means is None:
        return means
    share = min((state.n_iter + 1) / (state.n_iter + 3), MOMENTUM)
    return data.extrapolate(means, state.last_means, share)
