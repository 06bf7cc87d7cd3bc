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

    The models are `KMeans`, or `MixedKMeans` for a table with text, categories, times or missing
    values, or if a parameter such as `categorical` is only its own. X is loaded once. The best k
    has the highest mean silhouette, under the models' metric. With more rows than `sample_size`, it
    is estimated as in `silhouette_score`; None uses every row.
    """
    of_mixed, of_plain = MixedKMeans().get_params().keys(), KMeans().get_params().keys()
    if parameters.keys() & (of_mixed - of_plain) or _needs_mixed(X, "nan_policy" in parameters):
        if foreign := parameters.keys() & (of_plain - of_mixed):
            raise TypeError(
                f"This table takes MixedKMeans, which has no parameter {min(foreign)!r}. For "
                "KMeans, pass only numbers and its own parameters."
            )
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
    frame = narwhals.from_native(X, pass_through=True)
    if isinstance(frame, narwhals.DataFrame):
        # Categories may be written as numbers, which `KMeans` would average.
        if any(each in (narwhals.Categorical, narwhals.Enum) for each in frame.schema.dtypes()):
            return True
    elif not (isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype.kind in "OU")):
        return isinstance(frame, Table | narwhals.LazyFrame)
    try:
        return bool(np.isnan(as_matrix(X)).any()) and not may_omit
    except (ValueError, TypeError):
        return True
