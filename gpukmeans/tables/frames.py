"""Reading pandas, Polars, Arrow and NumPy tables a column at a time, and writing small ones."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from os import PathLike
from typing import Any

import narwhals as nw
import numpy as np

from gpukmeans.inputs import tensors
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import InputError
from gpukmeans.tables import cells, times
from gpukmeans.tables.cells import MISSING, Coded, Numbers

LIBRARIES = ("pandas", "polars", "pyarrow")


@dataclass(frozen=True)
class Table:
    """The caller's columns, unread and uncopied. Those of an array are named by position."""

    columns: Mapping[Hashable, Any]  # narwhals series or NumPy arrays
    n_rows: int
    has_names: bool
    library: str | None = None

    def read(self, name: Hashable) -> Numbers | Coded:
        found = _read(name, self.columns[name], coded=False)
        return cells.without_missing(found) if isinstance(found, Coded) else found

    def read_coded(self, name: Hashable, categories: Iterable[Any] = ()) -> Coded:
        """The `categories` of an earlier release's fit may include what is now a missing value."""
        found = _read(name, self.columns[name], coded=True)
        assert isinstance(found, Coded)
        kept = (each.lower() for each in categories if isinstance(each, str))
        return cells.without_missing(found, cells.MISSING_TEXT.difference(kept))

    def select(self, selection: Any, parameter: str) -> set[Hashable]:
        """Return the columns meant by "all", a mask, or names and positions."""
        names = list(self.columns)
        if isinstance(selection, str):
            return set(names if selection == "all" else ())
        chosen = [] if selection is None else list(selection)
        if chosen and all(isinstance(entry, bool | np.bool_) for entry in chosen):
            if len(chosen) != len(names):
                raise ValueError(
                    f"{parameter} is a mask of {len(chosen)} entries for {len(names)} columns."
                )
            return {name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen}
        by_position = dict(enumerate(names)) | dict(enumerate(names, start=-len(names)))
        known = by_position | {name: name for name in names}
        for entry in chosen:
            if entry not in known:
                template = "$parameter names $column, which is no column$of_data."
                raise InputError(template, parameter=parameter, column=entry)
        return {known[entry] for entry in chosen}

    def matched(self, names: Sequence[Hashable], by_name: bool, owner: str) -> "Table":
        """Give the columns the fit's names by position, unless both tables have names."""
        if by_name and self.has_names:
            return self
        if len(self.columns) != len(names):
            raise ValueError(
                f"X has {len(self.columns)} features, but {owner} is expecting {len(names)} "
                "features as input."
            )
        return replace(self, columns=dict(zip(names, self.columns.values(), strict=True)))


def as_table(X: Any) -> Table:
    if isinstance(X, Table):
        return X
    if nw.dependencies.is_pandas_like_dataframe(X):
        _refuse_duplicates(X.columns)
    elif nw.dependencies.is_pyarrow_table(X):
        _refuse_duplicates(X.column_names)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"X is a lazy {type(X).__name__}. Collect it first.")
    if isinstance(frame, nw.DataFrame):
        if str(frame.implementation) not in LIBRARIES:
            frame = nw.from_native(frame.to_pandas())
        if 0 in frame.shape:
            raise ValueError(f"X has shape {frame.shape}; it needs a row and a column.")
        columns: dict[Hashable, Any] = {name: frame.get_column(name) for name in frame.columns}
        return Table(columns, len(frame), has_names=True, library=str(frame.implementation))

    if isinstance(X, str | PathLike) or type(X) is dict:
        raise TypeError(f"X is a {type(X).__name__}. Load it into a data frame first.")
    X = tensors.to_host(X)
    if isinstance(X, np.ndarray) and np.ma.is_masked(X):
        raise ValueError("X has masked cells. Fill them with NaN or None first.")
    if isinstance(X, list | tuple):
        X = _from_rows(X)
    # Imported here so that the command line can infer types before scikit-learn has loaded.
    from sklearn.utils import check_array

    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return Table(dict(enumerate(array.T)), len(array), has_names=False)


def read_labels(labels: Any, name: str) -> Coded:
    """Read one value for each row, as it is spelled. `labels` may be a column of a `Table`."""
    column = nw.from_native(tensors.to_host(labels), series_only=True, pass_through=True)
    if not isinstance(column, nw.Series):
        column = np.asarray(column, dtype=object if isinstance(column, list | tuple) else None)
        column = column[:, 0] if column.shape[1:] == (1,) else column
        if column.ndim != 1:
            raise ValueError(f"{name} should be a 1d array; got shape {column.shape}.")
    found = _read(name, column, coded=True)
    assert isinstance(found, Coded)
    return found.keep(np.array([not cells.is_null(value) for value in found.values], np.bool_))


def write_frame(columns: dict[str, list[Any]], library: str | None) -> Any:
    """Return a frame of this library, else of any that is installed, else the dict itself."""
    for name in filter(None, (library, *LIBRARIES)):
        if find_spec(name):
            backend: Any = name
            if name == "pyarrow":
                columns = {title: _within_int64(values) for title, values in columns.items()}
            return nw.from_dict(columns, backend=backend).to_native()
    return columns


def _within_int64(values: list[Any]) -> list[Any]:
    """Write larger integers as text, since Arrow cannot infer a type for them."""
    if any(isinstance(value, int) and abs(value) >= 2**63 for value in values):
        return [None if value is None else str(value) for value in values]
    return values


def _refuse_duplicates(names: Iterable[Hashable]) -> None:
    for name, n_copies in Counter(names).items():
        if n_copies > 1:
            raise ValueError(f"X has {n_copies} columns named {name!r}.")


def _from_rows(rows: Sequence[Any]) -> HostArray:
    """Use dtype object, since NumPy would turn the numbers beside a string into text."""
    array = np.array(rows, dtype=object)
    if array.ndim == 1 and len(array) and isinstance(array[0], list | tuple):
        raise ValueError("The rows of X differ in length.")
    return array


def _read(name: Hashable, column: Any, coded: bool) -> Numbers | Coded:
    if isinstance(column, np.ndarray):
        return cells.from_array(name, column, coded)
    native = column.to_native()
    if column.implementation.is_pandas() and native.dtype == object:
        return cells.from_objects(name, native.tolist(), coded)
    dtype = column.dtype
    is_number = dtype.is_integer() or dtype.is_float()
    if dtype in (nw.String, nw.Boolean, nw.Categorical, nw.Enum) or (is_number and coded):
        return _FACTORIZERS[str(column.implementation)](native)
    if is_number:
        return Numbers(_floats(column))
    if dtype in (nw.Datetime, nw.Duration) and not coded:
        kind = "datetime" if dtype == nw.Datetime else "duration"
        seconds = times.array_seconds(_clock_values(column, kind))
        return Numbers(seconds, kind, getattr(dtype, "time_zone", None))
    if dtype == nw.Date and not coded:
        return Numbers(times.array_seconds(_clock_values(column, "date")), "date")
    return cells.from_objects(name, column.to_list(), coded)


def _floats(column: Any) -> HostArray:
    native = column.to_native()
    if column.implementation.is_pandas():
        return np.asarray(native.to_numpy(np.float64, na_value=np.nan))
    if column.implementation.is_polars():
        native = column.cast(nw.Float64).to_native()  # NumPy has no integers of 128 bits
    return np.asarray(native.to_numpy(), np.float64)


def _clock_values(column: Any, kind: str) -> HostArray:
    """Return datetime64 in UTC, or timedelta64."""
    native = column.to_native()
    if not column.implementation.is_pandas():
        return np.asarray(native.to_numpy())
    if hasattr(native.dtype, "pyarrow_dtype"):
        return np.asarray(column.to_arrow().to_numpy(zero_copy_only=False))
    return np.asarray(native.to_numpy(f"{'m' if kind == 'duration' else 'M'}8[{native.dt.unit}]"))


def _factorize_pandas(series: Any) -> Coded:
    if series.dtype.name == "category":
        codes, levels = series.cat.codes.to_numpy(np.intp), series.cat.categories.tolist()
        return Coded(codes, levels, "ordered" if series.cat.ordered else "nominal")
    if hasattr(series.dtype, "pyarrow_dtype"):
        return _factorize_arrow(series.array.__arrow_array__())
    codes, distinct = series.factorize()
    return Coded(codes, distinct.tolist())


def _factorize_polars(series: Any) -> Coded:
    import polars as pl

    if series.dtype == pl.Enum:
        codes = series.to_physical().cast(pl.Int64).fill_null(MISSING)
        return Coded(codes.to_numpy(), series.dtype.categories.to_list(), "ordered")
    distinct = series.drop_nulls().unique()
    index = pl.int_range(len(distinct), eager=True)
    codes = series.replace_strict(distinct, index, default=MISSING, return_dtype=pl.Int64)
    declared = series.dtype == pl.Categorical
    return Coded(codes.to_numpy(), distinct.to_list(), "nominal" if declared else None)


def _factorize_arrow(chunks: Any) -> Coded:
    is_ordered = getattr(chunks.type, "ordered", None)  # None unless it is a dictionary already
    array = chunks.dictionary_encode().combine_chunks()
    codes = array.indices.cast("int64").fill_null(MISSING).to_numpy()
    found = Coded(codes, array.dictionary.to_pylist())
    if is_ordered is None:
        return found
    return replace(found, declared="ordered" if is_ordered else "nominal")


_FACTORIZERS = {
    "pandas": _factorize_pandas,
    "polars": _factorize_polars,
    "pyarrow": _factorize_arrow,
}
