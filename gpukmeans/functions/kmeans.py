"""`k_means` and `kmeans_plusplus`, with scikit-learn's signatures."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from gpukmeans.algorithms.seeding.rows import plusplus_rows
from gpukmeans.backends.job import Job
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.inputs.datasets import loaded
from gpukmeans.inputs.validation import as_metric, as_sparse_or_source
from gpukmeans.numerics.types import HostArray


def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: Any = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    verbose: bool = False,
    tol: float = 1e-4,
    random_state: int | np.random.RandomState | None = None,
    copy_x: bool = True,
    algorithm: str = "lloyd",
    return_n_iter: bool = False,
    **options: Any,
) -> tuple[Any, ...]:
    """Fit `KMeans`. Return its centers, labels, inertia and, with `return_n_iter`, `n_iter_`.

    It gets `init`, `n_init`, `max_iter`, `verbose`, `tol`, `copy_x`, `algorithm` and any `options`.
    """
    model = KMeans(
        n_clusters, init=init, n_init=n_init, max_iter=max_iter, verbose=verbose, tol=tol,
        random_state=random_state, copy_x=copy_x, algorithm=algorithm, **options,
    ).fit(X, sample_weight=sample_weight)  # fmt: skip
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: int | np.random.RandomState | None = None,
    n_local_trials: int | None = None,
    metric: str = "euclidean",
    p: float = 2,
    device: str = "auto",
) -> tuple[HostArray, HostArray]:
    """Choose rows by greedy k-means++. Return them as centers, and their indices.

    Each is the best of `n_local_trials` draws, by default 2 + ln(n_clusters). `x_squared_norms` is
    not needed, since distances come from direct differences.
    """
    check_scalar(n_clusters, "n_clusters", Integral, min_val=1)
    if n_local_trials is not None:
        check_scalar(n_local_trials, "n_local_trials", Integral, min_val=1)
    matrix = as_sparse_or_source(X)
    if x_squared_norms is not None and len(x_squared_norms) != len(matrix):
        raise ValueError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the length "
            f"of n_samples {len(matrix)}."
        )
    job = Job(matrix, int(n_clusters), 8, as_metric(metric, p))
    with loaded(job, sample_weight, device) as source:
        data, rng = source.data, check_random_state(random_state)
        indices = plusplus_rows(data, job.n_clusters, rng, n_local_trials)
        return data.backend.to_host(data.take(indices)).astype(data.center_dtype), indices
