"""Turning what users pass into arrays that backends read, or into an error that names the cause."""

import math
import re
import sys
from numbers import Real
from typing import Any

import narwhals
import numpy as np
from sklearn.utils import check_array

from gpukmeans.backends import ops
from gpukmeans.backends.protocol import Backend, Rows
from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.inputs import sparse, tensors
from gpukmeans.inputs.sources import Sliceable, is_sliceable
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.limbs import MAX_ROWS
from gpukmeans.numerics.metrics import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN, Metric, minkowski
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime.errors import InputError

# Read in place. Anything else becomes the first of them.
READABLE_DTYPES = [np.dtype(code) for code in "f8 f4 f2 i8 i4 i2 i1 u8 u4 u2 u1 ?".split()]  # noqa: SIM905
HEAVIEST_WEIGHT = 1e200
SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(i?))?b?\s*")
METRICS = {"euclidean": EUCLIDEAN, "manhattan": MANHATTAN, "cosine": COSINE, "chebyshev": CHEBYSHEV}
CLUSTERING_METRICS = ("euclidean", "manhattan", "minkowski", "cosine")
ALL_METRICS = (*CLUSTERING_METRICS, "chebyshev")


def as_matrix(X: Any, name: str = "X") -> Array:
    """Return a two-dimensional array, without a copy where possible. Values are not checked."""
    X = tensors.unwrap(X)
    if not _is_readable(X):
        X = _converted(X, name, ensure_2d=True)
    return _within_limit(X, name)


def as_sparse_or_source(X: Any) -> Array:
    """Like `as_matrix`, but rows may be sparse, and what can be read in parts is not read yet."""
    if type(X) is np.ndarray or tensors.library_of(X):
        return as_matrix(X)
    if sparse.is_sparse(X):
        return _within_limit(sparse.as_sparse(X), "X")
    return _within_limit(Sliceable(X, as_matrix), "X") if is_sliceable(X) else as_matrix(X)


def as_bytes(max_memory: int | str | None) -> int | None:
    """Return a count of bytes, from one such as "8GB" (10⁹ each) or "1.5 GiB" (2³⁰ each)."""
    if not isinstance(max_memory, str):
        return None if max_memory is None else int(max_memory)
    if not (match := SIZE.fullmatch(max_memory.lower())):
        template = "$parameter must be bytes, or a size such as '8GB'; got $value."
        raise InputError(template, parameter="max_memory", value=repr(max_memory))
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def as_weights(sample_weight: Any, n_rows: int) -> HostArray | None:
    """Return a float64 copy of the weights."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = np.array(_converted(sample_weight, "sample_weight", ensure_2d=False), np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    is_valid = (weights >= 0) & (weights <= HEAVIEST_WEIGHT)
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise ValueError(
            f"sample_weight must be between 0 and {HEAVIEST_WEIGHT:g}; "
            f"got {weights[row]} for row {row}."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be positive.")
    return weights


def magnitude_limit(
    metric: Metric, n_features: int, n_rows: int = 1, weights: HostArray | None = None
) -> float:
    """Return the magnitude up to which distances, and their weighted sum, fit in float64."""
    heaviest = 1.0 if weights is None else max(float(weights.max()), 1.0)
    room = sys.float_info.max / heaviest / (2 * n_features * n_rows)
    return math.pow(room, 1 / metric.p if 2 < metric.p < math.inf else 0.5) / 2


def as_metric(name: object, p: object, names: tuple[str, ...] = CLUSTERING_METRICS) -> Metric:
    """`p` counts only for "minkowski". It may be infinite where "chebyshev" is among `names`."""
    if not isinstance(name, str) or name not in names:
        raise ValueError(f"metric must be one of {', '.join(map(repr, names))}; got {name!r}.")
    is_finite_only = "chebyshev" not in names
    largest = sys.float_info.max if is_finite_only else math.inf
    if not (isinstance(p, Real) and 1 <= float(p) <= largest):
        raise ValueError(f"p must be a {'finite ' * is_finite_only}number from 1 up; got {p!r}.")
    metric = minkowski(float(p)) if name == "minkowski" else METRICS[name]
    if float(p) not in (2, metric.p):
        raise ValueError(f"p={p!r} needs metric='minkowski'; got metric={name!r}.")
    return metric


def load_checked(backend: Backend, matrix: Array, metric: Metric, limit: float, name: str) -> Rows:
    """Bring rows to a backend, and check them."""
    return check_rows(backend, ops.load(backend, matrix, metric), limit, name, 0)


def check_rows(backend: Backend, rows: Rows, limit: float, name: str, first: int) -> Rows:
    """Refuse NaN, infinity and magnitudes above `limit`. The user knows row 0 as `first`."""
    if rows.largest <= limit:
        return rows
    if isinstance(rows.values, SparseMatrix):
        row, column, value = sparse.first_beyond(rows.values, limit)
        raise _value_error(name, value, first + row, column, limit)
    for chunk in row_chunks(rows.values.shape[0], rows.values.shape[1], 1 << 16):
        values = backend.to_host(rows.values[chunk]).astype(np.float64)
        for row, column in np.argwhere(~(np.abs(values) <= limit))[:1]:
            value = float(values[row, column])
            raise _value_error(name, value, first + chunk.start + row, column, limit)
    raise ValueError(f"{name} changed while it was being read.")


def _within_limit(X: Array, name: str) -> Array:
    if X.shape[0] > MAX_ROWS:
        raise ValueError(f"{name} has {X.shape[0]:,} rows; the limit is {MAX_ROWS:,}.")
    return X


def _value_error(name: str, value: float, row: int, column: int, limit: float) -> InputError:
    what = f"{value:g}"
    advice = (
        f" Above {limit:.3g} the powers in its distances could overflow float64; rescale the data."
    )
    if math.isnan(value):
        what, advice = "NaN", "$missing_advice" if name == "X" else ""
    elif math.isinf(value):
        what, advice = "infinity", ""
    template = f"$matrix contains {what} at row $row, column $column.{advice}"
    return InputError(template, matrix=f"Input {name}", row=int(row), column=int(column))


def _is_readable(X: Any) -> bool:
    return (
        (type(X) is np.ndarray or tensors.library_of(X) == "cupy")
        and X.ndim == 2
        and X.size > 0
        and (X.dtype in READABLE_DTYPES or X.dtype.name == "bfloat16")
    )


def _converted(data: Any, name: str, ensure_2d: bool) -> Array:
    data = tensors.to_host(data)
    if sparse.is_sparse_frame(data):
        raise TypeError(f"{name} is sparse, but must be dense here. Use {name}.sparse.to_dense().")
    if sparse.has_only_sparse_columns(data):  # what they leave out is not 0
        data = data.sparse.to_dense()
    if isinstance(data, list | tuple) and any(map(np.ma.isMaskedArray, data)):
        data = np.ma.array(data)
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        place = tuple(np.argwhere(np.ma.getmaskarray(data))[0].tolist())
        advice = "$missing_advice" if name == "X" else ""
        raise InputError(f"{name} has masked cells, first at {place}.{advice}")
    if isinstance(data, np.ndarray) and not data.dtype.isnative:
        data = data.astype(data.dtype.newbyteorder("="))
    _refuse_times(data, name)
    return check_array(
        data, dtype=READABLE_DTYPES, ensure_all_finite=False, ensure_2d=ensure_2d, input_name=name
    )


def _refuse_times(data: Any, name: str) -> None:
    """NumPy would turn them into numbers of an unstated unit, and a missing one into -9e18."""
    dtypes = [getattr(data, "dtype", None)]
    if hasattr(data, "columns"):
        has_dtypes = hasattr(data, "dtypes")
        dtypes = data.dtypes if has_dtypes else narwhals.from_native(data).schema.dtypes()
    for column, dtype in enumerate(dtypes):
        if getattr(dtype, "is_temporal", bool)() or getattr(dtype, "kind", None) in ("m", "M"):
            raise ValueError(
                f"{name} has dtype {dtype} in column {column}. Convert times to numbers first."
            )
