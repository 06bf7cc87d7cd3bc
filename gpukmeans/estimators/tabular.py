"""What the estimators that take whole tables have in common."""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from gpukmeans.numerics.types import HostArray
from gpukmeans.persistence.pickles import PlainPickleMixin
from gpukmeans.runtime.user_warnings import warn
from gpukmeans.tables.columns import Column, formats_of, read_columns
from gpukmeans.tables.encoding import Encoder, encode
from gpukmeans.tables.frames import Table, as_table
from gpukmeans.tables.inference import TypedTable, infer_columns

TABLE_CONSTRAINTS: dict[str, list[Any]] = {
    "categorical": [StrOptions({"auto", "all"}), "array-like"],
    "numeric": [None, "array-like"],
    "decimal": [None, StrOptions({".", ","})],
    "dayfirst": [None, "boolean"],
    "smoothing": [Interval(Real, 0, None, closed="left")],
}


class TableEstimator(PlainPickleMixin, BaseEstimator):
    """Keeps the column types and encoders of a fit, and applies them to later tables."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "column_kinds_")

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Older pickles lack these parameters.
        super().__setstate__({"decimal": None, "dayfirst": None} | state)

    @property
    def column_formats_(self) -> dict[Any, dict[str, str]]:
        check_is_fitted(self)
        return formats_of(self._columns)

    def _infer_types(self, table: Table, weights: HostArray | None, **options: Any) -> TypedTable:
        options |= {"decimal": self.decimal, "dayfirst": self.dayfirst}
        typed = infer_columns(table, self.categorical, self.numeric, weights, **options)
        for ambiguity in typed.ambiguities:
            warn(ambiguity)
        return typed

    def _remember(self, table: Table, columns: list[Column], encoders: list[Encoder]) -> None:
        self._names: list[Hashable] = list(table.columns)
        self._has_names = table.has_names
        self._columns, self._encoders = columns, encoders
        self.column_kinds_ = {column.name: column.kind for column in columns}
        self.n_features_in_ = len(self._names)
        if all(isinstance(name, str) for name in self._names):
            self.feature_names_in_ = np.array(self._names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _read(self, X: Any) -> tuple[Table, list[HostArray]]:
        check_is_fitted(self)
        table = as_table(X).matched(self._names, self._has_names, type(self).__name__)
        return table, read_columns(self._columns, table, self.decimal, self.dayfirst)

    def _encode(self, X: Any, dtype: Any) -> HostArray:
        values = self._read(X)[1]
        return encode(self._encoders, values, dtype)
