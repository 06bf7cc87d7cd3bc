"""How well each cluster survives a resampling of the rows."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_random_state, check_scalar
from sklearn.utils.validation import _num_samples, check_is_fitted

from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.inputs import sparse, tensors
from gpukmeans.inputs.validation import as_weights
from gpukmeans.numerics.types import HostArray
from gpukmeans.tables.cells import Coded, Numbers
from gpukmeans.tables.frames import Table, as_table

ROWS_PER_CLUSTER = 20  # the least that a sample gets


@dataclass(frozen=True)
class _ReadOnce(Table):
    """Keeps what it has read, since reading a small table takes as long as fitting it."""

    kept: dict[Hashable, Numbers | Coded] = field(default_factory=dict)

    def read(self, name: Hashable) -> Numbers | Coded:
        if name not in self.kept:
            self.kept[name] = super().read(name)
        return self.kept[name]


def stability(
    model: Any,
    X: Any,
    *,
    n_resamples: int = 20,
    sample_size: int | None = 5000,
    sample_weight: Any = None,
    random_state: int | np.random.RandomState | None = 0,
) -> HostArray:
    """Return each cluster's agreement with fits of resampled rows, from 0 to 1.

    `model` is a fitted clustering, or a `Pipeline` that ends in one. It is fitted afresh on each of
    `n_resamples` bootstrap samples of X. A cluster scores its mean Jaccard index with the most
    similar new cluster (Hennig, 2007). Above 0.75 it is stable, and below 0.5 it has dissolved.
    With more rows than `sample_size`, the samples come from that many. A cluster that none of them
    has a row of scores NaN.
    """
    check_scalar(n_resamples, "n_resamples", Integral, min_val=1)
    if isinstance(model, Pipeline):
        X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
    check_is_fitted(model)
    X = as_table(X) if isinstance(model, MixedKMeans) else X
    n_rows = X.n_rows if isinstance(X, Table) else _num_samples(X)
    n_clusters = len(model.cluster_centers_)
    weights, rng = as_weights(sample_weight, n_rows), check_random_state(random_state)
    weights = np.ones(n_rows) if weights is None else weights
    if sample_size is not None:
        check_scalar(sample_size, "sample_size", Integral, min_val=1)
        if n_rows > (size := max(sample_size, ROWS_PER_CLUSTER * n_clusters)):
            rows = rng.permutation(np.flatnonzero(weights))[:size]
            X, weights = _take(X, np.sort(rows)), weights[np.sort(rows)]

    if isinstance(X, Table):
        X = _ReadOnce(X.columns, X.n_rows, X.has_names, X.library)
    labels = np.asarray(tensors.to_host(model.predict(X)))
    usable = np.flatnonzero((labels >= 0) & (weights > 0))
    if not len(usable):
        raise ValueError("No row of X with a positive weight has a cluster.")
    quiet = {"verbose": 0, "checkpoint": None, "compute_labels": True}
    template = clone(model).set_params(
        **{k: v for k, v in quiet.items() if k in model.get_params()}
    )
    totals, counts = np.zeros((2, n_clusters))
    for _ in range(n_resamples):
        # A row that is drawn twice gets twice the weight, so no identifier repeats.
        draws = np.bincount(rng.choice(usable, len(usable)), minlength=len(labels))
        template.set_params(random_state=rng.randint(2**31 - 1))
        found = np.asarray(tensors.to_host(template.fit(X, None, draws * weights).labels_))
        rows = np.flatnonzero(draws)
        best = _best_jaccard(labels[rows], found[rows], weights[rows], n_clusters)
        totals, counts = totals + best, counts + (best > 0)
    with np.errstate(invalid="ignore"):
        scores: HostArray = totals / counts
    return scores


def _take(X: Any, rows: HostArray) -> Any:
    if isinstance(X, Table):
        columns = {name: column[rows] for name, column in X.columns.items()}
        return Table(columns, len(rows), X.has_names, X.library)
    if sparse.is_sparse(X):
        return sparse.as_sparse(X).csr[rows]
    return tensors.unwrap(X)[rows] if tensors.library_of(X) else _safe_indexing(X, rows)


def _best_jaccard(old: HostArray, new: HostArray, weights: HostArray, count: int) -> HostArray:
    """Return each old cluster's greatest overlap with a new one, or 0 if it has no rows."""
    pairs, places = np.unique(old.astype(np.int64) << 32 | new, return_inverse=True)
    first, second, shared = pairs >> 32, pairs & 0xFFFF_FFFF, np.bincount(places, weights)
    union = np.bincount(first, shared)[first] + np.bincount(second, shared)[second] - shared
    best = np.zeros(count)
    np.maximum.at(best, first, np.minimum(shared / union, 1))
    return best
