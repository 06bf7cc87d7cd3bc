"""The value difference metric as an encoding."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from gpukmeans.estimators.tabular import TABLE_CONSTRAINTS, TableEstimator
from gpukmeans.inputs.validation import as_weights
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.user_warnings import warn
from gpukmeans.tables.columns import NominalColumn
from gpukmeans.tables.encoding import Encoder, Scale, read_classes, smoothing_weight, vdm_table
from gpukmeans.tables.frames import as_table
from gpukmeans.tables.inference import infer_columns
from gpukmeans.tables.statistics import Crosstab
from gpukmeans.tables.unparsable import are_whole


class VDMEncoder(TransformerMixin, TableEstimator):
    """Replace each category by P(class | category), so that Minkowski distance becomes VDM.

    Numeric columns pass through in their places, unscaled and with NaN for what is missing, so
    the distance between whole rows is MinkovDM. Times become seconds, and ordered categories
    their ranks. All missing values of a nominal column are one category. An unseen category gets
    the classes' overall shares. See docs/mixed-tables.md#vdmencoder.

    Parameters
    ----------
    smoothing : float, default=1.0
        Rows added to each category, spread over the classes as all rows are. With 0 the
        distances are those of imbalanced-learn's `ValueDifferenceMetric`.
    categorical : "auto", "all" or list of names, positions or booleans, default="auto"
        Text, booleans and unordered categoricals are always nominal; list the columns that are
        codes written as numbers. With "auto", a table of nothing but whole numbers is taken for
        codes, with a warning.
    numeric : list of names, positions or booleans, or None, default=None
        Columns to read as numbers or times, with an error if they are neither.
    decimal, dayfirst
        As in `MixedKMeans`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), sorted
    categories_ : dict
        The categories of each nominal column. None stands for the missing ones.
    probabilities_ : dict
        For each nominal column, an array with a row for each category, and a last for unseen ones.
    column_kinds_ : dict
        For each column "numeric", "nominal", "ordered", "date", "datetime", "duration" or "time".
    column_formats_ : dict
        As in `MixedKMeans`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Present if X had string column names.
    """

    __module__ = "gpukmeans"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = TABLE_CONSTRAINTS

    def __init__(
        self,
        *,
        smoothing: float = 1.0,
        categorical: Any = "auto",
        numeric: Any = None,
        decimal: str | None = None,
        dayfirst: bool | None = None,
    ) -> None:
        self.smoothing = smoothing
        self.categorical = categorical
        self.numeric = numeric
        self.decimal = decimal
        self.dayfirst = dayfirst

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Count the classes `y` within each category. If this raises, an earlier fit stays."""
        self._validate_params()
        if y is None:
            raise ValueError("VDMEncoder requires y to be passed, but the target y is None.")
        table = as_table(X)
        classes, groups = read_classes(y, "y", table.n_rows)
        weights = as_weights(sample_weight, table.n_rows)
        typed = self._infer_types(table, weights, keep_all=True)
        is_auto = isinstance(self.categorical, str) and self.categorical == "auto"
        if is_auto and not typed.categories:
            outcome = "nothing is encoded"
            if set(typed.kinds.values()) == {"numeric"} and all(map(are_whole, typed.values)):
                typed = infer_columns(
                    table,
                    "all",
                    self.numeric,
                    weights,
                    decimal=self.decimal,
                    dayfirst=self.dayfirst,
                    keep_all=True,
                )
                outcome = "its whole numbers are all taken for codes"
            warn(
                f"X has no nominal column, so {outcome}. To say which columns are codes, pass "
                "categorical='all' or a list."
            )

        smoothing = smoothing_weight(self.smoothing, weights)
        encoders: list[Encoder] = [
            vdm_table(
                len(column.categories),
                Crosstab.of(values, groups, weights),
                len(classes),
                smoothing,
            )
            if isinstance(column, NominalColumn)
            else Scale()
            for column, values in zip(typed.used, typed.values, strict=True)
        ]
        self._remember(table, typed.used, encoders)
        self.classes_ = np.array(classes)
        return self

    def transform(self, X: Any) -> HostArray:
        """Return float64 rows: one column for a number, and one for each class for a category."""
        return self._encode(X, np.float64)

    def get_feature_names_out(self, input_features: Any = None) -> HostArray:
        """Name a numeric column as it came, and the others "column_class"."""
        check_is_fitted(self)
        names = []
        given = _check_feature_names_in(self, input_features)
        for name, column in zip(given, self._columns, strict=True):
            is_nominal = isinstance(column, NominalColumn)
            names += [f"{name}_{label}" for label in self.classes_] if is_nominal else [name]
        return np.array(names, dtype=object)

    @property
    def categories_(self) -> dict[Any, list[Any]]:
        nominal = (column for column in self._columns if isinstance(column, NominalColumn))
        return {column.name: list(column.categories) for column in nominal}

    @property
    def probabilities_(self) -> dict[Any, HostArray]:
        pairs = zip(self._columns, self._encoders, strict=True)
        return {column.name: table for column, table in pairs if isinstance(table, np.ndarray)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
