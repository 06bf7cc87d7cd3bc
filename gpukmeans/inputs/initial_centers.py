"""Starting centers that the user gives."""

from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.execution.dataset import Dataset
from gpukmeans.inputs import tensors
from gpukmeans.inputs.validation import as_matrix, load_checked
from gpukmeans.numerics.metrics import EUCLIDEAN
from gpukmeans.numerics.types import Array

MAX_HOST_VALUES = 1 << 14  # so few are checked before a GPU could answer


def given_centers(
    given: Any, limit: float, data: Dataset, n_clusters: int, random_state: np.random.RandomState
) -> Array:
    """Return `init`, or what it returns, as checked centers."""
    if callable(given):  # it gets a copy, which it is free to change
        X = data.backend.to_host(data.only_shard.rows.values).astype(data.center_dtype, order="C")
        given = given(X, n_clusters, random_state=random_state)
    centers = as_matrix(given, "init")
    wanted = {"clusters": n_clusters, "features of the data": data.n_features}
    for length, (what, count) in zip(centers.shape, wanted.items(), strict=True):
        if length != count:
            raise ValueError(
                f"The shape of the initial centers {centers.shape} does not match the number of "
                f"{what} {count}."
            )
    limit = min(limit, float(np.finfo(data.center_dtype).max))
    backend, dtype = data.backend, data.center_dtype
    is_small = isinstance(centers, np.ndarray) and centers.size <= MAX_HOST_VALUES
    if is_small or not (backend.runs_ahead and data.keeps_sums):
        backend, centers = ArrayBackend(), tensors.to_host(centers)
    rows = load_checked(backend, centers, data.metric, limit, "init")
    centers = ops.take(backend, rows, backend.xp.arange(len(centers)))
    if rows.values.dtype.itemsize > dtype.itemsize or rows.values.dtype.kind != "f":
        centers = ops.extrapolate(backend, centers, centers, 0.0, np.inf, EUCLIDEAN, dtype)
    if data.metric.is_angular:
        if not (has_direction := data.metric.project(backend.xp, centers).any(axis=1)).all():
            row = int(has_direction.argmin())
            raise ValueError(f"Row {row} of init is zero; cosine needs directions.")
        centers = ops.extrapolate(backend, centers, centers, 0.0, np.inf, data.metric, dtype)
    return data.backend.put(centers)
