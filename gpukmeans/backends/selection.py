"""Choosing a backend for a job. All give the same bits, so only time is at stake."""

import math
import os
import re
import warnings
from functools import lru_cache
from typing import Any

import joblib

from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.backends.cpu.loading import kernel_backend
from gpukmeans.backends.cuda.loading import open_backend
from gpukmeans.backends.job import Job
from gpukmeans.backends.protocol import Backend
from gpukmeans.runtime import cgroups
from gpukmeans.runtime.errors import DeviceError, KernelError

# A process stays on plain NumPy until its jobs add up to about what loading the kernels costs.
PLAIN_SECONDS = 0.4
PLAIN_BYTES = 64 << 20  # a smaller max_memory leaves no room for plain NumPy's temporaries
SMALL_CHUNK_SIZE = 1 << 13  # shrinks them, for a process that cannot run the kernels
DEVICE_NAME = re.compile(r"auto|cpu|cuda(?::([0-9]+))?")

_plain_seconds_spent = 0.0


def device_names(device: Any) -> list[str]:
    """Return one device, or several different ones. `select_backend` checks each name."""
    names = list(device) if isinstance(device, list | tuple) else [device]
    has_repeats = len(set(map(str, names))) < len(names)
    if not names or has_repeats or (len(names) > 1 and "auto" in names):
        raise ValueError(f"A list for device must name different devices; got {device!r}.")
    return names


def select_backend(device: object, n_threads: int | None, job: Job) -> Backend:
    if not isinstance(device, str) or not (match := DEVICE_NAME.fullmatch(device)):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {device!r}.")
    if device == "auto" and (job.gpu is not None or job.repays_upload):
        return _repaying_gpu(n_threads, job) or cpu_backend(n_threads, job)
    if device in ("auto", "cpu"):
        return cpu_backend(n_threads, job)
    backend = open_backend(job.gpu if match[1] is None else int(match[1]))
    backend.accept(job, checks_now=False)
    return backend


def _repaying_gpu(n_threads: int | None, job: Job) -> Backend | None:
    try:
        backend = open_backend(job.gpu)
        fits = job.gpu_bytes <= backend.free_bytes() or (job.can_split and job.repays_streaming)

        def is_faster() -> bool:
            return job.gpu is not None or backend.speed_in_threads(job) > thread_count(n_threads)

        if fits and is_faster():
            backend.accept(job, checks_now=True)
            return backend if is_faster() else None  # it may have had to give up its kernels
    except KernelError as error:
        warnings.warn(f"{error} Using the CPU.", RuntimeWarning, stacklevel=2)
    except DeviceError:
        pass
    return None


def cpu_backend(n_threads: int | None, job: Job) -> Backend:
    global _plain_seconds_spent
    _plain_seconds_spent += job.plain_seconds
    plain, has_room = ArrayBackend(), (job.max_memory or PLAIN_BYTES) >= PLAIN_BYTES
    if _plain_seconds_spent < PLAIN_SECONDS and has_room:
        return plain
    if not has_room:
        plain.chunk_size = SMALL_CHUNK_SIZE
    return kernel_backend(thread_count(n_threads)) or plain


def thread_count(n_threads: int | None) -> int:
    return default_threads() if n_threads is None else min(int(n_threads), usable_cores())


def default_threads() -> int:
    """Return the usable cores, or fewer if OMP_NUM_THREADS says so, as in joblib's workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable_cores(), int(limit)) if limit.isdecimal() and int(limit) else usable_cores()


def usable_cores() -> int:
    return _count_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)


@lru_cache(maxsize=1)
def _count_cores(affinity: int) -> int:
    """Reading the container's limits is slow, so it is redone only when the affinity changes."""
    return math.ceil(min(int(joblib.cpu_count()), cgroups.cpu_quota()))  # joblib sees only the top
