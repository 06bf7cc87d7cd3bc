"""Finding the sparse operations that go with a dense backend."""

from typing import Any

from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.sparse.backend import SparseBackend
from gpukmeans.backends.sparse.matrix import SparseMatrix


def backend_for(matrix: Any, dense: Backend) -> Backend:
    """Return a backend that reads the matrix. Numba and Triton are loaded only if `dense` did."""
    if not isinstance(matrix, SparseMatrix):
        return dense
    if hasattr(dense, "spread"):
        from gpukmeans.backends.sparse.cpu import CpuSparseBackend

        return CpuSparseBackend(dense)
    if hasattr(dense, "screens_for"):
        from gpukmeans.backends.sparse.cuda import TritonSparseBackend

        return TritonSparseBackend(dense)
    return SparseBackend(dense)
