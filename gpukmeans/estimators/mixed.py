"""K-means for tables of numbers, categories and times."""

from collections.abc import Hashable, Iterable
from math import ldexp
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from gpukmeans.backends.selection import thread_count
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.tabular import TABLE_CONSTRAINTS, TableEstimator
from gpukmeans.functions.model_selection import KSelection, select_k
from gpukmeans.inputs.validation import as_weights
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import InputError
from gpukmeans.tables import encoding, statistics
from gpukmeans.tables.columns import NominalColumn
from gpukmeans.tables.encoding import Encoder, Scale
from gpukmeans.tables.frames import Table, as_table, write_frame
from gpukmeans.tables.inference import TypedTable
from gpukmeans.tables.profiles import Profiles
from gpukmeans.tables.statistics import Crosstab

Weights = HostArray | None

SHARED_WITH_KMEANS = (
    "n_clusters",
    "max_iter",
    "tol",
    "random_state",
    "device",
    "n_threads",
    "verbose",
)


class MixedKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, TableEstimator):
    """Cluster a pandas, Polars or Arrow table, or an object array, as it comes.

    The distance is MinkovDM: Minkowski distance between standardized numbers, and the value
    difference metric (VDM) between categories. VDM needs groups. They are the classes given to
    `fit`, or else the clusters of a first fit with one-hot categories. See docs/mixed-tables.md.

    Parameters
    ----------
    n_clusters : int, default=8
    p : float, default=2
        The Minkowski exponent, at least 1. Numeric centers are means for 2 and medians for 1.
    categorical : "auto", "all" or list of names, positions or booleans, default="auto"
        Text, booleans and unordered categoricals are always nominal; list the columns that are
        codes written as numbers. A listed column is never taken for an identifier.
    numeric : list of names, positions or booleans, or None, default=None
        Columns to read as numbers or times even if they look like identifiers, or else to refuse.
    decimal : ".", "," or None, default=None
        The decimal mark of numbers that are text. By default the table's cells settle it.
    dayfirst : bool or None, default=None
        Whether "02/04/2021" is in April. By default each column's other dates settle it.
    standardize : bool, default=True
        Divide each numeric column by its standard deviation. Without it, times count in seconds.
    smoothing : float, default=1.0
        Rows added to each category, spread over the groups as all rows are.
    n_init : int, default=10
        Runs from different starts; the one of least inertia is kept.
    max_iter, tol, random_state, device, n_threads, verbose
        As in `KMeans`.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        In the columns and units of X: the center of the numbers that are present, or the
        most frequent category. A column that was left out holds None or NaN. Of dtype object unless
        all columns in use are plain numbers.
    labels_ : ndarray of shape (n_samples,)
    inertia_ : float
        The weighted sum of the p-th powers of the distances from rows to their centers. Each fit
        learns its own distance, so do not compare it between fits.
    n_iter_ : int
        Of the last run, which is the one under VDM.
    converged_ : bool
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The number of rows in each cluster, whatever their weights.
    column_kinds_ : dict
        For each column in use "numeric", "nominal", "ordered", "date", "datetime", "duration"
        or "time"; see docs/mixed-tables.md#how-columns-are-read.
    column_formats_ : dict
        For each column that has any, the "decimal" mark, the "unit" and the "order" of its dates,
        by which later tables are read too; see docs/mixed-tables.md#later-tables.
    columns_left_out_ : dict
        For each other column "identifier", "free text", "constant", "empty" or "classes".
    history_ : dict of arrays
        Of the last run, as in `KMeans`.
    device_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Present if X had string column names.
    """

    __module__ = "gpukmeans"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **TABLE_CONSTRAINTS,
        **{name: KMeans._parameter_constraints[name] for name in SHARED_WITH_KMEANS},
        "p": [Interval(Real, 1, None, closed="left")],
        "standardize": ["boolean"],
        "n_init": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        p: float = 2,
        categorical: Any = "auto",
        numeric: Any = None,
        decimal: str | None = None,
        dayfirst: bool | None = None,
        standardize: bool = True,
        smoothing: float = 1.0,
        n_init: int = 10,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: int | np.random.RandomState | None = None,
        device: str = "auto",
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.p = p
        self.categorical = categorical
        self.numeric = numeric
        self.decimal = decimal
        self.dayfirst = dayfirst
        self.standardize = standardize
        self.smoothing = smoothing
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(
        self, X: Any, y: object = None, sample_weight: Any = None, *, classes: Any = None
    ) -> Self:
        """Cluster the rows of X. `y` is ignored. If this raises, an earlier fit is untouched.

        `classes` gives VDM its groups: one for each row, or the name of the column of X that
        holds them, which is then left out.
        """
        self._validate_params()
        table = as_table(X)
        if table.n_rows < self.n_clusters:
            raise ValueError(f"n_samples={table.n_rows} should be >= n_clusters={self.n_clusters}.")
        weights = as_weights(sample_weight, table.n_rows)
        class_column = classes if np.isscalar(classes) else None
        groups = None if classes is None else _groups(table, classes, class_column)
        typed = self._read_usable(table, weights, class_column)
        encoders = self._one_hot_encoders(typed, weights)
        starts: dict[str, Any] = {"n_init": self.n_init}
        if typed.categories and groups is not None:
            encoders = self._with_vdm(typed, encoders, groups, weights)[0]
        elif typed.categories:
            encoders, centers = self._learn_vdm(typed, encoders, weights)
            starts = {"init": centers}
        model = self._kmeans(**starts).fit(self._matrix(typed, encoders), sample_weight=weights)
        labels, sizes = model.labels_, model.cluster_sizes_
        # For p != 2 each center takes a fit, which has threads of its own.
        n_threads = self._n_threads if self.p == 2 else 1
        profiles = Profiles.of(
            typed.used, typed.values, labels, sizes, weights, self._center_of, n_threads
        )

        self._remember(table, typed.used.copy(), encoders)
        self._library, self._profiles = table.library, profiles
        self._encoded_centers, self._fitted_p = model.cluster_centers_, self.p
        self.columns_left_out_ = typed.left_out.copy()
        self.labels_ = labels
        self.inertia_ = model.inertia_
        self.n_iter_ = model.n_iter_
        self.converged_ = model.converged_
        self.cluster_sizes_ = sizes
        self.history_ = model.history_
        self.device_ = model.device_
        return self

    def select_k(self, X: Any, ks: Iterable[int] = range(2, 11)) -> KSelection:
        """Run `gpukmeans.select_k` on the standardized, one-hot rows. The estimator is unchanged.

        Scores under VDM would not be comparable, since each k learns its own distance.
        """
        self._validate_params()
        typed = self._read_usable(as_table(X), None, None)
        parameters = self._kmeans(n_init=self.n_init).get_params()
        del parameters["n_clusters"]
        return select_k(self._matrix(typed, self._one_hot_encoders(typed, None)), ks, **parameters)

    def fit_predict(
        self, X: Any, y: object = None, sample_weight: Any = None, *, classes: Any = None
    ) -> HostArray:
        """Fit, and return `labels_`."""
        labels: HostArray = self.fit(X, sample_weight=sample_weight, classes=classes).labels_
        return labels

    def fit_transform(
        self, X: Any, y: object = None, sample_weight: Any = None, *, classes: Any = None
    ) -> Any:
        """Fit, and return the distance from each row to each center."""
        return self.fit(X, sample_weight=sample_weight, classes=classes).transform(X)

    def predict(self, X: Any) -> Any:
        """Return the index of each row's nearest center. Columns are matched by name."""
        model, matrix = self._query(X)
        return model.predict(matrix)

    def transform(self, X: Any) -> Any:
        """Return the MinkovDM distance from each row to each center."""
        model, matrix = self._query(X)
        return model.transform(matrix)

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of X against the fitted centers."""
        model, matrix = self._query(X)
        return model.score(matrix, sample_weight=sample_weight)

    def describe(self) -> Any:
        """Return a row for each cluster: its size, its center, and each category's share in it.

        The frame is of the library that X came from. For an array it is of pandas, Polars or
        Arrow, whichever is installed, and without any of them a dict of lists.
        """
        check_is_fitted(self)
        report = self._profiles.as_columns(self._columns, self.cluster_sizes_)
        return write_frame(report, self._library)

    @property
    def cluster_centers_(self) -> HostArray:
        check_is_fitted(self)
        return self._profiles.as_array(self._columns, self._names)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self._encoded_centers)

    @property
    def _n_threads(self) -> int:
        return thread_count(self.n_threads)

    def _read_usable(self, table: Table, weights: Weights, skip: Hashable) -> TypedTable:
        typed = self._infer_types(table, weights, keep_all=False, class_column=skip)
        if not typed.used:
            raise InputError(
                f"$data has no usable column (n_samples={table.n_rows}). Left out: $left_out. "
                "To keep an identifier, list it in $numeric or $categorical.",
                left_out=typed.left_out,
            )
        return typed

    def _one_hot_encoders(self, typed: TypedTable, weights: Weights) -> list[Encoder]:
        return [
            encoding.one_hot_table(column, self.p)
            if isinstance(column, NominalColumn)
            else Scale.of(values, weights, self.standardize)
            for column, values in zip(typed.used, typed.values, strict=True)
        ]

    def _matrix(self, typed: TypedTable, encoders: list[Encoder]) -> HostArray:
        # float32 is precise enough for standardized numbers, and halves the memory.
        dtype = np.float32 if self.standardize else np.float64
        return encoding.encode(encoders, typed.values, dtype, self._n_threads)

    def _kmeans(self, p: float | None = None, **changes: Any) -> KMeans:
        p = self.p if p is None else p
        parameters = {name: getattr(self, name) for name in SHARED_WITH_KMEANS}
        model = KMeans(metric="minkowski", p=p, **parameters | changes)
        model.set_output(transform="default")
        return model

    def _query(self, X: Any) -> tuple[KMeans, HostArray]:
        check_is_fitted(self)
        model = self._kmeans(self._fitted_p)
        model.cluster_centers_, model.device_ = self._encoded_centers, self.device_
        return model, self._encode(X, self._encoded_centers.dtype)

    def _learn_vdm(
        self, typed: TypedTable, one_hot: list[Encoder], weights: Weights
    ) -> tuple[list[Encoder], HostArray]:
        """Take a one-hot fit's clusters as VDM's groups. Return the encoders and first centers."""
        # The restarts happen here, since inertias under different VDM tables are not comparable.
        # Empty clusters are kept so that only the final fit warns of them.
        first = self._kmeans(empty_cluster="keep", n_init=self.n_init)
        first.fit(self._matrix(typed, one_hot), sample_weight=weights)
        vdm, pairs = self._with_vdm(typed, one_hot, first.labels_, weights)
        centers = [
            first.cluster_centers_[:, span]
            if isinstance(encoder, Scale)
            else pairs[index].means_by_second(encoder, self.n_clusters)
            for index, (encoder, span) in enumerate(zip(vdm, encoding.spans(one_hot), strict=True))
        ]
        return vdm, np.hstack(centers)

    def _with_vdm(
        self, typed: TypedTable, one_hot: list[Encoder], groups: HostArray, weights: Weights
    ) -> tuple[list[Encoder], dict[int, Crosstab]]:
        """Replace the one-hot tables by VDM tables, and return the counts behind these too."""
        encoders, pairs = one_hot.copy(), {}
        n_groups = int(groups.max()) + 1
        smoothing = encoding.smoothing_weight(self.smoothing, weights)
        for index, column in enumerate(typed.used):
            if isinstance(column, NominalColumn):
                pairs[index] = Crosstab.of(typed.values[index], groups, weights)
                encoders[index] = encoding.compact_vdm_table(
                    column, pairs[index], n_groups, smoothing, self.p
                )
        return encoders, pairs

    def _center_of(self, values: HostArray, weights: Weights) -> float:
        if self.p == 2:
            return statistics.weighted_mean(values, weights)
        small, exponent = statistics.normalized(values)
        model = self._kmeans(n_clusters=1, init=small[:1, None], device="cpu", verbose=0)
        model.fit(small[:, None], sample_weight=weights)
        return ldexp(model.cluster_centers_[0, 0], exponent)


def _groups(table: Table, classes: Any, class_column: Hashable) -> HostArray:
    if class_column is not None:
        if class_column not in table.columns:
            template = "$parameter names $column, which is no column$of_data."
            raise InputError(template, parameter="classes", column=class_column)
        classes = table.columns[class_column]
    distinct, groups = encoding.read_classes(classes, "classes", table.n_rows)
    if len(distinct) < 2:
        raise ValueError(f"classes holds only {distinct[0]!r}; VDM needs at least two.")
    return groups
