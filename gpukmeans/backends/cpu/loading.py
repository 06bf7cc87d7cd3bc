"""Importing the kernels, if this process can run them."""

import warnings
from functools import cache
from typing import TYPE_CHECKING, Any

from gpukmeans.runtime import version
from gpukmeans.runtime.interrupts import deferred_interrupts

if TYPE_CHECKING:
    from gpukmeans.backends.cpu.backend import CpuBackend


def kernel_backend(n_threads: int) -> "CpuBackend | None":
    """Return None where plain NumPy must do the work."""
    # The kernels are made of vector intrinsics, which cannot run as Python.
    if _import_numba().config.DISABLE_JIT or not _import_kernels():
        return None
    from gpukmeans.backends.cpu.backend import CpuBackend

    return CpuBackend(n_threads)


@cache
def _import_numba() -> Any:
    with deferred_interrupts():
        import numba
    return numba


@cache
def _import_kernels() -> bool:
    if _is_source_unchanged():
        with deferred_interrupts():
            import gpukmeans.backends.cpu.backend  # noqa: F401
        if _is_source_unchanged():
            return True
    warnings.warn(
        "gpukmeans has changed on disk since this process imported it. Until Python is restarted "
        "it runs on plain NumPy, which gives the same results but is much slower.",
        RuntimeWarning,
        stacklevel=2,
    )
    return False


def _is_source_unchanged() -> bool:
    return version.digest_on_disk() == version.DIGEST_AT_IMPORT
