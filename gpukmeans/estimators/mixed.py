"""K-means for tables of numbers, categories and times."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from math import ldexp
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, clone
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from gpukmeans.backends.selection import thread_count
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.partial import PartialQuery, fit_rows
from gpukmeans.estimators.tabular import TABLE_CONSTRAINTS, TableEstimator
from gpukmeans.execution.assignment import Assignment
from gpukmeans.functions.model_selection import KSelection, assignment_of, checked_ks, compare_ks
from gpukmeans.inputs.missing import CompleteRows
from gpukmeans.inputs.validation import as_weights
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import InputError
from gpukmeans.runtime.user_warnings import warn
from gpukmeans.tables import drift, encoding, statistics
from gpukmeans.tables.columns import Column
from gpukmeans.tables.encoding import Encoder, Scale
from gpukmeans.tables.frames import Table, as_table, write_frame
from gpukmeans.tables.inference import TypedTable
from gpukmeans.tables.preparation import Preparation, without_vdm
from gpukmeans.tables.profiles import Profiles

Weights = HostArray | None
MAX_WEIGHT = 1e6  # of a column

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
        Divide each numeric column by its standard deviation, or by twice that beside categories,
        and take a column of two values for categories. Without it, times count in seconds.
    compress_skew : bool, default=True
        With `standardize`, put strongly skewed numbers on a nearly logarithmic scale.
    column_weights : dict or None, default=None
        By name or position, how many times a column counts. The others count once.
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
        -1 for a row that has no value in any column in use.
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
    columns_compressed_ : list
        The skewed columns. Their centers are medians.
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
        "compress_skew": ["boolean"],
        "column_weights": [None, Mapping],
        "n_init": [Interval(Integral, 1, None, closed="left")],
    }
    # Older pickles and saved models lack these.
    compress_skew: bool = True
    column_weights: Mapping[Any, float] | None = None
    _summaries: HostArray | None = None
    _factors: HostArray | None = None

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
        compress_skew: bool = True,
        column_weights: Mapping[Any, float] | None = None,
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
        self.compress_skew = compress_skew
        self.column_weights = column_weights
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
        class_column = classes if np.isscalar(classes) else None
        prepared = self._prepare(X, sample_weight, self.n_clusters, class_column)
        groups = None if classes is None else _groups(prepared.table, classes, class_column)
        return self._fit_prepared(prepared, prepared.rows.select(groups))

    def select_k(
        self,
        X: Any,
        ks: Iterable[int] = range(2, 11),
        *,
        sample_weight: Any = None,
        sample_size: int | None = 10_000,
    ) -> KSelection:
        """Fit a copy of the estimator for each of the `ks`, and return a `KSelection`.

        All scores, the inertia too, are measured with one-hot categories. Under VDM each k would be
        judged by a distance learned from its own clusters. See `gpukmeans.select_k`.
        """
        counts = checked_ks(ks)
        prepared = self._prepare(X, sample_weight, counts[-1])
        preparation, scoring = prepared.preparation, self._kmeans(n_clusters=counts[-1])

        def fit_one(k: int) -> tuple[Self, Assignment]:
            model = clone(self).set_params(n_clusters=k)._fit_prepared(prepared, None)
            return model, assignment_of(source.data, prepared.rows.select(model.labels_), k)

        loading = scoring._loaded(prepared.one_hot, preparation.weights, len(counts), "select_k")
        with loading as (source, _):
            spans = encoding.spans(preparation.one_hot)
            return compare_ks(source, counts, fit_one, sample_size, self.random_state, spans)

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
        return self._query(X).labels_and_distances()[0]

    def assign(self, X: Any) -> tuple[HostArray, HostArray]:
        """Return each row's label and its MinkovDM distance to that center."""
        return self._query(X).labels_and_distances()

    def transform(self, X: Any) -> Any:
        """Return the MinkovDM distance from each row to each center."""
        return self._query(X).distance_matrix()

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of X against the fitted centers."""
        return -self._query(X).inertia(sample_weight)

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

    @property
    def columns_compressed_(self) -> list[Hashable]:
        check_is_fitted(self)
        pairs = zip(self._columns, self._encoders, strict=True)
        return [column.name for column, each in pairs if isinstance(each, Scale) and each.knee]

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

    def _prepare(
        self, X: Any, sample_weight: Any, n_clusters: int, class_column: Hashable = None
    ) -> "_Prepared":
        self._validate_params()
        table = as_table(X)
        if table.n_rows < n_clusters:
            raise ValueError(f"n_samples={table.n_rows} should be >= n_clusters={n_clusters}.")
        weights = as_weights(sample_weight, table.n_rows)
        typed = self._infer_types(table, weights, keep_all=False, class_column=class_column)
        if not typed.used:
            raise InputError(
                f"$data has no usable column (n_samples={table.n_rows}). Left out: $left_out. "
                "To keep an identifier, list it in $numeric or $categorical.",
                left_out=typed.left_out,
            )
        is_empty = drift.empty_rows(typed.used, typed.values, table)
        rows = CompleteRows(None, ~is_empty if is_empty.any() else None)
        if (count := table.n_rows - int(is_empty.sum())) < n_clusters:
            raise InputError(f"Only {count} rows$of_data have any value; k is {n_clusters}.")
        as_numbers = table.select(self.numeric, "numeric")
        preparation = Preparation(
            typed.used, list(map(rows.select, typed.values)), rows.select(weights), p=self.p,
            factors=self._column_factors(table, typed.used), standardize=self.standardize,
            compress_skew=self.compress_skew, n_threads=self._n_threads,
            may_be_flags=[self.standardize and each.name not in as_numbers for each in typed.used],
        )  # fmt: skip
        one_hot = self._matrix(preparation.one_hot, preparation)
        summaries = drift.summarize(typed.used, typed.values, weights)
        return _Prepared(table, typed, summaries, rows, preparation, one_hot)

    def _column_factors(self, table: Table, columns: list[Column]) -> HostArray:
        """A weight multiplies a column's term in the sum of powers."""
        given: dict[Hashable, float] = {}
        for key, weight in (self.column_weights or {}).items():
            (name,) = table.select([key], "column_weights")
            if not (isinstance(weight, Real) and 1 / MAX_WEIGHT <= float(weight) <= MAX_WEIGHT):
                raise InputError(
                    f"$parameter must be from {1 / MAX_WEIGHT:g} to {MAX_WEIGHT:g}; got $value for "
                    "column $column.",
                    parameter="column_weights", column=name, value=repr(weight),
                )  # fmt: skip
            given[name] = encoding.root(float(weight), self.p)
        return np.array([given.get(column.name, 1.0) for column in columns])

    def _fit_prepared(self, prepared: "_Prepared", groups: HostArray | None) -> Self:
        table, typed, summaries, rows, preparation, matrix = prepared
        encoders, values, weights = preparation.one_hot, preparation.values, preparation.weights
        centers = None
        if preparation.variables:
            if groups is None:
                # The restarts happen here: inertias under different VDM tables are not comparable.
                # Empty clusters are kept so that only the final fit warns of them.
                first = self._kmeans(empty_cluster="keep", n_init=self.n_init)
                fit_rows(first, matrix, encoding.missing_numbers(encoders, values), weights)
                groups, centers = first.labels_, first.cluster_centers_
            encoders, centers = preparation.with_vdm(groups, self.smoothing, centers)
            matrix = self._matrix(encoders, preparation)
        model = self._kmeans(n_init=self.n_init) if centers is None else self._kmeans(init=centers)
        fit_rows(model, matrix, encoding.missing_numbers(encoders, values), weights)

        labels, sizes = model.labels_, model.cluster_sizes_
        median = partial(statistics.quantile, share=0.5)
        rules: Any = [
            median if isinstance(e, Scale) and e.knee else self._center_of for e in encoders
        ]
        # For p != 2 each center takes a fit, which has threads of its own.
        n_threads = self._n_threads if self.p == 2 else 1
        profiles = Profiles.of(typed.used, values, labels, sizes, weights, rules, n_threads)

        self._remember(table, typed.used.copy(), encoders)
        self._library, self._profiles, self._summaries = table.library, profiles, summaries
        self._encoded_centers, self._fitted_p = model.cluster_centers_, self.p
        self._factors = preparation.factors
        self.columns_left_out_ = typed.left_out.copy()
        self.labels_ = rows.expand(labels, -1)
        self.inertia_ = model.inertia_
        self.n_iter_ = model.n_iter_
        self.converged_ = model.converged_
        self.cluster_sizes_ = sizes
        self.history_ = model.history_
        self.device_ = model.device_
        return self

    def _matrix(self, encoders: list[Encoder], preparation: Preparation) -> HostArray:
        # float32 is precise enough for standardized numbers, and halves the memory.
        dtype = np.float32 if self.standardize else np.float64
        return encoding.encode(encoders, preparation.values, dtype, self._n_threads)

    def _kmeans(self, p: float | None = None, **changes: Any) -> KMeans:
        p = self.p if p is None else p
        parameters = {name: getattr(self, name) for name in SHARED_WITH_KMEANS}
        model = KMeans(metric="minkowski", p=p, **parameters | changes)
        model.set_output(transform="default")
        return model

    def _query(self, X: Any) -> PartialQuery:
        table, values = self._read(X)
        for each in drift.differences(
            self._columns, self._encoders, self._summaries, values, table
        ):
            warn(each)
        model, centers = self._kmeans(self._fitted_p), self._encoded_centers
        model.cluster_centers_, model.device_ = centers, self.device_
        matrix = encoding.encode(self._encoders, values, centers.dtype, self._n_threads)
        if self._summaries is None:  # a model of format 1 fills missing numbers in
            return PartialQuery(model, matrix)
        missing = encoding.missing_numbers(self._encoders, values)
        return PartialQuery(model, matrix, missing, drift.empty_rows(self._columns, values, table))

    def _one_hot_rows(self, X: Any) -> HostArray:
        """Return coordinates that do not know the clusters. Missing numbers are at the mean."""
        values, factors = self._read(X)[1], self._factors
        factors = np.ones(len(values)) if factors is None else factors
        encoders = without_vdm(self._columns, self._encoders, self._fitted_p, factors)
        return encoding.encode(encoders, values, self._encoded_centers.dtype)

    def _center_of(self, values: HostArray, weights: Weights) -> float:
        if self.p == 2:
            return statistics.weighted_mean(values, weights)
        small, exponent = statistics.normalized(values)
        model = self._kmeans(n_clusters=1, init=small[:1, None], device="cpu", verbose=0)
        model.fit(small[:, None], sample_weight=weights)
        return ldexp(model.cluster_centers_[0, 0], exponent)


class _Prepared(NamedTuple):
    """What fits of one table have in common, whatever their k."""

    table: Table
    typed: TypedTable
    summaries: HostArray
    rows: CompleteRows  # those that have any value
    preparation: Preparation
    one_hot: HostArray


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
