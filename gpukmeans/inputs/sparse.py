"""Sparse matrices of SciPy, CuPy or pandas, as checked CSR arrays. The caller's never change."""

from numbers import Number
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe
from scipy import sparse

from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.inputs import tensors

COMPRESSED = {"csr": sparse.csr_array, "csc": sparse.csc_array, "bsr": sparse.bsr_array}


def is_sparse(X: Any) -> bool:
    return bool(sparse.issparse(X)) or tensors.is_cupy_sparse(X) or is_sparse_frame(X)


def is_sparse_frame(X: Any) -> bool:
    """Whether every column is of pandas' sparse numbers, with 0 as the value that is left out."""
    return has_only_sparse_columns(X) and all(
        dtype.kind in "biuf"
        and isinstance(dtype.fill_value, Number | np.bool_)
        and not dtype.fill_value
        for dtype in X.dtypes
    )


def has_only_sparse_columns(X: Any) -> bool:
    pandas = get_pandas()
    dtypes = list(X.dtypes) if is_pandas_dataframe(X) else []
    return bool(dtypes) and all(isinstance(dtype, pandas.SparseDtype) for dtype in dtypes)


def as_sparse(X: Any) -> SparseMatrix:
    """A float CSR matrix of SciPy's with sorted, distinct columns and no zeros is not copied."""
    X = _from_frame(X) if is_sparse_frame(X) else X
    device, X = X.data.device if tensors.is_cupy_sparse(X) else None, tensors.to_host(X)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"Sparse X must be 2D, with rows and columns; got shape {X.shape}.")
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported; sparse X has dtype {X.dtype}.")
    csr = _checked(X if X.format in COMPRESSED else X.tocsr()).tocsr()
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    values = np.ascontiguousarray(csr.data, np.float32 if X.dtype == np.float32 else np.float64)
    arrays = values, np.ascontiguousarray(csr.indices), csr.indptr
    csr = sparse.csr_array(arrays, shape=X.shape)
    if not values.all():  # the count of entries decides how a fit is seeded and refined
        csr = csr.copy()
        csr.eliminate_zeros()
    return SparseMatrix(csr, device)


def first_beyond(matrix: SparseMatrix, limit: float) -> tuple[int, int, float]:
    """Return row, column and value of the first entry that is NaN or larger than `limit`."""
    csr = matrix.csr
    place = (np.abs(csr.data) <= np.float64(limit)).argmin()
    row = np.searchsorted(csr.indptr, place, side="right") - 1
    return int(row), int(csr.indices[place]), float(csr.data[place])


def refuse_with_sparse(matrix: Any, unsupported: dict[str, bool]) -> None:
    """Raise if the matrix is sparse and the job asks for one of these things."""
    for name, is_wanted in unsupported.items():
        if is_wanted and isinstance(matrix, SparseMatrix):
            raise ValueError(f"{name} needs dense rows, but X is sparse.")


def _from_frame(X: Any) -> Any:
    """pandas would make objects of booleans beside numbers, and SciPy has no float16."""
    subtypes = {dtype.subtype for dtype in X.dtypes}
    wanted = np.dtype(np.float32 if np.result_type(*subtypes) == np.float32 else np.float64)
    if subtypes != {wanted}:
        X = X.astype(get_pandas().SparseDtype(wanted, 0))
    return X.sparse.to_coo()


def _checked(X: Any) -> Any:
    """Kernels trust the indices. A new object also forgets flags that may have gone stale."""
    try:
        fresh = COMPRESSED[X.format]((X.data, X.indices, X.indptr), shape=X.shape)
        fresh.check_format(full_check=True)
        if (np.diff(fresh.indptr) < 0).any():  # SciPy looks only if there are entries
            raise ValueError("indptr must not decrease")
    except ValueError as error:
        raise ValueError(f"X is not a valid {X.format.upper()} matrix: {error}.") from None
    return fresh
