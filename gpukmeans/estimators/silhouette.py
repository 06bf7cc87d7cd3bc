"""The silhouette, with scikit-learn's signatures."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, check_random_state, check_scalar, column_or_1d

from gpukmeans.algorithms.silhouette import silhouettes
from gpukmeans.backends.array.arithmetic import output_dtype
from gpukmeans.backends.protocol import Array, HostArray
from gpukmeans.backends.selection import Job
from gpukmeans.data import tensors
from gpukmeans.data.validation import ALL_METRICS, as_matrix, as_metric
from gpukmeans.estimators.loading import Loaded, loaded


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float = 2,
    sample_weight: Any = None,
    device: str = "auto",
) -> Array:
    """Return (b - a) / max(a, b) for each row, in memory that grows only with the rows.

    a is the row's mean distance to the other rows of its cluster, and b the least of its mean
    distances to the other clusters. Weights count in those means. A lone row scores 0. `metric`
    and `p` are those of `pairwise_distances`.
    """
    matrix = as_matrix(X)
    job = Job(
        matrix, len(matrix), metric=as_metric(metric, p, ALL_METRICS), whole_for="The silhouette"
    )
    with loaded(job, sample_weight, device) as source:
        found = _checked(source, _as_labels(labels, len(matrix)), np.arange(len(matrix)))
        return tensors.like(X, found.astype(output_dtype(matrix)))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: int | np.random.RandomState | None = None,
    p: float = 2,
    sample_weight: Any = None,
    device: str = "auto",
) -> float:
    """Return the mean of `silhouette_samples`: of all rows, or among `sample_size` random ones."""
    matrix = as_matrix(X)
    sample = sample_rows(len(matrix), sample_size, random_state)
    job = Job(
        matrix,
        max(len(sample) ** 2 // len(matrix), 1),
        metric=as_metric(metric, p, ALL_METRICS),
        whole_for="The silhouette",
    )
    with loaded(job, sample_weight, device) as source:
        return _mean(source, _checked(source, _as_labels(labels, len(matrix)), sample), sample)


def sample_rows(n_rows: int, sample_size: int | None, random_state: Any) -> HostArray:
    if (
        sample_size is None
        or check_scalar(sample_size, "sample_size", Integral, min_val=1) >= n_rows
    ):
        return np.arange(n_rows)
    return np.sort(check_random_state(random_state).permutation(n_rows)[:sample_size])


def mean_silhouette(source: Loaded, labels: HostArray, sample: HostArray) -> float:
    """Return NaN where the sample's clusters are too few or too many."""
    found = _silhouettes(source, labels, sample)
    return math.nan if isinstance(found, int) else _mean(source, found, sample)


def _silhouettes(source: Loaded, labels: HostArray, sample: HostArray) -> HostArray | int:
    """Return the silhouettes, or else the number of clusters for which there are none."""
    codes, weights = np.unique(labels[sample], return_inverse=True)[1], _weights(source, sample)
    n_clusters = len(np.unique(codes[weights > 0]))
    if not 1 < n_clusters < len(sample):
        return n_clusters
    return silhouettes(source.data.backend, source.data.only_shard.rows, sample, codes, weights)


def _checked(source: Loaded, labels: HostArray, sample: HostArray) -> HostArray:
    found = _silhouettes(source, labels, sample)
    if isinstance(found, int):
        raise ValueError(
            f"Number of labels is {found}. Valid values are 2 to n_samples - 1 (inclusive)."
        )
    return found


def _weights(source: Loaded, sample: HostArray) -> HostArray:
    return np.ones(len(sample)) if source.weights is None else source.weights[sample]


def _mean(source: Loaded, values: HostArray, sample: HostArray) -> float:
    weights = _weights(source, sample)
    return math.fsum((values * weights).tolist()) / math.fsum(weights.tolist())


def _as_labels(labels: Any, n_rows: int) -> HostArray:
    found: HostArray = column_or_1d(tensors.to_host(labels))
    if len(found) != n_rows:
        raise ValueError(f"labels has {len(found)} values, but X has {n_rows} rows.")
    assert_all_finite(found, input_name="labels")
    return found
