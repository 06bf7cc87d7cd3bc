"""The scikit-learn face of mini-batch k-means."""

import copy
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval

from gpukmeans.algorithms.lloyd import Clustering, fill_empty_clusters
from gpukmeans.algorithms.minibatch import Descent, Progress, RunningMeans, Sampler, best_start
from gpukmeans.backends.selection import Job
from gpukmeans.estimators.base import CenterModel
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import Labeling, Shares
from gpukmeans.inputs import tensors
from gpukmeans.inputs.datasets import Loaded, loaded
from gpukmeans.inputs.sources import is_dask
from gpukmeans.inputs.sparse import as_sparse, is_sparse
from gpukmeans.inputs.validation import as_matrix, as_sparse_or_source, check_rows, magnitude_limit
from gpukmeans.numerics.arithmetic import output_dtype
from gpukmeans.numerics.chunks import ceil_div
from gpukmeans.numerics.metrics import EUCLIDEAN
from gpukmeans.numerics.types import Array
from gpukmeans.runtime.user_warnings import warn, warn_of_few_clusters

TYPICAL_STEPS = 50  # of a fit, for judging the size of a job
SAMPLED_BATCHES = 3  # in the default sample for seeding


class MiniBatchKMeans(CenterModel):
    """K-means on random batches, with the same bits on every device. A drop-in for scikit-learn's.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        A callable is given `(sample, n_clusters, random_state=...)` and returns the centers.
    max_iter : int, default=100
        `fit` draws at most so many times as many rows as X has.
    batch_size : int, default=1024
    verbose : int, default=0
        Print a line for each step of `fit`.
    compute_labels : bool, default=True
        End with a pass over X, for `labels_` and the exact `inertia_`. `fit` then moves centers
        without rows to the farthest rows, unless `reassignment_ratio` is 0.
    random_state : int, RandomState or None, default=None
    tol : float, default=0.0
        If positive, `fit` stops when a step moves the centers as little as `KMeans` demands.
    max_no_improvement : int or None, default=10
        `fit` stops after so many steps in a row that do not lower the smoothed inertia.
    init_size : int or None, default=None
        The rows sampled for seeding. None means 3 batches, or 3 `n_clusters` if that is too few.
    n_init : "auto" or int, default="auto"
        Starts that are tried; only the best is run. "auto" means 3 for "random" or a callable,
        and otherwise 1.
    reassignment_ratio : float, default=0.01
        A center that has seen less than this share of the busiest one's weight moves to a row,
        unless its own rows lie too far from any other center.
    device : "auto", "cpu", "cuda" or "cuda:N", default="auto"
    n_threads : int or None, default=None
        CPU threads. None means the cores that this process may use.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 if the first input was, and otherwise float64.
    labels_ : array of shape (n_samples,)
        Of the last input. Present with `compute_labels`.
    inertia_ : float
        Of the last input. Without `compute_labels` it is an estimate from the batches.
    n_iter_ : int
        The passes over X that the batches of `fit` add up to.
    n_steps_ : int
        The batches seen.
    device_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Present if X had string column names.
    """

    __module__ = "gpukmeans"
    _random_restarts = 3
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **CenterModel._parameter_constraints,
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "compute_labels": ["boolean"],
        "max_no_improvement": [None, Interval(Integral, 0, None, closed="left")],
        "init_size": [None, Interval(Integral, 1, None, closed="left")],
        "reassignment_ratio": [Interval(Real, 0, None, closed="left")],
        "device": [str],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        device: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.device = device
        self.n_threads = n_threads

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Cluster X by batches drawn by weight. If this raises, an earlier fit is untouched."""
        self._validate_params()
        matrix = as_sparse_or_source(X)
        self._check_names(X)
        n_rows = len(matrix)
        size = min(int(self.batch_size), max(n_rows, 1))
        max_steps = int(self.max_iter) * n_rows // size
        job = Job(
            matrix,
            int(self.n_clusters),
            n_passes=2 + min(max_steps, TYPICAL_STEPS) * size // max(n_rows, 1),
            whole_for="A callable init" if callable(self.init) else "",
        )
        random_state = check_random_state(self.random_state)
        with loaded(job, sample_weight, self.device, self.n_threads) as source:
            sampler = Sampler(source.data, source.weights, random_state)
            means = self._start(source, sampler, random_state)
            descent = Descent(size, max_steps, float(self.tol), self.max_no_improvement)
            progress = descent.run(means, sampler, random_state, partial(self._report, max_steps))
            estimate = progress.smoothed * float(source.data.weights.total)
            labeling = self._fill_empty_clusters(source.data, means)
            self._keep(X, source, means, labeling, random_state, estimate, is_first=True)
        self.n_steps_, self.n_iter_ = progress.n_steps, ceil_div(progress.n_steps * size, n_rows)
        return self

    def partial_fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Take one step, with all of X as the batch. If this raises, the model is untouched."""
        self._validate_params()
        matrix = as_sparse(X) if is_sparse(X) else as_matrix(X)
        is_first = not self.__sklearn_is_fitted__()
        job = Job(matrix, int(self.n_clusters), n_passes=2, whole_for="partial_fit")
        if is_first:
            self._check_names(X)
        else:
            self._check_columns(X, reset=False)
            job = replace(job, n_clusters=min(job.n_clusters, len(matrix)))
        random_state = check_random_state(getattr(self, "_random_state", self.random_state))
        with loaded(job, sample_weight, self.device, self.n_threads) as source:
            shard = source.data.only_shard
            if is_first:
                sampler = Sampler(source.data, source.weights, random_state)
                means = self._start(source, sampler, random_state)
            else:
                means = self._resume(source)
            step = means.step(shard.rows, shard.weights, random_state)
            labeling = Labeling(means.centers)
            self._keep(X, source, means, labeling, random_state, float(step.inertia), is_first)
        self.n_steps_ = getattr(self, "n_steps_", 0) + 1
        return self

    def fit_predict(self, X: Any, y: object = None, sample_weight: Any = None) -> Array:
        """Fit, and return each row's label, also without `compute_labels`."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _start(
        self, source: Loaded, sampler: Sampler, random_state: np.random.RandomState
    ) -> RunningMeans:
        data, seed = source.data, self._seeder(source.limit)
        size = int(self.init_size or SAMPLED_BATCHES * min(int(self.batch_size), data.n_rows))
        if size < data.n_clusters:
            size = SAMPLED_BATCHES * data.n_clusters
            if self.init_size:
                message = f"init_size={self.init_size} should be larger than n_clusters="
                message += f"{data.n_clusters}. Using {min(size, data.n_rows)} rows."
                warn(message, RuntimeWarning)
        self._warn_of_ignored_runs()
        centers, has_rows = best_start(sampler, size, seed, self._count_runs(), random_state)
        counts, ratio = np.zeros(data.n_clusters), float(self.reassignment_ratio)
        return RunningMeans(data.backend, centers, counts, data.center_dtype, ratio, 0, has_rows)

    def _resume(self, source: Loaded) -> RunningMeans:
        """The centers may have been assigned by hand, with or without an earlier fit."""
        data, backend = source.data, source.data.backend
        centers = tensors.to_host(as_matrix(self.cluster_centers_, "cluster_centers_"))
        counts = getattr(self, "_counts", np.zeros(len(centers)))
        if {centers.shape, (len(counts), data.n_features)} != {(self.n_clusters, data.n_features)}:
            raise ValueError(
                f"partial_fit cannot continue from centers of shape {centers.shape} with "
                f"n_clusters={self.n_clusters} and {data.n_features} features. Use fit or clone."
            )
        limit = min(source.limit, magnitude_limit(EUCLIDEAN, data.n_features, data.n_rows, counts))
        dtype = output_dtype(centers)
        limit = min(limit, float(np.finfo(dtype).max))
        check_rows(backend, data.only_shard.rows, limit, "X", 0)
        held = backend.load(centers.astype(np.float64, order="C"))
        check_rows(backend, held, limit, "cluster_centers_", 0)
        ratio, n_unchecked = float(self.reassignment_ratio), getattr(self, "_n_unchecked", 0)
        return RunningMeans(backend, held.values, counts, dtype, ratio, n_unchecked)

    def _fill_empty_clusters(self, data: Dataset, means: RunningMeans) -> Labeling:
        """Only the pass over X for `labels_` can tell that a center has no rows."""
        labeling = Labeling(means.centers)
        may_move = self.compute_labels and self.reassignment_ratio
        if may_move and not data.sizes(labeling, only_weighted=True).all():
            run = Clustering(means.centers, data.total(Shares(labeling)), 0, False)
            return Labeling(fill_empty_clusters(data, run).centers)
        return labeling

    def _keep(
        self,
        X: Any,
        source: Loaded,
        means: RunningMeans,
        labeling: Labeling,
        random_state: np.random.RandomState,
        inertia: float,
        is_first: bool,
    ) -> None:
        data, labels = source.data, None
        if self.compute_labels:
            inertia = float(data.total(Shares(labeling)))
            if is_first and not inertia:  # only then does a center without rows tell of X
                warn_of_few_clusters(data.sizes(labeling))
            labels = None if is_dask(X) else tensors.like(X, data.labels(labeling))
        centers = data.backend.to_host(labeling.centers).astype(means.dtype, "C")

        if is_first:
            self._check_columns(X, reset=True)
            # The stream is the model's own from here on, whoever else draws from the first.
            self._random_state = copy.deepcopy(random_state)
        self.cluster_centers_, self.inertia_, self.device_ = centers, inertia, source.device
        self._counts, self._n_unchecked = means.counts, means.n_unchecked
        if self.compute_labels:
            self.labels_ = self.predict(X) if labels is None else labels
        else:
            self.__dict__.pop("labels_", None)

    def _report(self, max_steps: int, progress: Progress) -> None:
        if self.verbose:
            print(
                f"Minibatch step {progress.n_steps}/{max_steps}: mean batch inertia: "
                f"{progress.latest}, ewa inertia: {progress.smoothed}"
            )
