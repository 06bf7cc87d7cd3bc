"""Sampling rows for a plot, in the space where the model measures distance."""

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from gpukmeans.algorithms.scores.stratified import StratifiedSampler, WeightedSample
from gpukmeans.estimators.base import CenterModel
from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.inputs import tensors
from gpukmeans.inputs.sources import is_dask
from gpukmeans.inputs.sparse import as_sparse, is_sparse_frame
from gpukmeans.inputs.validation import as_matrix
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric, minkowski
from gpukmeans.numerics.types import HostArray

SAMPLE_ROWS = 4000
# Wide rows are taken in smaller numbers, but never fewer than this.
MAX_VALUES, MIN_ROWS = 4_000_000, 200


@dataclass(frozen=True)
class Sample:
    rows: Any  # as X holds them
    columns: HostArray  # the model's coordinates that `points` and `centers` keep
    points: HostArray  # for cosine, directions
    centers: HostArray
    labels: HostArray
    weights: HostArray  # how many rows of X each sampled row represents
    metric: Metric
    n_rows: int  # of X

    @property
    def is_partial(self) -> bool:
        return len(self.points) < self.n_rows

    def titled(self, title: str) -> str:
        return title + f" ({len(self.points):,} of {self.n_rows:,} rows)" * self.is_partial


def take_sample(model: Any, X: Any, sample_size: int | None = None) -> Sample:
    """Take the same rows every time, and read no other row of X."""
    if not isinstance(model, CenterModel | MixedKMeans):
        raise TypeError(f"model must be a clustering of gpukmeans; got {type(model).__name__}.")
    check_is_fitted(model)
    is_mixed = isinstance(model, MixedKMeans)
    centers = model._encoded_centers if is_mixed else model.cluster_centers_
    if sample_size is None:
        sample_size = min(SAMPLE_ROWS, max(MIN_ROWS, MAX_VALUES // centers.shape[1]))
    if sample_size < 1:
        raise ValueError(f"sample_size must be at least 1; got {sample_size}.")

    n_rows = X.shape[0] if sparse.issparse(X) else len(X)
    chosen = _choose(n_rows, sample_size, getattr(model, "labels_", None))
    rows = _rows_at(X, chosen.rows)
    labels = np.asarray(model.predict(rows))
    columns = np.arange(centers.shape[1])
    if is_sparse_frame(rows) and not is_mixed:
        rows = as_sparse(rows).csr
    if sparse.issparse(rows):
        # A column of zeros adds nothing to a distance between rows, or to a principal component.
        if rows.nnz and rows.shape[0] * rows.shape[1] > MAX_VALUES:
            columns = np.unique(rows.indices)
        points = rows[:, columns].toarray()
    else:
        points = model._encode(rows, centers.dtype) if is_mixed else as_matrix(rows)
    points, centers = points.astype(np.float64), centers[:, columns].astype(np.float64)
    metric = minkowski(model._fitted_p) if is_mixed else getattr(model, "_metric", EUCLIDEAN)
    points = metric.project(np, points)
    return Sample(rows, columns, points, centers, labels, chosen.weights, metric, n_rows)


def _choose(n_rows: int, count: int, labels: Any) -> WeightedSample:
    """Stratify by the fit's labels. The weights are valid even if X is another table."""
    rng = np.random.default_rng(0)
    if count < n_rows and labels is not None and not is_dask(labels) and len(labels) == n_rows:
        return StratifiedSampler(rng.permutation(n_rows)).sample(tensors.to_host(labels), count)
    rows = np.sort(rng.choice(n_rows, min(count, n_rows), replace=False))
    return WeightedSample(rows, np.ones(len(rows)))


def _rows_at(X: Any, chosen: HostArray) -> Any:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame[chosen].to_native()
    if sparse.issparse(X):
        return X.tocsr()[chosen]
    if isinstance(X, list | tuple):
        return [X[row] for row in chosen]
    return np.asanyarray(tensors.to_host(X[chosen]))


def column_names(model: Any, sample: Sample) -> list[str]:
    if hasattr(model, "feature_names_in_"):
        return list(model.feature_names_in_[sample.columns])
    return [f"column {index}" for index in sample.columns]


def count_columns(model: Any) -> int:
    """Return the number of columns that the model uses."""
    return len(getattr(model, "column_kinds_", ())) or int(model.n_features_in_)
