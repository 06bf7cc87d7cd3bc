"""Arrays of other libraries: in by DLPack with no copy, and results back in the same kind."""

import sys
from typing import Any

import numpy as np

from gpukmeans.backends.cuda.discovery import count_cards, import_cupy, wait_for_stream
from gpukmeans.numerics.types import Array

_LIBRARIES = {"cupy": "ndarray", "torch": "Tensor", "jax": "Array"}
_ON_GPU = (2, 13)  # DLPack's codes for CUDA and CUDA managed memory


def library_of(data: Any) -> str | None:
    """Name the library of a foreign array. One that was never imported cannot have made it."""
    if type(data) is np.ndarray:
        return None
    for name, kind in _LIBRARIES.items():
        if isinstance(data, getattr(sys.modules.get(name), kind, ())):
            return name
    return None


def is_cupy_sparse(data: Any) -> bool:
    module = sys.modules.get("cupyx.scipy.sparse")
    return module is not None and bool(module.issparse(data))


def unwrap(data: Any) -> Any:
    """Return a foreign array as NumPy's or CuPy's, and anything else as it is."""
    library = library_of(data)
    if library is None:
        return data
    if library == "torch":
        data = data.detach()
    if data.__dlpack_device__()[0] not in _ON_GPU:
        if library == "torch":  # NumPy has no bfloat16 of its own
            data = data.cpu().double() if "bfloat16" in str(data.dtype) else data.cpu()
        return np.asarray(data)
    count_cards()
    cupy = import_cupy()
    array = data if library == "cupy" else cupy.from_dlpack(data)
    # An array does not say on which stream it is being written.
    array.device.synchronize()
    return array


def to_host(data: Any) -> Any:
    """Return a foreign array as NumPy's, and anything else as it is."""
    if is_cupy_sparse(data):
        unwrap(data.data)  # waits until it has been written
        return data.get()
    array = unwrap(data)
    return array.get() if library_of(array) == "cupy" else array


def like(template: Any, result: Array) -> Any:
    """Return a result of ours in the array type, and on the device, of the caller's `template`."""
    template = template.data if is_cupy_sparse(template) else template
    library = library_of(template)
    kind, number = template.__dlpack_device__() if library else (None, None)
    if kind in _ON_GPU:
        cupy = import_cupy()
        with cupy.cuda.Device(number):
            result = cupy.asarray(result)
            wait_for_stream()
    else:
        result = to_host(result)
    if library == "torch":
        return sys.modules["torch"].from_dlpack(result).to(template.device)
    if library == "jax":
        jax = sys.modules["jax"]
        if kind in _ON_GPU:
            return jax.dlpack.from_dlpack(result)
        return jax.device_put(result, template.device)
    return result
