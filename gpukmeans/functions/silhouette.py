"""The silhouette, with scikit-learn's signatures."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, check_random_state, check_scalar, column_or_1d

from gpukmeans.algorithms.scores.silhouette import silhouettes
from gpukmeans.algorithms.scores.stratified import StratifiedSampler, WeightedSample
from gpukmeans.backends.job import Job
from gpukmeans.inputs import tensors
from gpukmeans.inputs.datasets import Loaded, loaded
from gpukmeans.inputs.validation import ALL_METRICS, as_metric, as_sparse_or_source
from gpukmeans.numerics.arithmetic import output_dtype
from gpukmeans.numerics.types import Array, HostArray

NAME = "The silhouette"  # in messages


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float = 2,
    sample_weight: Any = None,
    device: str = "auto",
) -> Array:
    """Return (b - a) / max(a, b) for each row under the `labels`, in memory linear in the rows.

    a is the row's mean distance to the other rows of its cluster, and b the least of its mean
    distances to the other clusters. Weights count in those means. A lone row scores 0. `metric`
    and `p` are those of `pairwise_distances`. See docs/better-clusters.md#the-silhouette.
    """
    matrix = as_sparse_or_source(X)
    job = Job(matrix, len(matrix), 1, as_metric(metric, p, ALL_METRICS), whole_for=NAME)
    with loaded(job, sample_weight, device) as source:
        found = _silhouettes(source, _as_codes(labels, len(matrix)), _all_rows(source))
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
    """Return the mean silhouette under the `labels`, or its estimate from `sample_size` rows.

    Each cluster gives the sample at least a quarter of an even share, held between 2 and 32 rows,
    or all that it has. So with very many clusters the sample exceeds `sample_size`. Rows are drawn
    by weight, and then weighted to stand for their cluster. Without weights, if scikit-learn's
    sample for the same seed has that many of each cluster, the result is scikit-learn's.
    """
    matrix = as_sparse_or_source(X)
    n_rows = len(matrix)
    size = checked_sample_size(sample_size, n_rows)
    n_others = max(size**2 // n_rows, 1)
    job = Job(matrix, n_others, 1, as_metric(metric, p, ALL_METRICS), whole_for=NAME)
    with loaded(job, sample_weight, device) as source:
        codes = _as_codes(labels, n_rows)
        sample = sampler_for(source, size, random_state)(codes)
        if sample.is_simple:
            sample = WeightedSample(sample.rows, np.ones(size))
        return _mean(_silhouettes(source, codes, sample), sample)


def checked_sample_size(sample_size: int | None, n_rows: int) -> int:
    if sample_size is None:
        return n_rows
    return min(int(check_scalar(sample_size, "sample_size", Integral, min_val=1)), n_rows)


def sampler_for(
    source: Loaded, size: int, random_state: Any
) -> Callable[[HostArray], WeightedSample]:
    """Return a function from labels to the rows whose silhouettes stand for all."""
    if size == source.data.n_rows:
        return lambda labels: _all_rows(source)
    permutation = check_random_state(random_state).permutation(source.data.n_rows)
    return partial(StratifiedSampler(permutation, source.weights).sample, size=size)


def mean_silhouette(source: Loaded, labels: HostArray, sample: WeightedSample) -> float:
    """Return NaN where the clusters are too few or too many."""
    is_defined = 1 < _count_clusters(labels, sample) < source.data.n_rows
    return _mean(_silhouettes(source, labels, sample), sample) if is_defined else math.nan


def _silhouettes(source: Loaded, labels: HostArray, sample: WeightedSample) -> HostArray:
    data, codes = source.data, np.unique(labels[sample.rows], return_inverse=True)[1]
    if not 1 < (count := _count_clusters(labels, sample)) < data.n_rows:
        raise ValueError(
            f"Number of labels is {count}. Valid values are 2 to n_samples - 1 (inclusive)."
        )
    return silhouettes(data.backend, data.only_shard.rows, sample.rows, codes, sample.weights)


def _count_clusters(labels: HostArray, sample: WeightedSample) -> int:
    return len(np.unique(labels[sample.rows[sample.weights > 0]]))


def _all_rows(source: Loaded) -> WeightedSample:
    n_rows, weights = source.data.n_rows, source.weights
    return WeightedSample(np.arange(n_rows), np.ones(n_rows) if weights is None else weights)


def _mean(values: HostArray, sample: WeightedSample) -> float:
    return math.fsum((values * sample.weights).tolist()) / math.fsum(sample.weights.tolist())


def _as_codes(labels: Any, n_rows: int) -> HostArray:
    found: HostArray = column_or_1d(tensors.to_host(labels))
    if len(found) != n_rows:
        raise ValueError(f"labels has {len(found)} values, but X has {n_rows} rows.")
    assert_all_finite(found, input_name="labels")
    return np.unique(found, return_inverse=True)[1]
