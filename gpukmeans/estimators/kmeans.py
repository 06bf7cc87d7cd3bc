"""The scikit-learn face of k-means."""

import os
from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from gpukmeans.algorithms.callbacks import as_columns
from gpukmeans.algorithms.checkpoint_state import CheckpointState
from gpukmeans.algorithms.effort import affordable_trials, is_large
from gpukmeans.algorithms.search import Search
from gpukmeans.backends.selection import Job
from gpukmeans.estimators.base import CenterModel
from gpukmeans.estimators.progress import CallbackSupportMixin, watching, with_callbacks
from gpukmeans.execution.dataset import Dataset
from gpukmeans.inputs import tensors
from gpukmeans.inputs.datasets import Loaded, loaded
from gpukmeans.inputs.sources import is_dask
from gpukmeans.inputs.sparse import refuse_with_sparse
from gpukmeans.inputs.validation import (
    CLUSTERING_METRICS,
    as_bytes,
    as_matrix,
    as_metric,
    as_sparse_or_source,
)
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.persistence.checkpoints import Checkpoint, digest_of, digest_of_generator
from gpukmeans.runtime.user_warnings import warn, warn_of_few_clusters

TYPICAL_PASSES = 20  # of one run, for judging the size of a job


class KMeans(CallbackSupportMixin, CenterModel):
    """Exact k-means, with the same bits on every device. A drop-in for scikit-learn's.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        A callable is given `(X, n_clusters, random_state=...)` and returns the centers.
    n_init : "auto" or int, default="auto"
        Runs from different starts; the one of least inertia is kept. "auto" means 10 for
        "random" or a callable, and otherwise 1.
    max_iter : int, default=300
    tol : float, default=1e-4
        A run stops when the centers' squared shift is at most `tol` times the mean variance
        and at most 100 `tol` times the inertia per unit of weight.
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
        "auto" does so unless `init` gives the centers, and guesses less on large data.
    device : "auto", "cpu", "cuda", "cuda:N" or a list of GPUs, default="auto"
        "auto" takes a GPU if there is one and the job repays it, and otherwise the CPU.
    empty_cluster : {"relocate", "keep"}, default="relocate"
        An empty cluster takes the row that is farthest from its center, or keeps its center.
    n_threads : int or None, default=None
        CPU threads. None means the cores that this process may use.
    max_memory : int, str such as "8GB", or None, default=None
        The most to allocate on each device, besides the per-row arrays returned. Rows that need
        more are streamed. None follows the memory that is free.
    checkpoint : path or None, default=None
        A file in which the fit records its progress, and from which a killed one resumes.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 input, and otherwise float64.
    labels_ : array of shape (n_samples,)
    inertia_ : float
        The weighted sum of distances from rows to their centers: squared for "euclidean", and to
        the power p for "minkowski".
    n_iter_ : int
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
        "metric": [StrOptions(set(CLUSTERING_METRICS))],
        "p": [Interval(Real, 1, None, closed="left")],
        "refine": [StrOptions({"auto"}), "boolean"],
        "device": [str, list, tuple],
        "empty_cluster": [StrOptions({"relocate", "keep"})],
        "max_memory": [None, str, Interval(Real, 1, None, closed="left")],
        "checkpoint": [None, str, os.PathLike],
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

    @with_callbacks
    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored. If this raises, an earlier fit is untouched."""
        with loaded(self._job(X), sample_weight, self.device, self.n_threads) as source:
            self._fit_loaded(X, source)
        return self

    def _job(self, X: Any, n_fits: int = 1) -> Job:
        """Check the parameters, and say how much work lies ahead."""
        self._validate_params()
        if self.checkpoint and callable(self.init):
            raise ValueError(
                "A checkpoint cannot tell one callable init from another; pass an array."
            )
        matrix = as_sparse_or_source(X)
        self._check_names(X)
        refuse_with_sparse(matrix, {"A checkpoint": self.checkpoint is not None})
        return Job(
            matrix,
            int(self.n_clusters),
            n_passes=n_fits * self._count_runs() * min(int(self.max_iter) + 1, TYPICAL_PASSES),
            metric=as_metric(self.metric, self.p, CLUSTERING_METRICS),
            max_memory=as_bytes(self.max_memory),
            whole_for="A callable init" if callable(self.init) else "",
        )

    def _fit_loaded(self, X: Any, source: Loaded) -> None:
        data = source.data

        def fitted(centers: Array) -> dict[str, Any]:
            return {
                "cluster_centers_": data.to_host(centers).astype(data.center_dtype, "C"),
                "n_features_in_": data.n_features,
                "device_": source.device,
                "_metric": data.metric,
            }

        random_state = check_random_state(self.random_state)
        with watching(self, X, source.weights, fitted) as callback:
            # The checkpoint's last write may fail, so it comes before the model changes.
            with self._recording(source, random_state) as journal:
                search = self._search(source, journal)
                best, history = search.best_run(data, random_state, callback, journal)
            sizes, attributes = data.sizes(), fitted(best.centers)
            labels = None if is_dask(X) else tensors.like(X, data.labels())
            self._warn(data, sizes)

            self._check_columns(X, reset=True)
            self.__dict__.update(attributes)
            self.labels_ = self.predict(X) if labels is None else labels
            self.inertia_ = float(best.inertia)
            self.n_iter_ = best.n_iter
            self.converged_ = best.converged
            self.cluster_sizes_ = sizes
            self.history_ = as_columns(history)

    def _recording(
        self, source: Loaded, random_state: np.random.RandomState
    ) -> AbstractContextManager[CheckpointState]:
        if not self.checkpoint:
            return nullcontext(CheckpointState())
        checkpoint = Checkpoint(self.checkpoint, source.data, source.limit, self._settings())
        return checkpoint.recording(random_state)

    def _settings(self) -> dict[str, Any]:
        """Return the parameters that the result depends on, to tell a checkpoint's fit by."""
        settings = {
            name: repr(getattr(self, name)) for name in ("metric", "refine", "empty_cluster")
        }
        settings |= {
            name: repr(float(getattr(self, name)))
            for name in ("n_clusters", "max_iter", "tol", "p")
        }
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
            message = f"{n_zero_rows} row(s) of X are zero, and so have no direction."
            warn(f"{message} They get label 0 and distance 1.", UserWarning)
        if self.empty_cluster == "relocate":
            warn_of_few_clusters(sizes)

    def _query_job(self, matrix: Array) -> Job:
        # The fit's metric, whatever `set_params` has done since; but centers can also be assigned.
        metric = getattr(self, "_metric", None) or as_metric(
            self.metric, self.p, CLUSTERING_METRICS
        )
        return Job(matrix, len(self.cluster_centers_), 1, metric, as_bytes(self.max_memory))

    def _search(self, source: Loaded, journal: CheckpointState) -> Search:
        is_ours, trial_iter = isinstance(self.init, str), None
        if self.refine == "auto" and is_ours:
            trial_iter = affordable_trials(source.data, self.init == "k-means++")
        elif self.refine != "auto" and self.refine:
            trial_iter = int(self.max_iter)
        return Search(
            seed=self._seeder(source.limit, journal),
            n_runs=self._count_runs(),
            max_iter=int(self.max_iter),
            tol=float(self.tol),
            relocate=self.empty_cluster == "relocate",
            with_momentum=is_ours and is_large(source.data),
            trial_iter=trial_iter,
        )
