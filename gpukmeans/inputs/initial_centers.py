"""Starting centers that the user gives."""

from typing import Any

import numpy as np

from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.execution.dataset import Dataset
from gpukmeans.inputs import tensors
from gpukmeans.inputs.validation import as_matrix, load_checked
from gpukmeans.numerics.types import Array


def given_centers(
    given: Any, limit: float, data: Dataset, n_clusters: int, random_state: np.random.RandomState
) -> Array:
    """Return `init`, or what it returns, as checked centers."""
    if callable(given):  # it gets a copy, which it is free to change
        X = data.backend.to_host(data.only_shard.rows.values).astype(data.center_dtype, order="C")
        given = given(X, n_clusters, random_state=random_state)
    centers = tensors.to_host(as_matrix(given, "init"))
    wanted = {"clusters": n_clusters, "features of the data": data.n_features}
    for length, (what, count) in zip(centers.shape, wanted.items(), strict=True):
        if length != count:
            raise ValueError(
                f"The shape of the initial centers {centers.shape} does not match the number of "
                f"{what} {count}."
            )
    limit = min(limit, float(np.finfo(data.center_dtype).max))
    load_checked(ArrayBackend(), centers, data.metric, limit, "init")
    centers = centers.astype(data.center_dtype).astype(np.float64, order="C")
    has_direction = data.metric.project(np, centers).any(axis=1)
    if data.metric.is_angular and not has_direction.all():
        raise ValueError(f"Row {has_direction.argmin()} of init is zero; cosine needs directions.")
    return data.backend.put(data.metric.to_centers(np, centers, data.center_dtype, np.inf))
