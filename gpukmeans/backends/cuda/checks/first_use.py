"""No kernel touches a user's rows before it has given NumPy's answers, once in a process.

Kernels are compiled for a dtype, layout, number of columns and metric, so each such variant is
checked by itself.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Any

import cupy
import numpy as np

from gpukmeans.backends.cuda.transfer.layout import is_dense
from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.numerics.types import Array
from gpukmeans.runtime.errors import DeviceError, KernelError

# Takes a backend, the user's rows if it needs them, and options. Yields (what, found, wanted).
Check = Callable[..., Iterable[tuple[str, Any, Any]]]

_checking = threading.RLock()
_passed: set[tuple[Any, ...]] = set()
_running: set[tuple[Any, ...]] = set()


def verify(backend: Any, check: Check, values: Array | None = None, *options: Any) -> None:
    """Raise `KernelError` unless the check passes, or has passed, for rows like these."""
    key = (backend.__class__, backend.card, check, *_variant_of(values), *options)
    if key in _passed:
        return
    with _checking:
        if key in _passed or key in _running:  # the check itself comes by here
            return
        _running.add(key)
        try:
            own = backend.__class__(backend.card)
            own.is_on_trial = True
            own.n_multiprocessors = 1  # so that programs loop over even a small problem
            with np.errstate(all="ignore"):
                _compare(check(own, *([] if values is None else [values]), *options))
        finally:
            _running.remove(key)
        _passed.add(key)


def _compare(answers: Iterable[tuple[str, Any, Any]]) -> None:
    try:
        for what, found, wanted in answers:
            if not np.array_equal(cupy.asnumpy(found), wanted):
                raise KernelError(f"they got {what} wrong")
    except (DeviceError, MemoryError):
        raise
    except Exception as error:  # a wrong kernel, or a missing library, can raise anything
        raise KernelError(f"a check raised {type(error).__name__}: {error}") from error


def _variant_of(values: Any) -> tuple[Any, ...]:
    if isinstance(values, SparseMatrix):
        return values.dtype, values.csr.indices.dtype
    return () if values is None else (values.dtype, values.shape[1], is_dense(values))
