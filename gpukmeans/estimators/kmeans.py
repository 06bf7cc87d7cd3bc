"""The scikit-learn face of k-means."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from gpukmeans.algorithms.callbacks import Callback, as_columns
from gpukmeans.algorithms.checkpoint_state import ResumableSearch
from gpukmeans.algorithms.effort import affordable_trials, is_large
from gpukmeans.algorithms.search import Result, Search
from gpukmeans.backends.job import Job
from gpukmeans.estimators.base import CenterModel, fitted_by
from gpukmeans.estimators.progress import CallbackSupportMixin, fit_callback, with_callbacks
from gpukmeans.execution.assignment import Assignment
from gpukmeans.execution.dataset import Dataset
from gpukmeans.inputs import tensors, validation
from gpukmeans.inputs.datasets import Loaded, loaded
from gpukmeans.inputs.missing import CompleteRows, complete_rows
from gpukmeans.inputs.sources import is_dask
from gpukmeans.inputs.sparse import refuse_with_sparse
from gpukmeans.inputs.validation import (
    as_bytes,
    as_matrix,
    as_metric,
    as_sparse_or_source,
    as_weights,
)
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.persistence.checkpoints import Checkpoint, digest_of, digest_of_generator
from gpukmeans.runtime.errors import Message
from gpukmeans.runtime.user_warnings import warn, warn_of_few_clusters

TYPICAL_PASSES = 20  # of one run, for judging the size of a job


class KMeans(CallbackSupportMixin, CenterModel):
    """Exact k-means, with the same bits on every device. A drop-in for scikit-learn's.

    From scikit-learn 1.9 on, it also has `set_callbacks`.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        A callable is given `(X, n_clusters, random_state=...)` and returns the centers.
        For "k-means++", see docs/better-clusters.md#seeding.
    n_init : "auto" or int, default="auto"
        Runs from different starts; the one of least inertia is kept. "auto" means 10 for
        "random" or a callable, and otherwise 1.
    max_iter : int, default=300
        The most iterations of one run, refinement included.
    tol : float, default=1e-4
        A run stops when no label changes, or when the centers' squared shift is at most `tol` times
        the mean variance and at most 100 `tol` times the inertia per unit of weight.
    verbose : int, default=0
        Show progress: one line in a terminal or notebook, and elsewhere a line for each iteration.
    random_state : int, RandomState or None, default=None
    copy_x : bool, default=True
        Has no effect: X is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both give the exact result, by the fastest route.
    metric : {"euclidean", "manhattan", "minkowski", "cosine"}, default="euclidean"
        Centers are then means, medians, minimizers of the p-th power, or mean directions.
    p : float, default=2
        The power for "minkowski": any finite number from 1 up.
    refine : "auto" or bool, default="auto"
        After Lloyd's algorithm, move centers to where they help more, keeping only improvements.
        "auto" does so unless `init` gives the centers, and makes fewer trial swaps on large data.
        See docs/better-clusters.md#refinement.
    device : "auto", "cpu", "cuda", "cuda:N" or a list of GPUs, default="auto"
        "auto" takes a GPU if there is one and the job repays it, and otherwise the CPU.
    empty_cluster : {"relocate", "keep"}, default="relocate"
        Empty clusters take the distinct rows that are farthest from their centers, so none is left
        while there are enough such rows. With "keep" they keep their centers.
    n_threads : int or None, default=None
        CPU threads. None means all cores, or `OMP_NUM_THREADS` if that is lower.
    max_memory : int, str such as "8GB", or None, default=None
        The most to allocate on each device, besides the per-row arrays returned. Rows that need
        more are streamed. None follows the free memory. See docs/scale.md#beyond-memory.
    checkpoint : path or None, default=None
        A file of the fit's progress, from which a killed fit resumes; see docs/scale.md#long-fits.
    nan_policy : {"raise", "omit"}, default="raise"
        What to do with a row that has a NaN or a masked value. "omit" leaves it out, and gives it
        the label -1 and the distance NaN.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 input, and otherwise float64.
    labels_ : array of shape (n_samples,), in the array type of X
    inertia_ : float
        The weighted sum of distances from rows to their centers: squared for "euclidean", and to
        the power p for "minkowski".
    n_iter_ : int
        The iterations of the best run.
    converged_ : bool
        False if `max_iter` ended the run.
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The number of rows in each cluster, whatever their weights.
    history_ : dict of arrays
        For each iteration of the best run: "iteration", "rows_moved", the centers' squared
        "shift", and the "inertia", which costs a pass and so is NaN without `verbose`.
    device_ : str or list of str
        Where the fit ran: "cpu" or "cuda:N".
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Present if X had string column names.
    """

    __module__ = "gpukmeans"
    _random_restarts = 10
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **CenterModel._parameter_constraints,
        "copy_x": ["boolean"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
        "metric": [StrOptions(set(validation.CLUSTERING_METRICS))],
        "p": [Interval(Real, 1, None, closed="left")],
        "refine": [StrOptions({"auto"}), "boolean"],
        "device": [str, list, tuple],
        "empty_cluster": [StrOptions({"relocate", "keep"})],
        "max_memory": [None, str, Interval(Real, 1, None, closed="left")],
        "checkpoint": [None, str, os.PathLike],
        "nan_policy": [StrOptions({"raise", "omit"})],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        p: float = 2,
        refine: bool | str = "auto",
        device: str | list[str] = "auto",
        empty_cluster: str = "relocate",
        n_threads: int | None = None,
        max_memory: int | str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.p = p
        self.refine = refine
        self.device = device
        self.empty_cluster = empty_cluster
        self.n_threads = n_threads
        self.max_memory = max_memory
        self.checkpoint = checkpoint
        self.nan_policy = nan_policy

    @with_callbacks
    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored. If this raises, an earlier fit is untouched."""
        with self._loaded(X, sample_weight) as (source, complete):
            self._fit_loaded(X, source, complete)
        return self

    @contextmanager
    def _loaded(
        self, X: Any, sample_weight: Any, n_fits: int = 1, whole_for: str = ""
    ) -> Iterator[tuple[Loaded, CompleteRows]]:
        """Check the parameters, and put the rows on the device that suits the work ahead."""
        self._validate_params()
        if self.checkpoint and callable(self.init):
            raise ValueError(
                "A checkpoint cannot tell one callable init from another; pass an array."
            )
        complete = complete_rows(X) if self.nan_policy == "omit" else CompleteRows(X)
        if complete.mask is not None:
            if (count := np.count_nonzero(complete.mask)) < self.n_clusters:
                raise ValueError(
                    f"Only {count} rows of X have no missing value; n_clusters={self.n_clusters}."
                )
            sample_weight = complete.select(as_weights(sample_weight, len(complete.mask)))
        matrix = as_sparse_or_source(complete.rows)
        self._check_names(X)
        refuse_with_sparse(matrix, {"A checkpoint": self.checkpoint is not None})
        n_passes = n_fits * self._count_runs() * min(int(self.max_iter) + 1, TYPICAL_PASSES)
        metric, max_memory = as_metric(self.metric, self.p), as_bytes(self.max_memory)
        whole_for = whole_for or self._whole_for
        job = Job(matrix, int(self.n_clusters), n_passes, metric, max_memory, whole_for)
        with (
            complete.numbered_as_in_x(),
            loaded(job, sample_weight, self.device, self.n_threads) as source,
        ):
            yield source, complete

    def _fit_loaded(self, X: Any, source: Loaded, complete: CompleteRows) -> Assignment:
        fitted = partial(fitted_by, source)
        with fit_callback(self, X, source.weights, fitted) as callback:
            final, best, history = self._search(source, callback)
            sizes, attributes = final.sizes, fitted(final.host_centers)
            labels = None if is_dask(X) else tensors.like(X, complete.expand(final.labels(), -1))
            self._warn(source.data, sizes)

            self._check_columns(X, reset=True)
            self.__dict__.update(attributes)
            self.labels_ = self.predict(X) if labels is None else labels
            self.inertia_ = float(best.inertia)
            self.n_iter_ = best.n_iter
            self.converged_ = best.converged
            self.cluster_sizes_ = sizes
            self.history_ = as_columns(history)
        return final

    def _search(self, source: Loaded, callback: Callback) -> Result:
        data, n_clusters, is_ours = source.data, int(self.n_clusters), isinstance(self.init, str)
        trial_iter = None
        if self.refine == "auto" and is_ours:
            trial_iter = affordable_trials(data, n_clusters, self.init == "k-means++")
        elif self.refine != "auto" and self.refine:
            trial_iter = int(self.max_iter)
        search = Search(
            n_clusters,
            seed=self._seeder(source.limit),
            n_runs=self._count_runs(),
            max_iter=int(self.max_iter),
            tol=float(self.tol),
            relocate=self.empty_cluster == "relocate",
            with_momentum=is_ours and is_large(data, n_clusters),
            trial_iter=trial_iter,
        )
        rng = check_random_state(self.random_state)
        if not self.checkpoint:
            return search.fit(data, rng, callback)
        file = Checkpoint(Path(self.checkpoint), data, n_clusters, source.limit, self._settings())
        with file.recording(rng) as state:
            return ResumableSearch(**vars(search), state=state).fit(data, rng, callback)

    def _settings(self) -> dict[str, Any]:
        """Return the parameters that the result depends on, to tell a checkpoint's fit by."""
        numbers = "n_clusters", "max_iter", "tol", "p"
        settings = {key: repr(getattr(self, key)) for key in ("metric", "refine", "empty_cluster")}
        settings |= {key: repr(float(getattr(self, key))) for key in numbers}
        seed: Any = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = digest_of_generator(seed)
        init = self.init
        if self._has_given_array:
            init = digest_of(tensors.to_host(as_matrix(init, "init")))
        return {**settings, "init": init, "n_init": self._count_runs(), "random_state": str(seed)}

    def _warn(self, data: Dataset, sizes: HostArray) -> None:
        self._warn_of_ignored_runs()
        if n_zero_rows := data.metric.is_angular and data.weights.n_zero_rows:
            message = f"{n_zero_rows} row(s)$of_data are zero, and so have no direction."
            warn(Message(f"{message} They get label 0 and distance 1."), UserWarning)
        if self.empty_cluster == "relocate":
            warn_of_few_clusters(sizes)

    def _query_job(self, matrix: Array) -> Job:
        # The fit's metric, whatever `set_params` has done since; but centers can also be assigned.
        metric = getattr(self, "_metric", None) or as_metric(self.metric, self.p)
        return Job(matrix, len(self.cluster_centers_), 1, metric, as_bytes(self.max_memory))
