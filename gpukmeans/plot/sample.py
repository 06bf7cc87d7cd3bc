"""Sampling rows for a plot, in coordinates that do not know the clusters."""

import warnings
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gpukmeans.algorithms.scores.stratified import StratifiedSampler, WeightedSample
from gpukmeans.estimators.base import CenterModel
from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.functions.profile.wording import column_name
from gpukmeans.inputs import tensors
from gpukmeans.inputs.sources import is_dask
from gpukmeans.inputs.sparse import as_sparse, is_sparse_frame
from gpukmeans.inputs.validation import as_matrix
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric, minkowski
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import DriftWarning
from gpukmeans.tables import encoding
from gpukmeans.tables.preparation import without_vdm

SAMPLE_ROWS = 4000
# Wide rows are taken in smaller numbers, but never fewer than this.
MAX_VALUES, MIN_ROWS = 4_000_000, 200


@dataclass(frozen=True)
class Sample:
    """Some rows that have a cluster."""

    model: Any  # of a pipeline, its last step
    rows: Any  # as that model takes them
    given: Any  # as a pipeline takes them, if it transforms a table
    names: Any  # of the model's columns, if they have any
    columns: HostArray  # the model's coordinates that `points` and `centers` keep
    points: HostArray  # with one-hot categories; for cosine, directions
    centers: HostArray  # NaN where they are not known in these coordinates
    labels: HostArray
    distances: HostArray  # to the centers, as the model measures them
    weights: HostArray  # how much of X each sampled row represents
    sizes: HostArray  # of the clusters in X; estimates unless X is what was fitted
    metric: Metric
    n_rows: int  # of X
    is_partial: bool
    is_transformed: bool  # by a pipeline

    @property
    def spans(self) -> list[slice] | None:
        """The coordinates of each column of a table."""
        if not isinstance(model := self.model, MixedKMeans):
            return None
        factors = np.ones(len(model._columns))
        return encoding.spans(without_vdm(model._columns, model._encoders, 2, factors))

    def titled(self, title: str) -> str:
        return title + f" ({len(self.points):,} of {self.n_rows:,} rows)" * self.is_partial


def last_step(model: Any) -> Any:
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def uses_vdm(model: Any) -> bool:
    encoders = model._encoders if isinstance(model, MixedKMeans) else ()
    return not all(isinstance(each, encoding.Scale) for each in encoders)


def take_sample(
    model: Any,
    X: Any,
    sample_size: int | None = None,
    weights: HostArray | None = None,
    max_rows: int = SAMPLE_ROWS,
) -> Sample:
    """Take the same rows every time, and read no other row of X."""
    whole, model = model, last_step(model)
    if not isinstance(model, CenterModel | MixedKMeans):
        raise TypeError(f"model must be a clustering of gpukmeans; got {type(model).__name__}.")
    check_is_fitted(model)
    is_mixed = isinstance(model, MixedKMeans)
    centers = model._encoded_centers if is_mixed else model.cluster_centers_
    if sample_size is None:
        sample_size = min(SAMPLE_ROWS, max_rows, max(MIN_ROWS, MAX_VALUES // centers.shape[1]))
    if sample_size < 1:
        raise ValueError(f"sample_size must be at least 1; got {sample_size}.")

    n_rows = count_rows(X)
    chosen = _choose(n_rows, sample_size, getattr(model, "labels_", None), weights)
    given = rows_at(X, chosen.rows)
    rows, names = _transformed(whole, given)
    is_transformed = rows is not given
    given = given if is_transformed and _is_table(given) else None
    labels, distances = assign(model, rows)
    sizes = np.bincount(labels + 1, chosen.weights, len(centers) + 1)[1:]
    sizes *= n_rows / chosen.weights.sum()
    if weights is not None:  # then the sample tells weights, and not rows
        sizes = getattr(model, "cluster_sizes_", sizes)
    if len(kept := np.flatnonzero(labels >= 0)) < len(labels):
        if not len(kept):
            raise ValueError("No sampled row of X has a cluster, since all lack values.")
        rows, given = rows_at(rows, kept), None if given is None else rows_at(given, kept)
    labels, weights = labels[kept], chosen.weights[kept]

    columns = np.arange(centers.shape[1])
    if is_sparse_frame(rows) and not is_mixed:
        rows = as_sparse(rows).csr
    if sparse.issparse(rows):
        # A column of zeros adds nothing to a distance between rows, or to a principal component.
        if rows.nnz and rows.shape[0] * rows.shape[1] > MAX_VALUES:
            columns = np.unique(rows.indices)
        points = rows[:, columns].toarray()
    else:
        points = model._one_hot_rows(rows) if is_mixed else as_matrix(rows)
    points, centers = points.astype(np.float64), centers[:, columns].astype(np.float64)
    if uses_vdm(model):
        centers = _means(points, labels, weights, len(centers))
    metric = minkowski(model._fitted_p) if is_mixed else getattr(model, "_metric", EUCLIDEAN)
    return Sample(
        model, rows, given, getattr(model, "feature_names_in_", names), columns,
        metric.project(np, points), centers, labels, distances[kept], weights,
        sizes.round().astype(int), metric, n_rows, sample_size < n_rows, is_transformed,
    )  # fmt: skip


def assign(model: Any, rows: Any) -> tuple[HostArray, HostArray]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DriftWarning)  # its counts would be those of the sample
        labels, distances = model.assign(rows)
    return np.asarray(labels), np.asarray(distances)


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if sparse.issparse(X) else len(X)


def _transformed(model: Any, rows: Any) -> tuple[Any, Any]:
    """Return the rows as a pipeline's last step gets them, and their names if they are known."""
    names = None
    while isinstance(model, Pipeline):
        if len(model) > 1:
            rows = model[:-1].transform(rows)
            try:
                names = model[:-1].get_feature_names_out()
            except (AttributeError, ValueError):  # not every transformer names its output
                names = None
        model = model[-1]
    return rows.tocsr() if sparse.issparse(rows) else rows, names


def _is_table(rows: Any) -> bool:
    if sparse.issparse(rows) or is_sparse_frame(rows):
        return False
    if isinstance(rows, list):
        return isinstance(rows[0], list | tuple | np.ndarray)
    return len(rows.shape) == 2


def _means(points: HostArray, labels: HostArray, weights: HostArray, count: int) -> HostArray:
    sums = np.column_stack([np.bincount(labels, weights * each, count) for each in points.T])
    with np.errstate(invalid="ignore"):
        means: HostArray = sums / np.bincount(labels, weights, count)[:, None]
    return means


def _choose(n_rows: int, count: int, labels: Any, weights: HostArray | None) -> WeightedSample:
    """Stratify by the fit's labels. The weights are valid even if X is another table."""
    rng = np.random.default_rng(0)
    has_labels = labels is not None and not is_dask(labels) and len(labels) == n_rows
    if weights is not None or (count < n_rows and has_labels):
        strata = tensors.to_host(labels) + 1 if has_labels else np.zeros(n_rows, int)  # -1 is one
        return StratifiedSampler(rng.permutation(n_rows), weights).sample(strata, count)
    rows = np.sort(rng.choice(n_rows, min(count, n_rows), replace=False))
    return WeightedSample(rows, np.ones(len(rows)))


def rows_at(X: Any, chosen: HostArray) -> Any:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame[chosen].to_native()
    if nw.dependencies.is_pandas_like_series(X):
        return X.iloc[chosen]
    if sparse.issparse(X):
        return X.tocsr()[chosen]
    if isinstance(X, list | tuple):
        return [X[row] for row in chosen]
    return np.asanyarray(tensors.to_host(X[chosen]))


def column_names(sample: Sample) -> list[str]:
    names = sample.columns if sample.names is None else sample.names[sample.columns]
    return list(map(column_name, names))


def count_columns(model: Any) -> int:
    """Return the number of columns that the model uses."""
    return len(getattr(model, "column_kinds_", ())) or int(model.n_features_in_)
