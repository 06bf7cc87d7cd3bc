"""Importing the best backend that a GPU can run."""

import threading
from functools import cache
from typing import TYPE_CHECKING

from gpukmeans.backends.cuda import discovery
from gpukmeans.runtime.errors import DeviceError
from gpukmeans.runtime.interrupts import deferred_interrupts

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.cupy_backend import CupyBackend

_starting = threading.Lock()


def open_backend(number: int | None) -> "CupyBackend":
    """Return a backend on the given GPU, or on CuPy's current one."""
    n_cards = discovery.count_cards()
    number = int(discovery.import_cupy().cuda.runtime.getDevice()) if number is None else number
    if number >= n_cards:
        raise DeviceError(
            f"There is no cuda:{number}: this process sees {n_cards} GPU(s), numbered from 0. "
            "CUDA_VISIBLE_DEVICES can hide some."
        )
    card = discovery.describe_card(number)
    with _starting:
        return _backend_class(discovery.why_not_triton(card) is None)(card)


@cache
def _backend_class(with_triton: bool) -> type["CupyBackend"]:
    with deferred_interrupts():
        _load_nvrtc()
        if with_triton:
            from gpukmeans.backends.cuda.backend import TritonBackend

            return TritonBackend
        from gpukmeans.backends.cuda.cupy_backend import CupyBackend

        return CupyBackend


def _load_nvrtc() -> None:
    """CuPy loads its compiler on first use, and crashes if two threads get there together."""
    try:
        discovery.import_cupy().cuda.nvrtc.getVersion()
    except RuntimeError as error:
        raise DeviceError(
            f"CuPy could not load its compiler, NVRTC ({error}). The extras cuda12 and cuda13 of "
            f"gpukmeans install it. {discovery.USE_CPU}"
        ) from error
