"""The distance matrix."""

from typing import Any

from gpukmeans.backends.protocol import Array
from gpukmeans.data import tensors
from gpukmeans.data.validation import as_matrix
from gpukmeans.estimators.query import Query


def pairwise_distances(X: Any, Y: Any = None, *, device: str = "auto") -> Array:
    """Return the Euclidean distance from each row of X to each row of Y, or of X itself.

    Distances come from direct differences in float64, so equal rows are at exactly 0 and the
    result has the same bits on every device. It is float32 if both inputs are, and else float64.
    """
    matrix = as_matrix(X)
    others, name = (matrix, "X") if Y is None else (as_matrix(Y, "Y"), "Y")
    return Query(X, matrix, tensors.to_host(others), device, None, name).distance_matrix()
