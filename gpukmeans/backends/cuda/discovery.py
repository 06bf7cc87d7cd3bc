"""Finding a usable GPU and whether Triton can serve it, or saying what is missing."""

import os
import sys
import warnings
from contextlib import nullcontext
from functools import cache
from typing import Any

from gpukmeans.backends.cuda.device_info import DeviceInfo
from gpukmeans.runtime.errors import DeviceError
from gpukmeans.runtime.interrupts import deferred_interrupts

OLDEST_TRITON = (3, 6)
OLDEST_TRITON_CAPABILITY = 75
NOT_INITIALIZED, DRIVER_TOO_OLD = 3, 35  # CUDA's error codes

USE_CPU = "device='cpu' gives the same result."
ADVICE = "Please report the output of `gpukmeans check`."
AFTER_FORK = (
    "CUDA cannot be used in a process that was forked after CUDA had started. Start processes "
    f"with multiprocessing's 'spawn' or 'forkserver', or with joblib. {USE_CPU}"
)

_cuda_process: int | None = None  # the process in which we started CUDA
faults: dict[DeviceInfo, str] = {}  # why the tuned kernels were given up


def wait_for_stream() -> None:
    if not (stream := import_cupy().cuda.get_current_stream()).done:
        stream.synchronize()


def import_cupy() -> Any:
    try:
        with nullcontext() if "cupy" in sys.modules else deferred_interrupts():
            import cupy
    except ImportError as error:
        raise DeviceError(
            f"The GPU needs CuPy, which could not be imported ({error}). Install gpukmeans with "
            'the extra for the CUDA version that nvidia-smi shows: pip install ".[cuda12]" or '
            f'".[cuda13]" in its folder. {USE_CPU}'
        ) from error
    return cupy


def count_cards() -> int:
    """Return the number of GPUs; raise if there is none to use."""
    global _cuda_process
    if _cuda_process not in (None, os.getpid()):
        raise DeviceError(AFTER_FORK)
    runtime = import_cupy().cuda.runtime
    try:
        n_cards = int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        raise DeviceError(_explain(error, runtime)) from error
    _cuda_process = os.getpid()
    return n_cards


def _explain(error: Any, runtime: Any) -> str:
    if error.status == NOT_INITIALIZED:
        return AFTER_FORK
    driver = runtime.driverGetVersion() if error.status == DRIVER_TOO_OLD else 0
    if driver:
        return (
            f"The NVIDIA driver supports CUDA {driver // 1000}.{driver % 1000 // 10}, which is too "
            "old for the installed CuPy. Update the driver (525 or later for the extra cuda12, "
            f"580 or later for cuda13), or install the extra that matches it. {USE_CPU}"
        )
    return (
        f"No NVIDIA GPU with a working driver was found ({error}). Check that nvidia-smi lists "
        f"one; a container must be started with --gpus all. {USE_CPU}"
    )


@cache
def describe_card(number: int) -> DeviceInfo:
    facts = import_cupy().cuda.runtime.getDeviceProperties(number)
    attributes = import_cupy().cuda.Device(number).attributes
    return DeviceInfo(
        number=number,
        name=facts["name"].decode(),
        capability=10 * facts["major"] + facts["minor"],
        n_multiprocessors=attributes["MultiProcessorCount"],
        shared_bytes=attributes["MaxSharedMemoryPerBlockOptin"],
        float64_slowdown=attributes.get("SingleToDoublePrecisionPerfRatio", 32),
    )


def why_not_triton(card: DeviceInfo) -> str | None:
    return faults.get(card) or _why_triton_is_unfit(card)


@cache
def _why_triton_is_unfit(card: DeviceInfo) -> str | None:
    if card.capability < OLDEST_TRITON_CAPABILITY:
        return "the tuned kernels need compute capability 7.5"
    try:
        with deferred_interrupts():
            import triton
    except ImportError:
        return "Triton is not installed"
    if tuple(map(int, triton.__version__.split(".")[:2])) < OLDEST_TRITON:
        return f"Triton {triton.__version__} is older than 3.6"

    try:
        with deferred_interrupts():
            from triton.backends.nvidia.compiler import get_ptxas

            assembler = int(get_ptxas(card.capability).version.split(".")[0])
    except Exception:  # the first compilation will fail too, and say why
        return None
    if assembler > import_cupy().cuda.runtime.driverGetVersion() // 1000:
        reason = (
            f"Triton {triton.__version__} builds for CUDA {assembler}, which this NVIDIA driver is "
            "too old to load; update the driver or install triton==3.6.0"
        )
        warnings.warn(f"{reason}. Using slower kernels.", RuntimeWarning, stacklevel=2)
        return reason
    return None
