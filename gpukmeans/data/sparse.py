"""Sparse matrices, SciPy's or CuPy's, as checked CSR arrays. The caller's are never written to."""

from typing import Any

import numpy as np
from scipy import sparse

from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.data import tensors

COMPRESSED = {"csr": sparse.csr_array, "csc": sparse.csc_array, "bsr": sparse.bsr_array}


def is_sparse(X: Any) -> bool:
    return bool(sparse.issparse(X)) or tensors.is_cupy_sparse(X)


def as_sparse(X: Any) -> SparseMatrix:
    """A float CSR matrix of SciPy's with sorted, distinct columns is not copied."""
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
    return SparseMatrix(sparse.csr_array(arrays, shape=X.shape), device)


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
