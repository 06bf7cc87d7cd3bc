"""Choosing the number of clusters."""

from collections.abc import Iterable
from typing import Any

import narwhals
import numpy as np
from sklearn.base import clone

from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.execution.assignment import Assignment
from gpukmeans.functions.model_selection import KSelection, checked_ks, compare_ks
from gpukmeans.inputs.sparse import is_sparse
from gpukmeans.inputs.validation import as_matrix
from gpukmeans.tables.frames import Table


def select_k(
    X: Any,
    ks: Iterable[int] = range(2, 11),
    *,
    sample_weight: Any = None,
    sample_size: int | None = 10_000,
    **parameters: Any,
) -> KSelection:
    """Fit a model with these `parameters` for each of the `ks`, and return a `KSelection`.

    The models are `KMeans`, or `MixedKMeans` for a table that `KMeans` would refuse for its text,
    times or missing values. X is loaded once. The best k has the highest mean silhouette, under the
    models' metric. With more rows than `sample_size`, it is estimated as in `silhouette_score`;
    None uses every row.
    """
    if _needs_mixed(X, may_omit="nan_policy" in parameters):
        model = MixedKMeans(**parameters)
        return model.select_k(X, ks, sample_weight=sample_weight, sample_size=sample_size)
    counts = checked_ks(ks)
    largest = KMeans(counts[-1], **parameters)
    if largest.checkpoint is not None:
        raise ValueError("select_k makes several fits, so it cannot take a checkpoint.")

    def fit(k: int) -> tuple[KMeans, Assignment]:
        model = clone(largest).set_params(n_clusters=k)
        return model, model._fit_loaded(X, source, complete)

    with largest._loaded(X, sample_weight, len(counts), "select_k") as (source, complete):
        return compare_ks(source, counts, fit, sample_size, largest.random_state)


def _needs_mixed(X: Any, may_omit: bool) -> bool:
    is_frame = isinstance(narwhals.from_native(X, pass_through=True), narwhals.DataFrame)
    if is_sparse(X) or not (is_frame or getattr(X, "dtype", None) == np.dtype(object)):
        return isinstance(X, Table)
    try:
        return bool(np.isnan(as_matrix(X)).any()) and not may_omit
    except (ValueError, TypeError):
        return True
