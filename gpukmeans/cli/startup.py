"""Start-up: the file is read on a second thread while the first imports scikit-learn and Numba.

The imports take as long as reading a million rows, and Arrow and NumPy release the GIL. Imports
change the warning filters, so work in the background must not rely on those.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans.backends import selection
from gpukmeans.backends.job import Job

SWITCH_SECONDS = 5e-5  # by default, each call to Arrow or NumPy would wait 5 ms for the GIL


@contextmanager
def background_thread() -> Iterator[Executor]:
    """Yield an executor that runs its tasks in order."""
    executor, usual = ThreadPoolExecutor(1), sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_SECONDS)
    try:
        yield executor
    finally:
        sys.setswitchinterval(usual)
        executor.shutdown(wait=False, cancel_futures=True)


def check_device(device: str) -> None:
    """Refuse an unusable device before the file is read, rather than when the fit begins."""
    selection.select_backend(device, None, Job(np.zeros((1, 1)), 1))


def import_estimators() -> None:
    # Arrow imports pandas on first use. That could deadlock with SciPy's import here.
    pa.scalar(0)
    import_module("gpukmeans.api")


def load_kernels_during(work: Future[Any], device: str) -> None:
    """Load the kernels early if the file is still being read, since it is then a large one."""
    if device in ("auto", "cpu") and not work.done():
        from gpukmeans.backends.cpu.loading import kernel_backend

        if backend := kernel_backend(1):
            backend.load(np.zeros((1, 1), np.float32))
