"""NumPy in the place of cuBLAS and Thrust. Their kernels come as machine code only."""

import ctypes
import math
from types import SimpleNamespace

import numpy as np

from tests.support.emulator import driver, memory
from tests.support.emulator.state import Call, machine

FLOAT32 = 0  # CUDA's number for it


def _on_current_stream(name, work):
    import cupy

    with machine.lock:
        stream = driver.stream_of(cupy.cuda.get_current_stream().ptr)

        def array(address, shape, dtype):
            memory.check(address, n_bytes := math.prod(shape) * np.dtype(dtype).itemsize, stream)
            return np.ndarray(shape, dtype, (ctypes.c_char * n_bytes).from_address(address))

        stream.enqueue(lambda: work(array), Call("launch", name))
    return stream


def _gemm(
    handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, *_
):
    """C = A B, in Fortran order."""
    scales = [ctypes.c_float.from_address(address).value for address in (alpha, beta)]
    assert a_type == b_type == c_type == FLOAT32 and scales == [1, 0]

    def work(array):
        def matrix(address, is_transposed, n_rows, n_columns, stride):
            if is_transposed:
                return matrix(address, False, n_columns, n_rows, stride).T
            flat = array(address, ((n_columns - 1) * stride + n_rows,), np.float32)
            return np.lib.stride_tricks.as_strided(flat, (n_rows, n_columns), (4, 4 * stride))

        with np.errstate(all="ignore"):
            matrix(c, False, m, n, ldc)[:] = matrix(a, a_op, m, k, lda) @ matrix(b, b_op, k, n, ldb)

    _on_current_stream("gemm", work)


def _sort(dtype, values, keys, shape, descending=False):
    assert not descending
    _thrust("sort", lambda array: array(values, tuple(shape), dtype).sort())


def _argsort(dtype, indices, values, keys, shape, descending=False):
    assert not descending

    def work(array):
        order = array(values, tuple(shape), dtype).argsort(kind="stable")
        array(indices, tuple(shape), np.int64)[:] = order

    _thrust("argsort", work)


def _thrust(name, work):
    """Thrust waits for its work before it returns."""
    with machine.lock:
        driver.synchronize_stream(_on_current_stream(name, work).handle)


CUBLAS = SimpleNamespace(
    gemmEx=_gemm,
    sgemmEx=_gemm,
    create=lambda: 1,
    destroy=lambda handle: None,
    getVersion=lambda handle: 120_900,
    CUBLAS_OP_N=0,
    CUBLAS_OP_T=1,
    CUBLAS_GEMM_DEFAULT=-1,
    CUBLAS_GEMM_DEFAULT_TENSOR_OP=99,
    CUBLAS_COMPUTE_32F=68,
    CUBLAS_COMPUTE_32F_PEDANTIC=69,
    CUBLAS_COMPUTE_32F_FAST_TF32=77,
)
THRUST = {"sort": _sort, "argsort": _argsort}
