"""Reading the file on a second thread, while the first imports scikit-learn and Numba.

The imports take as long as a million rows do, and Arrow and NumPy work without the GIL. Imports
change the filters for warnings, so work in the background must not rely on those.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa

SWITCH_SECONDS = 5e-5  # by default, each call to Arrow or NumPy would wait 5 ms for the GIL


@contextmanager
def one_thread() -> Iterator[Executor]:
    """Yield an executor that runs its tasks in order."""
    executor, usual = ThreadPoolExecutor(1), sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_SECONDS)
    try:
        yield executor
    finally:
        sys.setswitchinterval(usual)
        executor.shutdown(wait=False, cancel_futures=True)


def import_estimators() -> None:
    # Arrow imports pandas on first use. Beside SciPy on another thread, that could deadlock.
    pa.scalar(0)
    import_module("gpukmeans.functions.saving")


def load_kernels_during(work: Future[Any], device: str) -> None:
    """A file that outlasts the imports is large enough to need them."""
    if device in ("auto", "cpu") and not work.done():
        from gpukmeans.backends.cpu.loading import kernel_backend

        if backend := kernel_backend(1):
            backend.load(np.zeros((1, 1), np.float32))
