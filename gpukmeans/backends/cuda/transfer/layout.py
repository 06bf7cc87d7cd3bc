"""The two layouts for which kernels are compiled: dense, and with any strides."""

from typing import Any

import cupy

from gpukmeans.numerics.types import Array, HostArray

ALIGNMENT = 16


def is_dense(values: Any) -> bool:
    """Whether a matrix is aligned and in C order, or will be once it is on the card."""
    if isinstance(values, cupy.ndarray):
        return bool(values.flags.c_contiguous and values.data.ptr % ALIGNMENT == 0)
    flags = getattr(values, "flags", None)
    return flags is None or flags.c_contiguous or not flags.f_contiguous


def upload_like(matrix: HostArray, like: Any) -> Array:
    """Return the matrix on the current card, in the layout of another. It needs two rows."""
    return (
        cupy.asarray(matrix) if is_dense(like) else cupy.asarray(matrix.repeat(2, axis=1))[:, ::2]
    )
