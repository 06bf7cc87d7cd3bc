"""Sparse rows as the rest of the package sees them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.backends.protocol import Rows
from gpukmeans.numerics.arithmetic import CANONICAL_LANES
from gpukmeans.numerics.chunks import ceil_div, round_up
from gpukmeans.numerics.types import Array

CENTER_VALUE_COST = 64  # of updating one value of a center, in products of a row with a center


@dataclass(frozen=True)
class SparseMatrix:
    """A SciPy CSR array of float32 or float64, with rising columns in each row. Read only."""

    csr: Any
    device: Any = None  # CuPy's, if the caller's matrix is there

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), int(self.csr.shape[1])

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.csr.dtype
        return dtype

    @property
    def nbytes(self) -> int:
        return int(self.csr.data.nbytes + self.csr.indices.nbytes + self.csr.indptr.nbytes)

    def __len__(self) -> int:
        return int(self.csr.shape[0])

    def __getitem__(self, rows: slice | Array) -> "SparseMatrix":
        if not isinstance(rows, slice | np.ndarray):
            rows = rows.get()
        elif isinstance(rows, slice) and rows == slice(0, len(self)):
            return self
        return replace(self, csr=self.csr[rows])

    def with_columns_of(self, rows: slice) -> "SparseMatrix":
        """Return a narrow matrix whose rows have the same distances to these, bit for bit.

        Columns keep their lanes and their order. Those that these rows lack share the first few.
        """
        csr, lanes = self.csr, CANONICAL_LANES
        used = np.unique(csr.indices[csr.indptr[rows.start] : csr.indptr[rows.stop]])
        columns = np.arange(csr.shape[1], dtype=csr.indices.dtype) % lanes
        for lane in range(lanes):
            own = used[used % lanes == lane]
            columns[own] += lanes * np.arange(1, len(own) + 1, dtype=columns.dtype)
        shape = len(self), round_up(int(columns.max()) + 1, lanes)
        return replace(self, csr=type(csr)((csr.data, columns[csr.indices], csr.indptr), shape))

    def astype(self, dtype: np.dtype[Any], order: str) -> Any:
        """Return a copy for the user's code."""
        return self.csr.astype(dtype)


class Entries(NamedTuple):
    """The arrays of a CSR matrix, on a backend."""

    starts: Array  # int64: where each row's entries begin, and where the last row's end
    columns: Array
    values: Array


@dataclass(frozen=True, kw_only=True)
class SparseRows(Rows):
    entries: Entries
    # For cosine, each row's length, or infinity if it has no direction; otherwise never read.
    divisors: Array


def working_columns(matrix: Any) -> int:
    """Return the columns that dense rows would have if a pass over them were as much work."""
    n_rows, n_features = map(int, matrix.shape)
    if not isinstance(matrix, SparseMatrix):
        return n_features
    return min(ceil_div(int(matrix.csr.nnz) + CENTER_VALUE_COST * n_features, n_rows), n_features)
