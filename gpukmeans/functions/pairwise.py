"""The distance matrix."""

from typing import Any

from gpukmeans.backends.job import Job
from gpukmeans.estimators.query import Query
from gpukmeans.inputs import tensors
from gpukmeans.inputs.validation import ALL_METRICS, as_matrix, as_metric
from gpukmeans.numerics.types import Array


def pairwise_distances(
    X: Any, Y: Any = None, *, metric: str = "euclidean", p: float = 2, device: str = "auto"
) -> Array:
    """Return the distance from each row of X to each row of `Y`, or of X itself.

    `metric` is "euclidean", "manhattan", "minkowski" with `p`, "chebyshev" or "cosine". Distances
    are computed directly in float64, and have the same bits on every device. The result is float32
    if both inputs are, and else float64.
    """
    chosen = as_metric(metric, p, ALL_METRICS)
    matrix = as_matrix(X)
    others, name = (matrix, "X") if Y is None else (as_matrix(Y, "Y"), "Y")
    job = Job(matrix, len(others), metric=chosen)
    return Query(X, job, tensors.to_host(others), device, None, name).distance_matrix()
