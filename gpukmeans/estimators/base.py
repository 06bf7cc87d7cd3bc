"""What the estimators that fit centers to numeric rows have in common."""

from functools import cache, partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from gpukmeans.algorithms.search import Seeder, seed_at_random, seed_by_distance
from gpukmeans.backends.job import Job
from gpukmeans.backends.selection import device_names
from gpukmeans.estimators.query import LazyQuery, OmittingQuery, Query
from gpukmeans.inputs.datasets import Loaded
from gpukmeans.inputs.initial_centers import given_centers
from gpukmeans.inputs.sources import Sliceable, is_dask
from gpukmeans.inputs.validation import as_matrix, as_sparse_or_source
from gpukmeans.numerics.types import Array
from gpukmeans.persistence.pickles import PlainPickleMixin
from gpukmeans.runtime.errors import DeviceError
from gpukmeans.runtime.user_warnings import warn

SEEDERS: dict[str, Seeder] = {"k-means++": seed_by_distance, "random": seed_at_random}


class CenterModel(
    PlainPickleMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    """A subclass has the parameters below and `device`, and a `fit` for `cluster_centers_`."""

    nan_policy = "raise"  # for a subclass, or an older pickle, that lacks the parameter
    _random_restarts: ClassVar[int]  # what n_init="auto" means for "random" or a callable
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_clusters": [Interval(Integral, 1, None, closed="left")],
        "init": [StrOptions(set(SEEDERS)), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "n_threads": [None, Interval(Integral, 1, None, closed="left")],
    }

    def fit_predict(self, X: Any, y: object = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: object = None, sample_weight: Any = None) -> Array:
        """Fit, and return the distance from each row to each center."""
        return self.fit(X, sample_weight=sample_weight)._query(X).distance_matrix()

    def predict(self, X: Any) -> Array:
        """Return the index of each row's nearest center; a tie goes to the lowest."""
        return self._query(X).labels()

    def assign(self, X: Any) -> tuple[Array, Array]:
        """Return each row's label and its distance to that center, in bounded memory."""
        return self._query(X).labels_and_distances()

    def transform(self, X: Any) -> Array:
        """Return the distance from each row to each center."""
        return self._query(X).distance_matrix()

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of X against the fitted centers."""
        return -float(self._query(X).inertia(sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _query(self, X: Any) -> Query | LazyQuery | OmittingQuery:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        centers = as_matrix(self.cluster_centers_, "cluster_centers_")
        device, omits = device_names(self.device)[0], self.nan_policy == "omit"
        if is_dask(X):
            matrix = Sliceable(X, lambda block: block) if omits else as_sparse_or_source(X)
            self._check_columns(X, reset=False)
            return LazyQuery(self._query_job(matrix), centers, device, self.n_threads, omits)

        def query_of(rows: Any) -> Query:
            job = self._query_job(as_sparse_or_source(rows))
            self._check_columns(X, reset=False)
            try:
                return Query(X, job, centers, device, self.n_threads)
            except DeviceError:
                if getattr(self, "device_", "cpu") == "cpu":
                    raise
                # It was fitted on a GPU, and loaded where that one is absent.
                return Query(X, job, centers, "auto", self.n_threads)

        return OmittingQuery(X, query_of) if omits else query_of(X)

    @staticmethod
    def _check_names(X: Any) -> None:
        """A fit stores the columns' names at its end, but must refuse them before its work."""
        if type(X) is not np.ndarray:
            validate_data(BaseEstimator(), X, skip_check_array=True)

    def _check_columns(self, X: Any, reset: bool) -> None:
        """scikit-learn takes longer to look for names in a plain array than a small job takes."""
        is_plain = type(X) is np.ndarray and not hasattr(self, "feature_names_in_")
        if is_plain and reset:
            self.n_features_in_ = X.shape[1]
        elif not (is_plain and X.shape[1] == getattr(self, "n_features_in_", None)):
            validate_data(self, X, skip_check_array=True, reset=reset)

    @classmethod
    @cache
    def _get_param_names(cls) -> Any:
        """Every fit asks, and reading the signature is slow."""
        return super()._get_param_names()

    def _query_job(self, matrix: Array) -> Job:
        return Job(matrix, len(self.cluster_centers_))

    @property
    def _has_given_array(self) -> bool:
        return not (callable(self.init) or isinstance(self.init, str))

    @property
    def _whole_for(self) -> str:
        return "A callable init" if callable(self.init) else ""

    def _count_runs(self) -> int:
        if self._has_given_array:
            return 1
        default = 1 if self.init == "k-means++" else self._random_restarts
        return default if self.n_init == "auto" else int(self.n_init)

    def _seeder(self, limit: float) -> Seeder:
        init = self.init
        return SEEDERS[init] if isinstance(init, str) else partial(given_centers, init, limit)

    def _warn_of_ignored_runs(self) -> None:
        if self._has_given_array and self.n_init not in ("auto", 1):
            message = f"init is an array, so there is one run instead of n_init={self.n_init}."
            warn(message, RuntimeWarning)


def fitted_by(source: Loaded, centers: Array) -> dict[str, Any]:
    """Return the attributes with which a model predicts by these centers."""
    data = source.data
    return {
        "cluster_centers_": data.backend.to_host(centers).astype(data.center_dtype, "C"),
        "n_features_in_": data.n_features,
        "device_": source.device,
        "_metric": data.metric,
    }
